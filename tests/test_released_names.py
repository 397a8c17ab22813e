"""Every command, option, setting, file, column and public name in the docs of 0.1.0 still works.

New names are allowed. Removing one from these lists requires an upgrade step in the changelog.
Each list is a string of names separated by spaces.
"""

import inspect
import json
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import typer
from support.fake_lab import PIXELS_ONLY, update_settings, write_readings
from support.shared_data import REPOSITORY_ROOT

import psychexp
from psychexp import models
from psychexp.cli import app

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1"
OPTIONS_BY_COMMAND = {
    "analyze": "only no-report jobs data",
    "calibrate": "verify from-row levels photometer port",
    "categorize": "out taus orders ablate held-out-vocabulary seed jobs",
    "check": "press-keys",
    "demo": "",
    "export": "bids photos data fields",
    "import": "subject subject-from-name pooled session stimulus label response rt confidence "
    "rt-unit codes label-codes swap midpoint high confidence-order only practice keep missing "
    "replace no-header preview",
    "init": "stimuli protocol categories seed",
    "recover": "subjects studies only experience seed jobs scheduler no-report",
    "rename": "subject",
    "run": "subject pilot windowed field allow-changes",
    "simulate": "observer subjects seed experience noise bias lapse",
    "status": "",
    "stimuli download": "out mirror cache",
    "stimuli generate": "out count seed",
    "stimuli morph": "model out against faces steps",
    "stimuli prepare": "out labels eyes finished equal-rms background",
    "withdraw": "subject data yes",
}
SUSTAIN_FLAGS = "attention movement inhibition error_recruitment weight_learning"
PARAMETERS_BY_MODEL = {
    "ExemplarClassifier": "c",
    "KMeansClassifier": "k random_state",
    "LogisticClassifier": "C",
    "PrototypeClassifier": "",
    "RVMClassifier": "",
    "SVMClassifier": "C",
    "Sustain": f"r beta d eta tau levels {SUSTAIN_FLAGS}",
    "SustainParameters": f"r beta d eta tau {SUSTAIN_FLAGS}",
    "SustainTask": "X y orders levels choices error_curve",
    "fit_sustain": "tasks method start free max_evaluations",
}
DECISION_RULES = "svm rvm prototype kmeans exemplar logistic sustain"
SUMMARY_COLUMNS = "subjects mean sd se low high"
STIMULUS_COLUMNS = "stimulus label n_trials p_positive error rt confidence"
COLUMNS_BY_TABLE = {
    "trials": "subject session trial phase block stimulus label response key rt confidence "
    "confidence_rt onset duration dropped_frames longest_interval early_keys stray_keys two_keys "
    "shown_again feedback origin excluded",
    "subjects": "subject n_trials d_prime criterion log_beta bias_toward excluded reason hits "
    "misses false_alarms correct_rejections p_positive rt confidence accuracy rate_corrected",
    "faces": STIMULUS_COLUMNS,
    "distances": "subject stimulus model distance distance_held_out",
    "published_toy": "x1 x2 label",
    "published_errors": f"data_set measure model {SUMMARY_COLUMNS}",
    "published_errors_by_subject": "subject data_set measure model error setting",
    "published_faces": f"{STIMULUS_COLUMNS} svm rvm prototype kmeans",
    "published_ranks": "model measure r sd faces",
    "published_psychometric": "model shape variance_explained location spread lapse_low "
    "lapse_high best",
    "prediction": f"trained_on model within measure {SUMMARY_COLUMNS}",
    "diffusion_by_subject": "subject drift drift_slope bound",
}


def find_missing(expected_names, container):
    """Return those of the space-separated `expected_names` that are not in `container`."""
    return [name for name in expected_names.split() if name not in container]


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def read_header(session_path):
    return json.loads(session_path.read_bytes().splitlines()[0])


@pytest.fixture
def v0_1_study(tmp_path):
    """Return the path of a writable copy of a simulated study that version 0.1.0 wrote."""
    return shutil.copytree(FIXTURE_DIRECTORY / "simulated", tmp_path / "study")


@pytest.mark.parametrize("command_name", OPTIONS_BY_COMMAND)
def test_command_has_released_options(command_name):
    command = typer.main.get_command(app)
    for subcommand_name in command_name.split():
        command = command.commands[subcommand_name]
    options = {
        option.removeprefix("--") for parameter in command.params for option in parameter.opts
    }
    assert not find_missing(OPTIONS_BY_COMMAND[command_name], options)


@pytest.mark.parametrize("model_name", PARAMETERS_BY_MODEL)
def test_model_has_released_parameters_in_order(model_name):
    expected = PARAMETERS_BY_MODEL[model_name].split()
    actual = list(inspect.signature(getattr(models, model_name)).parameters)
    assert actual[: len(expected)] == expected


def test_fitted_models_have_released_methods():
    features = np.random.default_rng(0).random((12, 3))
    labels = np.tile([-1, 1], 6)
    separable_features = features + labels[:, None]
    for prefix in ("SVM", "RVM", "Prototype", "KMeans", "Logistic"):
        model = getattr(models, f"{prefix}Classifier")().fit(separable_features, labels)
        assert np.sign(model.distance(separable_features)).tolist() == labels.tolist()
    model = models.Sustain().fit(features, labels)
    assert not find_missing("trace_ clusters_ tunings_ predict_proba infer", dir(model))
    assert "query" in inspect.signature(model.partial_fit).parameters


@pytest.mark.slow
def test_analysis_writes_released_files_and_columns(simulated):
    update_settings(simulated / "analysis.toml", comparison={"repeats": 2, "bootstrap": 100})
    parts = ["behaviour", "published", "comparison", "sustain", "diffusion"]
    results = psychexp.analyze(simulated, parts)
    assert not find_missing("tables summary problems omitted", dir(results))
    for name, columns in COLUMNS_BY_TABLE.items():
        stored_table = pd.read_csv(simulated / f"results/tables/{name}.csv")
        assert not find_missing(columns, stored_table), name
        assert not find_missing(columns, results.tables[name]), name
    assert not find_missing(DECISION_RULES, set(results.tables["comparison"].model))

    summary = json.loads((simulated / "results/summary.json").read_bytes())
    assert not find_missing("verdict simulated problems omitted settings versions files", summary)
    assert not find_missing("best outcome sentence", summary["verdict"])
    assert all((simulated / "results" / name).is_file() for name in summary["files"])
    assert "report.html" in summary["files"]
    published_figures = [f"published_{name}" for name in ("errors", "ranks", "psychometric")]
    for name in ["faces", *published_figures]:
        assert f"figures/{name}.pdf" in summary["files"]
        assert f"figures/{name}.png" in summary["files"]


def test_recovery_writes_released_files_and_columns(study):
    update_settings(
        study / "analysis.toml", comparison={"models": ["prototype"], "repeats": 2} | PIXELS_ONLY
    )
    psychexp.recover(study, [3], 1, only="comparison", experience=0.5, jobs=1)
    file_names = list_file_names(study / "recovery")
    assert not find_missing("report.html summary.json tables figures", file_names)
    table = pd.read_csv(study / "recovery/tables/recovery.csv")
    assert not find_missing("prototype contains_truth truth_alone wrong empty mean_size", table)


def test_study_and_stimulus_set_have_released_files(study, monkeypatch):
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)
    psychexp.calibrate(study, write_readings(study / "readings.csv"))
    study_files = "protocol.toml analysis.toml rig.toml display.toml stimuli sessions"
    assert not find_missing(study_files, list_file_names(study))
    assert (study / "calibration/curve.png").is_file()

    set_files = "manifest.csv set.toml contact-sheet.jpg"
    assert not find_missing(set_files, list_file_names(study / "stimuli"))
    columns = "stimulus file label identity sha256"
    assert not find_missing(columns, pd.read_csv(study / "stimuli/manifest.csv"))
    morphs = psychexp.morph_stimuli(study, "prototype", study / "morphs", faces=1, steps=3)
    morph_manifest = pd.read_csv(morphs.folder / "manifest.csv")
    assert not find_missing(f"{columns} continuum level", morph_manifest)
    metadata = tomllib.loads((study / "stimuli/set.toml").read_text(encoding="utf-8"))
    assert not find_missing("encoding background_level contrast_scale synthetic", metadata)


def test_new_session_records_have_released_keys(v0_1_study):
    (path,) = psychexp.simulate(v0_1_study, "guess", 1)
    header, trial, *_, end = map(json.loads, path.read_bytes().splitlines())
    header_keys = "format subject session origin software seed protocol keys plan stimuli observer"
    assert not find_missing(header_keys, header)
    assert find_missing(COLUMNS_BY_TABLE["trials"], trial) == ["origin", "excluded"]
    assert not find_missing("how cut_short", end)
    for record, record_type in [(header, "header"), (trial, "trial"), (end, "end")]:
        keys = list(record)
        assert keys[:2] == ["seq", "type"]
        assert keys[-1] == "crc"
        assert record["type"] == record_type


@pytest.mark.parametrize("rule", [*DECISION_RULES.split(), "guess"])
def test_simulate_accepts_released_observer_names(v0_1_study, rule):
    (path,) = psychexp.simulate(v0_1_study, rule, 1, experience=0.5)
    assert read_header(path)["observer"]["rule"] == rule


@pytest.mark.parametrize("width_key", ["width_px", "width_deg"])
def test_settings_commented_out_in_released_templates_are_accepted(v0_1_study, width_key):
    limits = {"rt_min_s": 0.01, "rt_max_s": 9.0, "max_dropped_frames": 2, "min_accuracy": 0.1}
    grids = {"c_grid": [1.0], "k_grid": [1]}
    update_settings(
        v0_1_study / "analysis.toml", exclude=limits, published=grids, comparison={"repeats": 3}
    )
    update_settings(
        v0_1_study / "protocol.toml", trials={"deadline_ms": 2500}, appearance={width_key: 8}
    )
    settings = psychexp.analyze(v0_1_study, "behaviour", report=False).summary["settings"]
    assert limits.items() <= settings["exclude"].items()
    assert grids.items() <= settings["published"].items()
    (path,) = psychexp.simulate(v0_1_study, "guess", 1)
    protocol = read_header(path)["protocol"]
    assert protocol["trials"]["deadline_ms"] == 2500
    assert protocol["appearance"][width_key] == 8
