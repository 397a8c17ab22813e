"""The export of a session with a phase of each kind of response, and with questions."""

import json

import pandas as pd
import pytest
from support.bids_validation import assert_valid_bids
from support.design_studies import create_study
from support.fake_lab import create_virtual_rig_patches

import psychexp
from psychexp.errors import UserError
from psychexp.files.atomic_write import write_table
from psychexp.protocol.settings.forms import Question
from psychexp.sessions.table import load_dataset

RATING = {"kind": "rating", "minimum": 1, "maximum": 5, "labels": ["cold", "mild", "hot"]}
PHASES = [
    {"name": "learn", "text": {"instructions": "Learn. {keys}"}},
    {"name": "rate", "response": RATING, "text": {"instructions": "Rate. {keys}"}},
    {"name": "go", "response": {"kind": "go-no-go"}, "trials": {"deadline_ms": 400}},
    {"name": "pick", "response": {"kind": "choice"}, "envelope": {"images": ["{face}", "{any}"]}},
    {"name": "transfer", "text": {"instructions": "Transfer. {keys}"}},
]
PHASES_BY_TASK = {"learn": "learn|transfer", "rate": "rate", "go": "go", "pick": "pick"}
ANSWERS = {"age": "31", "gender": "prefer not to say", "remark": "=1+1"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study with one session on the virtual rig, and its export in the directory `bids`."""
    questions = [{"name": name, "text": f"Your {name}?"} for name in ANSWERS]
    directory = tmp_path_factory.mktemp("phases") / "study"
    create_study(directory, phases=PHASES, questions=questions)
    replacements, module = create_virtual_rig_patches()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("time.sleep", lambda duration_s: None)
        for name, replacement in replacements.items():
            monkeypatch.setattr(module, name, replacement)
        monkeypatch.setattr(Question, "parse_answer", lambda question, _: ANSWERS[question.name])
        psychexp.run(directory, "1", say=len)
    psychexp.export_bids(directory, directory.parent / "bids", photos=True, say=len)
    return directory


def read_task(study, task_label):
    """Return the exported table of a task, and its sidecar."""
    path = study.parent / f"bids/sub-1/beh/sub-1_task-{task_label}_events.tsv"
    sidecar = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False), sidecar


def test_every_trial_is_exported_once(study):
    exported = pd.concat(read_task(study, label)[0] for label in PHASES_BY_TASK)
    exported = exported.sort_values("trial", key=pd.to_numeric).replace("n/a", "")
    columns = ["phase_name", "stimulus", "label", "response"]
    expected = load_dataset(study / "sessions").trials[columns]
    assert exported[columns].to_numpy().tolist() == expected.to_numpy().tolist()


def test_sidecars_describe_each_task(study):
    _, sidecar = read_task(study, "learn")
    assert list(sidecar["response"]["Levels"]) == ["a", "b", "c"]
    assert list(sidecar["phase_name"]["Levels"]) == ["learn", "transfer"]
    assert "[learn]\nLearn." in sidecar["Instructions"]
    assert "[transfer]\nTransfer." in sidecar["Instructions"]
    assert "Rate." not in sidecar["Instructions"]
    entry = read_task(study, "rate")[1]["response"]
    assert (entry["Minimum"], entry["Maximum"]) == (1, 5)
    assert entry["Levels"] == {"1": "cold", "2": "2", "3": "mild", "4": "4", "5": "hot"}
    assert set(read_task(study, "go")[1]["label"]["Levels"]) == {"go", "no-go"}


def test_each_image_of_a_display_has_a_file(study):
    table, _ = read_task(study, "pick")
    files = table.stim_file + "|" + table.stim_file_2
    assert files.str.replace(".png", "").tolist() == table.stimulus.tolist()
    assert all((study.parent / "bids/stimuli" / name).exists() for name in table.stim_file_2)


def test_answers_are_exported_only_if_named(study, tmp_path):
    participants_text = (study.parent / "bids/participants.tsv").read_text(encoding="utf-8")
    assert participants_text == "participant_id\nsub-1\n"
    psychexp.export_bids(study, tmp_path / "bids", fields=["age", "remark"], say=len)
    participants = pd.read_csv(tmp_path / "bids/participants.tsv", sep="\t", index_col=0)
    assert participants.loc["sub-1"].to_dict() == {"age": 31, "remark": "'=1+1"}


@pytest.mark.slow
def test_export_is_valid(study):
    assert_valid_bids(study.parent / "bids")


def test_each_task_is_imported_on_its_own(study, tmp_path):
    dataset = load_dataset(study / "sessions")
    table_path = tmp_path / "trials.csv"
    write_table(table_path, dataset.trials)
    for path, option in ((study.parent / "bids", "--skip"), (table_path, "--only")):
        with pytest.raises(UserError, match=option):
            psychexp.import_logs(tmp_path / "all", path, say=len)
    columns = ["phase_name", "stimulus", "label", "response"]
    for label, phase_names in PHASES_BY_TASK.items():
        expected = dataset.trials[dataset.trials.phase_name.isin(phase_names.split("|"))]
        (path,) = study.parent.glob(f"bids/*/beh/*task-{label}_*.tsv")
        psychexp.import_logs(tmp_path / label, path, say=len)
        reimported = load_dataset(tmp_path / label / "sessions")
        assert reimported.trials[columns].equals(expected[columns].reset_index(drop=True))
        assert reimported.headers[0].task == dataset.headers[0].tasks[label]
    only = "phase_name=pick"
    trials = psychexp.import_logs(tmp_path / "part", table_path, only=only, say=len)
    assert trials.response.tolist() == expected.response.tolist()
