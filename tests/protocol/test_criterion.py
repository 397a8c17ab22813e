"""Sessions that end on a learning criterion, and designs with a complete category structure."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_lab import create_virtual_rig_patches, update_settings
from support.shared_data import require_shared_path

import psychexp
from psychexp.errors import UserError
from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.protocol.schedules.fixed import FixedScheduleSettings
from psychexp.protocol.trial import PlannedTrial
from psychexp.sessions.reader import read_session
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import write_set
from psychexp.workflows.study import Study


@pytest.fixture
def shepard_study(tmp_path):
    return psychexp.init(tmp_path / "study", protocol="shepard", seed=1)


@given(st.lists(st.sampled_from(["a", "a", "a", "b", None]), max_size=24), st.integers(1, 3))
def test_session_ends_only_after_complete_blocks_that_meet_criterion(responses, block_count):
    plan = [PlannedTrial("practice", 0, "x", "a")] * 4
    plan += [PlannedTrial("test", 1 + index // 4, "x", "a") for index in range(24)]
    schedule = FixedScheduleSettings(criterion={"blocks": block_count, "accuracy": 0.75})

    blocks = [responses[start : start + 4] for start in range(0, len(responses), 4)]
    has_complete_blocks = len(responses) % 4 == 0 and len(blocks) >= block_count
    is_accurate = all(block.count("a") >= 3 for block in blocks[-block_count:])
    assert schedule.has_ended_early(plan, ["a"] * 4 + responses) == (
        has_complete_blocks and is_accurate
    )


def get_session_status(study):
    table, _ = psychexp.status(study)
    (row,) = table.itertuples()
    return row.trials, row.finished, row.excluded


def test_session_that_met_criterion_is_finished_without_end_record(shepard_study):
    (path,) = psychexp.simulate(shepard_study, "sustain", 1)
    lines = path.read_bytes().splitlines(keepends=True)
    trial_count = len(lines) - 2
    assert trial_count < 200

    path.write_bytes(b"".join(lines[:-1]))
    assert get_session_status(shepard_study) == (f"{trial_count}/{trial_count}", True, "")

    path.write_bytes(b"".join(lines[:-2]))
    assert get_session_status(shepard_study) == (f"{trial_count - 1}/400", False, "incomplete")


def compute_structure_signature(labels):
    """Return each item's count of same-category neighbours, by category.

    It differs between the six types, and is invariant to a permutation of the dimensions.
    """
    counts_by_label = {label: [] for label in labels}
    for item in range(8):
        neighbour_count = sum(labels[item] == labels[item ^ bit] for bit in (1, 2, 4))
        counts_by_label[labels[item]].append(neighbour_count)
    return sorted(map(sorted, counts_by_label.values()))


def test_each_subject_gets_their_structure_type_with_permuted_dimensions(shepard_study):
    structures = pd.read_csv(require_shared_path("oracles/nosof94_structures.csv"))
    signatures = map(compute_structure_signature, structures.groupby("type").label.agg(list))
    expected_signatures = dict(zip(["I", "II", "III", "IV", "V", "VI"], signatures, strict=True))
    assert len(set(map(str, expected_signatures.values()))) == 6

    update_settings(shepard_study / "protocol.toml", trials={"blocks": 3, "sessions": 2})
    study = Study(shepard_study)
    planner = study.make_planner()
    rng = np.random.default_rng(0)
    variants = {structure_type: set() for structure_type in expected_signatures}
    for subject in range(180):
        plans = planner.plan_all_sessions(str(subject), rng)
        pairs = {(trial.stimulus, trial.label) for plan in plans for trial in plan.trials}
        assert len(pairs) == 8
        labels_by_stimulus = dict(pairs)
        labels = tuple(labels_by_stimulus[name] for name in study.stimuli.manifest.stimulus)
        (structure_type,) = plans[0].trials[0].cell
        assert compute_structure_signature(labels) == expected_signatures[structure_type]
        variants[structure_type].add(labels)
    assert [len(variants[name]) for name in ("I", "II", "VI")] == [6, 6, 2]


@pytest.mark.parametrize(
    ("labels", "protocol"),
    [
        ("aaaabbbb", "graf2006"),
        ("aaaaabbbb", "category-learning"),
        ("aaaaabbbb" + " " * 7, "category-learning"),
        ("ab" * 14, "category-learning"),
    ],
)
def test_init_tests_every_item_of_small_structure(tmp_path, labels, protocol):
    names = [f"item{index}" for index in range(len(labels))]
    manifest = pd.DataFrame({"stimulus": names, "label": map(str.strip, labels), "identity": names})
    pixels = np.random.default_rng(0).integers(0, 255, (len(names), 16, 16), np.uint8)
    stimuli = write_set(tmp_path / "set", pixels, manifest, StimulusSetMetadata())
    planner = Study(psychexp.init(tmp_path / "study", stimuli.folder, protocol)).make_planner()
    assert planner.plan_first_session("1", np.random.default_rng(0)).get_stimulus_names(
        "test"
    ) == sorted(names)


@pytest.mark.parametrize(
    ("trials", "message"), [({"blocks": 2}, "cannot end a session of 2"), ({"faces": 6}, "all 8")]
)
def test_infeasible_design_is_refused(shepard_study, trials, message):
    update_settings(shepard_study / "protocol.toml", trials=trials)
    with pytest.raises(UserError, match=message):
        Study(shepard_study).make_planner()


def test_run_resumes_session_only_until_criterion_is_met(shepard_study, monkeypatch):
    replacements, module = create_virtual_rig_patches()
    for name, value in replacements.items():
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(module, "get_software_versions", lambda *_: {})
    update_settings(shepard_study / "protocol.toml", trials={"blocks": 3})
    path = psychexp.run(shepard_study, "1")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:21]))
    assert len(read_session(psychexp.run(shepard_study, "1")).trials) == len(lines) - 2

    monkeypatch.setattr(
        LearningCriterion, LearningCriterion.is_met.__name__, lambda _, blocks: len(blocks) == 2
    )
    path = psychexp.run(shepard_study, "2")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:-1]))
    assert len(read_session(path).trials) == 32
    with pytest.raises(UserError, match="has finished"):
        psychexp.run(shepard_study, "2")
