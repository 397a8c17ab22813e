"""Intraclass correlations, shared and private variance, and the noise ceiling of mean ratings."""

import numpy as np
import pandas as pd
from scipy.special import fdtri

from psychexp.stats.variance_components import (
    RatingCells,
    VarianceComponents,
    compute_jackknife_margins,
    fit_variance_components,
)

ONE_WAY = "one-way"
AGREEMENT = "agreement"
CONSISTENCY = "consistency"
_QUANTILES = np.array([0.975, 0.025])  # of F, for the lower and the upper limit
_MIN_F_RATIO = 0.1  # keeps the logarithm of a jackknife replicate finite
_MIN_VARIANCE = 1e-100  # keeps a divisor above 0


def estimate_intraclass_correlations(
    cells: RatingCells, components: VarianceComponents
) -> pd.DataFrame:
    """Return the ICCs of McGraw & Wong (1996), for a single rater and for the raters' average.

    `cells` has no repeats, and `components` is its fit. `f_low` and `f_high` are the usual 95%
    limits, which assume normal effects and interchangeable raters. `low` and `high` extend them to
    the jackknife's limits where those are wider.
    """
    rater_count = cells.raters_per_stimulus
    # The fraction of the raters' variance that each kind of ICC counts as error.
    rater_weights = {AGREEMENT: 1, CONSISTENCY: 0} if cells.rater_count > 1 else {ONE_WAY: 0}

    def compute_log_f_ratios(estimates: VarianceComponents) -> np.ndarray:
        errors = estimates.noise + estimates.rater * np.array(list(rater_weights.values()))
        f_ratios = 1 + rater_count * estimates.stimulus / errors.clip(_MIN_VARIANCE)
        return np.log(f_ratios.clip(_MIN_F_RATIO))

    margins = compute_jackknife_margins(cells, components, compute_log_f_ratios)
    rows = []
    for (kind, rater_weight), margin in zip(rater_weights.items(), margins, strict=True):
        rater_variance = rater_weight * components.rater
        odds = components.stimulus / (components.noise + rater_variance)
        f_low, f_high = _compute_f_limits(cells, components._replace(rater=rater_variance))
        with np.errstate(over="ignore"):
            f_ratios = (1 + rater_count * odds) * np.exp([-margin, margin])
        low, high = (f_ratios - 1) / rater_count
        all_odds = np.array([odds, min(low, f_low), max(high, f_high), f_low, f_high]).clip(0)
        for unit, count in (("single", 1.0), ("average", rater_count)):
            rows.append([kind, unit, count, *(1 - 1 / (1 + count * all_odds))])
    columns = ["kind", "unit", "raters", "icc", "low", "high", "f_low", "f_high"]
    return pd.DataFrame(rows, columns=columns)


def _compute_f_limits(cells: RatingCells, components: VarianceComponents) -> np.ndarray:
    """Return the 95% limits of the stimulus variance divided by the rater and noise variances.

    In a complete design they are those of McGraw & Wong (1996). In an incomplete one, the mean
    squares have the coefficients and degrees of freedom of that design's ANOVA.
    """
    stimulus_df = cells.stimulus_count - 1
    rater_df = max(cells.rater_count - 1, 1)
    # The cells that the raters' means account for, or without raters the grand mean.
    overlap = cells.rater_count
    if cells.rater_count == 1:
        overlap = np.bincount(cells.stimulus)[cells.stimulus].mean()
    stimulus_coefficient = (len(cells) - overlap) / stimulus_df
    rater_coefficient = (len(cells) - cells.stimulus_count) / rater_df
    stimulus_mean_square = stimulus_coefficient * components.stimulus + components.noise
    error_variance = components.rater + components.noise

    # Satterthwaite's df, with the stimuli's mean square as a sum of the raters' and the residual's.
    error_df = float(cells.interaction_df)
    if components.rater:
        rater_mean_square = rater_coefficient * components.rater + components.noise
        odds = components.stimulus / error_variance
        rater_term = stimulus_coefficient * odds * rater_mean_square / rater_coefficient
        residual_term = stimulus_mean_square - rater_term
        error_df = stimulus_mean_square**2 / (
            rater_term**2 / rater_df + residual_term**2 / error_df
        )
    mean_squares = stimulus_mean_square / fdtri(stimulus_df, error_df, _QUANTILES)
    return (mean_squares - components.noise) / (stimulus_coefficient * error_variance)


def estimate_beholder_indices(cells: RatingCells) -> dict[str, float]:
    """Return the variance components, and the private fraction of the stable variance.

    Hönekopp's (2006) `b1` counts the stimulus × rater interaction as private, and `b2` also the
    raters' offsets. Each has 95% jackknife limits, and the interaction has a lower one. `cells`
    must have repeats.
    """
    components = fit_variance_components(cells)

    def compute_indices(estimates: VarianceComponents) -> np.ndarray:
        private_variances = estimates.interaction + np.array([0, estimates.rater])
        return private_variances / (private_variances + estimates.stimulus).clip(_MIN_VARIANCE)

    def compute_statistics(estimates: VarianceComponents) -> np.ndarray:
        return np.append(compute_indices(estimates).clip(-1, 2), estimates.interaction)

    *margins, interaction_margin = compute_jackknife_margins(cells, components, compute_statistics)
    row = components._asdict()
    row["interaction_low"] = max(components.interaction - interaction_margin, 0.0)
    for name, index, margin in zip(("b1", "b2"), compute_indices(components), margins, strict=True):
        row[name] = index
        row[f"{name}_low"] = max(index - margin, 0.0)
        row[f"{name}_high"] = min(index + margin, 1.0)
    return row


def estimate_mean_rating_ceiling(cells: RatingCells, components: VarianceComponents) -> float:
    """Return the correlation that the stimuli's true means would have with their observed means.

    `cells` has no repeats, and `components` is its fit. The raters' offsets are error only so far
    as the stimuli have different raters.
    """
    weights = 1 / np.bincount(cells.stimulus)[cells.stimulus]
    stimulus_count = cells.stimulus_count
    own_weight = np.square(weights).sum() / stimulus_count
    common_weight = np.square(np.bincount(cells.rater, weights) / stimulus_count).sum()
    offset_weight = (own_weight - common_weight) * stimulus_count / (stimulus_count - 1)
    error_variance = components.noise * own_weight + components.rater * offset_weight
    return float(np.sqrt(components.stimulus / (components.stimulus + error_variance)))
