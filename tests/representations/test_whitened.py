"""The whitened representation, against scikit-learn."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from psychexp.representations import compute_space
from psychexp.representations.images import Images


@pytest.mark.parametrize(("image_count", "component_count"), [(100, 40), (21, 10)])
def test_whitened_components_match_scikit_learn_in_order(image_count, component_count):
    pixels = np.random.default_rng(image_count).integers(
        0, 256, (image_count, 12, 12), dtype=np.uint8
    )
    actual = compute_space(Images(pixels, np.arange(image_count)), "whitened").codes
    scores = PCA(component_count, whiten=True).fit_transform(
        pixels.reshape(image_count, -1).astype(float)
    )
    expected = scores / np.sqrt(np.mean(scores**2) * component_count)
    signs = np.sign((actual * expected).sum(axis=0))  # a component's sign is arbitrary
    np.testing.assert_allclose(actual, expected * signs, atol=1e-8)
