"""Logs of web studies are built from simulated trials, and must be imported as those trials."""

import json

import numpy as np
import pandas as pd
import pytest
from support.log_factories import (
    CATEGORY_BY_KEY,
    KEY_BY_CATEGORY,
    assert_imported_as,
    simulate_log,
    simulate_rated_trials,
    to_optional_int,
    write_json_results,
)

from psychexp import UserError


def build_jspsych_rating(rating_type, confidence, image):
    """Return the row of a screen that takes a rating after the choice about `image`."""
    fields_by_type = {
        "slider": {"trial_type": "html-slider-response", "stimulus": "<p>How sure?</p>"},
        "keys": {"trial_type": "html-keyboard-response", "stimulus": "Confidence 1-6"},
        "image": {"trial_type": "image-slider-response", "stimulus": image, "task": "conf"},
        "likert": {"trial_type": "survey-likert", "response": {"confidence": confidence}},
        "other": {"trial_type": "html-slider-response", "stimulus": "How cute?"},
    }
    return {"response": confidence, "rt": 1500} | fields_by_type[rating_type]


def build_jspsych_log(
    trials, rating_type="slider", plugin="image-keyboard-response", has_prompt=False, **properties
):
    """Return the rows of a run. With `has_prompt`, a screen after the image takes the choice."""
    rows = [
        {"trial_type": "html-keyboard-response", "stimulus": "Be sure to be fast", "response": " "}
    ]
    for trial in trials.itertuples():
        rows.append({"trial_type": plugin, "stimulus": "img/cross.png", "response": None})
        image_row = {
            "trial_type": plugin,
            "stimulus": f"img/{trial.image}",
            "category": trial.label,
            "block": "practice" if trial.is_practice else "main",
        }
        choice = {"response": trial.key or None, "rt": to_optional_int(trial.rt_ms)}
        if has_prompt:
            rows.append(image_row)
            rows.append({"trial_type": "html-keyboard-response", "stimulus": "Which?"} | choice)
        else:
            rows.append(image_row | choice)
        confidence = to_optional_int(trial.confidence)
        if confidence is not None:
            rows.append(build_jspsych_rating(rating_type, confidence, trial.image))
    rows.append({"trial_type": "html-slider-response", "stimulus": "Sure overall?", "response": 9})
    return [
        row | {"trial_index": index, "time_elapsed": index * 900} | properties
        for index, row in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("seed", "rating_type"), list(enumerate(["slider", "keys", "image", "likert"]))
)
@pytest.mark.parametrize("has_prompt", [False, True])
def test_jspsych_ratings_are_joined_to_their_trials(workspace, seed, rating_type, has_prompt):
    expected = simulate_rated_trials(seed)
    write_json_results(
        workspace.log_directory,
        build_jspsych_log(expected, rating_type, has_prompt=has_prompt, subject="a"),
    )
    assert_imported_as(workspace.import_logs(codes=CATEGORY_BY_KEY), expected)


def test_jspsych_other_rating_is_confidence_only_with_option(workspace):
    write_json_results(
        workspace.log_directory, build_jspsych_log(simulate_rated_trials(1), "other", subject="a")
    )
    assert workspace.import_logs(codes=CATEGORY_BY_KEY).confidence.isna().all()
    assert "--confidence rating_after" in workspace.output
    assert_imported_as(
        workspace.import_logs(confidence="rating_after", replace=True), simulate_rated_trials(1)
    )


def test_jspsych_rating_before_choice_is_not_joined_to_previous_trial(workspace):
    rows = build_jspsych_log(
        simulate_rated_trials(1).assign(confidence=np.arange(24.0)), subject="a"
    )[1:-1]
    rows = [rows[start + offset] for start in range(0, len(rows), 3) for offset in (2, 0, 1)]
    write_json_results(
        workspace.log_directory, [row | {"trial_index": index} for index, row in enumerate(rows)]
    )
    assert workspace.import_logs(codes=CATEGORY_BY_KEY).confidence.isna().all()


def test_jspsych_slider_is_the_choice_with_midpoint(workspace):
    expected = simulate_rated_trials(1).assign(confidence=np.nan)
    expected["key"] = expected.response.map({"cat": 20, "dog": 90, "": ""})
    rows = build_jspsych_log(expected, plugin="image-slider-response", subject="a")[:-1]
    rows[0] |= {"stimulus": "Ready?", "response": "y"}
    write_json_results(workspace.log_directory, rows)
    assert_imported_as(workspace.import_logs(midpoint=50), expected, "confidence")


@pytest.mark.parametrize("separator", ["\n", "", "\r\n\r\n"])
def test_jatos_components_inherit_subject_id_of_their_result(workspace, separator):
    expected_a = simulate_rated_trials(1)
    expected_b = simulate_rated_trials(2)
    components = [{"subject": "a"}, build_jspsych_log(expected_a)]
    components += [{"subject": "b"}, build_jspsych_log(expected_b)]
    write_json_results(workspace.log_directory, *components, separator=separator)
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert_imported_as(trials[trials.subject == "a"], expected_a)
    assert_imported_as(trials[trials.subject == "b"], expected_b)


def test_jatos_result_without_id_is_not_assigned_to_another_subject(workspace):
    log_a, log_b, log_c = (build_jspsych_log(simulate_rated_trials(seed)) for seed in range(3))
    write_json_results(
        workspace.log_directory, {"subject": "a"}, log_a, {"subject": "b"}, log_b, log_c
    )
    with pytest.raises(UserError, match="no subject id"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    write_json_results(workspace.log_directory, log_a, log_b)
    with pytest.raises(UserError, match="--subject result_number"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert set(workspace.import_logs(codes=CATEGORY_BY_KEY, subject="result_number").subject) == {
        "1",
        "2",
    }


@pytest.mark.parametrize("response_column", ["response", "button_pressed"])
def test_jspsych_button_indices_are_resolved_with_choices_column(workspace, response_column):
    expected = simulate_log(1)
    rows = []
    for trial in expected.itertuples():
        choices = ["Cat", "Dog"] if trial.Index % 3 else ["Dog", "Cat"]
        rows.append(
            {
                "trial_type": "image-button-response",
                "time_elapsed": trial.Index,
                "stimulus": trial.image,
                "choices": choices,
                response_column: choices.index(trial.response.title()),
                "rt": trial.rt * 1000,
                "subject": "a",
                "correct_response": choices.index(trial.label.title()),
            }
        )
    write_json_results(workspace.log_directory, rows)
    assert_imported_as(workspace.import_logs(codes={"cat": "cat", "dog": "dog"}), expected)


def test_jspsych_categorize_label_is_derived_from_accuracy(workspace):
    expected = simulate_log(1)
    log = pd.DataFrame(
        {"stimulus": expected.image, "response": expected.response.map(KEY_BY_CATEGORY)}
    )
    log = log.assign(
        rt=expected.rt * 1000, correct=expected.label == expected.response, subject="a"
    )
    workspace.write_log("a.csv", log.assign(trial_type="categorize-image", time_elapsed=range(12)))
    assert_imported_as(workspace.import_logs(codes=CATEGORY_BY_KEY), expected)


def build_labjs_row(sender, sender_type, sender_id, ended_on="timeout", **fields):
    return {
        "sender": sender,
        "sender_type": sender_type,
        "sender_id": sender_id,
        "ended_on": ended_on,
        "duration": 2000,
    } | fields


def build_labjs_trial(trial, sender_id):
    """Return the rows of a trial's screens, and then that of the sequence which contains them."""
    parameters = {"picture": trial.image, "category": trial.label}
    choice = {}
    if trial.key:
        choice = {"ended_on": "response", "response": trial.response, "duration": trial.rt_ms}
    rows = [
        build_labjs_row("Fixation", "canvas.Screen", f"{sender_id}_0", **parameters),
        build_labjs_row("Stimulus", "canvas.Screen", f"{sender_id}_1", **parameters, **choice),
    ]
    confidence = to_optional_int(trial.confidence)
    if confidence is not None:
        form_fields = {"confidence": confidence} | parameters
        rows.append(build_labjs_row("Rate", "html.Form", f"{sender_id}_2", "form", **form_fields))
    rows.append(build_labjs_row("Trial", "flow.Sequence", sender_id, "completion", **parameters))
    return rows


def build_labjs_log(trials, subject_id):
    welcome_fields = {"response": "continue", "url": {"participant": subject_id}}
    rows = [build_labjs_row("Welcome", "html.Screen", "0", "response", **welcome_fields)]
    for loop_id, loop_name, is_practice in (
        ("1", "Practice loop", True),
        ("2", "Main loop", False),
    ):
        for trial in trials[trials.is_practice == is_practice].itertuples():
            rows += build_labjs_trial(trial, f"{loop_id}_{trial.Index}")
        rows.append(build_labjs_row(loop_name, "flow.Loop", loop_id, "completion"))
    return rows


@pytest.mark.parametrize("is_jatos_export", [True, False])
def test_labjs_trials_and_subject_ids_are_imported(workspace, is_jatos_export):
    expected_by_subject = {"a": simulate_rated_trials(1), "b": simulate_rated_trials(2)}
    results = [build_labjs_log(expected, name) for name, expected in expected_by_subject.items()]
    if is_jatos_export:
        write_json_results(workspace.log_directory, *results)
    else:
        for name, rows in zip(expected_by_subject, results, strict=True):
            rows[0]["url"] = json.dumps(rows[0]["url"])
            workspace.write_log(f"{name}.csv", pd.DataFrame(rows))
    trials = workspace.import_logs()
    for name, expected in expected_by_subject.items():
        assert_imported_as(trials[trials.subject == name], expected)


def build_gorilla_events(trial):
    """Return tuples of screen number and name, zone, event type, response, RT and timeout flag."""
    events = [(1, "Cross", "fixation", "continue", "", 500, "")]
    if trial.key:
        key_event = (2, "Face", "response_keyboard", "response")
        events.append((*key_event, trial.response, trial.rt_ms, ""))
        if trial.response != trial.label:  # a second attempt
            events.append((*key_event, trial.label, 1900, ""))
    else:
        events.append((2, "Face", "timelimit_screen", "timedOut", "", 2000, 1))
    confidence = to_optional_int(trial.confidence)
    if confidence is not None:
        events.append(
            (3, "Confidence", "response_slider_endValue", "response", confidence, 800, "")
        )
    return events


def build_gorilla_log(trials, builder_version=1):
    rows = []
    for trial in trials.itertuples():
        display = "face_practice" if trial.is_practice else "faces"
        for event in build_gorilla_events(trial):
            screen_number, screen_name, zone_type, event_type, response, rt_ms, timed_out = event
            row = {
                "Participant Private ID": 7001,
                "Trial Number": trial.Index + 1,
                "Response": response,
                "Reaction Time": rt_ms,
                "Timed Out": timed_out,
                "Correct": int(response == trial.label),
            }
            if builder_version == 1:
                row |= {
                    "Screen Number": screen_number,
                    "Screen Name": screen_name,
                    "Zone Type": zone_type,
                    "display": display,
                    "ANSWER": trial.label,
                    "picture": trial.image,
                }
            else:
                row |= {
                    "Screen": screen_name,
                    "Response Type": event_type,
                    "Display": display,
                    "Spreadsheet: answer": trial.label,
                    "Spreadsheet: image": trial.image,
                }
            rows.append(row)
    return pd.DataFrame([*rows, {"Participant Private ID": ""}])


@pytest.mark.parametrize("builder_version", [1, 2])
def test_gorilla_first_attempts_and_timeouts_are_imported(workspace, builder_version):
    workspace.write_log(
        "task.csv", build_gorilla_log(simulate_rated_trials(builder_version), builder_version)
    )
    assert_imported_as(workspace.import_logs(), simulate_rated_trials(builder_version))


def test_gorilla_trial_with_two_choices_requires_row_filter(workspace):
    expected = simulate_rated_trials(1).assign(confidence=1.0)
    log = build_gorilla_log(expected).replace(
        {"Confidence": "Young", "response_slider_endValue": "response_button_text"}
    )
    log.loc[log["Screen Name"] == "Young", "Response"] = np.resize(["yes", "no"], 24)
    workspace.write_log("task.csv", log)
    with pytest.raises(UserError, match=r"several screens.*--only"):
        workspace.import_logs()
    assert_imported_as(workspace.import_logs(only="Screen Name=Face"), expected, "confidence")
