"""Recipes for generated sets, and the sets of examples/make_stimuli.py."""

import runpy
from itertools import product

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestCentroid
from support.shared_data import REPOSITORY_ROOT

import psychexp
from psychexp.errors import UserError
from psychexp.stimuli.generation import recipes

make_stimuli = runpy.run_path(str(REPOSITORY_ROOT / "examples/make_stimuli.py"))["make_stimuli"]


@pytest.mark.parametrize("name", recipes.list_recipe_names())
def test_recipe_refers_only_to_known_levels_and_traits(name):
    recipe = recipes.load_recipe(name)
    traits = set(recipes.load_trait_distributions())
    levels = set(recipe.categories).union(*recipe.conditions.values())
    assert set(recipe.offsets) <= levels
    assert set(recipe.standard_deviations) <= traits
    assert set().union(*recipe.offsets.values()) <= {*traits, "gender"}


@pytest.mark.parametrize(
    ("recipe", "count", "message"),
    [("family", 12, "families.*got 'family'"), ("tones", 5, "at least 6 faces, not 5")],
)
def test_invalid_recipe_or_count_raises(tmp_path, recipe, count, message):
    with pytest.raises(UserError, match=message):
        psychexp.generate_stimuli(tmp_path / "set", count, recipe=recipe)
    assert not (tmp_path / "set").exists()


def test_default_recipe_reproduces_released_set(faces):
    # The standard deviations of the first four images, as release 0.3.0 generates them.
    expected_sds = [18.645, 20.421, 18.015, 21.432]
    np.testing.assert_allclose(faces.pixels[:4].std(axis=(1, 2)), expected_sds, atol=0.005)
    assert "kept" not in (faces.folder / "set.toml").read_text()


@pytest.mark.slow
def test_families_are_learnable_from_pixels_but_overlap(tmp_path):
    stimuli = psychexp.generate_stimuli(tmp_path / "set", 60, recipe="families")
    assert stimuli.manifest.label.tolist() == ["alder", "birch", "cedar"] * 20
    features = stimuli.pixels.reshape(60, -1).astype(np.float32)
    features = features[:, features.std(axis=0) > 5]
    accuracy = cross_val_score(NearestCentroid(), features, stimuli.manifest.label).mean()
    assert 0.7 < accuracy < 0.97


def test_emotions_are_crossed_with_skin_tone(tmp_path):
    stimuli = psychexp.generate_stimuli(tmp_path / "set", 8, recipe="emotions")
    rows = stimuli.manifest
    assert rows.label.tolist() == ["angry", "happy"] * 4
    assert rows.tone.tolist() == ["dark", "dark", "light", "light"] * 2
    assert stimuli.metadata.conditions == ("tone",)
    forehead_levels = stimuli.pixels[:, 45:60, 110:146].mean(axis=(1, 2))
    is_dark = rows.tone == "dark"
    assert 2 * forehead_levels[is_dark].max() < forehead_levels[~is_dark].min()


def test_tones_are_ordered_in_luminance(tmp_path):
    stimuli = psychexp.generate_stimuli(tmp_path / "set", 9, recipe="tones")
    assert stimuli.manifest.label.tolist() == ["dark", "medium", "light"] * 3
    levels = stimuli.pixels[:, 45:60, 110:146].reshape(3, 3, -1).mean(axis=(0, 2))
    assert (levels[1:] / levels[:-1] > 1.3).all()


@pytest.mark.slow
def test_composites_share_their_top_and_shift_their_bottom(tmp_path):
    stimuli = make_stimuli("composites", tmp_path / "set")
    expected_names = {
        f"top{top + 1:02d}-bottom{(top + offset) % 12 + 1:02d}-{alignment}"
        for top, offset, alignment in product(range(12), (1, 2, 3), ("aligned", "misaligned"))
    }
    images = dict(zip(stimuli.manifest.stimulus, stimuli.pixels, strict=True))
    assert set(images) == expected_names
    assert stimuli.metadata.synthetic
    assert set(stimuli.manifest.label) == {""}
    aligned = images["top12-bottom01-aligned"]
    misaligned = images["top12-bottom01-misaligned"]
    np.testing.assert_array_equal(aligned[:130], images["top12-bottom02-aligned"][:130])
    face_width_px = round(stimuli.face_width_fraction * aligned.shape[1])
    assert np.ptp(np.nonzero(aligned != 128)[1]) == pytest.approx(face_width_px, rel=0.06)
    half_shift_px = round(face_width_px / 4)
    np.testing.assert_array_equal(misaligned[:130], np.roll(aligned[:130], -half_shift_px, 1))
    np.testing.assert_array_equal(misaligned[140:], np.roll(aligned[140:], half_shift_px, 1))


@pytest.mark.slow
def test_morphs_have_21_levels_from_angry_to_happy(tmp_path):
    stimuli = make_stimuli("morphs", tmp_path / "set")
    assert stimuli.metadata.categories == ("angry", "happy")
    np.testing.assert_allclose(stimuli.manifest.level, np.linspace(0, 1, 21))


@pytest.mark.slow
def test_generated_stand_ins_have_smoother_skin_at_equal_mean(tmp_path):
    stimuli = make_stimuli("real-or-generated", tmp_path / "set")
    assert stimuli.manifest.label.tolist() == ["generated", "real"] * 60
    assert stimuli.metadata.synthetic
    assert np.ptp(stimuli.pixels.mean(axis=(1, 2))) < 0.3
    roughness = np.diff(stimuli.pixels[:, 45:70, 110:146].astype(float), 2).std(axis=(1, 2))
    assert roughness[::2].max() < roughness[1::2].min()
