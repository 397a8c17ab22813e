"""The result tables of the factorial analysis."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts import crossed
from psychexp.analysis.contrasts.factorial import (
    FactorialAnalysis,
    Hypothesis,
    Row,
    correct_for_multiplicity,
)
from psychexp.analysis.contrasts.hypotheses import Contrast, list_simple_effects
from psychexp.analysis.contrasts.layout import Vectors
from psychexp.analysis.data.scores import compute_chance_rates
from psychexp.analysis.settings import LABEL
from psychexp.analysis.task_types import has_two_options
from psychexp.stats.differences import adjust_p_holm

ALL_KEY = "(all)"  # the factor and level of the test over all cells
_TEST_COLUMNS = ["difference", "low", "high", "p", "p_holm", "se", "t", "df"]
_STATUS_COLUMNS = ["primary", "planned", "name", "assumptions_met"]
CONTRAST_KEYS = ["factor", "level", "reference", "measure"]
CONTRAST_COLUMNS = [
    *CONTRAST_KEYS,
    "method",
    *_TEST_COLUMNS,
    "effect_size",
    "subjects",
    "random_effects",
]
CONTRAST_COLUMNS += ["note", "at", *_STATUS_COLUMNS, "bound", "p_equivalence"]
ANOVA_COLUMNS = ["effect", "measure", "method", "df1", "df2", "F", "p", "p_holm", "epsilon"]
ANOVA_COLUMNS += ["partial_eta_squared", *_STATUS_COLUMNS, "subjects", "random_effects", "note"]
_TEXT_COLUMNS = {"random_effects", "note", "at", "name"}


def make_table(
    rows: Iterable[Row], columns: Sequence[str], keys: Sequence[str] = ()
) -> pd.DataFrame:
    """Return `rows` with `columns`, keeping together those that share their `keys`."""
    defaults = dict.fromkeys(_TEXT_COLUMNS, "") | {"assumptions_met": True}
    table = pd.DataFrame(
        [defaults | {"primary": row.get("method") == crossed.METHOD} | row for row in rows],
        columns=columns,
    )
    if keys:
        order = table.groupby(list(keys), sort=False).ngroup()
        table = table.iloc[order.argsort(kind="stable")].reset_index(drop=True)
    return table


def run_conventional_tests(
    analysis: FactorialAnalysis, hypotheses: Sequence[Hypothesis]
) -> tuple[list[Row], list[Row]]:
    """Return the rows of the by-subject ANOVA and t tests, in the families of the primary tests."""
    results: list[tuple[Row | None, list[Row]]] = []
    for hypothesis in hypotheses:
        omnibus_row = None
        if hypothesis.omnibus_row:
            model = analysis.get_subject_model(hypothesis.model, hypothesis.effect)
            stimulus_fraction = hypothesis.omnibus_row.get("stimulus_share", 0)
            omnibus_row = model.run_omnibus_test(
                hypothesis.get_omnibus_vectors(), stimulus_fraction
            )
            omnibus_row |= hypothesis.get_row_keys()
        contrast_rows = [
            _run_conventional_t_test(analysis, hypothesis, contrast, primary_row)
            for contrast, primary_row in zip(
                hypothesis.contrasts, hypothesis.contrast_rows, strict=True
            )
        ]
        results.append((omnibus_row, contrast_rows))
    correct_for_multiplicity(results)
    return [row for row, _ in results if row], [row for _, rows in results for row in rows]


def _run_conventional_t_test(
    analysis: FactorialAnalysis, hypothesis: Hypothesis, contrast: Contrast, primary_row: Row
) -> Row:
    """Return the by-subject counterpart of `primary_row`."""
    vectors = contrast.get_vectors(analysis.design)
    model = analysis.get_subject_model(hypothesis.model, list(vectors))
    row = model.run_t_test(vectors, primary_row.get("stimulus_share", 0))
    return hypothesis.get_row_keys(contrast) | row


def tabulate_simple_effects(
    analysis: FactorialAnalysis, hypotheses: Sequence[Hypothesis]
) -> pd.DataFrame:
    """Test each factor of a two-way interaction at each level of the other, as exploratory."""
    rows = []
    for hypothesis in hypotheses:
        if len(hypothesis.effect) != 2 or not hypothesis.has_omnibus_test:
            continue
        for contrast in list_simple_effects(analysis.design, hypothesis.effect):
            primary_row = hypothesis.model.run_t_test(contrast.get_vectors(analysis.design))
            rows.append(hypothesis.get_row_keys(contrast) | primary_row)
            rows.append(_run_conventional_t_test(analysis, hypothesis, contrast, primary_row))
    columns = [
        name
        for name in CONTRAST_COLUMNS
        if name not in ("planned", "name", "bound", "p_equivalence")
    ]
    return add_holm_correction(make_table(rows, columns), ["measure", "primary"])


def add_holm_correction(table: pd.DataFrame, family_keys: list[str]) -> pd.DataFrame:
    """Return `table` with `p_holm`, corrected among the rows that share `family_keys`."""
    p_holm = table.groupby(family_keys).p.transform(lambda p: adjust_p_holm(p.to_numpy(float)))
    return table.assign(p_holm=p_holm)


def tabulate_chance_tests(analysis: FactorialAnalysis) -> pd.DataFrame:
    """Test the group against chance, over all cells and then at each level of each main factor.

    With two options d′ is tested against 0. Otherwise accuracy is tested against `chance`.
    """
    is_binary = has_two_options(analysis.design.task)
    test_chance = _test_d_prime if is_binary else _test_accuracy
    rows = []
    for factor, level, vectors in _iterate_levels(analysis):
        if row := test_chance(analysis, vectors):
            rows.append(row | {"factor": factor, "level": level, "overall": not vectors})
    estimates = ["d_prime"] if is_binary else ["chance", "accuracy"]
    columns = ["factor", "level", *estimates, *_TEST_COLUMNS[1:]]
    columns += ["subjects", "random_effects", "note"]
    table = make_table(rows, [*columns, "overall"])
    return add_holm_correction(table, ["overall"]).drop(columns="overall")


def _test_d_prime(analysis: FactorialAnalysis, vectors: Vectors) -> Row | None:
    """Return the test of the d′ that `vectors` select against 0, if it can be estimated."""
    model = analysis.get_model("d_prime", list(vectors)) if "d_prime" in analysis.measures else None
    if model is None:
        return None
    row = model.run_t_test(vectors)
    return row | {"d_prime": row.get("difference")}


def _test_accuracy(analysis: FactorialAnalysis, vectors: Vectors) -> Row | None:
    """Return the test of the accuracy that `vectors` select against chance, if it has one.

    Whatever the response bias, chance is 1/K for the mean over all K categories, weighted equally.
    """
    design = analysis.design
    option_count = len(design.task.options)
    if "accuracy" not in analysis.measures:
        return None
    if option_count:
        if LABEL not in design.testable or len(design.testable[LABEL].levels) < option_count:
            return None
        vectors = {**vectors, LABEL: np.full((1, option_count), 1 / option_count)}
    model = analysis.get_model("accuracy", list(vectors))
    if model is None:
        return None
    chance_rates = compute_chance_rates(design.trials.iloc[model.layout.rows], design.task)
    row = replace(model, observed=model.observed - chance_rates.to_numpy()).run_t_test(vectors)
    if "difference" not in row:
        return row
    accuracy = model.run_t_test(vectors)["difference"]
    chance = accuracy - row["difference"]
    interval = {"low": max(row["low"] + chance, 0), "high": min(row["high"] + chance, 1)}
    return row | interval | {"accuracy": accuracy, "chance": chance}


def _iterate_levels(analysis: FactorialAnalysis) -> Iterator[tuple[str, str, dict]]:
    """Yield the factor, level and contrast vectors of the grand mean and of each marginal mean."""
    yield ALL_KEY, ALL_KEY, {}
    testable = analysis.design.testable
    for factor in analysis.design.main_factors:
        levels = testable[factor].levels if factor in testable else []
        for level, indicator in zip(levels, np.eye(len(levels)), strict=True):
            yield factor, level, {factor: indicator[None]}


def tabulate_slopes(analysis: FactorialAnalysis) -> pd.DataFrame:
    """Test the slope of each measure on each covariate, within the cells of the main factors."""
    rows = []
    has_d_prime = "d_prime" in analysis.measures and LABEL in analysis.design.testable
    for name, covariate in analysis.design.covariates.items():
        value_counts = pd.Series(covariate).groupby(analysis.design.subject_codes).nunique()
        varies_within_subjects = value_counts.max() > 1
        for measure in analysis.measures:
            if measure == "p_positive" and has_d_prime:
                continue
            if measure == "threshold" and varies_within_subjects:
                continue
            model = analysis.get_model(measure)
            if model:
                row = model.run_slope_test(covariate)
                rows.append(
                    row | {"covariate": name, "measure": measure, "slope": row.get("difference")}
                )
    columns = [
        "covariate",
        "measure",
        "slope",
        *_TEST_COLUMNS[1:],
        "subjects",
        "random_effects",
        "note",
    ]
    return add_holm_correction(make_table(rows, columns), ["measure"])
