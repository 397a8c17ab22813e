"""The spectra and contrasts of the noise bases, and the addition of noise to an image."""

import numpy as np
import pytest

from psychexp.errors import UserError
from psychexp.rendering.noise_basis import BandBasis, ComponentBasis, WhiteBasis
from psychexp.rendering.noisy_images import add_noise
from psychexp.stimuli.metadata import StimulusSetMetadata

SHAPE = (18, 24)
IMAGES = np.random.default_rng(0).normal(size=(9, *SHAPE)) * np.geomspace(1, 0.3, 9)[:, None, None]
BASES = {
    "white": WhiteBasis(SHAPE, 0.2, 5),
    "band": BandBasis(SHAPE, 0.2, (2, 6)),
    "components": ComponentBasis(IMAGES, 0.2, 0.5),
}


def get_matrix(basis):
    """Return coefficients × pixels. The noise's covariance is its transpose times itself."""
    return basis.synthesize_images(np.eye(basis.coefficient_count)).reshape(
        basis.coefficient_count, -1
    )


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
def test_fields_have_requested_rms_contrast(basis):
    fields = basis.synthesize_images(basis.sample_coefficients(1, 1000))
    assert fields.shape == (1000, *SHAPE)
    assert np.sqrt(np.mean(fields**2)) == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
def test_projection_is_adjoint_of_synthesis(basis):
    expected = IMAGES.reshape(9, -1) @ get_matrix(basis).T
    np.testing.assert_allclose(basis.project_image(IMAGES), expected, atol=1e-4)
    np.testing.assert_allclose(basis.project_image(IMAGES[0]), expected[0], atol=1e-4)


def test_white_noise_is_correlated_only_within_squares():
    rows, columns = np.indices(SHAPE).reshape(2, -1) // 5
    is_same_square = (rows == rows[:, None]) & (columns == columns[:, None])
    matrix = get_matrix(BASES["white"])
    np.testing.assert_allclose(matrix.T @ matrix, 0.04 * is_same_square)


def test_band_noise_has_flat_power_inside_band_and_none_outside():
    fields = get_matrix(BASES["band"]).reshape(-1, *SHAPE)
    power = (np.abs(np.fft.fft2(fields)) ** 2).sum(axis=0)
    cycles = (24 * np.hypot(np.fft.fftfreq(18)[:, None], np.fft.fftfreq(24))).round(9)
    is_in_band = (cycles >= 2) & (cycles <= 6)
    np.testing.assert_allclose(power / power.max(), is_in_band, atol=1e-9)


@pytest.mark.parametrize("whitening", [0, 0.5, 1])
def test_component_sds_are_power_of_singular_values(whitening):
    rows = IMAGES.reshape(9, -1)
    _, singular_values, components = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    matrix = get_matrix(ComponentBasis(IMAGES, 0.2, whitening))
    scores = matrix @ components[:8].T
    expected = np.diag(singular_values[:8] ** (2 - 2 * whitening))
    expected *= 0.04 * rows.shape[1] / expected.trace()
    np.testing.assert_allclose(scores.T @ scores, expected, rtol=0.01, atol=1e-4)


def test_component_noise_is_stable_when_eigenvalues_are_equal():
    images = np.eye(8).reshape(8, 2, 4)
    perturbed_images = images + 1e-9 * np.random.default_rng(0).normal(size=images.shape)
    first, second = (get_matrix(ComponentBasis(x, 0.1, 1)) for x in (images, perturbed_images))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_impossible_bases_are_refused():
    with pytest.raises(UserError, match="no frequency from 50 to 60"):
        BandBasis(SHAPE, 0.1, (50, 60))
    with pytest.raises(UserError, match="images that differ"):
        ComponentBasis(np.ones((3, *SHAPE)), 0.1, 0.5)


@pytest.mark.parametrize("encoding", ["linear", "srgb"])
def test_noise_is_added_in_luminance_and_clipped(encoding):
    luminances = StimulusSetMetadata(encoding=encoding).level_luminances
    contrasts = luminances / luminances[128] - 1
    levels = np.random.default_rng(1).integers(0, 256, (*SHAPE, 3), np.uint8)
    result = add_noise(levels, IMAGES[0], contrasts)
    sums = contrasts[levels] + IMAGES[0][..., None]
    min_errors = np.abs(sums[..., None] - contrasts).min(axis=-1)
    np.testing.assert_allclose(np.abs(contrasts[result] - sums), min_errors, atol=2e-4)
    assert {0, 255} <= set(result.ravel())
    np.testing.assert_array_equal(add_noise(levels, np.zeros((9, 12)), contrasts), levels)
