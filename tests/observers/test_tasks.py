"""Simulated observers in every task, and the sizes of their stated effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm
from support.task_designs import CATEGORIES, IMAGE_COUNT, TASK_SETTINGS, write_protocol

import psychexp
from psychexp.analysis.simulation.observer_design import build_observer_design
from psychexp.errors import UserError
from psychexp.experiment.controller import list_session_trials
from psychexp.experiment.enrollment import make_header
from psychexp.models.registry import RULES
from psychexp.observers.injected_effects import get_observed_transforms
from psychexp.observers.observer import ObserverParameters
from psychexp.observers.tasks.observer import TaskObserver
from psychexp.protocol.tasks import split_display
from psychexp.sessions.reader import read_session
from psychexp.workflows.representations import RepresentationRegistry
from psychexp.workflows.study import Study

DEFAULT_PARAMETERS = ObserverParameters(0.75, None, None, None)
UPRIGHT = {"side": {"down": {}}}  # an effect of nothing, which replaces the rotation
TRANSFER_PHASES = [
    {"name": "pretest", "trials": {"faces": 12, "repeats": 1}},
    {"name": "learning", "trials": {"faces": 18, "repeats": 1, "blocks": 4, "feedback": True}},
    {"name": "transfer", "trials": {"faces": 24, "repeats": 1, "reuse": "learning"}},
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Return a study of three families, whose protocol each test replaces."""
    root = tmp_path_factory.mktemp("tasks")
    stimuli = psychexp.generate_stimuli(root / "set", IMAGE_COUNT, recipe="families")
    return psychexp.init(root / "study", stimuli.folder, "multi-category", seed=0)


def plan_session(directory, task_name, **sections):
    """Return the observers' design and the trials of one session."""
    write_protocol(directory / "protocol.toml", task_name, **{"simulated": UPRIGHT} | sections)
    study = Study(directory)
    protocol = study.protocol
    spaces = RepresentationRegistry(study).build_spaces([], get_observed_transforms(protocol))
    design = build_observer_design(protocol, spaces, "pixels", study.analysis)
    plan = study.make_planner().plan_first_session("s", np.random.default_rng(0))
    header = make_header("s", 1, 0, protocol, plan, origin="simulated")
    return design, list_session_trials(header, study.stimuli)


def tabulate_responses(design, trials, observer_count, rule_name="prototype", answers=None):
    """Return a row for each trial of each observer. A late response counts as none."""
    rows = []
    for index in range(observer_count):
        rng = np.random.default_rng(index)
        rule = RULES.get(rule_name)
        observer = TaskObserver(rule, design, trials, answers or {}, DEFAULT_PARAMETERS, rng)
        for trial in trials:
            choice, rt_s, confidence = observer.respond(trial)
            phase = design.phases[trial.conditions.get("phase_name", "")]
            options = phase.task.options or split_display(trial.stimulus)
            response = choice + 1 if phase.task.kind == "rating" else options[choice]
            if rt_s > phase.deadline_s or response == "no-go":
                response, rt_s = "no-go", np.nan
            row = trial._asdict() | {"subject": index, "response": response, "rt": rt_s}
            rows.append(row | {"confidence": confidence} | dict(trial.conditions))
    table = pd.DataFrame(rows)
    return table.assign(is_correct=table.response == table.label)


def compute_z_rates(trials, signal):
    """Return z(hit rate) and z(false alarm rate)."""
    rates = (trials.response == signal).groupby(trials.label == signal).mean()
    return norm.ppf(rates[True]), norm.ppf(rates[False])


def compute_differencing_d_prime(trials):
    """Return d′ from the model's equations, as in Macmillan and Creelman (2005)."""
    z_hit, z_false_alarm = compute_z_rates(trials, "different")
    criterion = -norm.ppf(norm.cdf(z_false_alarm) / 2)

    def compute_hit_rate(d_prime):
        return norm.cdf(d_prime / 2**0.5 - criterion) + norm.cdf(-d_prime / 2**0.5 - criterion)

    return brentq(lambda d_prime: compute_hit_rate(d_prime) - norm.cdf(z_hit), 0, 10)


MEASURES = {
    "accuracy": lambda trials: trials.is_correct.mean(),
    "rt_ms": lambda trials: 1000 * trials.rt[trials.is_correct | (trials.label == "")].mean(),
    "rating": lambda trials: trials.response.mean(),
    "go d′": lambda trials: np.subtract(*compute_z_rates(trials, "go")),
    "go criterion": lambda trials: -np.mean(compute_z_rates(trials, "go")),
    "differencing d′": compute_differencing_d_prime,
    "category d′": lambda trials: np.mean(
        [np.subtract(*compute_z_rates(trials, name)) for name in CATEGORIES]
    ),
}


@pytest.mark.parametrize(
    ("task_name", "effect", "expected_changes"),
    [
        (
            "three categories",
            {"accuracy": -0.15, "rt_ms": -100},
            {"accuracy": (-0.15, 0.04), "rt_ms": (-100, 25)},
        ),
        ("three categories", {"d_prime": -1}, {"category d′": (-1, 0.25), "rt_ms": (0, 25)}),
        (
            "go/no-go",
            {"d_prime": -1, "criterion": 0.3, "rt_ms": 150},
            {"go d′": (-1, 0.3), "go criterion": (0.3, 0.15), "rt_ms": (150, 15)},
        ),
        ("same/different", {"d_prime": -1.5}, {"differencing d′": (-1.5, 0.4)}),
        ("match to sample", {"accuracy": -0.2}, {"accuracy": (-0.2, 0.04)}),
        ("rating", {"rating": 1.5}, {"rating": (1.5, 0.15), "rt_ms": (0, 40)}),
        ("similarity", {"rating": -1}, {"rating": (-1, 0.15)}),
    ],
)
def test_stated_effect_is_the_difference_between_levels(
    directory, task_name, effect, expected_changes
):
    design, trials = plan_session(directory, task_name, simulated={"side": {"down": effect}})
    table = tabulate_responses(design, trials, 24)
    for name, (expected, tolerance) in expected_changes.items():
        values = {level: MEASURES[name](rows) for level, rows in table.groupby("side")}
        assert values["down"] - values["up"] == pytest.approx(expected, abs=tolerance), name


@pytest.mark.parametrize(("group", "expected_ms"), [("a", -200), ("b", 0)])
def test_when_limits_effect_to_matching_trials_and_subjects(directory, group, expected_ms):
    effect = {"rt_ms": -200, "when": {"side": "down", "group": "a"}}
    design, trials = plan_session(
        directory,
        "two of three categories",
        questions=[{"name": "group", "text": "Group?", "choices": ["a", "b"]}],
        simulated=UPRIGHT | {"label": {"cedar": effect}},
    )
    table = tabulate_responses(design, trials, 24, answers={"group": group})
    rts_ms = 1000 * table[table.is_correct].pivot_table("rt", "side", "label")
    assert (rts_ms.cedar - rts_ms.alder).tolist() == pytest.approx([expected_ms, 0], abs=40)


@pytest.mark.parametrize("task_name", sorted(TASK_SETTINGS.keys() - {"rating", "similarity"}))
def test_default_observer_is_accurate_and_guess_is_at_chance(directory, task_name):
    design, trials = plan_session(directory, task_name, repeat_count=2)
    table = tabulate_responses(design, trials, 6)
    assert 0.7 < table.is_correct.mean() < 0.97
    assert 0.35 < table.rt.mean() < (0.6 if task_name == "go/no-go" else 1.5)
    chance = 1 / (len(design.protocol.task.options) or 3)
    guesses = tabulate_responses(design, trials, 6, "guess")
    assert guesses.is_correct.mean() == pytest.approx(chance, abs=0.08)


def test_ratings_have_shared_private_and_noise_variance(directory):
    design, trials = plan_session(directory, "rating")
    ratings = tabulate_responses(design, trials, 12).groupby(["subject", "stimulus"]).response
    first, last = ratings.first().unstack(), ratings.last().unstack()
    correlations = np.corrcoef(first, last)[:12, 12:]
    within_rater = correlations.diagonal().mean()
    between_raters = correlations[~np.eye(12, dtype=bool)].mean()
    assert 0.3 < between_raters < within_rater - 0.1 < 0.8
    assert first.mean(axis=1).std() > 0.3


@pytest.mark.parametrize("rule_name", ["prototype", "exemplar", "sustain"])
def test_learning_carries_into_transfer_without_feedback(directory, rule_name):
    design, trials = plan_session(directory, "three categories", phases=TRANSFER_PHASES)
    table = tabulate_responses(design, trials, 8, rule_name)
    accuracies = table.groupby(["phase_name", "block"]).is_correct.mean()
    assert accuracies["pretest"].item() == pytest.approx(1 / 3, abs=0.15)
    assert accuracies["learning"].iloc[-1] > accuracies["learning"].iloc[0] + 0.15
    assert accuracies["transfer"].item() > 0.6


def test_responses_after_leaving_the_plan_use_the_same_learning(directory):
    design, trials = plan_session(directory, "three categories", phases=TRANSFER_PHASES)

    def respond(presented_trials):
        rng = np.random.default_rng(0)
        observer = TaskObserver(RULES["exemplar"], design, trials, {}, DEFAULT_PARAMETERS, rng)
        return list(map(observer.respond, presented_trials))

    # Another image in the pretest teaches nothing, so no later response may change.
    changed_trials = [trials[1], *trials[1:]]
    np.testing.assert_allclose(respond(changed_trials)[1:], respond(trials)[1:])


def test_confidence_uses_the_whole_slider_and_rises_with_accuracy(directory):
    confidence = {"minimum": 0, "maximum": 100, "slider": True}
    design, trials = plan_session(directory, "three categories", confidence=confidence)
    table = tabulate_responses(design, trials, 6)
    assert table.confidence.between(1, 101).all()
    assert table.confidence.nunique() > 80
    means = table.groupby("is_correct").confidence.mean()
    assert means[True] > means[False] + 10


def test_answer_bonus_is_recorded_and_is_zero_if_noise_is_given(directory):
    write_protocol(directory / "protocol.toml", "choice by category", 1, factors=[])
    bonuses = []
    for noise in (None, 0.5):
        (path,) = psychexp.simulate(directory, "prototype", 1, noise=noise)
        bonuses.append(read_session(path).header.observer.answer_bonus)
        path.unlink()
    assert bonuses[0] > bonuses[1] == 0


def test_hyperplane_rule_takes_two_options_but_not_three(directory):
    design, trials = plan_session(directory, "two of three categories")
    assert tabulate_responses(design, trials, 1, "svm").is_correct.mean() > 0.7
    design, trials = plan_session(directory, "three categories")
    with pytest.raises(UserError, match=r"has 3: .* Use the observer prototype, exemplar, sustain"):
        tabulate_responses(design, trials, 1, "svm")


@pytest.mark.parametrize(
    ("task_name", "simulated", "message"),
    [
        ("rating", {"sides": {"up": {}}}, "names sides, which is no factor.* are category, side"),
        ("rating", {"side": {"up": {"when": {"category": "elm"}}}}, "level elm of category"),
        ("rating", {"side": {"up": {"d_prime": 1}}}, "states d_prime, .* can show rating, rt_ms"),
        ("three categories", {"side": {"up": {"rating_sd": 1}}}, "states rating"),
        ("three categories", {"side": {"up": {"criterion": 1}}}, "two options"),
        ("go/no-go", {"label": {"go": {"d_prime": 1}}}, "State accuracy instead"),
        ("same/different", {"pair": {"same": {"d_prime": 1}}}, "State accuracy instead"),
        ("go/no-go", {"side": {"up": {"d_prime": 1, "accuracy": 0.1}}}, "either accuracy or"),
    ],
)
def test_impossible_effect_is_refused_by_name(directory, task_name, simulated, message):
    with pytest.raises(UserError, match=message):
        plan_session(directory, task_name, simulated=simulated)


@pytest.mark.slow
def test_recover_reports_stated_interaction_and_omits_rule_recovery(directory):
    rating = {"kind": "rating", "maximum": 9}
    phases = [
        {"name": "before", "response": rating},
        {"name": "sorting"},
        {"name": "after", "response": rating},
    ]
    effect = {"rating": 2, "when": {"side": "down"}}
    write_protocol(
        directory / "protocol.toml",
        "three categories",
        trials={"faces": 12, "practice": 0, "repeats": 2},
        phases=phases,
        simulated=UPRIGHT | {"phase_name": {"after": effect}},
    )
    results = psychexp.recover(directory, 8, 3, jobs=1, report=False)
    table = results.tables["contrast_power"].query("phase == 'before' and measure == 'rating'")
    table = table.set_index("factor").loc[["phase_name", "phase_name × side"]]
    assert table.stated.tolist() == [1, 2]
    assert table.difference.tolist() == pytest.approx([1, 2], abs=0.4)
    assert (table.power == 1).all()
    assert (table.coverage > 0.5).all()
    assert "two categories" in results.omitted["The recovery of the rules"]
