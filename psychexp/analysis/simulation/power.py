"""The power and the coverage of each contrast, from its tests in simulated studies."""

import pandas as pd
from scipy.special import betaincinv

from psychexp.analysis.results import Results, TableOutput
from psychexp.protocol.settings.effects import EFFECT_MEASURES, SimulatedEffects, describe_effects

CONTRAST_POWER = TableOutput("contrast_power")
ALPHA = 0.05
_CONTRAST_COLUMNS = ["factor", "level", "reference", "measure"]
_PLAN_COLUMNS = ["at", "name", "planned"]


def add_power_results(
    tests: pd.DataFrame,
    effects: SimulatedEffects,
    study_count: int,
    has_plan: bool,
    results: Results,
) -> None:
    """Add the table and the summary of the power in `tests`, the rows of `run_tests`, to `results`.

    A study in which a test cannot be made counts as not significant.
    """
    keys = [*_CONTRAST_COLUMNS, *_PLAN_COLUMNS, *tests.columns.intersection(["phase"])]
    table = _estimate_power(tests, keys, study_count)
    leading_columns = [*_CONTRAST_COLUMNS, "subjects", "stated", "difference", "power"]
    leading_columns += ["low", "high", "power_holm", *_PLAN_COLUMNS]
    table = table[[*leading_columns, *table.columns.drop(leading_columns)]]
    contrast_indices = table.groupby(keys, sort=False).ngroup()
    table = table.iloc[contrast_indices.argsort(kind="stable")].reset_index(drop=True)
    results[CONTRAST_POWER] = table
    results.summary["contrast_power"] = {
        "studies": study_count,
        "effects": list(describe_effects(effects)),
        "sentence": _describe_power(table, has_plan, bool(effects)),
    }


def _estimate_power(tests: pd.DataFrame, keys: list[str], study_count: int) -> pd.DataFrame:
    """Return the power of each contrast at each sample size, with its 95% Jeffreys interval.

    `keys` are the columns that identify a contrast.
    """
    tests = tests.astype(
        dict.fromkeys(["p", "p_holm", "difference", "stated", "is_covered"], float)
    )
    tests = tests.assign(is_significant=tests.p < ALPHA, is_holm_significant=tests.p_holm < ALPHA)
    groups = tests.groupby([*keys, "subjects"], sort=False)
    significant_counts = groups.is_significant.sum()
    beta_parameters = (significant_counts + 0.5, study_count - significant_counts + 0.5)
    columns = {
        "stated": groups.stated.mean().round(10) + 0.0,  # the sum turns −0 into 0
        "difference": groups.difference.mean(),
        "power": significant_counts / study_count,
        "low": betaincinv(*beta_parameters, 0.025).where(significant_counts > 0, 0),
        "high": betaincinv(*beta_parameters, 0.975).where(significant_counts < study_count, 1),
        "power_holm": groups.is_holm_significant.sum() / study_count,
        "coverage": groups.is_covered.mean(),
    }
    return pd.DataFrame(columns).reset_index()


def _describe_power(table: pd.DataFrame, has_plan: bool, has_effects: bool) -> str:
    """Describe the first planned contrast, or the weakest stated effect, at the largest size."""
    largest_sample = table[table.subjects == table.subjects.max()]
    true_effects = largest_sample[largest_sample.stated.abs() > 0].dropna(subset="coverage")
    if has_plan and largest_sample.planned.any():
        row = largest_sample.iloc[0]
        description = "the first planned contrast"
        contrast_name = row["name"] or row.factor
    elif len(true_effects):
        row = true_effects.loc[true_effects.power_holm.idxmin()]
        has_several = len(true_effects) > 1
        description = "the weakest of the stated effects" if has_several else "the stated effect"
        contrast_name = f"{row.level} against {row.reference}"
    elif has_effects:
        return "No contrast that could be tested has the factor and the measure of a stated effect."
    else:
        return "No contrast has a stated effect. Put those that you expect under [simulated]."
    measure_labels = {
        measure: text.removesuffix(" in ms") for measure, text in EFFECT_MEASURES.values()
    }
    measure_label = measure_labels.get(row.measure, row.measure)
    return (
        f"With {row.subjects} subjects, {description} ({contrast_name}, on {measure_label}) is"
        f" found in {row.power_holm:.0%} of studies."
    )
