"""Factors: their validation, their counterbalancing, and their columns in the results."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fake_lab import update_settings

import psychexp
from psychexp import UserError
from psychexp.experiment.durations import check_durations
from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.planning.session_schedule import build_schedule_context
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.sessions.table import load_dataset

GRAF_PROTOCOL = ProtocolSettings.load(get_builtin_directory("protocols") / "graf2006.toml")
LABELS = {str(index): GRAF_PROTOCOL.categories[index % 2] for index in range(96)}
MOODS = {name: ("Sad", "glad", "other")[int(name) // 2 % 3] for name in LABELS}
ROTATION_FACTOR = {"name": "rotation", "sets": "rotation_deg", "levels": {"up": 0, "down": 180}}
MOOD_FACTOR = {"name": "mood", "column": "mood", "levels": ["glad", "sad"]}
ADAPTOR_SEGMENT = {"kind": "image", "duration_ms": 100}


def build_protocol(*factors, faces=48, repeats=1, practice=0, **sections) -> ProtocolSettings:
    trials = {"faces": faces, "repeats": repeats, "practice": practice}
    overrides = {"factors": factors, "trials": trials} | sections
    return ProtocolSettings.build(GRAF_PROTOCOL.model_dump() | overrides, "")


def plan_test_trials(protocol: ProtocolSettings, subject_count, labels=LABELS):
    """Return a table of the subjects' test trials. Each subject has a new planner, as in `run`."""
    plans = []
    rows = []
    for subject_index in range(subject_count):
        planner = Planner(protocol, labels, plans, columns={"mood": MOODS})
        plan = planner.plan_first_session(
            f"p{subject_index + 1}", np.random.default_rng(subject_index)
        )
        plans.append(plan)
        subject_columns = {"subject_index": subject_index, "keys": plan.keys}
        for trial in plan.trials:
            rows.append(
                trial._asdict() | protocol.get_cell_conditions(trial.cell) | subject_columns
            )
    return pd.DataFrame(rows).query("phase == 'test'")


def assert_balanced(table, *columns):
    """Assert that every combination of the values of `columns` occurs, and equally often."""
    counts = table.groupby(list(columns)).size()
    assert counts.nunique() == 1
    assert len(counts) == table[list(columns)].nunique().prod()


@settings(max_examples=15)
@given(st.integers(2, 4), st.booleans(), st.booleans(), st.integers(1, 2))
def test_cells_are_balanced_and_stimuli_rotate(level_count, is_blocked, is_between, repeats):
    sizes = list(range(1, level_count + 1))
    size_factor = {"name": "size", "sets": "size", "levels": sizes, "blocked": is_blocked}
    rotation_factor = ROTATION_FACTOR | {"between": is_between}
    protocol = build_protocol(size_factor, rotation_factor, repeats=repeats)
    table = plan_test_trials(protocol, 2 * level_count, dict(list(LABELS.items())[:48]))

    within_factors = ["size"] if is_between else ["size", "rotation"]
    assert_balanced(table, "subject_index", "label", *within_factors)
    assert_balanced(table, "subject_index", "stimulus")
    if repeats == 1:
        assert_balanced(table, "stimulus", "size", "rotation")
    sizes_per_block = table.groupby(["subject_index", "block"])["size"].nunique()
    assert sizes_per_block.max() == (1 if is_blocked else level_count)


def test_group_block_order_and_keys_are_not_confounded():
    size_factor = {"name": "size", "sets": "size", "levels": [1, 2, 3, 4], "blocked": True}
    protocol = build_protocol(size_factor, ROTATION_FACTOR | {"between": True}, faces=8)
    table = plan_test_trials(protocol, 16)
    assert_balanced(table, "rotation", "keys", "block", "size")
    block_orders = table.groupby("subject_index")["size"].unique()
    transition_counts = Counter(pair for order in block_orders for pair in pairwise(order))
    assert set(transition_counts.values()) == {4}


def test_keys_are_not_confounded_with_cell_of_stimulus():
    table = plan_test_trials(build_protocol(ROTATION_FACTOR, faces=96), 4)
    assert_balanced(table, "stimulus", "rotation", "keys")


def test_column_factor_selects_stimuli_within_subjects():
    table = plan_test_trials(build_protocol(MOOD_FACTOR, ROTATION_FACTOR, faces=40, practice=4), 3)
    assert_balanced(table, "subject_index", "label", "mood", "rotation")
    assert (table.stimulus.map(MOODS).str.lower() == table.mood).all()


def test_column_factor_alternates_between_subjects():
    table = plan_test_trials(build_protocol(MOOD_FACTOR | {"between": True}, faces=20), 4)
    assert table.groupby("subject_index").mood.first().tolist() == ["glad", "sad"] * 2


def test_repeats_rotate_every_unlabelled_stimulus_through_every_cell():
    protocol = build_protocol(ROTATION_FACTOR | {"blocked": True}, faces=7, repeats=4)
    table = plan_test_trials(protocol, 1, labels=dict.fromkeys("abcdefg", ""))
    assert_balanced(table, "stimulus", "rotation")


@pytest.mark.parametrize(
    ("factors", "overrides", "message"),
    [
        ([ROTATION_FACTOR], {"faces": 50}, "25 female and 25 male faces .* 2 cells .* 48 or 52"),
        ([MOOD_FACTOR], {"faces": 80}, "20 glad, female faces, but the set has 16"),
        ([MOOD_FACTOR | {"column": "age"}], {}, "needs the column 'age'"),
        ([MOOD_FACTOR | {"levels": ["glad", "mad"]}], {}, "which has Sad, glad"),
        ([ROTATION_FACTOR, ROTATION_FACTOR | {"name": "b"}], {}, "two factors have sets"),
        ([ROTATION_FACTOR | {"name": "rt"}], {}, "choose another name"),
        ([ROTATION_FACTOR | {"levels": ["up", "down"]}], {}, "is a number from"),
        ([ROTATION_FACTOR | {"levels": {"=a": 0, "b": 9}}], {}, "formula"),
        ([ROTATION_FACTOR | {"sets": "duration_ms"}], {}, "at least 1000 ms"),
        ([ROTATION_FACTOR | {"sets": "adaptor"}], {}, "need each other"),
        ([], {"segments": [ADAPTOR_SEGMENT]}, "need each other"),
        ([], {"segments": [{"kind": "blank", "duration_ms": 9, "starts_rt": True}]}, "after the"),
    ],
)
def test_infeasible_design_is_refused_with_its_values(factors, overrides, message):
    with pytest.raises(UserError, match=message):
        plan_test_trials(build_protocol(*factors, **overrides), 1)


def test_protocol_with_resolved_level_names_round_trips_through_json():
    adaptor_factor = {"name": "a", "sets": "adaptor", "levels": ["{first}", "{same}", "none"]}
    protocol = build_protocol(ROTATION_FACTOR, adaptor_factor, segments=[ADAPTOR_SEGMENT])
    assert list(protocol.factors[1].levels) == ["female", "same", "none"]
    assert ProtocolSettings.build(json.loads(protocol.model_dump_json()), "") == protocol


def test_reordered_levels_are_reported_as_change():
    reordered_protocol = build_protocol(ROTATION_FACTOR | {"levels": {"down": 180, "up": 0}})
    differences = describe_protocol_changes(build_protocol(ROTATION_FACTOR), reordered_protocol)
    assert differences[0].startswith("factors.0.levels was")


def test_prime_differs_from_target_and_matches_its_level(faces):
    fixed_prime = faces.manifest.stimulus[0]
    levels = ["{same}", "{other}", "{second}", fixed_prime]
    prime_factor = {"name": "prime", "sets": "adaptor", "levels": levels}
    protocol = build_protocol(prime_factor, faces=40, segments=[ADAPTOR_SEGMENT])
    plan = build_planner(protocol, faces).plan_first_session("1", np.random.default_rng(0))
    assert fixed_prime not in plan.get_stimulus_names("test")

    labels = faces.manifest.set_index("stimulus").label
    context = build_schedule_context(protocol, plan, faces, 1)
    for index in range(40):
        trial = context.create_trial(index)
        prime = trial.segments[0].image
        matches_level = {
            "same": labels[prime] == trial.label,
            "other": labels[prime] != trial.label,
            "male": labels[prime] == "male",
            fixed_prime: prime == fixed_prime,
        }
        assert prime != trial.stimulus
        assert matches_level[trial.conditions["prime"]]


def test_unknown_prime_image_is_refused(faces):
    protocol = build_protocol(segments=[ADAPTOR_SEGMENT | {"image": "nobody"}], faces=8)
    with pytest.raises(UserError, match="'nobody', which is not in manifest"):
        build_planner(protocol, faces)


@pytest.mark.parametrize(
    ("refresh_hz", "durations_ms", "expected_text"),
    [
        (
            60,
            [17, 33],
            "ok   durations: at 60.0 Hz, face 17 ms is 1 frame (16.7 ms); face 33 ms is 2",
        ),
        (60, [10, 33], "cannot give the face 10 ms: use 16.7 ms"),
        (85, [17, 47], "cannot give the face 17 ms: use 11.8 or 23.5 ms"),
        (60, [100, 105], "face 100 ms and the face 105 ms would be the same"),
    ],
)
def test_duration_check_reports_rounding_to_frames(refresh_hz, durations_ms, expected_text):
    factor = {"name": "ms", "sets": "duration_ms", "levels": durations_ms}
    protocol = build_protocol(factor, envelope={"rise_ms": 0, "fall_ms": 0})
    assert expected_text in str(check_durations(protocol, 1 / refresh_hz))


def test_conditions_and_segments_appear_in_status_tables_and_bids(faces, tmp_path):
    study = psychexp.init(tmp_path / "study", faces.folder, "masked", seed=1, say=len)
    assert "# These are 1, 2, 3 and 6 frames" in (study / "protocol.toml").read_text("utf-8")
    duration_factor = {"name": "duration_ms", "sets": "duration_ms", "levels": [100, 17, 33, 50]}
    update_settings(
        study / "protocol.toml", factors=[duration_factor, ROTATION_FACTOR | {"between": True}]
    )
    psychexp.simulate(study, "guess", 2)

    status_table, messages = psychexp.status(study)
    assert status_table.rotation.tolist() == ["up", "down"]
    expected_counts = "Usable test trials by duration_ms: 100 16 of 2 subject(s), 17 16 of 2"
    assert expected_counts in " ".join(messages)

    tables = psychexp.analyze(study, "behaviour", report=False).tables
    assert tables["contrasts"].reference[0] == "100"
    masks = tables["segments"].query("segment == 'scrambled'").reset_index()
    trials = tables["trials"]
    planned_s = trials.duration_ms.astype(int) / 1000
    np.testing.assert_allclose(masks.onset, trials.onset + planned_s, atol=0.005)
    assert masks.seed.is_unique
    assert (masks.image != trials.stimulus).all()

    psychexp.export_bids(study, tmp_path / "bids")
    event_paths = sorted((tmp_path / "bids").rglob("*_events.tsv"))
    events = pd.concat(pd.read_csv(path, sep="\t") for path in event_paths)
    np.testing.assert_allclose(events.segment_scrambled_onset, masks.onset)
    sidecar = json.loads(event_paths[0].with_suffix(".json").read_text("utf-8"))
    assert set(events) - {"onset", "duration"} < set(sidecar)
    assert list(sidecar["rotation"]["Levels"]) == ["up", "down"]

    psychexp.import_logs(tmp_path / "imported", tmp_path / "bids", say=len)
    assert load_dataset(tmp_path / "imported/sessions").conditions == ["duration_ms", "rotation"]
