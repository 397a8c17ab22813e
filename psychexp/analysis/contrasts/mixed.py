"""Signal detection as a probit mixed model, which supplements the primary tests.

With the label coded ±½, its coefficient is d′, and the intercept is minus the criterion.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts.hypotheses import Contrast
from psychexp.analysis.data.design import INTERACTION_SEPARATOR
from psychexp.errors import UnavailableError
from psychexp.formatting import format_list
from psychexp.stats.differences import run_t_test
from psychexp.stats.mixed import MixedModelFit, RandomEffect, fit_with_slope_selection

MIN_UNITS = 6  # stimuli or identities, to estimate their variance
MAX_UNITS = 3000
MAX_TRIALS = 200_000
# The p under which a unit gets a random slope for a condition. Subjects get one whenever its
# variance is above zero. Stimulus slopes make the fit several times slower, so they need evidence.
SLOPE_ALPHAS = {"subjects": 1, "stimuli": 0.01, "identities": 0.01}
_CRITERION_TERM = "criterion"
_SENSITIVITY_TERM = "d′"
_MIN_SUBJECTS = 3

UnitCodes = dict[str, np.ndarray]  # "subjects", "stimuli" or "identities" → each trial's index
FixedEffects = dict[str, np.ndarray]  # term → its column of the design matrix


def run_tests(
    trials: pd.DataFrame,
    contrast: Contrast,
    categories: tuple[str, ...],
    pooled_factors: Sequence[str],
) -> Iterator[dict[str, Any]]:
    """Yield the table rows for d′ and criterion of a pairwise `contrast`.

    `trials` have an `identity`. `pooled_factors` are the design's factors that the model omits.
    """
    trials = trials[_code_levels(trials, contrast).all(axis=1) & (trials.label != "")]
    row = {**contrast.get_names(), "method": "mixed", "subjects": trials.subject.nunique()}
    fixed_effects = _make_fixed_effects(trials, contrast, categories)
    # Measure → the index of its contrast's coefficient, and that coefficient's sign.
    coefficients = {"d_prime": (-1, 1), "criterion": (len(fixed_effects) // 2 - 1, -1)}
    try:
        units = _code_units(trials)
        fit = _fit_model(trials.positive.to_numpy(), fixed_effects, units)
    except UnavailableError as error:
        yield from (row | {"measure": measure, "note": str(error)} for measure in coefficients)
        return
    violations = _list_violations(trials, contrast, units, pooled_factors)
    row |= {
        "note": " ".join([*violations, *_list_fit_notes(fit, units)]),
        "assumptions_met": not violations,
        "random_effects": _describe_random_effects(fit),
    }
    df = min(_count_degrees_of_freedom(codes, fixed_effects) for codes in units.values())
    for measure, (index, sign) in coefficients.items():
        test = run_t_test(sign * fit.estimate[index], fit.se[index], max(df, 1))
        yield row | {"measure": measure} | test._asdict()


def _code_levels(trials: pd.DataFrame, contrast: Contrast) -> np.ndarray:
    """Return trials × factors: −½ for the reference, ½ for the level, and 0 for any other."""
    columns = [
        trials[factor].astype(object).map(weights).fillna(0).to_numpy(float)
        for factor, weights in contrast.weights.items()
    ]
    return np.column_stack(columns) / 2


def _list_violations(
    trials: pd.DataFrame, contrast: Contrast, units: UnitCodes, pooled_factors: Sequence[str]
) -> list[str]:
    """Return a sentence for each assumption that the design does not guarantee."""
    violations = []
    if pooled_factors:
        violations.append(f"It pools trials over {format_list(pooled_factors)}, which can bias d′.")
    if "stimuli" in units:
        factor_codes = _code_levels(trials, contrast).T
        if not all(_varies_within_units(codes, units["stimuli"]) for codes in factor_codes):
            violations.append("It assumes one variance for the different stimuli of each level.")
    return violations


def _make_fixed_effects(
    trials: pd.DataFrame, contrast: Contrast, categories: tuple[str, ...]
) -> FixedEffects:
    """Return the criterion's terms, and then those of d′. The last of each is the contrast."""
    level_codes = _code_levels(trials, contrast)
    label_codes = (trials.label == categories[1]).to_numpy() - 0.5
    columns_by_suffix = {"": np.ones(len(trials))}
    for factor, codes in zip(contrast.weights, level_codes.T, strict=True):
        columns_by_suffix[INTERACTION_SEPARATOR + factor] = codes
    columns_by_suffix[INTERACTION_SEPARATOR + INTERACTION_SEPARATOR.join(contrast.weights)] = (
        level_codes.prod(axis=1)
    )
    terms = {_CRITERION_TERM + suffix: column for suffix, column in columns_by_suffix.items()}
    for suffix, column in columns_by_suffix.items():
        terms[_SENSITIVITY_TERM + suffix] = column * label_codes
    return terms


def _code_units(trials: pd.DataFrame) -> UnitCodes:
    """Return the units with random effects, or raise `UnavailableError` outside the size limits."""
    if trials.subject.nunique() < _MIN_SUBJECTS:
        raise UnavailableError("It needs three or more subjects.")
    units = {"subjects": pd.factorize(trials.subject)[0]}
    stimulus_count = trials.stimulus.nunique()
    # If each stimulus is presented once, stimulus variance is confounded with trial variance.
    if (trials.stimulus != "").all() and MIN_UNITS <= stimulus_count < len(trials):
        units["stimuli"] = pd.factorize(trials.stimulus)[0]
        if MIN_UNITS <= trials.identity.nunique() < stimulus_count:
            units["identities"] = pd.factorize(trials.identity)[0]
    unit_count = sum(codes.max() + 1 for codes in units.values())
    if len(trials) > MAX_TRIALS or unit_count > MAX_UNITS:
        raise UnavailableError(
            f"It is fitted to at most {MAX_TRIALS:,} trials, and {MAX_UNITS:,} subjects and"
            " stimuli."
        )
    return units


def _varies_within_units(values: np.ndarray, unit_codes: np.ndarray) -> bool:
    """Return whether most units have more than one of the trials' `values`."""
    reference_values = np.empty(unit_codes.max() + 1)
    reference_values[unit_codes] = values
    mismatch_counts = np.bincount(unit_codes, values != reference_values[unit_codes])
    return bool((mismatch_counts > 0).mean() > 0.5)


def _fit_model(
    is_positive: np.ndarray, fixed_effects: FixedEffects, units: UnitCodes
) -> MixedModelFit:
    """Fit the model with a random d′ for subjects, and any other slopes that the data support."""
    design_matrix = np.column_stack(list(fixed_effects.values()))
    sign_patterns = (design_matrix > 0) @ 2 ** np.arange(len(fixed_effects))
    cell_indices, cells = pd.factorize(sign_patterns)
    if len(cells) < len(fixed_effects):
        raise UnavailableError("It needs trials of both categories in each cell.")
    is_constant = np.bincount(cell_indices, is_positive) % np.bincount(cell_indices) == 0
    if is_constant.any():
        raise UnavailableError(
            "In one cell all responses to a category are alike, so d′ is infinite."
        )
    required_slopes = []
    optional_slopes = []
    for unit, codes in units.items():
        for term, values in _select_identifiable_slopes(fixed_effects, codes).items():
            if unit == "subjects" and term == _SENSITIVITY_TERM:
                required_slopes.append(RandomEffect(unit, term, values))
            else:
                optional_slopes.append(RandomEffect(unit, term, values))
    return fit_with_slope_selection(
        is_positive, design_matrix, units, required_slopes, optional_slopes, SLOPE_ALPHAS
    )


def _select_identifiable_slopes(
    fixed_effects: FixedEffects, unit_codes: np.ndarray
) -> FixedEffects:
    """Return the terms that vary within units, and are not collinear there with an earlier one."""
    slopes: FixedEffects = {}
    for term, values in fixed_effects.items():
        if not _varies_within_units(values, unit_codes):
            continue
        if all(
            _varies_within_units(values / other_slope, unit_codes)
            for other_slope in slopes.values()
        ):
            slopes[term] = values
    return slopes


def _count_degrees_of_freedom(unit_codes: np.ndarray, fixed_effects: FixedEffects) -> int:
    """Return the number of units, minus the number of terms that are constant within them."""
    constant_term_count = sum(
        not _varies_within_units(values, unit_codes) for values in fixed_effects.values()
    )
    return unit_codes.max() + 1 - constant_term_count


def _describe_random_effects(fit: MixedModelFit) -> str:
    return "; ".join(
        f"{effect.unit}: {effect.name} (SD {sd:.2f})"
        for effect, sd in zip(fit.effects, fit.sd, strict=True)
    )


def _list_fit_notes(fit: MixedModelFit, units: UnitCodes) -> list[str]:
    """Return a sentence each if the stimuli are not random, or if the fit is singular."""
    notes = []
    if "stimuli" not in units:
        notes.append(f"Only subjects are random: it takes {MIN_UNITS} named, repeated stimuli.")
    if fit.singular_effects:
        names = ", ".join(f"{effect.unit}: {effect.name}" for effect in fit.singular_effects)
        notes.append(f"The fit is singular, with no variance for {names}.")
    return notes
