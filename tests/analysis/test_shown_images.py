"""The image models get each stimulus as its condition transformed it."""

import numpy as np
import pytest
from support.fake_lab import PIXELS_ONLY, replace_settings, update_settings

import psychexp
from psychexp.protocol.transformed_set import apply_transforms
from psychexp.rendering.transforms import ImageTransform
from psychexp.representations.spaces import Spaces

INVERTED = ImageTransform(rotation_deg=180)


def test_transformed_images_keep_the_original_frame(faces):
    transforms = [
        INVERTED,
        ImageTransform(gain=-0.5),
        ImageTransform(size=0.5),
        ImageTransform(size=2),
    ]
    transformed_set = apply_transforms(faces, transforms)
    original_image = faces.pixels[0]
    rotated_image, negative_image, small_image, large_image = (
        transformed_set.pixels[len(faces) * transformed_set.transforms.index(transform)]
        for transform in transforms
    )
    background = faces.metadata.background_level
    margin_px = len(original_image) // 4
    np.testing.assert_array_equal(rotated_image, original_image[::-1, ::-1])
    contrast_by_level = (
        faces.metadata.level_luminances / faces.metadata.level_luminances[background] - 1
    )
    np.testing.assert_allclose(
        contrast_by_level[negative_image], -0.5 * contrast_by_level[original_image], atol=0.01
    )
    assert (small_image[:margin_px] == background).all()
    centre = original_image[margin_px:-margin_px, margin_px:-margin_px]
    assert np.corrcoef(large_image[::2, ::2].ravel(), centre.ravel())[0, 1] > 0.95
    np.testing.assert_array_equal(transformed_set.groups, np.tile(faces.groups, 5))


@pytest.mark.parametrize("name", ["pixels", "whitened"])
def test_transform_leaves_original_codes_and_training_labels_unchanged(faces, name):
    transformed_set = apply_transforms(faces, [INVERTED])
    stimulus_count = len(faces)
    categories = ("female", "male")
    space, labels = Spaces(transformed_set).get_training_data(
        name, transformed_set.get_label_signs(categories)
    )
    np.testing.assert_allclose(
        space.codes[:stimulus_count], Spaces(faces).get_stimulus_space(name).codes, atol=1e-6
    )
    assert labels[:stimulus_count].all()
    assert not labels[stimulus_count:].any()
    if name == "pixels":
        centred_pixels = transformed_set.pixels.reshape(
            2 * stimulus_count, -1
        ) - faces.pixels.reshape(stimulus_count, -1).mean(axis=0)
        scores = space.codes * space.lengths[:, None]
        np.testing.assert_allclose(
            scores @ scores[0], centred_pixels @ centred_pixels[0], rtol=1e-6
        )


def test_trial_with_negative_polarity_is_scored_on_negative_image(faces, tmp_path):
    study = psychexp.init(tmp_path / "s", faces.folder, "inversion", seed=1)
    options = {"models": ["prototype"], "repeats": 5, "bootstrap": 100}
    update_settings(study / "analysis.toml", comparison=options | PIXELS_ONLY)
    # Without an injected effect the observers get the negatives, which reverse the categories.
    factor = {"name": "sign", "sets": "polarity", "levels": {"a": "positive", "b": "negative"}}
    replace_settings(study, factors=[factor], simulated={})
    psychexp.simulate(study, "prototype", 6, bias=0)
    replace_settings(study, factors=[])  # the analysis uses each session's recorded protocol
    update_settings(study / "analysis.toml", exclude={"below_chance": False, "one_answer": False})
    table = np.random.default_rng(0).normal(size=(len(faces), 5))
    representations = {"table": table, "coarse": lambda images: images[:, ::8, ::8, 0]}
    results = psychexp.analyze(study, ["comparison"], report=False, representations=representations)

    values = results.tables["rule_values"].set_index("stimulus").iloc[:, 0]
    original_image = values[: len(faces)]
    negative_values = values[len(faces) :]
    assert list(negative_values.index) == [f"{name} (negative)" for name in original_image.index]
    assert np.corrcoef(original_image, negative_values)[0, 1] < -0.8
    counts = results.tables["predictor_faces"].set_index("stimulus").n_trials
    trials = results.tables["trials"].query("excluded == ''")
    assert counts[negative_values.index].sum() == (trials.sign == "b").sum() > 0
    assert "This is for the trials with sign = a." in results.summary["verdict"]["sentence"]
    assert results.tables["comparison_by_condition"].level.tolist() == ["a", "b"]
    assert "plain images" in results.omitted["The representation table"]
    assert "coarse" in set(results.tables["comparison"].representation)
