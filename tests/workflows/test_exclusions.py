"""Exclusion of RT outliers, reversed keys, constant responses, dropouts and mistimed trials."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.fake_lab import replace_settings, update_settings

import psychexp
from psychexp import UserError
from psychexp.sessions.records import encode_record
from psychexp.stats.detection import run_below_chance_test
from psychexp.stats.reversal import estimate_reversal_probability
from psychexp.stats.stopping import find_criterion_stops


def make_session(subject, session_number=1, correct_count=22, trial_count=24):
    """Return a session's trials, of which the first `correct_count` are correct."""
    rng = np.random.default_rng([0, session_number, *subject.encode()])
    labels = np.resize(["cat", "dog"], trial_count)
    opposite_labels = np.resize(["dog", "cat"], trial_count)
    return pd.DataFrame(
        {
            "subject": subject,
            "session": session_number,
            "label": labels,
            "response": np.where(np.arange(trial_count) < correct_count, labels, opposite_labels),
            "rt": rng.uniform(0.4, 1.2, trial_count).round(3),
            "view": np.repeat(["a", "b"], trial_count // 2),
        }
    )


@pytest.fixture
def analyze_sessions(tmp_path):
    """A function that imports sessions into `tmp_path`/study and analyses them."""

    def import_and_analyze(*sessions, **exclusion_rules):
        pd.concat(sessions).to_csv(tmp_path / "log.csv", index=False)
        psychexp.import_logs(tmp_path / "study", tmp_path / "log.csv", keep="view", rt_unit="s")
        update_settings(tmp_path / "study/analysis.toml", exclude=exclusion_rules)
        return psychexp.analyze(tmp_path / "study", "behaviour", report=False)

    return import_and_analyze


def test_rt_outlier_is_masked_and_its_choice_is_counted(analyze_sessions):
    trials = make_session("1")
    trials.loc[[0, 1, 2], "rt"] = 1577, 0.04, 6.5
    results = analyze_sessions(trials)
    valid_rts_s = trials.rt[1:]
    subject = results.tables["subjects"].iloc[0]
    assert (subject.rt, subject.rt_median) == pytest.approx(
        (valid_rts_s.mean(), valid_rts_s.median())
    )
    assert (subject.n_trials, subject.rt_outliers, subject.hits) == (24, 1, 11)
    rows_by_view = results.tables["conditions_by_subject"].set_index("level")
    assert rows_by_view.rt["a"] == pytest.approx(valid_rts_s[:11].mean())
    assert results.tables["trials"].rt[0] == 1577
    assert "1 RT(s) of up to 1,577 s" in results.problems[0]
    assert "1 included trial(s) have an RT under 0.1 s" in results.problems[1]


def test_long_rts_of_slow_task_are_not_outliers(analyze_sessions):
    trials = make_session("1").assign(rt=np.geomspace(3, 90, 24))
    assert analyze_sessions(trials).tables["subjects"].rt.item() == pytest.approx(trials.rt.mean())


def test_reversed_session_is_reported_and_excluded(analyze_sessions, tmp_path):
    results = analyze_sessions(make_session("1", 1, 11, 12), make_session("1", 2, 1, 12))
    assert results.tables["subjects"][["n_trials", "accuracy"]].iloc[0].tolist() == [12, 11 / 12]
    assert "1 (session 2)" in results.problems[0]
    assert "--swap" in results.problems[0]
    assert psychexp.status(tmp_path / "study")[0].excluded.tolist() == ["", "below chance"]


def test_reversed_and_constant_responders_are_excluded_from_group_mean(analyze_sessions, tmp_path):
    accurate = [make_session(name) for name in "abc"]
    reversed_keys = make_session("r", correct_count=2)
    constant = make_session("s").assign(response="dog")
    guessing = make_session("g", correct_count=11)
    results = analyze_sessions(*accurate, reversed_keys, constant, guessing, rt_min_s=0.5)
    subjects = results.tables["subjects"].set_index("subject")
    assert subjects.reason[subjects.excluded].to_dict() == {
        "r": "below chance",
        "s": "one answer throughout",
    }
    assert results.summary["d_prime"]["mean"] == pytest.approx(subjects.d_prime[[*"abcg"]].mean())
    status = psychexp.status(tmp_path / "study")[0].set_index("subject")
    assert status.excluded.tolist() == subjects.reason.tolist()
    np.testing.assert_allclose(status.d_prime, subjects.d_prime)


def test_analysis_fails_when_most_sessions_are_reversed(analyze_sessions):
    sessions = [
        make_session("a"),
        make_session("b", correct_count=2),
        make_session("c", correct_count=1),
    ]
    with pytest.raises(UserError, match=r"2 of 3 session.*b, c.*below_chance = false"):
        analyze_sessions(*sessions)
    assert analyze_sessions(*sessions, below_chance=False).summary["n_subjects"] == 3


def test_guessing_subjects_are_included(analyze_sessions):
    rng = np.random.default_rng(0)
    sessions = [make_session(f"g{index}", trial_count=100) for index in range(60)]
    guesses = [trials.assign(response=rng.choice(["cat", "dog"], 100)) for trials in sessions]
    assert analyze_sessions(*guesses).summary["n_subjects"] == 60


@given(st.lists(st.integers(0, 300), min_size=4, max_size=4).filter(any))
def test_below_chance_p_equals_fisher_exact(cells):
    expected = stats.fisher_exact(np.reshape(cells, (2, 2)), "less").pvalue
    assert run_below_chance_test(*cells) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_tail_of_a_group_below_chance_is_included(analyze_sessions):
    rng = np.random.default_rng(1)
    accuracies = stats.norm.cdf(rng.normal(-0.4, 0.4, 40) / 2)
    sessions = [
        make_session(f"s{index}", correct_count=rng.binomial(400, accuracy), trial_count=400)
        for index, accuracy in enumerate(accuracies)
    ]
    results = analyze_sessions(*sessions)
    expected = np.mean(
        [2 * stats.norm.ppf((trials.label == trials.response).mean()) for trials in sessions]
    )
    assert results.summary["n_subjects"] == 40
    assert results.summary["d_prime"]["mean"] == pytest.approx(expected, abs=0.005)
    assert any("group as a whole is below chance" in problem for problem in results.problems)


@pytest.mark.parametrize(
    ("mean", "sd", "reversed_count", "max_errors"),
    [(-0.4, 0.4, 0, 0), (0, 0.5, 0, 1), (0.4, 0.5, 0, 8), (2, 0.5, 3, 0), (1.5, 0.4, 15, 3)],
)
def test_reversal_is_distinguished_from_tail_of_group(mean, sd, reversed_count, max_errors):
    rng = np.random.default_rng(0)
    is_reversed = np.arange(30) < reversed_count
    error_count = 0
    for _ in range(30):
        d_prime = np.where(is_reversed, -1, 1) * rng.normal(mean, sd, 30) + rng.normal(0, 0.15, 30)
        probability = estimate_reversal_probability(d_prime, np.full(30, 0.15**2))
        is_excluded = (probability > 0.5) & (d_prime < -3.1 * 0.15)
        error_count += (is_excluded != (is_reversed & (d_prime < -3.1 * 0.15))).sum()
    assert error_count <= max_errors  # of 900 subjects


def test_subject_who_answers_few_trials_is_incomplete(analyze_sessions):
    unresponsive = make_session("silent", correct_count=36, trial_count=36)
    unresponsive.loc[4:, ["response", "rt"]] = "", np.nan
    results = analyze_sessions(
        *(make_session(name, correct_count=30, trial_count=36) for name in "abc"), unresponsive
    )
    subjects = results.tables["subjects"].set_index("subject")
    assert subjects.reason[subjects.excluded].to_dict() == {"silent": "incomplete"}
    assert subjects.completeness["silent"] == pytest.approx(4 / 36)


def simulate_learner(name, learning_rate, has_met_criterion, rng):
    is_correct = []
    while len(is_correct) < 160 and not has_met_criterion(is_correct):
        error_rate = 0.5 * np.exp(-learning_rate * len(is_correct))
        is_correct.append(rng.random() > error_rate)
    trials = make_session(name, correct_count=0, trial_count=160)[: len(is_correct)]
    return trials.assign(response=trials.response.mask(is_correct, trials.label))


CRITERIA = {
    "ten in a row": lambda history: sum(history[-10:]) == 10,
    "18 of the last 20": lambda history: len(history) >= 20 and sum(history[-20:]) >= 18,
    "a block of 16 at 87%": lambda history: len(history) % 16 == 0 and sum(history[-16:]) >= 14,
}


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.slow
def test_fast_learners_are_complete_and_a_dropout_is_not(analyze_sessions, criterion):
    rng = np.random.default_rng(2)
    learning_rates = [0.3, 0.2, 0.1, *np.geomspace(0.02, 0.001, 12)]
    learners = [
        simulate_learner(f"s{index}", rate, CRITERIA[criterion], rng)
        for index, rate in enumerate(learning_rates)
    ]
    assert min(map(len, learners)) < np.median(list(map(len, learners))) / 2
    dropout = make_session("dropout", correct_count=7, trial_count=12).sample(
        frac=1, random_state=0
    )
    subjects = analyze_sessions(*learners, dropout).tables["subjects"].set_index("subject")
    assert subjects.reason[subjects.excluded].to_dict() == {"dropout": "incomplete"}


def test_dropouts_of_a_fixed_length_study_show_no_criterion():
    rng = np.random.default_rng(0)
    lengths = [120] * 10 + [20, 40, 47]
    studies = [[rng.random(n) < rng.uniform(0.7, 0.98) for n in lengths] for _ in range(20)]
    assert not any(find_criterion_stops(sequences).any() for sequences in studies)


def test_mistiming_is_relative_to_planned_duration(faces, tmp_path):
    study = psychexp.init(tmp_path / "study", faces.folder, "masked", seed=1)
    factor = {"name": "duration_ms", "sets": "duration_ms", "levels": [17, 1000]}
    replace_settings(study, factors=[factor], simulated={})
    psychexp.simulate(study, "prototype", 1)
    (path,) = (study / "sessions").iterdir()
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    test_records = [record for record in records if record.get("phase") == "test"]
    brief = [record for record in test_records if record["conditions"]["duration_ms"] == "17"]
    long_records = [
        record for record in test_records if record["conditions"]["duration_ms"] == "1000"
    ]
    brief[0].update(duration=0.217, dropped_frames=12, longest_interval=0.217)
    brief[1]["segments"][0].update(duration=0.9, dropped_frames=20)  # the fixation cross
    brief[2]["segments"][-1].update(duration=0.5, dropped_frames=12)  # the mask
    long_records[0].update(duration=1.0, dropped_frames=1, longest_interval=0.033)
    long_records[1].update(duration=1.4, dropped_frames=25, longest_interval=0.43)
    checksum = 0
    with path.open("wb") as file:
        for record in records:
            del record["crc"]
            line, checksum = encode_record(record, checksum)
            file.write(line)

    trials = psychexp.analyze(study, "behaviour", report=False).tables["trials"]
    expected = sorted(record["trial"] for record in (brief[0], brief[2], long_records[1]))
    assert trials.trial[trials.excluded == "dropped frames"].tolist() == expected
