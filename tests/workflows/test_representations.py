"""Custom representations, and separate training sets."""

import numpy as np
import pandas as pd
import pytest
from support.fake_lab import update_settings
from support.stimulus_factories import make_finished_set

import psychexp
from psychexp.analysis.data.report_images import make_thumbnail
from psychexp.errors import UnavailableError
from psychexp.representations import REPRESENTATIONS
from psychexp.workflows.representations import RepresentationRegistry
from psychexp.workflows.study import Study

IMAGES = np.random.default_rng(0).integers(40, 160, (80, 6, 8, 3), dtype=np.uint8)
IMAGES[1::2, :, :4] += 15  # the second category is lighter on the left
FEATURES = IMAGES[:, :, :, 2].mean(axis=1)
RECOVERY_OPTIONS = {"subjects": 4, "studies": 1, "only": "comparison", "jobs": 1, "report": False}


def blue(images):
    """Return the column means of the blue channel. The function's name is the representation's."""
    return images[:, :, :, 2].mean(axis=1)


def configure_comparison(study, *names, **overrides):
    settings = {
        "models": ["prototype"],
        "repeats": 1,
        "bootstrap": 100,
        "representations": list(names),
    }
    update_settings(study / "analysis.toml", comparison=settings | overrides)


def build_spaces(study, source):
    """Return the study's spaces with the representation `source`, and its name."""
    registry = RepresentationRegistry(Study(study))
    name = registry.resolve_name(source)
    return registry.build_spaces([name]), name


@pytest.fixture
def small_study(tmp_path):
    study = psychexp.init(
        tmp_path / "study", make_finished_set(tmp_path / "set", IMAGES[:40]).folder
    )
    np.save(study / "blue.npy", FEATURES[:40])
    table = pd.DataFrame(FEATURES[:40]).add_prefix("f")
    table.assign(stimulus=[f"{index:03d}" for index in range(40)])[::-1].to_csv(study / "blue.csv")
    configure_comparison(study, "pixels")
    return study


def test_table_file_array_and_function_give_same_space(small_study):
    centred_features = FEATURES[:40] - FEATURES[:40].mean(axis=0)
    unit_vectors = centred_features / np.linalg.norm(centred_features, axis=1, keepdims=True)
    for source in ["blue.csv", "blue.npy", small_study / "blue.npy", FEATURES[:40], blue]:
        spaces, name = build_spaces(small_study, source)
        np.testing.assert_allclose(
            spaces.get_stimulus_space(name).gram, unit_vectors @ unit_vectors.T, atol=1e-9
        )


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_custom_representations_work_in_simulation_and_analysis(small_study):
    configure_comparison(small_study, "pixels", "blue.npy")
    psychexp.simulate(small_study, "prototype", 3, representation=blue)
    psychexp.simulate(small_study, "prototype", 1, representation="blue.npy")
    results = psychexp.analyze(small_study, "comparison", representations={"mine": blue})
    values = results.tables["rule_values"]
    np.testing.assert_allclose(values["prototype on mine"], values["prototype on blue.npy"])
    assert not np.allclose(values["prototype on mine"], values["prototype"], atol=0.01)
    assert "blue.npy" in results.tables["inputs"].file.tolist()
    assert any(
        "prototype on blue, prototype on blue.npy" in warning for warning in results.problems
    )
    assert "prototype on blue (3)" in (small_study / "results/report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (FEATURES[:39], r"shape \(39, 8\). It needs 40 rows"),
        (FEATURES[:40].T, "needs 40 rows"),
        (FEATURES[:40, 0], "two or more features"),
        (np.where(np.arange(40)[:, None] == 7, np.nan, FEATURES[:40]), "NaN .* for 007"),
        (np.ones((40, 3)), "the same for every image"),
        (FEATURES[:40].astype(str), "real numbers"),
        (FEATURES[:40].astype(object), "cannot be read as an array of numbers"),
    ],
)
def test_invalid_array_is_rejected(small_study, array, message):
    np.save(small_study / "bad.npy", array)
    with pytest.raises(psychexp.UserError, match=message):
        build_spaces(small_study, "bad.npy")


def test_invalid_files_and_names_are_rejected(small_study, monkeypatch):
    (small_study / "cut.npy").write_bytes((small_study / "blue.npy").read_bytes()[:-8])
    for source, message in [
        ("cut.npy", "cannot be read"),
        ("gabour", "no representation 'gabour'"),
    ]:
        with pytest.raises(psychexp.UserError, match=message):
            psychexp.simulate(small_study, "prototype", representation=source)
    with pytest.raises(psychexp.UserError, match="cannot name your own"):
        psychexp.analyze(small_study, representations={"gabor": blue})
    monkeypatch.setattr("psychexp.representations.custom.MAX_VALUE_COUNT", 100)
    with pytest.raises(psychexp.UserError, match="over the limit"):
        build_spaces(small_study, "blue.npy")


def test_rules_and_observers_train_on_training_set(small_study, tmp_path):
    names = [f"t{index}" for index in range(40)]
    make_finished_set(tmp_path / "reversed", IMAGES[40:], labels=("male", "female"), names=names)
    update_settings(
        small_study / "analysis.toml", exclude={"below_chance": False}, report={"photos": True}
    )
    configure_comparison(small_study, "pixels", training_set="../reversed")
    psychexp.simulate(small_study, "prototype", 3, noise=0.1)
    results = psychexp.analyze(small_study, "comparison", report=False)
    assert results.summary["accuracy"]["mean"] < 0.2
    values = results.tables["rule_values"].prototype
    assert values[::2].mean() > 0 > values[1::2].mean()
    grey_images = Study(small_study).training_set.pixels
    mean_difference = grey_images[::2].mean(axis=0) - grey_images[1::2].mean(axis=0)
    decision_image = results.pictures["model_images"]["prototype"]
    assert np.corrcoef(decision_image.flat, make_thumbnail(mean_difference).flat)[0, 1] > 0.99
    assert "reversed/manifest.csv" in results.tables["inputs"].file.tolist()

    spaces, _ = build_spaces(small_study, "blue.csv")
    _, reason_by_name = spaces.check_availability(["blue.csv"])
    assert "training set" in reason_by_name["blue.csv"]
    table = pd.DataFrame(FEATURES).add_prefix("f")
    table.assign(stimulus=[*Study(small_study).labels, *names])[::-1].to_csv(
        small_study / "blue.csv"
    )
    for source in ("blue.csv", FEATURES, blue):
        spaces, name = build_spaces(small_study, source)
        np.testing.assert_allclose(spaces.custom_features[name], FEATURES)


def test_recovery_skips_unavailable_representation_and_invalidates_cache_on_change(
    small_study, tmp_path, monkeypatch
):
    def raise_unavailable(images, seed):
        raise UnavailableError("Its weights are missing.")

    def run_recovery():
        """Run a recovery, and return the number of result caches in the study."""
        results = psychexp.recover(small_study, representation="blue.npy", **RECOVERY_OPTIONS)
        assert "absent is left out. Its weights are missing." in results.problems
        assert results.summary["representation"] == "blue.npy"
        return len(list((small_study / ".recovery").iterdir()))

    monkeypatch.setitem(REPRESENTATIONS, "absent", raise_unavailable)
    training = make_finished_set(tmp_path / "other", IMAGES[40:])
    configure_comparison(small_study, "absent", "blue.npy", training_set="../other")
    np.save(small_study / "blue.npy", FEATURES)
    assert run_recovery() == 1
    assert run_recovery() == 1
    np.save(small_study / "blue.npy", FEATURES**2)
    assert run_recovery() == 2
    relabelled_manifest = training.manifest.assign(label=training.manifest.label.to_numpy()[::-1])
    relabelled_manifest.to_csv(training.folder / "manifest.csv", index=False)
    assert run_recovery() == 3
