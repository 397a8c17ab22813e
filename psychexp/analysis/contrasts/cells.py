"""The means, intervals and subjects' scores that the figures of the conditions show."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from psychexp.analysis.contrasts.factorial import FactorialAnalysis, Hypothesis, Row
from psychexp.analysis.contrasts.measures import PROBIT_SCALES
from psychexp.analysis.data.design import INTERACTION_SEPARATOR
from psychexp.analysis.data.scores import compute_scores
from psychexp.analysis.settings import LABEL

CELL_KEYS = ["factor", "level", "second_level"]  # the last joins the levels of all further factors
_SCORE_COLUMNS = ["n_trials", "p_positive", "d_prime", "criterion", "rt", "confidence"]


def select_plotted(hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Return the main effects and two-way interactions, other than those of the true category."""
    return [
        hypothesis
        for hypothesis in hypotheses
        if hypothesis.has_omnibus_test and len(hypothesis.effect) <= 2
        if hypothesis.is_planned or LABEL not in hypothesis.effect
    ]


def tabulate_subject_scores(
    analysis: FactorialAnalysis, hypotheses: Sequence[Hypothesis]
) -> pd.DataFrame:
    """Return each subject's scores in each plotted cell. d′ and criterion pool its trials."""
    design = analysis.design
    tables = []
    for effect in dict.fromkeys(hypothesis.effect for hypothesis in hypotheses):
        trials = design.trials.dropna(subset=list(effect))
        scores = compute_scores(trials, ["subject", *effect], design.task)
        scores = scores.astype(dict.fromkeys(effect, str)).set_index(["subject", *effect])
        scores = scores.filter(_SCORE_COLUMNS)
        for hypothesis in hypotheses:
            if hypothesis.effect == effect and hypothesis.measure not in PROBIT_SCALES:
                scores[hypothesis.measure] = _average_by_subject(hypothesis)
        rows = [(subject, *_get_cell_keys(effect, levels)) for subject, *levels in scores.index]
        keys = pd.DataFrame(rows, columns=["subject", *CELL_KEYS])
        tables.append(keys.join(scores.reset_index(drop=True)))
    return pd.concat(tables, ignore_index=True)


def _get_cell_keys(effect: Sequence[str], levels: Sequence[str]) -> tuple[str, str, str]:
    """Return the values of `CELL_KEYS` for one cell, which has a level of each factor."""
    return INTERACTION_SEPARATOR.join(effect), levels[0], INTERACTION_SEPARATOR.join(levels[1:])


def _average_by_subject(hypothesis: Hypothesis) -> pd.Series:
    """Return each subject's score at the effect's levels, with cells weighted equally."""
    model = hypothesis.model
    trials = model.layout.design.trials.iloc[model.layout.rows]
    keys = [trials[name].astype(object).to_numpy() for name in ("subject", *hypothesis.effect)]
    groups = pd.Series(model.observed).groupby([*keys, model.layout.cells])
    cell_scores = groups.median() if hypothesis.measure == "median_rt" else groups.mean()
    key_levels = list(range(len(keys)))
    return cell_scores.groupby(level=key_levels).mean()


def tabulate_cells(hypotheses: Sequence[Hypothesis], scores: pd.DataFrame) -> pd.DataFrame:
    """Return the primary model's mean and interval for each cell, with the subjects' SD."""
    rows = [row for hypothesis in hypotheses for row in _describe_cells(hypothesis)]
    keys = [*CELL_KEYS, "measure"]
    scores_by_cell = scores.melt(["subject", *CELL_KEYS], var_name="measure").groupby(keys).value
    table = pd.DataFrame(rows, columns=[*keys, "mean", "low", "high", "interval"])
    table = table.join(scores_by_cell.agg(subjects="count", sd="std"), on=keys)
    return table[[*keys, "subjects", "mean", "sd", "low", "high", "interval"]]


def _describe_cells(hypothesis: Hypothesis) -> Iterator[Row]:
    """Yield each cell. Within subjects, its interval leaves out what its group's cells share."""
    model = hypothesis.model
    layout = model.layout
    factors = [layout.design.testable[name] for name in hypothesis.effect]
    indicators = {
        name: np.eye(len(factor.levels))
        for name, factor in zip(hypothesis.effect, factors, strict=True)
    }
    margins = model.get_margins(indicators)
    if margins is None:
        return
    group_average = np.ones((1, 1))
    for factor in factors:
        level_count = len(factor.levels)
        average = np.full((level_count, level_count), 1 / level_count)
        factor_average = np.eye(level_count) if factor.is_between else average
        group_average = np.kron(group_average, factor_average)
    cell_weight = group_average[0, 0]
    is_between = cell_weight == 1
    deviations = margins
    if not is_between:
        deviations = (margins - group_average @ margins) / np.sqrt(1 - cell_weight)
    cells = product(*(factor.levels for factor in factors))
    for levels, margin, deviation in zip(cells, margins, deviations, strict=True):
        test = model.cell_means.run_t_test(deviation)
        mean = margin @ model.cell_means.means
        yield {
            **dict(zip(CELL_KEYS, _get_cell_keys(hypothesis.effect, levels), strict=True)),
            "measure": hypothesis.measure,
            "mean": mean,
            "low": mean + test.low - test.difference,
            "high": mean + test.high - test.difference,
            "interval": "between" if is_between else "within",
        }
