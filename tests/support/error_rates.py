"""How often the tests of conditions reject, and their intervals cover, in simulated studies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts import tables
from psychexp.analysis.contrasts.factorial import FactorialAnalysis, Hypothesis
from psychexp.analysis.contrasts.hypotheses import list_follow_ups
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.trials import TrialData
from psychexp.analysis.settings import AnalysisSettings
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
from psychexp.protocol.tasks import Task, make_classification_task
from support.factorial_studies import (
    CATEGORIES,
    RT_PER_D_PRIME_S,
    Scenario,
    add_ages,
    add_stimulus_ratings,
    simulate_continuum_study,
    simulate_study,
)
from support.task_studies import TASKS
from support.task_trials import simulate_task

ALL_MEASURES = ("d_prime", "criterion", "accuracy", "rt", "confidence")
BINARY_TASK = make_classification_task(CATEGORIES)
TASK_BY_SIMULATOR = TASKS | {
    "same-different": SameDifferentTask(options=("Same", "Different"), model="differencing"),
    "independent": SameDifferentTask(options=("Same", "Different"), model="independent"),
}


@dataclass(frozen=True)
class SimulationCase:
    """A simulator, and the true values of the effect that is tested on its trials."""

    simulate: Callable
    true_values: dict  # measure → the true contrast of the last level of view with the first
    effect: tuple[str, ...] = ("view",)  # empty for the test against chance
    settings: dict = field(default_factory=dict)  # under [contrasts]
    covariate: str = ""
    task: Task = BINARY_TASK


def make_null_case(exclude=(), effect=("view",), **scenario):
    """`exclude` names the measures on which the scenario has a true effect."""
    true_values = {measure: 0 for measure in ALL_MEASURES if measure not in exclude}
    return SimulationCase(partial(simulate_study, Scenario(**scenario)), true_values, effect)


def make_effect_case(size, **scenario):
    true_values = {"d_prime": size, "rt": RT_PER_D_PRIME_S * size}
    return SimulationCase(partial(simulate_study, Scenario(effect=size, **scenario)), true_values)


def make_covariate_case(add_covariate, name, **scenario):
    def simulate(rng):
        return add_covariate(simulate_study(Scenario(**scenario), rng), rng)

    return SimulationCase(simulate, dict.fromkeys(ALL_MEASURES, 0), covariate=name)


def make_rt_case(statistic):
    simulate = partial(simulate_study, Scenario(stimulus_counts=(40, 8), shares_stimuli=False))
    return SimulationCase(simulate, {f"{statistic}_rt": 0}, settings={"rt": statistic})


def make_threshold_case(shift=0, **options):
    simulate = partial(simulate_continuum_study, shift=shift, **options)
    return SimulationCase(simulate, {"threshold": shift}, settings={"continuum": "morph"})


def make_task_case(name, measures, effect=("view",), size=0.0, **options):
    """`name` and `options` are those of `simulate_task`. `size` is the effect on `measures`."""
    simulate = partial(simulate_task, name, effect=size, **{"subject_count": 30} | options)
    true_values = dict.fromkeys(measures, size)
    return SimulationCase(simulate, true_values, effect, task=TASK_BY_SIMULATOR[name])


_SHIFTED_CRITERION = {
    "exclude": ("criterion", "accuracy"),
    "stimulus_counts": (9, 9),
    "d_prime": 2.6,
}
_UNBALANCED = {"stimulus_counts": (30, 10), "shares_stimuli": False, "subject_slope_sd": 0.3}
NULL_CASES = {
    "Plain": make_null_case(),
    "60 against 15 trials, d′ 2.63": make_null_case(stimulus_counts=(60, 15), d_prime=2.63),
    "60 against 15 trials, d′ 3.5": make_null_case(stimulus_counts=(60, 15), d_prime=3.5),
    "18 trials; the criterion shifts by 0.5": make_null_case(
        criterion_shift=0.5, **_SHIFTED_CRITERION
    ),
    "18 trials; the criterion shifts by 0.8": make_null_case(
        criterion_shift=0.8, **_SHIFTED_CRITERION
    ),
    "A second factor moves the criterion by ±0.5 at one level": make_null_case(
        ["accuracy"], has_size=True, size_criterion_shift=0.5, d_prime=2.5
    ),
    "Slow trials are 43% of one level and 57% of the other": make_null_case(
        has_size=True, size_imbalance=0.14
    ),
    "Other stimuli at each level": make_null_case(shares_stimuli=False),
    "Stimulus SD 1 against 0.3": make_null_case(shares_stimuli=False, stimulus_sds=(1, 0.3)),
    "The effect varies over subjects (SD 0.5)": make_null_case(subject_slope_sd=0.5),
    "Subjects vary at one level only (SD 0.7)": make_null_case(["accuracy"], last_level_sd=0.7),
    "The effect varies over stimuli": make_null_case(stimulus_slope_sd=0.35),
    "6 subjects": make_null_case(subject_count=6),
    "6 subjects, untidy": make_null_case(subject_count=6, **_UNBALANCED),
    "12 subjects, untidy": make_null_case(subject_count=12, **_UNBALANCED),
    "100 subjects, untidy": make_null_case(subject_count=100, **_UNBALANCED),
    "8 stimuli, whose effects vary": make_null_case(
        stimulus_counts=(4, 4), repeats=5, stimulus_slope_sd=0.25
    ),
    "8 stimuli, 4 at each level": make_null_case(
        stimulus_counts=(2, 2), repeats=10, shares_stimuli=False
    ),
    "20 identities with 4 images each": make_null_case(images_per_identity=4, shares_stimuli=False),
    "Groups of 4 and 8": make_null_case(subject_count=12, is_between=True),
    "Between × within, with unequal groups and variances": make_null_case(
        effect=("view", "group"), has_groups=True, subject_slope_sd=0.3
    ),
    "Three levels, without sphericity": make_null_case(
        stimulus_counts=(20, 10, 20),
        subject_slope_sd=0.5,
        stimulus_slope_sd=0.2,
        exclude=["accuracy"],
    ),
    "Three unequal groups": make_null_case(stimulus_counts=(20, 20, 20), is_between=True),
    "The best 30% of subjects lack a level": make_null_case(missing_fraction=0.3),
    "One cell of a 2 × 2 is empty": make_null_case(has_size=True, lacks_cell=True),
    "One to three sessions": make_null_case(session_count=3, **_UNBALANCED),
    "15% of subjects guess; 60 against 15 trials": make_null_case(
        guesser_fraction=0.15, stimulus_counts=(60, 15), d_prime=2.5
    ),
    "The group against chance": make_null_case(effect=(), d_prime=0, subject_count=12),
    "Slope on the subjects' age": make_covariate_case(add_ages, "age"),
    "Slope on a rating of the stimuli": make_covariate_case(add_stimulus_ratings, "rating"),
    "Log RT, 40 against 8 trials": make_rt_case("log"),
    "Median RT, 40 against 8 trials": make_rt_case("median"),
    "Thresholds": make_threshold_case(),
    "Thresholds, with unequal counts and slopes": make_threshold_case(
        subject_count=30, repeats=(10, 4), widths=(12, 18)
    ),
}
_UNTIDY_TASK = {
    "subject_count": 12,
    "stimulus_counts": (90, 30),
    "shares_stimuli": False,
    "subject_slope_sd": 0.3,
    "bias_sd": 0.3,
}
_DETECTION_MEASURES = ("d_prime", "criterion", "accuracy", "rt")
_TASK_ROWS = {
    "Ratings": ("rating", ("rating", "rt")),
    "Three categories": ("categories", ("accuracy", "rt")),
    "Choice among four images": ("choice", ("accuracy", "rt")),
    "Go/no-go at 80:20": ("go-no-go", _DETECTION_MEASURES),
    "Same/different, differencing": ("same-different", _DETECTION_MEASURES),
    "Same/different, independent": ("independent", _DETECTION_MEASURES),
}
for title, (simulator, measures) in _TASK_ROWS.items():
    NULL_CASES[title] = make_task_case(simulator, measures)
    NULL_CASES[f"{title}; 12 subjects, untidy"] = make_task_case(
        simulator, measures, **_UNTIDY_TASK
    )
    if "d_prime" in measures:
        NULL_CASES[f"{title}; the criterion shifts by 0.5"] = make_task_case(
            simulator, ["d_prime"], bias_shift=0.5, bias_sd=0.2
        )
NULL_CASES |= {
    "Three categories; the effect of the true category": make_task_case(
        "categories", ("accuracy", "rt"), ("label",)
    ),
    "Three categories; a biased group against chance": make_task_case(
        "categories", ["accuracy"], (), strength=0, strength_sd=0.1, bias=0.8, subject_count=12
    ),
    "Same/different; d′ 0.8": make_task_case("same-different", ["d_prime"], strength=0.8),
    "Same/different; d′ 1.2, untidy": make_task_case(
        "same-different", ["d_prime"], strength=1.2, **_UNTIDY_TASK
    ),
    "Same/different; the group against chance": make_task_case(
        "same-different", ["d_prime"], (), strength=0, strength_sd=0, bias_sd=0.3, subject_count=12
    ),
}
# The by-subject test is valid in each of these.
EFFECT_CASES = {
    "30 subjects": make_effect_case(0.3),
    "6 subjects": make_effect_case(0.85, subject_count=6),
    "12 subjects": make_effect_case(0.5, subject_count=12),
    "100 subjects": make_effect_case(0.16, subject_count=100),
    "d′ 2.5": make_effect_case(0.37, d_prime=2.5),
    "The effect varies over subjects (SD 0.5)": make_effect_case(0.38, subject_slope_sd=0.5),
    "Groups of 10 and 20": make_effect_case(0.62, is_between=True),
    "Three levels": make_effect_case(0.3, stimulus_counts=(20, 20, 20)),
    "2 × 2": make_effect_case(0.3, has_size=True),
    "8 stimuli": make_effect_case(0.33, stimulus_counts=(4, 4), repeats=5),
    "Thresholds": make_threshold_case(shift=3.5),
    "Ratings": make_task_case("rating", ["rating"], size=0.14),
    "Go/no-go at 80:20": make_task_case("go-no-go", ["d_prime"], size=0.45),
    "Same/different, differencing": make_task_case("same-different", ["d_prime"], size=0.4),
}


def make_analysis(trials, task=BINARY_TASK, **contrast_settings):
    """Return the factorial analysis of a simulated trial table, without importing it."""
    conditions = [name for name in trials if name not in TRIAL_COLUMN_DEFAULTS]
    defaults = {
        name: default for name, default in TRIAL_COLUMN_DEFAULTS.items() if name not in trials
    }
    completed_trials = trials.assign(**defaults, excluded="", rt_outlier=False)
    settings = AnalysisSettings.build({"contrasts": contrast_settings}, "settings")
    return FactorialAnalysis(
        Inputs(
            TrialData.from_trials(completed_trials, task, None, conditions),
            None,
            settings,
        )
    )


def _run_study(case, rng):
    """Yield each measure's primary p and by-subject p, and whether its interval covers."""
    analysis = make_analysis(case.simulate(rng), case.task, **case.settings)
    if case.covariate:
        for row in tables.tabulate_slopes(analysis).itertuples():
            yield row.measure, row.p, np.nan, row.low < 0 < row.high
        return
    if not case.effect:
        (row,) = tables.tabulate_chance_tests(analysis).query("factor == '(all)'").itertuples()
        measure = "accuracy" if hasattr(row, "chance") else "d_prime"
        yield measure, row.p, np.nan, row.low < getattr(row, "chance", 0) < row.high
        return
    for measure, true_value in case.true_values.items():
        model = analysis.get_model(measure, case.effect)
        hypothesis = Hypothesis(
            model, case.effect, list_follow_ups(analysis.design, case.effect), True
        )
        hypothesis.run_primary_tests()
        subject_model = analysis.get_subject_model(hypothesis.model, case.effect)
        if hypothesis.has_several_df:
            by_subject = subject_model.run_omnibus_test(hypothesis.get_omnibus_vectors(), 0)
            interval = hypothesis.contrast_rows[1]
        else:
            by_subject = subject_model.run_t_test(
                hypothesis.contrasts[0].get_vectors(analysis.design), 0
            )
            interval = hypothesis.contrast_rows[0]
        is_covered = interval["low"] < true_value < interval["high"]
        yield measure, hypothesis.omnibus_row["p"], by_subject.get("p", np.nan), is_covered


def measure_rates(case, study_count, seed=0):
    """Return, for each measure, three fractions of `study_count` simulated studies.

    `primary` and `by_subject` are those with p < .05, and `covered` those whose interval contains
    the true value.
    """
    rows = [
        row
        for index in range(study_count)
        for row in _run_study(case, np.random.default_rng([seed, index]))
    ]
    table = pd.DataFrame(rows, columns=["measure", "primary", "by_subject", "covered"])
    assert table.primary.notna().all()
    p = table[["primary", "by_subject"]]
    table[p.columns] = (p < 0.05).astype(float).where(p.notna())
    return table.groupby("measure", sort=False).mean()
