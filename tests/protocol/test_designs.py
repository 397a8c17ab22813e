"""Kinds of response, displays, frequencies and phases, in whole sessions without a rig."""

import re
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.design_studies import create_study, plan_subjects, run_session

import psychexp
from psychexp.errors import UserError
from psychexp.protocol.controls import CONTROL_AREA_HEIGHT, Controls, lay_out_controls
from psychexp.protocol.display_requirements import compute_required_extent
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.segment_base import RenderContext
from psychexp.protocol.segments import TargetSegment
from psychexp.sessions.header import parse_header
from psychexp.workflows.study import Study

GO_NO_GO = {"response": {"kind": "go-no-go", "go": "a"}, "trials": {"deadline_ms": 500}}


@pytest.mark.parametrize("categories", ["abc", "abcde", "abcdefghijklmnop"])
@pytest.mark.parametrize("device", ["keys", "mouse"])
def test_each_category_gets_each_input_equally_often(tmp_path, categories, device):
    count = len(categories)
    study = create_study(tmp_path, categories, 3, response={"device": device})
    plans = plan_subjects(study, 2 * count)
    pair_counts = Counter(
        pair for plan in plans for pair in zip(categories, plan.keys, strict=True)
    )
    assert len(pair_counts) == count**2
    assert set(pair_counts.values()) == {2}
    assert Counter(trial.label for trial in plans[0].trials) == dict.fromkeys(categories, 2)


def test_legend_names_the_key_that_scores_each_category(tmp_path):
    study = create_study(tmp_path, response={"legend": True})
    protocol = Study(study).protocol
    for plan in plan_subjects(study, 3):
        messages = MessageFormatter(protocol, plan.keys)
        expected = sorted(
            f"{key.upper()}: {name}" for key, name in zip(plan.keys, "abc", strict=True)
        )
        assert list(messages.legend.get_response_controls().captions) == expected
        assert messages.format_text("category_prompt").replace("\xa0", " ") == "     ".join(
            expected
        )


def test_rating_stores_the_point_and_has_no_label(tmp_path):
    response = {"kind": "rating", "minimum": -50, "maximum": 50, "slider": True}
    store, _ = run_session(create_study(tmp_path, response=response), lambda trial: 30)
    assert {(trial["response"], trial["label"]) for trial in store.trials} == {("-20", "")}


def test_withheld_response_is_scored_and_has_no_rt(tmp_path):
    trials = {"faces": 10, "frequencies": {"a": 4}, "deadline_ms": 500}
    study = create_study(tmp_path, "ab", **GO_NO_GO | {"trials": trials})
    store, _ = run_session(study, lambda trial: int(trial.stimulus[0] == "a"))
    fields = ("label", "response", "rt")
    counts = Counter((trial["stimulus"][0], *map(trial.get, fields)) for trial in store.trials)
    assert counts == {("a", "go", "go", 0.25): 8, ("b", "no-go", "no-go", None): 2}


def test_choice_stores_the_image_at_the_chosen_position(tmp_path):
    study = create_study(
        tmp_path,
        response={"kind": "choice", "answer": "{face}"},
        envelope={"images": ["{face}", "{other}", "{other}"]},
        trials={"repeats": 50},
    )
    store, _ = run_session(study, lambda trial: 2)
    answer_positions = Counter()
    for trial in store.trials:
        images = trial["stimulus"].split("|")
        assert trial["response"] == images[2]
        assert len(set(images)) == 3
        assert [name[0] for name in images].count(trial["label"][0]) == 1
        answer_positions[images.index(trial["label"])] += 1
    assert all(70 < answer_positions[position] < 130 for position in range(3))


@pytest.mark.parametrize("name", ["multi-category", "rating", "go-no-go", "matching", "transfer"])
@pytest.mark.parametrize("categories", ["ab", "abcde"])
def test_builtin_protocol_takes_its_categories_from_the_set(tmp_path, name, categories):
    stimuli = create_study(tmp_path / "source", categories) / "stimuli"
    study = psychexp.init(tmp_path / "study", stimuli, name, seed=1, say=len)
    store, trials = run_session(study)
    assert Study(study).protocol.categories == tuple(categories)
    assert {trial.stimulus[0] for trial in trials} == set(categories)
    assert len(store.trials) == store.header.planned_trials
    record = store.header.to_record()
    assert record["format"] == 2
    assert parse_header(record, tmp_path) == store.header
    if name == "matching":
        for trial in trials:
            is_same = trial.segments[1].image == trial.stimulus
            assert trial.label == ("same" if is_same else "different")


def test_binary_classification_stays_in_format_1(tmp_path):
    store, _ = run_session(create_study(tmp_path, "ab"))
    record = store.header.to_record()
    assert record["format"] == 1
    assert {len(trial) for trial in record["plan"]} == {5}
    assert "response" not in record["protocol"]


def test_phase_orders_are_crossed_with_groups_and_keys(tmp_path):
    factor = {"name": "size", "sets": "size", "levels": [1, 2], "between": True}
    phases = [{"name": name} for name in ("x", "fixed", "y")]
    study = create_study(
        tmp_path, "ab", phases=phases, counterbalanced_phases=["x", "y"], factors=[factor]
    )
    combinations_seen = Counter()
    for plan in plan_subjects(study, 16):
        phase_plans = plan.split_phases()
        (keys,) = {phase_plan.keys for phase_plan in phase_plans.values()}
        (group,) = {trial.cell for trial in plan.trials}
        combinations_seen[tuple(phase_plans), keys, group] += 1
        assert len({trial.stimulus for trial in plan.trials}) == len(plan.trials)
        assert [trial.block for trial in plan.trials] == [1] * 4 + [2] * 4 + [3] * 4
    assert {order for order, _, _ in combinations_seen} == {
        ("x", "fixed", "y"),
        ("y", "fixed", "x"),
    }
    assert list(combinations_seen.values()) == [2] * 8


def test_transfer_follows_learning_that_ended_on_its_criterion(tmp_path):
    learning = {"name": "learning", "trials": {"blocks": 9, "feedback": True}}
    learning["schedule"] = {"kind": "fixed", "criterion": {"blocks": 2}}
    transfer = {"name": "transfer", "trials": {"faces": 12, "reuse": "learning"}}
    study = create_study(tmp_path, phases=[learning, transfer])
    store, _ = run_session(study, lambda trial: "abc".index(trial.label))
    assert [trial["feedback"] for trial in store.trials] == [True] * 12 + [False] * 12
    learned_names = {trial["stimulus"] for trial in store.trials[:12]}
    for trial in store.trials[12:]:
        expected = "old" if trial["stimulus"] in learned_names else "new"
        assert trial["conditions"] == {"phase_name": "transfer", "familiarity": expected}
    assert learned_names < {trial["stimulus"] for trial in store.trials[12:]}


def test_later_session_keeps_the_order_keys_and_stimuli_of_each_phase(tmp_path):
    phases = [{"name": "two", "response": {"options": ["a", "c"]}}, {"name": "three"}]
    study = create_study(tmp_path, phases=phases, counterbalanced_phases=["two", "three"])
    planner = Study(study).make_planner()
    for first_plan in plan_subjects(study, 4):
        later_plan = planner.plan_later_session(first_plan, np.random.default_rng(9))
        assert later_plan.phase_keys == first_plan.phase_keys
        assert sorted(later_plan.trials) == sorted(first_plan.trials)
        assert {trial.label for trial in first_plan.split_phases()["two"].trials} == {"a", "c"}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"keys": {"categories": ["f", "j"]}}, "each of the 3 options (a, b, c); got 2"),
        ({"response": {"kind": "rating", "maximum": 20}}, "give 20 points"),
        ({"response": {"kind": "rating", "maximum": 10}}, "each of the 10 points"),
        ({"response": {"kind": "rating"}, "keys": {"confidence": ["1", "2"]}}, "1, 2 twice"),
        ({"response": {"kind": "go-no-go"}}, "needs trials.deadline_ms"),
        (GO_NO_GO | {"response": {"kind": "go-no-go", "go": "z"}}, "response.go"),
        ({"response": {"kind": "choice"}}, "2 or more envelope.images; got 1"),
        ({"envelope": {"images": ["{face}"] * 5, "grid": [2, 2]}}, "4 cells, but there are 5"),
        ({"envelope": {"images": ["{face}"] + ["{same}"] * 12}}, "shows 12 images for {same}"),
        ({"trials": {"frequencies": {"a": 3}}}, "trials.faces = 6 cannot be divided in the ratio"),
        ({"trials": {"frequencies": {"z": 3}}}, "trials.frequencies has z"),
        ({"trials": {"faces": 39}}, "needs 13 a faces, but the set has 12"),
        ({"schedule": {"kind": "quest"}}, "needs one image and two categories"),
        ({"text": {"instructions": "{first_key}"}}, "Use {keys}"),
        ({"phases": [{"name": "x"}, {"name": "X"}]}, "two phases have name"),
        ({"phases": [{"name": "x", "appearance": {}}]}, "a phase cannot set appearance"),
        ({"phases": [{"name": "x", "trials": {"reuse": "y"}}]}, "must name an earlier phase"),
        ({"phases": [{"name": "x"}], "counterbalanced_phases": ["x", "y"]}, "got ['x', 'y']"),
        (
            {"phases": [{"name": "x"}, {"name": "y", "trials": {"faces": 33}}]},
            "In the phase 'y': protocol.toml needs 11 a faces, but the set has 10",
        ),
        ({"phases": "x"}, "written [[phases]]"),
    ],
)
def test_impossible_design_names_its_setting_and_numbers(tmp_path, sections, message):
    with pytest.raises(UserError, match=re.escape(message)):
        Study(create_study(tmp_path, **sections)).make_planner()


def test_display_has_each_image_at_its_position_and_size():
    images = {"a": np.full((20, 10), 50, np.uint8), "b": np.full((20, 10), 200, np.uint8)}
    context = RenderContext("a", images.__getitem__, 128, np.zeros(256))
    target = TargetSegment(
        plateau_ms=9, images=("a", "b"), positions=[(-1, 0), (2, 1)], sizes=(1, 2)
    )
    expected = np.full((40, 45), 128)
    expected[20:, :10] = 50
    expected[:, 25:] = 200
    assert (target.render_bitmap(context).levels == expected).all()


def test_required_window_leaves_room_for_the_controls(tmp_path):
    sections = {"envelope": {"x": 1, "y": -0.5}, "response": {"device": "mouse"}}
    protocol = Study(create_study(tmp_path, **sections)).protocol
    assert compute_required_extent(protocol, (100, 200)) == (300, 500)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["buttons", "scale", "slider"]),
    input_count=st.integers(2, 16),
    window_px=st.tuples(st.integers(600, 4000), st.integers(480, 2200)),
)
def test_controls_are_disjoint_and_within_their_area(kind, input_count, window_px):
    inputs = tuple(map(str, range(input_count)))
    anchors = () if kind == "buttons" else ("low", "high")
    layout = lay_out_controls(Controls(kind, inputs, inputs, anchors), window_px)
    width_px, height_px = window_px
    for box, _ in layout.regions + layout.texts:
        assert -width_px / 2 <= box.left < box.right <= width_px / 2
        assert (0.5 - CONTROL_AREA_HEIGHT) * height_px <= box.top < box.bottom <= height_px / 2
    for (first, _), (second, _) in combinations(layout.regions, 2):
        assert first.right <= second.left or first.bottom <= second.top
    assert [layout.find_region(*box.centre)[1] for box, _ in layout.regions] == list(inputs)
