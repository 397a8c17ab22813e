"""Simulated logs with screens that are not trials, or with a trial on several screens."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

from psychexp import UserError

EXPECTED = simulate_log(1)
BUTTON_CODES = {"1": "cat", "2": "dog"}


def assert_trials_equal(trials, expected=EXPECTED, columns=("label", "response", "rt")):
    for name in columns:
        assert trials[name].tolist() == pytest.approx(expected[name].tolist(), nan_ok=True), name


def write_jspsych(workspace, rows, encoding="csv"):
    rows = [
        row | {"trial_index": index, "time_elapsed": 900 * index, "subject": "a"}
        for index, row in enumerate(rows)
    ]
    if encoding == "json":
        (workspace.log_directory / "a.json").write_text(json.dumps(rows))
    else:
        quoting = csv.QUOTE_MINIMAL if encoding == "csv" else csv.QUOTE_ALL
        pd.DataFrame(rows).to_csv(workspace.log_directory / "a.csv", index=False, quoting=quoting)


def build_screen(stimulus, response, rt=3000, plugin="html-keyboard-response", **fields):
    return {"trial_type": plugin, "stimulus": stimulus, "response": response, "rt": rt} | fields


def build_image_screen(trial, response, rt, **fields):
    return build_screen(trial.image, response, rt, "image-keyboard-response", **fields)


@pytest.mark.parametrize("encoding", ["csv", "quoted csv", "json"])
def test_jspsych_space_key_is_a_response_and_a_label(workspace, encoding):
    expected = EXPECTED.copy()
    expected.loc[4, "response"] = ""
    expected.loc[4, "rt"] = np.nan
    keys = {"cat": "z", "dog": " ", "": None}
    rows = [build_screen("Press space to begin", " ")]
    for trial in expected.itertuples():
        key = keys[trial.response]
        rows.append(build_screen("+", None, None))
        rows.append(
            build_image_screen(trial, key, key and trial.rt * 1000, correct_key=keys[trial.label])
        )
    write_jspsych(workspace, rows, encoding)
    assert_trials_equal(workspace.import_logs(codes={"z": "cat", "space": "dog"}), expected)


def build_late_responses(prompt="?", **fields):
    """Return jsPsych rows in which a second screen takes the responses after 700 ms."""
    rows = []
    for trial in EXPECTED.itertuples():
        key = KEY_BY_CATEGORY[trial.response]
        fields["label"] = trial.label
        if trial.rt < 0.7:
            rows.append(build_image_screen(trial, key, trial.rt * 1000, **fields))
        else:
            rows.append(build_image_screen(trial, None, None, **fields))
            rows.append(build_screen(prompt, key, trial.rt * 1000 - 700))
    return rows


def test_jspsych_late_responses_need_the_onset_of_their_screen(workspace):
    write_jspsych(workspace, build_late_responses())
    with pytest.raises(UserError, match="--late-onset MS"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY, late_onset="700"))
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY, late_onset="none", replace=True)
    assert (trials.response == "").tolist() == (EXPECTED.rt >= 0.7).tolist()


def test_jspsych_late_responses_use_the_logged_duration(workspace):
    write_jspsych(workspace, build_late_responses(trial_duration=700))
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY))


def test_key_on_timeout_feedback_is_not_a_late_response(workspace):
    write_jspsych(workspace, build_late_responses("Too slow! Press any key."))
    assert (workspace.import_logs(codes=CATEGORY_BY_KEY).response == "").tolist() == (
        EXPECTED.rt >= 0.7
    ).tolist()


@pytest.mark.parametrize("has_label", [True, False])
@pytest.mark.parametrize("template", ["<p>{}</p>", '<img src="{}.png"><p>Is it a cat or not?</p>'])
def test_jspsych_instructions_and_questions_are_not_trials(workspace, template, has_label):
    plugin = "html-button-response"
    rows = [
        build_screen("<h1>Welcome</h1>", 0, plugin=plugin),
        build_screen('<p>You will see pictures like this.</p><img src="x.png">', 0, plugin=plugin),
    ]
    for trial in EXPECTED.itertuples():
        stimulus = template.format(trial.image.removesuffix(".png"))
        fields = {"category": trial.label} if has_label else {}
        rows.append(
            build_screen(stimulus, int(trial.response == "dog"), trial.rt * 1000, plugin, **fields)
        )
        rows.append(build_screen("<p>Click to continue</p>", 0, plugin=plugin))
    rows.append(build_screen("<p>Do you keep a pet?</p>", 1, plugin=plugin))
    rows.append(build_screen("<p>Was the task hard?</p>", 0, plugin=plugin))
    write_jspsych(workspace, rows)
    assert_trials_equal(
        workspace.import_logs(codes={"0": "cat", "1": "dog"}), columns=("response", "rt")
    )


@pytest.mark.parametrize("has_label", [True, False])
def test_jspsych_sentences_remain_trials(workspace, has_label):
    rows = [build_screen("<h1>Press a key to begin</h1>", "z")]
    for trial in EXPECTED.itertuples():
        sentence = f"<p>Would you stroke pet {'abcdefghijkl'[trial.Index]}?</p>"
        fields = {"category": trial.label} if has_label else {}
        rows.append(
            build_screen(sentence, KEY_BY_CATEGORY[trial.response], trial.rt * 1000, **fields)
        )
    write_jspsych(workspace, rows)
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY), columns=("response", "rt"))


@pytest.mark.parametrize("has_label", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_jspsych_words_that_occur_in_instructions_remain_trials(workspace, seed, has_label):
    words = np.random.default_rng(seed).choice(["you", "your", "they", "break", "end"], 30)
    rows = []
    for word in [*words, "start"]:
        label = "cat" if word.startswith("you") else "dog"
        fields = {"category": label} if has_label else {}
        rows.append(
            build_screen(f"<p>{word}</p>", KEY_BY_CATEGORY[label], 500 + len(rows), **fields)
        )
    write_jspsych(workspace, rows)
    assert len(workspace.import_logs(codes=CATEGORY_BY_KEY, all_correct=True)) == len(rows)


def test_jspsych_filler_sentences_without_a_condition_remain_trials(workspace):
    rows = []
    for trial in EXPECTED.itertuples():
        sentence = f"<p>Would you stroke pet {'abcdefghijkl'[trial.Index]}?</p>"
        fields = {"category": trial.label, "size": [None, "large", "small"][trial.Index % 3]}
        rows.append(
            build_screen(sentence, KEY_BY_CATEGORY[trial.response], trial.rt * 1000, **fields)
        )
    write_jspsych(workspace, rows)
    assert_trials_equal(workspace.import_logs(codes=CATEGORY_BY_KEY))


@pytest.mark.parametrize("column", ["response", "responses"])
def test_jspsych_survey_of_one_question_is_the_choice(workspace, column):
    rows = [build_screen("<p>Press a key to begin</p>", "q") | {column: "q"}]
    for trial in EXPECTED.itertuples():
        survey = {"trial_type": "survey-likert", "rt": trial.rt * 1000}
        rows.append(survey | {column: json.dumps({"pet": trial.response}), "label": trial.label})
        rows.append(survey | {column: json.dumps({"confidence": trial.Index % 4})})
    if column == "responses":  # before version 7
        rows[0] = {"trial_type": "html-keyboard-response", "key_press": 81}
    write_jspsych(workspace, rows)
    trials = workspace.import_logs()
    assert_trials_equal(trials)
    assert trials.confidence.tolist() == [0, 1, 2, 3] * 3


def test_jspsych_session_column_separates_files_of_one_subject(workspace):
    for session in (1, 2):
        log = simulate_log(
            session, subject="a", session=session, trial_type="image-keyboard-response"
        )
        workspace.write_log(
            f"{'xy'[session - 1]}.csv", log.assign(rt=log.rt * 1000, time_elapsed=log.index)
        )
    assert_trials_equal(workspace.import_logs().query("session == 2"), simulate_log(2))


def write_labjs(workspace, build_screens, srids=("71",)):
    """Write a JATOS export, with the screens that `build_screens` returns for each trial."""
    results = []
    for srid in srids:
        welcome = {"sender": "Welcome", "sender_id": "0", "response": "start"}
        rows = [welcome | {"url": {"srid": srid}}]
        for trial in EXPECTED.itertuples():
            parameters = {"image": trial.image, "category": trial.label}
            for index, screen in enumerate(build_screens(trial)):
                rows.append(screen | parameters | {"sender_id": f"1_{trial.Index}_{index}"})
            sequence = {"sender": "Trial", "sender_type": "flow.Sequence"}
            rows.append(sequence | parameters | {"sender_id": f"1_{trial.Index}"})
        rows.append({"sender": "Loop", "sender_type": "flow.Loop", "sender_id": "1"})
        defaults = {"sender_type": "html.Screen", "ended_on": "response", "duration": 500}
        results.append(json.dumps([defaults | row for row in rows]))
    (workspace.log_directory / "results.txt").write_text("\n".join(results))


def build_choice(trial, sender="Judge"):
    return {"sender": sender, "response": trial.response, "duration": trial.rt * 1000}


def test_labjs_subject_id_is_read_from_jatos_srid(workspace):
    write_labjs(workspace, lambda trial: [build_choice(trial)], srids=("71", "72"))
    trials = workspace.import_logs()
    assert trials.subject.tolist() == ["71"] * 12 + ["72"] * 12
    assert_trials_equal(trials[trials.subject == "72"])


def test_labjs_skipped_screens_are_dropped(workspace):
    def build_screens(trial):
        displayed_size = "Large" if trial.Index % 3 else "Small"
        skipped_size = "Small" if trial.Index % 3 else "Large"
        return [
            {"sender": skipped_size, "ended_on": "skipped"},
            build_choice(trial, displayed_size),
        ]

    write_labjs(workspace, build_screens)
    assert_trials_equal(workspace.import_logs(pooled=True))


@pytest.mark.parametrize("options", [{}, {"response": "pet"}])
def test_labjs_form_field_is_the_response(workspace, options):
    def build_screens(trial):
        form = {"sender": "Judge", "sender_type": "html.Form", "pet": trial.response}
        return [{"sender": "Fixation"}, form | {"duration": trial.rt * 1000}]

    write_labjs(workspace, build_screens)
    assert_trials_equal(workspace.import_logs(pooled=True, **options))


def test_labjs_late_response_is_timed_from_the_stimulus(workspace):
    def build_screens(trial):
        if trial.rt < 0.7:
            return [build_choice(trial), {"sender": "Prompt", "ended_on": "skipped"}]
        timeout = {"sender": "Judge", "ended_on": "timeout", "duration": 700}
        return [timeout, build_choice(trial, "Prompt") | {"duration": trial.rt * 1000 - 700}]

    write_labjs(workspace, build_screens)
    assert_trials_equal(workspace.import_logs(pooled=True))


def write_presentation(workspace, build_events, shares_trial_number=True):
    """Write the (code, ms, score) events of each trial. A key is an event without a score."""
    rows = []
    for trial in EXPECTED.itertuples():
        for code, time_ms, score in build_events(trial):
            trial_number = trial.Index if shares_trial_number else len(rows)
            if not score:
                trial_number = rows[-1][0]
            ticks = round(10 * (20_000 * trial.Index + time_ms))
            rows.append((trial_number, "Picture" if score else "Response", code, ticks, score))
    log = pd.DataFrame(rows, columns=["Trial", "Event Type", "Code", "Time", "Stim Type"])
    log.assign(Subject="a", TTime=0).to_csv(
        workspace.log_directory / "a.log", sep="\t", index=False
    )


def build_key(trial):
    button = 2 if trial.response == "dog" else 1
    return (button, trial.rt * 1000, "")


def get_score(trial):
    return "hit" if trial.response == trial.label else "incorrect"


@pytest.mark.parametrize(("code_field", "rest"), [("image", "Pauze"), ("label", "PAUSE")])
def test_presentation_scored_rest_is_not_a_trial(workspace, code_field, rest):
    def build_events(trial):
        events = [(getattr(trial, code_field), 0, get_score(trial)), build_key(trial)]
        if trial.Index in (3, 7):
            events += [(rest, 2000, "incorrect"), (1, 11_000, "")]
        return events

    write_presentation(workspace, build_events)
    assert_trials_equal(workspace.import_logs(codes=BUTTON_CODES), columns=("response", "rt"))


@pytest.mark.parametrize("prompt", ["prompt", "choose"])
@pytest.mark.parametrize("shares_trial_number", [True, False])
def test_presentation_scored_prompt_belongs_to_the_image(workspace, prompt, shares_trial_number):
    def build_events(trial):
        premature_keys = [(2, 100, "")] if trial.Index == 2 else []
        return [
            (trial.label, 0, "other"),
            *premature_keys,
            (prompt, 200, get_score(trial)),
            build_key(trial),
        ]

    write_presentation(workspace, build_events, shares_trial_number)
    assert_trials_equal(workspace.import_logs(codes=BUTTON_CODES))


def test_presentation_image_and_prompt_that_are_both_scored_are_one_trial(workspace):
    def build_events(trial):
        if trial.rt < 0.7:
            return [(trial.label, 0, get_score(trial)), build_key(trial)]
        return [(trial.label, 0, "miss"), ("prompt", 700, get_score(trial)), build_key(trial)]

    write_presentation(workspace, build_events)
    assert_trials_equal(workspace.import_logs(codes=BUTTON_CODES))


@pytest.mark.parametrize("shares_trial_number", [True, False])
@pytest.mark.parametrize("mask", ["noise", "pattern"])
def test_presentation_key_during_a_mask_belongs_to_the_image(workspace, mask, shares_trial_number):
    def build_events(trial):
        return [
            (trial.label, 0, "other"),
            (f"{mask}{trial.Index % 3}", 200, "other"),
            build_key(trial),
        ]

    write_presentation(workspace, build_events, shares_trial_number)
    if mask == "noise":
        assert_trials_equal(workspace.import_logs(codes=BUTTON_CODES))
    else:
        with pytest.raises(UserError, match=r"cat, dog and then one of pattern0.*--only"):
            workspace.import_logs(codes=BUTTON_CODES)
    assert_trials_equal(
        workspace.import_logs(codes=BUTTON_CODES, only="Code=cat|dog", replace=True)
    )
