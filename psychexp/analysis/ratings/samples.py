"""The ratings of each condition, as the statistics of agreement take them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from psychexp.analysis.data.inputs import Inputs, cache_by_inputs
from psychexp.analysis.data.judgement_conditions import (
    JudgementConditions,
    find_judgement_conditions,
)
from psychexp.analysis.data.selection import require_random_trials
from psychexp.errors import UnavailableError
from psychexp.protocol.tasks import IMAGE_SEPARATOR, split_display
from psychexp.stats.variance_components import (
    RatingCells,
    VarianceComponents,
    fit_variance_components,
)

MIN_STIMULI = 3
MIN_ERROR_DF = 2


@dataclass(frozen=True)
class RatingSample:
    """The ratings of one condition."""

    # With `subject`, `stimulus`, `value`, and in `item` a code for the stimulus and its covariates.
    ratings: pd.DataFrame
    is_pooled: bool  # whether a subject id may stand for many raters

    @cached_property
    def cells(self) -> RatingCells:
        """The ratings by stimulus and rater, or by stimulus alone if raters cannot be compared.

        Raises `UnavailableError` if the ratings cannot show agreement.
        """
        values = self.ratings.value.to_numpy(float)
        items = self.ratings["item"].to_numpy()
        subjects = None if self.is_pooled else pd.factorize(self.ratings.subject, sort=True)[0]
        cells = RatingCells.from_ratings(values, items, subjects)
        if cells.stimulus_count < MIN_STIMULI or len(cells) - cells.stimulus_count < MIN_ERROR_DF:
            raise UnavailableError(
                f"This needs {MIN_STIMULI} stimuli, and several raters of the same stimuli."
            )
        if cells.mean.min() == cells.mean.max():
            raise UnavailableError("The ratings do not vary.")
        if cells.interaction_df < MIN_ERROR_DF:
            return RatingCells.from_ratings(cells.mean, cells.stimulus)
        return cells

    @cached_property
    def rater_means(self) -> RatingCells:
        """`cells`, with a rater's repeats averaged."""
        return self.cells.average_repeats()

    @cached_property
    def components(self) -> VarianceComponents:
        """The fit of `rater_means`."""
        return fit_variance_components(self.rater_means)


def normalize_pair_name(stimulus: str) -> str:
    """Return `stimulus` with the images of a pair in alphabetical order."""
    images = split_display(stimulus)
    return IMAGE_SEPARATOR.join(sorted(images)) if len(images) == 2 else stimulus


@cache_by_inputs
def get_rating_samples(inputs: Inputs) -> tuple[dict[str, RatingSample], JudgementConditions]:
    """Return the sample of each condition by its name, and the conditions that define them.

    Raises `UnavailableError` if no rating names a stimulus, or if a schedule chose the stimuli.
    """
    trials = inputs.trials.included
    require_random_trials(trials)
    trials = trials[trials.rating.notna() & (trials.stimulus != "")]
    if trials.empty:
        raise UnavailableError("The ratings name no stimuli.")
    names = {name: normalize_pair_name(name) for name in trials.stimulus.unique()}
    ratings = pd.DataFrame(
        {
            "trial_index": trials.index,
            "subject": trials.subject,
            "stimulus": trials.stimulus.map(names),
            "value": trials.rating,
        }
    )
    is_pooled = inputs.trials.pooled
    conditions = find_judgement_conditions(inputs, ratings, can_repeat=not is_pooled)
    item_keys = [ratings.stimulus, *(levels for _, levels in conditions.covariates.items())]
    ratings["item"] = ratings.groupby(item_keys).ngroup()
    samples = {
        name: RatingSample(rows, is_pooled) for name, rows in conditions.split(ratings).items()
    }
    return samples, conditions
