"""Targets with noise: what is shown, stored, regenerated, simulated and exported."""

import json
import re
import tomllib
import zlib
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from support.design_studies import create_study, run_session
from support.fake_lab import update_settings
from support.shared_data import REPOSITORY_ROOT
from support.web_client import ScriptedParticipant, create_direct_transport
from support.web_recruitment import read_sessions, start_service
from support.web_server import enable_collection

import psychexp
from psychexp.analysis.data.stimulus_units import find_stimulus_units
from psychexp.errors import UserError
from psychexp.experiment.stimulus_images import StimulusImages, create_renderer
from psychexp.protocol.noise_settings import WhiteNoise
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial_noise import NoiseSource, TrialNoise
from psychexp.report.methods.procedure import describe_procedure
from psychexp.sessions.noise import NoiseRegenerator
from psychexp.sessions.table import load_dataset
from psychexp.workflows.study import Study

KINDS = ["white", "band", "components"]
MANUAL_PAGE = (REPOSITORY_ROOT / "docs/reverse-correlation.md").read_text("utf-8")
PAIR, SINGLE, ARRAY = map(tomllib.loads, re.findall("```toml\n(.*?)```", MANUAL_PAGE, re.S)[:3])


def create_pair_study(directory, base="{average}", trial_count=4, **noise):
    envelope = {"images": [base, base], "gap": 0, "noise": {"paired": True} | noise}
    trials = {"faces": trial_count}
    return create_study(
        directory, "ab", response={"kind": "choice"}, envelope=envelope, trials=trials
    )


def regenerate_trials(directory):
    """Return the test trials of the study, each with its noise."""
    dataset = load_dataset(directory / "sessions")
    regenerator = NoiseRegenerator(Study(directory).stimuli)
    headers = {header.subject: header for header in dataset.headers}
    trials = dataset.trials.to_dict("records")
    return [(row, regenerator.regenerate_trial(headers[row["subject"]], row)) for row in trials]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("base", ["{average}", "b3"])
def test_regenerated_noise_equals_pixels_sent_to_browser(tmp_path, kind, base):
    directory = create_pair_study(tmp_path, base, kind=kind)
    update_settings(directory / "protocol.toml", appearance={"width_px": 16})
    transport = create_direct_transport(start_service(enable_collection(directory)))
    participant = ScriptedParticipant(transport, PROLIFIC_PID="a")
    participant.setup = participant.send("open", participant.make_open_request())
    for index in range(participant.setup["batch_count"]):
        request = {"page_id": participant.page_id, "batch_index": index}
        assert not participant.send("preload", request)["bitmaps"]
    participant.answer = participant.send("step", {"page_id": participant.page_id, "reply": None})
    shown_levels = []
    while participant.answer["step"]["kind"] == "trial":
        (bitmap,) = participant.answer["step"]["bitmaps"]
        levels = np.frombuffer(zlib.decompress(b64decode(bitmap["levels"])), np.uint8)
        shown_levels.append(levels.reshape(bitmap["height"], bitmap["width"]))
        participant.take_steps(1)

    stimuli = Study(directory).stimuli
    base_levels = stimuli.pixels[15] if base == "b3" else stimuli.pixels.mean(axis=0).round()
    assert len({levels.tobytes() for levels in shown_levels}) == 4
    for levels, (trial, noise) in zip(shown_levels, regenerate_trials(directory), strict=True):
        fields = noise.basis.synthesize_images(noise.coefficients)
        np.testing.assert_allclose(fields[0], -fields[1], atol=1e-6)
        expected = np.hstack(base_levels + 128 * fields).clip(0, 255)
        np.testing.assert_allclose(levels, expected, atol=0.51)
        assert noise.base_names == [base, base]
        assert trial["response"] in split_display(trial["stimulus"])
    assert read_sessions(directory)[0].header.format_version == 2


def test_session_seed_determines_noise_and_sides_are_random(tmp_path):
    directory = create_pair_study(tmp_path, trial_count=20, kind="white")
    first_store, second_store = (run_session(directory)[0] for _ in range(2))
    assert first_store.trials == second_store.trials
    assert len({trial["noise_seed"] for trial in first_store.trials}) == 20
    assert {trial["response"] for trial in first_store.trials} == {"{average}:+1", "{average}:-1"}


def test_stored_noise_keeps_its_checksum_and_pixels(tmp_path):
    """A change of these values makes stored sessions unreadable, or silently wrong."""
    values = []
    for kind in ("white", "band"):  # component noise depends on the bytes of the PNG encoder
        directory = create_pair_study(tmp_path / kind, kind=kind)
        study = Study(directory)
        source = NoiseSource.from_stimuli(study.protocol.envelope.noise, study.stimuli)
        noise = TrialNoise(source, 7, 2)
        checksum = noise.compute_checksum(noise.sample_coefficients())
        values.append((checksum, round(float(noise.synthesize_fields()[0, 3, 5]), 5)))
    assert values == [("bf73bb5a9766", 0.16676), ("7f332b2a5c91", 0.00851)]


def test_checksum_ignores_rounding_errors(tmp_path):
    source = NoiseSource.from_stimuli(WhiteNoise(), Study(create_study(tmp_path)).stimuli)
    noise = TrialNoise(source, 1, 2)
    coefficients = noise.sample_coefficients()
    checksum = noise.compute_checksum(coefficients)
    assert noise.compute_checksum(coefficients * (1 + 1e-12)) == checksum
    assert noise.compute_checksum(coefficients[::-1]) != checksum


@pytest.mark.parametrize("change", ["set", "setting", "stream"])
def test_changed_input_is_refused(tmp_path, monkeypatch, change):
    directory = create_pair_study(tmp_path, kind="components")
    store, _ = run_session(directory)
    header = store.header
    manifest_path = directory / "stimuli/manifest.csv"
    manifest = pd.read_csv(manifest_path)
    manifest[::-1].to_csv(manifest_path, index=False)
    assert NoiseRegenerator(Study(directory).stimuli).regenerate_trial(header, store.trials[0])
    if change == "set":
        manifest[1:].to_csv(manifest_path, index=False)
    elif change == "setting":
        other_directory = create_pair_study(tmp_path / "other", kind="components", whitening=1)
        header = header.replace_fields(protocol=Study(other_directory).protocol)
    else:
        rng = np.random.default_rng(0)
        monkeypatch.setattr("psychexp.rendering.noise_basis.make_rng", lambda *parts: rng)
    with pytest.raises(UserError, match="trial 1 cannot be regenerated"):
        NoiseRegenerator(Study(directory).stimuli).regenerate_trial(header, store.trials[0])


def test_display_must_reach_all_levels(tmp_path):
    study = Study(create_pair_study(tmp_path, kind="white"))
    renderer = create_renderer(study.stimuli, study.protocol.appearance)
    contrasts = StimulusImages(study.stimuli).get_required_contrasts(study.protocol, renderer)
    np.testing.assert_allclose(contrasts, [[-1, 127 / 128]], atol=1e-6)


@pytest.mark.parametrize(
    ("envelope", "message"),
    [
        ({"noise": {"kind": "white", "contrast": 0.9}}, "would be clipped"),
        ({"noise": {"kind": "white", "paired": True}}, "even number of envelope.images; got 1"),
        ({"noise": {"kind": "band", "cycles": [8, 2]}}, "a lower and then a higher"),
        ({"noise": {"kind": "white"}, "images": ["nobody"]}, "not in manifest.csv"),
        ({"noise": {"kind": "white"}, "images": ["{any}"]}, "or the name of a stimulus"),
        ({"images": ["{average}"]}, "is a base for noise"),
    ],
)
def test_invalid_noise_is_refused(tmp_path, envelope, message):
    with pytest.raises(UserError, match=message):
        Study(create_study(tmp_path, "ab", envelope=envelope)).make_planner()


@pytest.mark.parametrize("design", [PAIR, SINGLE, ARRAY], ids=["pair", "single", "array"])
def test_observer_follows_noise_and_analysis_makes_no_claim_on_images(tmp_path, design):
    directory = create_study(tmp_path, "ab", trials={"faces": 60}, **design)
    psychexp.simulate(directory, "prototype", subjects=2, noise=0, bias=0, lapse=0)
    pixels = Study(directory).stimuli.pixels.astype(float)
    template = pixels[12:].mean(axis=0) - pixels[:12].mean(axis=0)
    agreements = []
    for trial, noise in regenerate_trials(directory):
        values = noise.coefficients @ noise.basis.project_image(template)
        if design is SINGLE:
            agreements.append((values[0] > 0) == (trial["response"] == "b"))
        else:
            agreements.append(values[split_display(trial["stimulus"]).index(trial["response"])] > 0)
    assert np.mean(agreements) > 0.8  # it is trained on nine tenths of the images

    results = psychexp.analyze(directory, report=False)
    assert results.summary["verdict"]["outcome"] == "unavailable"
    assert "choices_by_image" not in results.tables
    assert not [problem for problem in results.problems if "image" in problem]
    methods = " ".join(describe_procedure(load_dataset(directory / "sessions").headers))
    assert "60 test trials, each with the average of the set's images" in methods
    assert "clipped" in methods


def test_noise_on_sampled_stimuli_keeps_labels_and_is_noted(tmp_path):
    directory = create_study(
        tmp_path, "ab", trials={"faces": 12}, envelope={"noise": {"kind": "band"}}
    )
    psychexp.simulate(directory, "prototype", subjects=2)
    trials = regenerate_trials(directory)
    assert all(noise.base_names[0][0] == trial["label"] for trial, noise in trials)
    (directory / "analysis.toml").write_text("[exclude]\nbelow_chance = false\n")
    results = psychexp.analyze(directory, "behaviour", report=False)
    assert any("without their noise" in problem for problem in results.problems)


def test_arrangements_of_noise_fields_are_not_sampled_stimuli(tmp_path, monkeypatch):
    units = []
    monkeypatch.setattr(
        "psychexp.analysis.choices.run", lambda inputs, _: units.append(find_stimulus_units(inputs))
    )
    directory = create_pair_study(tmp_path, trial_count=10, kind="white")
    psychexp.simulate(directory, "guess", subjects=1)
    psychexp.analyze(directory, "behaviour", report=False)
    assert units[0]["stimuli"].tolist() == [0] * 10


def test_export_has_seeds_and_has_photos_only_on_request(tmp_path):
    directory = create_pair_study(tmp_path / "study", "b3", kind="components")
    psychexp.simulate(directory, "guess", subjects=1)
    psychexp.export_bids(directory, tmp_path / "plain")
    psychexp.export_bids(directory, tmp_path / "full", photos=True)
    assert not list((tmp_path / "plain").rglob("*.png"))
    assert len(list((tmp_path / "full").rglob("*.png"))) == 24
    (path,) = (tmp_path / "full").rglob("*_events.tsv")
    table = pd.read_csv(path, sep="\t")
    seeds = [int(trial["noise_seed"]) for trial, _ in regenerate_trials(directory)]
    assert table.noise_seed.tolist() == seeds
    assert set(table.stim_file) == {"b3.png"}
    sidecar = json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert "principal components" in sidecar["noise_seed"]["Description"]
