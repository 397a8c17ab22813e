"""The pixel codes of frames in each output mode."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_lab import compute_crt_luminance

from psychexp import UserError
from psychexp.rendering.frames import Renderer
from psychexp.rendering.luminance import CURVE_LEVELS

RAMP_IMAGE = np.arange(256, dtype=np.uint8)[None].repeat(256, axis=0)
LINEAR_LEVELS = np.arange(256) / 255


def create_renderer(mode, mean_cd_m2=50) -> Renderer:
    rng = np.random.default_rng(0)
    return Renderer(compute_crt_luminance(CURVE_LEVELS), mode, LINEAR_LEVELS, 128, mean_cd_m2, rng)


def render_frame(renderer: Renderer, contrast, image=RAMP_IMAGE):
    return renderer.render_frame(renderer.prepare_bitmap(image, renderer.contrasts), contrast)


def test_dithering_renders_contrasts_below_one_code():
    renderer = create_renderer("dithered")
    expected_cd_m2 = renderer.mean_cd_m2 * (1 + 0.003 * (np.arange(256) / 128 - 1))
    frames_cd_m2 = [compute_crt_luminance(render_frame(renderer, 0.003) / 255) for _ in range(20)]
    np.testing.assert_allclose(np.mean(frames_cd_m2, axis=(0, 1)), expected_cd_m2, rtol=4e-4)
    assert np.ptp(render_frame(create_renderer("8-bit"), 0.003)) == 0


@pytest.mark.parametrize("mode", ["dithered", "8-bit", "mono++"])
def test_zero_contrast_pixels_equal_background(mode):
    renderer = create_renderer(mode)
    assert (render_frame(renderer, 0.7)[:, 128] == renderer.background[0]).all()
    assert (render_frame(renderer, 0) == renderer.background).all()


def test_mono_plus_plus_packing_matches_crs_shader():
    # psychopy-crs 0.0.2, shaders.py: red = floor(index / 256), green = index mod 256, blue = 0.
    renderer = create_renderer("mono++")
    red, green, blue = render_frame(renderer, 1.0)[0, 10:].T.astype(int)
    expected_cd_m2 = renderer.mean_cd_m2 * np.arange(10, 256) / 128
    np.testing.assert_allclose(
        compute_crt_luminance((256 * red + green) / 65535), expected_cd_m2, rtol=3e-4
    )
    assert not blue.any()


def test_luminance_out_of_range_is_refused_with_its_values():
    contrasts = RAMP_IMAGE / 128 - 1
    create_renderer("8-bit", mean_cd_m2=85).require_calibrated_range(contrasts)
    with pytest.raises(UserError, match=r"needs 0\.0 to 199\.2 cd/m².*0\.3 to 170\.3.*15 to 85\.4"):
        create_renderer("8-bit", mean_cd_m2=100).require_calibrated_range(contrasts)


@pytest.mark.parametrize(("gain", "expected"), [(1, [0, 64, 128, 254]), (0.5, [64, 96, 128, 191])])
def test_gain_scales_contrast_of_frame(gain, expected):
    renderer = Renderer(np.linspace(0, 1, 256), "8-bit", LINEAR_LEVELS, 128, 128 / 255, None, gain)
    assert render_frame(renderer, 1, np.array([[0, 64, 128, 254]])).tolist() == [expected]


@given(st.integers(0, 1000), st.floats(0, 1), st.sampled_from([(40, 60), (9, 30, 3), (1, 1)]))
def test_dithered_frame_rounds_every_pixel_to_a_neighbouring_code(seed, background_fraction, shape):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, shape)
    image[rng.random(shape) < background_fraction] = 128
    renderer = Renderer(np.linspace(0, 1, 256), "dithered", LINEAR_LEVELS, 128, 128 / 255, rng)
    bitmap = renderer.prepare_bitmap(image, renderer.contrasts)
    for contrast in (1, 0.37, 0):
        expected = 128 + contrast * (image - 128)
        assert np.abs(renderer.render_frame(bitmap, contrast) - expected).max() < 1
