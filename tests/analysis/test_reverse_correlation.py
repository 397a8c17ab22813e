"""Classification images of whole studies, from seeded noise and from imported image files."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from support.fake_lab import update_settings

import psychexp
from psychexp.analysis.classification_images.tables import get_file_name
from psychexp.errors import UserError

PART = "classification_images"


def prepare_images(directory, images_by_name, labels=None):
    """Return a set of the finished 8-bit images."""
    (directory / "images").mkdir()
    for name, image in images_by_name.items():
        Image.fromarray(np.rint(image).astype(np.uint8)).save(directory / f"images/{name}.png")
    return psychexp.prepare_stimuli(
        directory / "images", directory / "set", labels, finished="linear", say=[].append
    )


def correlate_pixels(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.fixture(scope="module")
def small_faces(faces, tmp_path_factory):
    """Return 24 faces of 32 px, which count as photos."""
    directory = tmp_path_factory.mktemp("small_faces")
    manifest = faces.manifest[:24]
    manifest[["file", "label"]].to_csv(directory / "labels.csv", index=False)
    images = faces.pixels[:24].reshape(24, 32, 8, 32, 8).mean(axis=(2, 4))
    images_by_name = dict(zip(manifest.stimulus, images, strict=True))
    return prepare_images(directory, images_by_name, directory / "labels.csv")


@pytest.fixture(scope="module")
def _noise_study(small_faces, tmp_path_factory):
    directory = tmp_path_factory.mktemp("noise_study") / "study"
    study = psychexp.init(directory, small_faces.folder, "reverse-correlation", seed=0)
    update_settings(study / "protocol.toml", trials={"faces": 120})
    update_settings(study / "analysis.toml", comparison={"models": ["prototype", "exemplar"]})
    psychexp.simulate(study, "prototype", subjects=2, noise=0.3)
    return study


@pytest.fixture
def noise_study(_noise_study, tmp_path):
    """Return a writable study in which two simulated prototype observers chose between pairs."""
    return shutil.copytree(_noise_study, tmp_path / "study")


def test_default_analysis_recovers_prototype_and_withdrawal_deletes_images(
    noise_study, small_faces
):
    results = psychexp.analyze(noise_study, report=False, jobs=1)

    directory = noise_study / "results" / PART
    expected_names = ["group.npy", "prototype-001.npy", "prototype-002.npy"]
    assert sorted(path.name for path in directory.iterdir()) == expected_names
    is_male = small_faces.manifest.label == "male"
    pixels = small_faces.pixels
    template = pixels[is_male].mean(axis=0) - pixels[~is_male].mean(axis=0)
    correlation = correlate_pixels(np.load(directory / "group.npy"), template)
    assert correlation > 0.8
    candidates = results.tables["classification_candidates"].query("level == 'group'")
    assert candidates[["model", "positive"]].to_numpy().tolist() == [["prototype", "male"]]
    assert candidates.glm_r.item() == pytest.approx(correlation, abs=0.05)
    group = results.tables[PART].iloc[0]
    assert group.trials == 240
    assert group.glm_low > group.chance == 0.5
    assert group.p <= 0.05
    assert not results.pictures
    assert "photos = true" in results.omitted["Pictures of the classification images"]

    psychexp.withdraw(noise_study, "prototype-002", say=[].append)
    assert not list(noise_study.rglob("results/**/*.npy"))


def test_report_has_figures_limits_and_methods_if_photos_may_be_shown(noise_study):
    update_settings(noise_study / "analysis.toml", report={"photos": True})
    psychexp.analyze(noise_study, PART, jobs=1)
    html = (noise_study / "results/report.html").read_text(encoding="utf-8")
    for expected_text in ["cannot reveal a cue", "conditional logit", "these subjects only"]:
        assert expected_text in html
    assert len(list(noise_study.glob("results/figures/classification_*.png"))) == 3


def test_withdrawal_deletes_images_when_summary_is_lost(noise_study):
    update_settings(noise_study / "analysis.toml", classification_images={"permutations": 0})
    results = psychexp.analyze(noise_study, PART, report=False, jobs=1)
    assert results.tables[PART].p.isna().all()
    assert len(list(noise_study.rglob("results/**/*.npy"))) == 6
    (noise_study / "results/summary.json").unlink()
    psychexp.withdraw(noise_study, "prototype-002", say=[].append)
    assert not list(noise_study.rglob("results/**/*.npy"))


@pytest.mark.parametrize("is_choice", [True, False])
def test_imported_noisy_images_give_template_without_base_image(tmp_path, is_choice):
    rng = np.random.default_rng(0)
    base = 128 + 40 * np.sin(np.arange(32) / 2) * np.ones((24, 1))
    template = np.outer(np.hanning(24), np.hanning(64)[32:])
    fields = ndimage.gaussian_filter(rng.normal(0, 60, (100, 24, 32)), (0, 2, 2))
    names = np.array([[f"n{index}_ori", f"n{index}_inv"] for index in range(100)])
    images = np.stack([base + fields, base - fields], axis=1).reshape(200, 24, 32)
    stimuli = prepare_images(tmp_path, dict(zip(names.ravel(), images, strict=True)))
    assert stimuli.manifest.identity.nunique() == 200
    values = (fields * template).sum(axis=(1, 2))
    logs = []
    for subject in ("Group", "a b"):
        is_positive = values + rng.normal(0, values.std() / 2, 100) > 0
        columns = {"stimulus": names[:, 0], "response": np.where(is_positive, "sad", "happy")}
        if is_choice:
            left, right = rng.permuted(names, axis=1).T
            columns = {"left": left, "right": right, "response": np.where(is_positive, *names.T)}
        logs.append(pd.DataFrame({"subject": subject} | columns))
    pd.concat(logs).to_csv(tmp_path / "log.csv", index=False)
    study = psychexp.init(tmp_path / "study", stimuli.folder, categories=["happy", "sad"])
    options = {"alternatives": ["left", "right"]} if is_choice else {}
    psychexp.import_logs(study, tmp_path / "log.csv", say=[].append, **options)

    results = psychexp.analyze(study, PART, report=False, jobs=1)

    paths = list((study / "results" / PART).iterdir())
    assert {path.name for path in paths} == set(results.tables[PART].file) - {""}
    assert len({path.name.casefold() for path in paths}) == 3
    for path in paths:
        assert correlate_pixels(np.load(path), template) > 0.7


def test_file_names_are_safe_and_distinct():
    subjects = ["a_b", "a/b", "a b", "../a", "group", "NUL", "é", "x" * 300, "x" * 301]
    names = [get_file_name(subject) for subject in subjects]
    assert names[0] == "a_b.npy"
    assert len(set(names)) == len(subjects)
    for name in names[1:]:
        assert name.startswith("sub-")
        assert name.isascii()
        assert "/" not in name
        assert len(name) < 60


def test_recover_gives_lower_correlations_for_internal_noise_and_local_template(
    noise_study, monkeypatch
):
    monkeypatch.setattr("psychexp.analysis.simulation.template_recovery.TRIAL_COUNTS", (25, 200))
    results = psychexp.recover(noise_study, studies=3, jobs=1)
    table = results.tables["template_recovery"]
    correlations = table[table.trials == 25].set_index(["template", "internal_noise"]).r
    assert correlations["whole", 1] > correlations["whole", 2]
    assert correlations["whole", 1] > correlations["local", 1]
    assert table.query("template == 'whole'").r.iloc[-1] >= 0.7
    assert "averages of male and female" in results.summary["sentence"]
    assert (noise_study / "recovery/figures/template_recovery.png").exists()


def test_recover_refuses_classification_images_without_noise(study):
    with pytest.raises(UserError, match=r"need \[envelope.noise\]"):
        psychexp.recover(study, only=PART)
