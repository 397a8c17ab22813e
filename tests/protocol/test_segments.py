"""The envelope, the pixels and the methods text of the built-in kinds of segment."""

import re
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.segment_base import RenderContext
from psychexp.protocol.segments import FixationSegment, NoiseMask, ScrambledMask
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.report.methods.protocol_text import describe_trial

GRAF_TOML = (get_builtin_directory("protocols") / "graf2006.toml").read_text(encoding="utf-8")
GRAF_PROTOCOL = ProtocolSettings.build(tomllib.loads(GRAF_TOML), "")
ENVELOPE_SENTENCE = (
    "Contrast rose along a raised cosine for 500 ms, held for 1000 ms and fell for 500 ms,"
    " followed by a blank of 1000 ms."
)


def test_envelope():
    target = GRAF_PROTOCOL.trial_segments[0]
    times_s = (0, 0.125, 0.25, 0.5, 1.5, 1.75, 2, 2.1)
    contrasts = [target.compute_envelope(time_s) for time_s in times_s]
    assert contrasts == pytest.approx([0, (1 - 0.5**0.5) / 2, 0.5, 1, 1, 0.5, 0, 0])
    assert [segment.duration_s for segment in GRAF_PROTOCOL.trial_segments] == [2, 1]
    assert describe_trial(GRAF_PROTOCOL) == ENVELOPE_SENTENCE


def test_commented_fixation_example_is_valid_when_uncommented():
    def remove_comment_markers(match):
        return re.sub("(?m)^# ", "", match[0])

    text = re.sub(r"# \[\[segments.*?\n\n", remove_comment_markers, GRAF_TOML, flags=re.S)
    assert describe_trial(ProtocolSettings.build(tomllib.loads(text), "")) == (
        "A black fixation cross, 20 px wide, was shown for a uniformly random 400 to 600 ms."
        f" The image was then presented. {ENVELOPE_SENTENCE}"
    )


@given(st.integers(5, 400), st.integers(1, 255))
def test_fixation_cross_is_symmetric_and_black_on_background(size_px, background_level):
    context = RenderContext("", None, background_level, None)
    levels = FixationSegment(duration_ms=100, size_px=size_px).render_bitmap(context).levels
    assert levels.shape == (size_px, size_px)
    assert set(np.unique(levels)) == {0, background_level}
    assert (levels == levels.T).all()
    assert (levels == levels[::-1]).all()
    assert not levels[size_px // 2].any()
    assert levels[0, 0] == background_level


def render_contrasts(segment, image, seed):
    """Return the Weber contrast of each pixel of `segment`, with `image` as every stimulus."""
    context = RenderContext("face", lambda name: image, 128, np.arange(256) / 128 - 1)
    levels, contrasts = segment.sample_random_parameters(seed).render_bitmap(context)
    return contrasts[levels]


def test_scrambled_mask_preserves_spectrum_and_is_uncorrelated_with_source(faces):
    image = faces.pixels[0]
    source = image / 128 - 1
    segment = ScrambledMask(duration_ms=100, image="face")
    masks = [render_contrasts(segment, image, seed) for seed in range(20)]
    mask = masks[1]
    assert (mask == render_contrasts(segment, image, 1)).all()
    assert (mask != masks[2]).any()

    spectra = [np.abs(np.fft.rfft2(contrasts)).ravel() for contrasts in (source, mask)]
    assert np.corrcoef(*spectra)[0, 1] > 0.99
    assert abs(mask.mean() - source.mean()) < 0.005
    assert mask.std() == pytest.approx(source[source != 0].std(), rel=0.1)
    assert source.min() <= mask.min()
    assert mask.max() <= source.max()

    correlations = [np.corrcoef(source.ravel(), other_mask.ravel())[0, 1] for other_mask in masks]
    assert abs(np.mean(correlations)) < 0.08


def test_noise_mask_has_uniform_contrasts_in_squares():
    segment = NoiseMask(duration_ms=100, grain_px=3, contrast=0.6, size=2)
    noise = render_contrasts(segment, np.zeros((150, 200, 3), np.uint8), seed=0)
    assert noise.shape == (300, 400)
    assert (noise[::3, :399:3] == noise[2::3, 2::3]).all()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.6 / 3**0.5), abs=0.01)


def build_fixation_protocol(duration_ms):
    segments = [{"kind": "fixation", "duration_ms": duration_ms}]
    return ProtocolSettings.build(GRAF_PROTOCOL.model_dump() | {"segments": segments}, "")


def test_segment_edit_is_reported_by_key_path():
    short = build_fixation_protocol(300)
    long_protocol = build_fixation_protocol(500)
    assert describe_protocol_changes(short, long_protocol) == [
        "segments.0.duration_ms was 300.0, now 500.0"
    ]
    assert describe_protocol_changes(GRAF_PROTOCOL, long_protocol) == [
        "segments was [], now ['fixation']"
    ]
    assert not describe_protocol_changes(long_protocol, long_protocol)
