"""Each field of a trial is read from the right column, and each session gets the right id."""

import numpy as np
import pandas as pd
import pytest
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

from psychexp import UserError


def assert_test_trials_equal(trials, expected):
    test_trials = trials[trials.phase == "test"]
    assert (test_trials.stimulus + ".png").tolist() == expected.image.tolist()
    for name in ("label", "response", "rt"):
        assert test_trials[name].tolist() == expected[name].tolist()


def make_psychopy_log(expected, component="key", image_column="image"):
    return pd.DataFrame(
        {
            image_column: expected.image,
            "corrAns": expected.label.map(KEY_BY_CATEGORY),
            f"{component}.keys": expected.response.map(KEY_BY_CATEGORY),
            f"{component}.rt": expected.rt,
            "participant": "p1",
            "session": "001",
        }
    )


def make_opensesame_log(expected, **columns):
    log = {
        "subject_nr": 4,
        "image": expected.image,
        "correct_response": expected.label.map(KEY_BY_CATEGORY),
    }
    log |= {
        "response": expected.response.map(KEY_BY_CATEGORY),
        "response_time": (expected.rt * 1000).round(),
    }
    return pd.DataFrame(log | columns)


@pytest.mark.parametrize("conflict_index", [0, 3, 11])
def test_image_columns_of_several_loops_are_merged(workspace, conflict_index):
    expected = simulate_log(1)
    main_log = make_psychopy_log(expected, "key", "ImageMain")
    main_log.loc[conflict_index, "Image"] = "cat99.png"
    workspace.write_log(
        "p1.csv",
        pd.concat([make_psychopy_log(simulate_log(2, 4), "practice_key", "Image"), main_log]),
    )
    with pytest.raises(UserError, match=r"11 of 12 .* no image.*--stimulus"):
        workspace.import_logs(codes=CATEGORY_BY_KEY, stimulus="Image")
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert_test_trials_equal(trials, expected)
    assert trials.stimulus[:4].tolist() == ["cat0", "dog1", "cat2", "dog3"]


@pytest.mark.parametrize(
    "counters",
    [
        {"count_practice_sequence": [0, 1, 2] + [3] * 13, "count_main": ["NA"] * 4 + [*range(12)]},
        {"count_practice_loop": 0, "count_experimental_loop": ["NA"] * 4 + [0] * 12},
        {"count_training_trial": [0, 1, 2] + [3] * 13, "count_experiment": 0},
        {"Count Practice Trial": [0, 1, 2] + [3] * 13, "Count Main Trial": ""},
    ],
)
def test_opensesame_counters_mark_practice(workspace, counters):
    expected = simulate_log(1, 16)
    workspace.write_log("4.csv", make_opensesame_log(expected, **counters))
    assert_test_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY), expected[4:])
    assert "4 practice and 12 test" in workspace.output


def test_opensesame_unlogged_practice_marks_no_trial(workspace):
    counters = {"count_practice_sequence": 3, "count_main_sequence": range(12)}
    workspace.write_log(
        "4.csv",
        make_opensesame_log(simulate_log(1), **counters, count_main_feedback=["NA"] + [0] * 11),
    )
    assert_test_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY), simulate_log(1))


@pytest.mark.parametrize(
    ("second_item", "options"),
    [("confidence", {}), ("kb2", {}), ("confidence", {"response": "response_choice"})],
)
def test_opensesame_response_uses_rt_of_its_item(workspace, second_item, options):
    log = make_opensesame_log(simulate_log(1))
    log = log.assign(response_choice=log.response, response_time_choice=log.response_time)
    log["response"] = log[f"response_{second_item}"] = [1, 2, 3] * 4
    log["response_time"] = log[f"response_time_{second_item}"] = range(2000, 2012)
    workspace.write_log("4.csv", log)
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY, **options)
    assert_test_trials_equal(trials, simulate_log(1))
    if second_item == "confidence":
        assert trials.confidence.tolist() == [1, 2, 3] * 4


def test_opensesame_stale_item_of_earlier_block_is_ignored(workspace):
    log = make_opensesame_log(simulate_log(1))
    for item, is_item_row in [("a", log.index < 5), ("b", log.index >= 5)]:
        for name in ("response", "response_time"):
            log[f"{name}_{item}"] = log[name].where(is_item_row).ffill()
    log["response"] = log["response_sure"] = [1, 2, 3] * 4
    workspace.write_log("4.csv", log)
    assert_test_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY), simulate_log(1))


@pytest.mark.parametrize("name", ["latency", "ReactionTimeMs", "face_RT", "faceRT"])
def test_rt_column_with_nonstandard_name_is_detected(workspace, name):
    log = simulate_log(1, subject=11, start=range(12), rt_confidence=range(12))
    log[name] = (log.pop("rt") * 1000).round()
    workspace.write_log("11.csv", log)
    assert_test_trials_equal(workspace.import_logs(), simulate_log(1))


def test_two_rt_candidates_raise_error(workspace):
    workspace.write_log(
        "1.csv", simulate_log(1, subject=1, rt_b=range(12)).rename(columns={"rt": "rt_a"})
    )
    with pytest.raises(UserError, match=r"rt_a, rt_b.*--rt"):
        workspace.import_logs()
    assert_test_trials_equal(workspace.import_logs(rt="rt_a"), simulate_log(1))


@pytest.mark.parametrize("options", [{}, {"response": "must.keys"}, {"response": "wrong.keys"}])
def test_first_press_is_read_if_errors_had_to_be_corrected(workspace, options):
    expected = simulate_log(1)
    is_error = expected.label != expected.response
    log = make_psychopy_log(
        expected.assign(response=expected.label, rt=expected.rt + 0.4 * is_error), "must"
    )
    error_presses = make_psychopy_log(expected, "wrong")[["wrong.keys", "wrong.rt"]][is_error]
    workspace.write_log("p1.csv", log.join(error_presses))
    with pytest.raises(UserError, match="--first-press"):
        workspace.import_logs(codes=CATEGORY_BY_KEY, **options)
    assert_test_trials_equal(
        workspace.import_logs(codes=CATEGORY_BY_KEY, first_press=True, **options), expected
    )


def write_error_free_log(workspace, trial_count):
    log = simulate_log(1, trial_count, subject="a")
    workspace.write_log("a.csv", log.assign(response=log.label))


def test_short_error_free_log_is_accepted(workspace):
    write_error_free_log(workspace, 12)
    assert len(workspace.import_logs()) == 12


def test_long_error_free_log_requires_all_correct_option(workspace):
    write_error_free_log(workspace, 80)
    with pytest.raises(UserError, match=r"all 80 test trials.*--all-correct"):
        workspace.import_logs()
    assert len(workspace.import_logs(all_correct=True)) == 80


def test_error_free_log_is_accepted_among_logs_with_errors(workspace):
    write_error_free_log(workspace, 80)
    workspace.write_log("b.csv", simulate_log(2, 80, subject="b"))
    assert len(workspace.import_logs()) == 160


@pytest.mark.parametrize("subjects", [["p1"], ["p1", "p2"]])
def test_last_row_of_aborted_run_belongs_to_its_session(workspace, subjects):
    logs = [
        make_psychopy_log(simulate_log(seed)).assign(participant=name)
        for seed, name in enumerate(subjects)
    ]
    for log in logs:
        log.loc[12, ["image", "corrAns"]] = "cat12.png", "z"
    workspace.write_log("all.csv", pd.concat(logs))
    trial_counts = (
        workspace.import_logs(codes=CATEGORY_BY_KEY).groupby(["subject", "session"]).size()
    )
    assert trial_counts.to_dict() == {(name, 1): 13 for name in subjects}


@pytest.mark.parametrize("role", ["stimulus", "label", "rt", "confidence"])
def test_role_missing_in_one_block_raises_error_without_partial(workspace, role):
    log = simulate_log(1, 40, subject="a", confidence=[1, 2] * 20)
    log.loc[20:, "image" if role == "stimulus" else role] = np.nan
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match=rf"20 of 40 .* row 22.*--partial {role}"):
        workspace.import_logs()
    assert workspace.import_logs(partial=role)[role].replace("", np.nan).count() == 20


def test_short_block_in_separate_column_raises_error(workspace):
    log = simulate_log(1, 100, subject="a")
    workspace.write_log("a.csv", log.assign(rt=log.rt[:95], later=log.rt[95:]))
    with pytest.raises(UserError, match="Just those rows fill later"):
        workspace.import_logs()
    assert_test_trials_equal(workspace.import_logs(rt=["rt", "later"]), log)


def test_summary_counts_missing_values_and_lists_unused_columns(workspace):
    log = simulate_log(1, 44, subject="a", phase=["practice"] * 4 + ["main"] * 40, mood="fine")
    log.loc[10:19, ["response", "rt"]] = np.nan
    log.loc[30, ["image", "rt"]] = np.nan
    log.loc[[5, 8, 21, 24, 27, 33, 36, 39], "label"] = np.nan
    workspace.write_log("a.csv", log)
    assert len(workspace.import_logs()) == 44
    assert (
        "4 practice and 40 test (1 without an image, 8 without a label, 11 without"
        in workspace.output
    )
    assert "Unused columns: mood." in workspace.output
    assert "First practice trials" in workspace.output
    assert "dog7" in workspace.output


@pytest.mark.parametrize(
    ("options", "sessions"),
    [
        ({"ids_per": "folder"}, [("roomA 1", 1), ("roomB 1", 1)]),
        ({"ids_per": "study"}, [("1", 1), ("1", 2)]),
        ({"subject_from_name": ".*/.*"}, [("roomA 1", 1), ("roomB 1", 1)]),
        ({"subject_from_name": r"room(.)/(\d+)"}, [("A 1", 1), ("B 1", 1)]),
        ({"subject_from_name": "(.*)/"}, [("roomA", 1), ("roomB", 1)]),
    ],
)
def test_same_id_in_two_directories_raises_error_until_disambiguated(workspace, options, sessions):
    workspace.write_log("roomA/1.csv", simulate_log(1))
    workspace.write_log("roomB/1.csv", simulate_log(2))
    with pytest.raises(UserError, match=r"--ids-per study.*--ids-per folder"):
        workspace.import_logs(subject_from_name=".*")
    workspace.import_logs(**{"subject_from_name": ".*"} | options)
    expected_rts = [simulate_log(1).rt.tolist(), simulate_log(2).rt.tolist()]
    assert workspace.get_rts_by_session() == dict(zip(sessions, expected_rts, strict=True))


def test_same_id_in_later_import_raises_error(workspace):
    workspace.write_log("pc1.csv", simulate_log(1, subject=1, session=1))
    workspace.import_logs()
    workspace.write_log("pc2.csv", simulate_log(2, subject=1, session=1))
    with pytest.raises(UserError, match="--ids-per file"):
        workspace.import_logs("pc2.csv")


@pytest.mark.parametrize(
    ("names", "days"),
    [
        (["a.csv", "b.csv"], [1, 2]),
        (["1_day1.csv", "1_day2.csv"], [1, 1]),
        (["ses-1/data/1.csv", "ses-2/data/1.csv"], [1, 1]),
    ],
)
def test_sessions_distinguished_by_column_or_path_need_no_option(workspace, names, days):
    for seed, (name, day) in enumerate(zip(names, days, strict=True)):
        workspace.write_log(name, simulate_log(seed, subject=1, session=day))
    workspace.import_logs()
    assert workspace.get_rts_by_session() == {
        ("1", seed + 1): simulate_log(seed).rt.tolist() for seed in (0, 1)
    }
