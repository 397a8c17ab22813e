"""An import detects misread trials in any format, and accepts ordinary designs."""

import numpy as np
import pandas as pd
import pytest
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

from psychexp import UserError


def assert_trials_equal(trials, expected):
    for name in ("label", "response", "rt"):
        assert trials[name].tolist() == expected[name].tolist()


def to_opensesame(trials, **columns):
    log = {
        "subject_nr": 4,
        "image": trials.image,
        "correct_response": trials.label.map(KEY_BY_CATEGORY),
        "response": trials.response.map(KEY_BY_CATEGORY),
        "response_time": (trials.rt * 1000).round().astype(int),
    }
    return pd.DataFrame(log | columns)


def concatenate_tables(*tables):
    return pd.concat(tables, ignore_index=True)


def test_reversed_keys_give_two_labels_until_they_are_swapped(workspace):
    expected = concatenate_tables(simulate_log(1, block=1), simulate_log(2, block=2))
    log = expected[["image", "rt", "block"]].assign(subject="a")
    for column, role in (("corrAns", "label"), ("response", "response")):
        keys = expected[role].map(KEY_BY_CATEGORY)
        log[column] = keys.where(expected.block == 1, keys.map({"z": "m", "m": "z"}))
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match=r"cat0 .* both labels.*--swap.*--allow two-labels"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY, swap="block=2"), expected)


def test_reversal_design_is_allowed_once_for_the_study(workspace):
    expected = concatenate_tables(simulate_log(1), simulate_log(2, label=["dog", "cat"] * 6))
    workspace.write_log("a.csv", expected.assign(subject="a"))
    assert_trials_equal(workspace.import_logs(allow="two-labels"), expected)
    workspace.write_log("b.csv", expected.assign(subject="b", rt=expected.rt + 0.1))
    assert len(workspace.import_logs()) == 48


def test_labels_may_differ_between_subjects(workspace):
    log = concatenate_tables(
        simulate_log(1, subject="a"), simulate_log(2, subject="b", label=["dog", "cat"] * 6)
    )
    workspace.write_log("all.csv", log)
    assert_trials_equal(workspace.import_logs(), log)


@pytest.mark.parametrize("has_label", [False, True])
def test_correcting_key_is_not_taken_as_the_response(workspace, has_label):
    expected = concatenate_tables(
        simulate_log(1), simulate_log(2, response=["dog", "dog"] + ["cat", "dog"] * 5)
    )
    log = expected.assign(
        subject="a", response=expected.label, acc=(expected.label == expected.response).astype(int)
    )
    workspace.write_log("a.csv", log if has_label else log.drop(columns="label"))
    label = "label" if has_label else "response"
    with pytest.raises(UserError, match=f"--response none --label {label} --accuracy acc"):
        workspace.import_logs()
    assert_trials_equal(
        workspace.import_logs(response="none", label=label, accuracy="acc"), expected
    )


def test_repeated_rows_raise_error_then_are_dropped_or_kept(workspace):
    expected = simulate_log(1, 24, subject="a")
    expected.loc[4, "rt"] = expected.rt[3]  # a coincidence, since both responses are cat
    workspace.write_log("a.csv", expected.loc[expected.index.repeat([2, 1] * 12)])
    with pytest.raises(UserError, match=r"13 of 36 rows.*--repeats drop.*--repeats keep"):
        workspace.import_logs()
    assert len(workspace.import_logs(repeats="keep")) == 36
    assert_trials_equal(workspace.import_logs(repeats="drop", replace=True), expected)


@pytest.mark.parametrize("is_opensesame", [False, True])
@pytest.mark.parametrize("resolution_ms", [1, 17, 100])
def test_coincidences_of_response_and_rt_are_kept(workspace, resolution_ms, is_opensesame):
    rng = np.random.default_rng(resolution_ms)
    expected = simulate_log(1, 2000, response=rng.choice(["cat", "dog"], 2000))
    expected["rt"] = rng.normal(600, 60, 2000) // resolution_ms * resolution_ms / 1000
    pairs = expected[["response", "rt"]]
    assert (pairs == pairs.shift()).all(axis=1).any()
    subjects = np.repeat(range(1, 21), 100)
    if is_opensesame:
        workspace.write_log("all.csv", to_opensesame(expected, subject_nr=subjects))
    else:
        workspace.write_log("all.csv", expected.assign(subject=subjects))
    assert sorted(workspace.import_logs(codes=CATEGORY_BY_KEY).rt) == sorted(expected.rt)


@pytest.mark.parametrize("has_timestamp", [False, True])
def test_opensesame_stale_responses_are_dropped_and_a_coincidence_is_kept(workspace, has_timestamp):
    expected = simulate_log(1)
    expected.loc[4, "rt"] = expected.rt[3]  # both responses are cat
    rows = []
    choice = {}
    for trial in to_opensesame(expected).drop(columns="image").to_dict("records"):
        for _ in range(2):
            page_rt = 1500 + len(rows)
            page = {"response_page": "space", "response_time_page": page_rt}
            screen = {"correct_response": "space", "response": "space", "response_time": page_rt}
            rows.append(trial | screen | page | choice)
        choice = {"response_key": trial["response"], "response_time_key": trial["response_time"]}
        if has_timestamp:
            choice["time_key"] = len(rows)
        rows.append(trial | page | choice)
    workspace.write_log(
        "4.csv", pd.DataFrame(rows).assign(count_page=range(36), count_key=range(36))
    )
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY | {"space": ""}), expected)


@pytest.mark.parametrize("key", ["z", "space"])
def test_instruction_rows_are_not_trials(workspace, key):
    expected = simulate_log(1, 24, subject="a")
    page = pd.DataFrame([{"subject": "a", "response": key, "rt": 9.5}])
    workspace.write_log("a.csv", concatenate_tables(page, expected[:12], page, expected[12:]))
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY | {"space": ""}), expected)
    assert "2 dropped as not trials" in workspace.output


def test_answered_row_without_an_image_is_ambiguous_without_labels(workspace):
    log = simulate_log(1, 24, subject="a").drop(columns="label")
    log.loc[0, "image"] = ""
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match=r"--only image.*--partial stimulus"):
        workspace.import_logs()
    assert workspace.import_logs(only="image").rt.tolist() == log.rt[1:].tolist()


@pytest.mark.parametrize(
    ("restarts", "sessions"),
    [("subject", [("a", 1), ("a 2", 1)]), ("session", [("a", 1), ("a", 2)])],
)
def test_counter_restart_in_one_subject_raises_error_then_is_split(workspace, restarts, sessions):
    runs = [simulate_log(seed, subject=name, trial=range(12)) for seed, name in enumerate("aabc")]
    workspace.write_log("all.csv", concatenate_tables(*runs))
    with pytest.raises(UserError, match=r"trial restarts in row 14.*subject a.*--restarts"):
        workspace.import_logs()
    workspace.import_logs(restarts=restarts)
    expected_rts = [trials.rt.tolist() for trials in runs]
    assert workspace.get_rts_by_session() == dict(
        zip([*sessions, ("b", 1), ("c", 1)], expected_rts, strict=True)
    )


@pytest.mark.parametrize(
    ("subjects", "columns", "options"),
    [
        ("aabc", ["block"], {}),
        ("aabb", [], {}),
        ("aaaa", [], {}),
        ("aabc", [], {"restarts": "block"}),
    ],
)
def test_counter_may_restart_in_each_block(workspace, subjects, columns, options):
    runs = [
        simulate_log(seed, subject=name, trial=range(12), **dict.fromkeys(columns, seed))
        for seed, name in enumerate(subjects)
    ]
    workspace.write_log("all.csv", concatenate_tables(*runs))
    assert_trials_equal(workspace.import_logs(**options), concatenate_tables(*runs))
    assert len(workspace.get_rts_by_session()) == len(set(subjects))


def test_opensesame_logger_count_never_restarts(workspace):
    logs = [to_opensesame(simulate_log(seed), count_logger=range(12)) for seed in (1, 2)]
    workspace.write_log("all.csv", concatenate_tables(*logs))
    with pytest.raises(UserError, match="count_logger restarts"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)


@pytest.mark.parametrize("subject_nr", [0, 1])
def test_osweb_result_id_separates_subjects(workspace, subject_nr):
    logs = [to_opensesame(simulate_log(seed), jatosStudyResultId=500 + seed) for seed in (1, 2)]
    workspace.write_log("all.csv", concatenate_tables(*logs).assign(subject_nr=subject_nr))
    if subject_nr:
        with pytest.raises(UserError, match="--subject jatosStudyResultId"):
            workspace.import_logs(codes=CATEGORY_BY_KEY)
        workspace.import_logs(codes=CATEGORY_BY_KEY, subject="jatosStudyResultId")
    else:
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert workspace.get_rts_by_session() == {
        (f"50{seed}", 1): simulate_log(seed).rt.tolist() for seed in (1, 2)
    }


@pytest.mark.parametrize(("field", "values"), [("age", [21, 45]), ("Sex", ["f", "m"])])
def test_changing_subject_field_raises_error(workspace, field, values):
    runs = [simulate_log(seed, subject="a", **{field: value}) for seed, value in enumerate(values)]
    workspace.write_log("all.csv", concatenate_tables(*runs))
    with pytest.raises(UserError, match=rf"{field} changes within subject a.*row 14"):
        workspace.import_logs()
    assert len(workspace.import_logs(allow="changing-fields")) == 24


@pytest.mark.parametrize("subjects", ["a", "abc"])
@pytest.mark.parametrize("genders", [["f", "m"] * 6, ["f"] * 6 + ["m"] * 6])
def test_gender_of_the_stimulus_may_change(workspace, subjects, genders):
    runs = [simulate_log(seed, subject=name, gender=genders) for seed, name in enumerate(subjects)]
    workspace.write_log("all.csv", concatenate_tables(*runs))
    assert len(workspace.import_logs()) == 12 * len(subjects)


@pytest.mark.parametrize(
    ("option", "mistyped", "correct", "test_count"),
    [
        ("only", "part=warmup|mian", "part=warmup|main", 12),
        ("practice", "part=wramup", "part=warmup", 8),
    ],
)
def test_filter_value_that_never_occurs_raises_error(
    workspace, option, mistyped, correct, test_count
):
    workspace.write_log("a.csv", simulate_log(1, subject="a", part=["warmup"] * 4 + ["main"] * 8))
    with pytest.raises(UserError, match=rf"--{option} part=(mian|wramup) matches no row"):
        workspace.import_logs(**{option: mistyped})
    assert (workspace.import_logs(**{option: correct}).phase == "test").sum() == test_count


def test_code_that_was_logged_as_missing_raises_error(workspace):
    log = simulate_log(1, subject="a")
    workspace.write_log("a.csv", log.assign(response=log.response.map({"cat": "z", "dog": ""})))
    with pytest.raises(UserError, match=r"m=dog matches no response.*--allow unused-codes"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert (
        workspace.import_logs(codes=CATEGORY_BY_KEY, allow="unused-codes").response == ""
    ).sum() == 3


def test_subject_who_pressed_one_key_is_imported(workspace):
    log = simulate_log(1, subject="a", response="z").drop(columns="label")
    log.loc[5, ["response", "rt"]] = np.nan
    workspace.write_log("a.csv", log)
    assert workspace.import_logs(codes=CATEGORY_BY_KEY).response.value_counts().to_dict() == {
        "cat": 11,
        "": 1,
    }


@pytest.mark.parametrize(
    "counters",
    [
        {"count_practice_sequence": [0, 0, 1, 1] + [2] * 20},
        {"count_practice_sequence": [0] * 3 + [1] * 21, "count_trial_sequence": range(24)},
        {"count_practice_sequence": 0, "count_block_sequence": ["NA"] * 6 + [*range(18)]},
        {"count_practice_sequence": 0, "live_row_practice_loop": [3, 1, 0, 2, 5] + [4] * 19},
    ],
)
def test_opensesame_practice_sequence_may_log_several_rows(workspace, counters):
    workspace.write_log("4.csv", to_opensesame(simulate_log(1, 24), **counters))
    assert (
        workspace.import_logs(codes=CATEGORY_BY_KEY).phase.tolist()
        == ["practice"] * 6 + ["test"] * 18
    )


@pytest.mark.parametrize("must_correct", [False, True])
def test_inquisit_error_is_read_as_the_first_key(workspace, must_correct):
    expected = simulate_log(1, 24)
    logged_responses = expected.label if must_correct else expected.response
    log = {
        "subject": 7,
        "blockcode": "sorting",
        "trialcode": expected.label + "Trial",
        "response": logged_responses.map({"cat": 18, "dog": 23}),
        "correct": (expected.label == expected.response).astype(int),
        "latency": (expected.rt * 1000).round(),
        "stimulusitem1": expected.image,
    }
    workspace.write_log("7.csv", pd.DataFrame(log))
    assert_trials_equal(workspace.import_logs(codes={"18": "cat", "23": "dog"}), expected)


@pytest.mark.parametrize("sign", [".", "-"])
def test_eprime_sign_key_is_a_response(workspace, sign):
    expected = simulate_log(1)
    keys = {"cat": "z", "dog": sign}
    log = {
        "ExperimentName": "pets",
        "Subject": 1,
        "Stim.CRESP": expected.label.map(keys),
        "Stim.RESP": expected.response.map(keys),
        "Stim.RT": (expected.rt * 1000).round(),
    }
    workspace.write_log("1.csv", pd.DataFrame(log))
    assert_trials_equal(workspace.import_logs(codes={"z": "cat", sign: "dog"}), expected)


def test_image_buttons_are_categories_and_not_stimuli(workspace):
    expected = simulate_log(1)
    log = {
        "Participant Private ID": 900001,
        "Trial Number": range(1, 13),
        "Response Type": "response",
        "Response": expected.response + ".png",
        "Reaction Time": (expected.rt * 1000).round(),
        "Spreadsheet: item": expected.image.str.removesuffix(".png"),
        "Spreadsheet: ANSWER": expected.label + ".png",
    }
    workspace.write_log("task.csv", pd.DataFrame(log))
    trials = workspace.import_logs()
    assert_trials_equal(trials, expected)
    assert (trials.stimulus + ".png").tolist() == expected.image.tolist()


@pytest.mark.parametrize("missing_column", ["label", "response"])
@pytest.mark.parametrize("accuracy_codes", [("hit", "incorrect"), ("1", "0")])
def test_accuracy_gives_the_label_or_the_response(workspace, missing_column, accuracy_codes):
    expected = simulate_log(1, subject="a")
    scores = np.where(expected.label == expected.response, *accuracy_codes)
    workspace.write_log("a.csv", expected.drop(columns=missing_column).assign(outcome=scores))
    assert_trials_equal(workspace.import_logs(accuracy="outcome"), expected)
    assert_trials_equal(workspace.import_logs(accuracy="outcome", replace=True), expected)


def test_error_without_an_rt_gives_no_response(workspace):
    expected = simulate_log(1, subject="a")
    log = expected.drop(columns="response").assign(correct=expected.label == expected.response)
    log.loc[3, "rt"] = np.nan
    workspace.write_log("a.csv", log)
    assert (
        workspace.import_logs().response.tolist()
        == expected.response.mask(log.rt.isna(), "").tolist()
    )


def test_psytoolkit_status_gives_the_response(workspace):
    (workspace.log_directory / "p1.txt").write_text(
        "a cat 1 520\nb dog 2 557\nc dog 1 601\nd cat 3 3000\n"
    )
    options = {"stimulus": "1", "label": "2", "accuracy": "3", "rt": "4"}
    trials = workspace.import_logs(header=False, subject_from_name=".*", **options)
    assert trials.response.tolist() == ["cat", "cat", "dog", ""]
