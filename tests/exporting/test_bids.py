"""A column of the stimulus manifest is exported only if it is a condition."""

import json

import pandas as pd
import pytest
from PIL import Image
from support.fake_lab import PIXELS_ONLY, update_settings
from support.stimulus_factories import make_colour_set

import psychexp
from psychexp.sessions.table import load_dataset

MANIFEST_COLUMNS = {
    "View": ["up", "up", "None", "None"] * 6,
    "age": ["young"] * 12 + ["old"] * 10 + [""] * 2,
    "level": ["01"] * 6 + ["02"] * 18,
    "sitter": [f"private-{index}" for index in range(24)],
    "born": [f"1931-05-{index + 1:02}" for index in range(24)],
}


@pytest.mark.slow
def test_export_has_conditions_and_colour_images_but_no_personal_data(tmp_path):
    stimuli = make_colour_set(tmp_path, 48, 24, **MANIFEST_COLUMNS)
    assert "private-3" in (stimuli.folder / "manifest.csv").read_text(encoding="utf-8")
    study = psychexp.init(tmp_path / "study", stimuli.folder)
    Image.new("RGB", (8, 8)).save(study / "stimuli/landmark-sheet.jpg")
    comparison = {"models": ["prototype"], "repeats": 1, "bootstrap": 100} | PIXELS_ONLY
    exclude = {"below_chance": False}
    update_settings(
        study / "analysis.toml", comparison=comparison, report={"photos": True}, exclude=exclude
    )
    psychexp.simulate(study, "prototype", 3)
    images = psychexp.analyze(study, "comparison").pictures["support_vectors"].values()
    assert {(image[64, 64, 0] > image[64, 64, 2]).item() for image in images} == {True}

    bids_directory = tmp_path / "bids"
    psychexp.export_bids(study, bids_directory, photos=True, fields=["view", "age", "level"])
    psychexp.import_logs(tmp_path / "reimported", bids_directory, say=len)
    reimported_trials = load_dataset(tmp_path / "reimported/sessions").trials
    events_path = next(bids_directory.rglob("*_events.tsv"))
    sidecar = json.loads(events_path.with_suffix(".json").read_text(encoding="utf-8"))
    exported_events = pd.read_csv(events_path, sep="\t", dtype=str, keep_default_na=False)
    for name, column in {"View": "View", "age": "age", "level": "condition_level"}.items():
        assert reimported_trials[column].tolist() == [
            MANIFEST_COLUMNS[name][int(index)] for index in reimported_trials.stimulus
        ]
        assert set(sidecar[column]["Levels"]) == set(exported_events[column]) - {"n/a"}
        assert "of the image" in sidecar[column]["Description"]
        assert "Units" not in sidecar[column]

    assert {path.name for path in (bids_directory / "stimuli").iterdir()} == set(
        reimported_trials.stimulus + ".png"
    )
    for path in (bids_directory / "stimuli").iterdir():
        assert path.read_bytes() == (stimuli.folder / path.name).read_bytes()
    for path in [*bids_directory.rglob("*.*"), *(study / "results").rglob("*.*")]:
        content = path.name.encode() + path.read_bytes()
        for private_text in (b"private-", b"1931-05", b"landmark-sheet"):
            assert private_text not in content, path
