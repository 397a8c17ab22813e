"""Features of a design that offer another explanation for a factor's effect."""

from collections.abc import Iterator

import pandas as pd

from psychexp.analysis.contrasts.factorial import Hypothesis
from psychexp.analysis.data.continuum import Continuum
from psychexp.analysis.settings import LABEL
from psychexp.analysis.thresholds import by_condition
from psychexp.formatting import format_list

MAX_IMBALANCE = 0.15  # between two levels, in their fraction of trials at another factor's level


def describe_confounds(hypothesis: Hypothesis, continuum: Continuum | None) -> Iterator[str]:
    """Yield a sentence for each confound of a main effect that its model does not remove."""
    layout = hypothesis.model.layout
    design = layout.design
    (factor,) = hypothesis.effect
    if factor == LABEL:
        return
    ignored_factors = (*layout.factors, *design.participant_factors)
    unbalanced_factors = [
        other_factor
        for other_factor in design.factors
        if other_factor not in ignored_factors
        and _is_unbalanced(design.trials, factor, other_factor)
    ]
    if unbalanced_factors:
        yield (
            f"The levels of {factor} also differ in {format_list(unbalanced_factors)}, which may"
            " account for its effect."
        )
    if hypothesis.measure == "threshold":
        return
    if (
        continuum
        and not continuum.is_adaptive
        and continuum.has_overlapping_levels(design.trials[factor])
        and by_condition.has_unequal_positions(design, factor, continuum)
    ):
        yield (
            f"The levels of {factor} were shown at different places on the continuum, which may"
            " account for any difference but the threshold's."
        )
    if LABEL in design.testable and LABEL not in layout.factors:
        labelled_trials = design.trials[design.trials.label != ""]
        label_counts = labelled_trials.groupby(factor, observed=True).label.nunique()
        single_category_levels = label_counts.index[label_counts == 1]
        if len(single_category_levels):
            yield (
                f"At {format_list(single_category_levels)}, {factor} has trials of only one"
                " category. There is no d′ there, and the category may account for any other"
                " difference."
            )


def _is_unbalanced(trials: pd.DataFrame, factor: str, other_factor: str) -> bool:
    """Return whether the distribution of `other_factor` differs between the levels of `factor`."""
    counts = trials.groupby([factor, other_factor], observed=False).size().unstack()
    fractions = counts.div(counts.sum(axis=1), axis=0)
    return bool((fractions.max() - fractions.min()).max() > MAX_IMBALANCE)
