"""Means of subjects' scores, with intervals that treat subjects and identities as random.

Subjects share the images, so their scores are correlated. The variance of the mean is that over
subjects, plus the covariance between subjects that a delete-one-identity jackknife finds.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from psychexp.stats.association import compute_correlation
from psychexp.stats.jackknife import JackknifeScore, jackknife_correlation, jackknife_mean
from psychexp.stats.summaries import divide_or_nan

_RANKING_DECIMALS = 12  # means are rounded so that floating-point error does not break ties

# A subject's score, and the study-wide index of the identity deleted for each of its changes.
IndexedScore = tuple[JackknifeScore, np.ndarray]
Bounds = tuple[float, float]
_TOLERANCE = 1e-10


class MeanEstimate(NamedTuple):
    """A mean over subjects, with its 95% interval from `low` to `high`.

    `sd` is over subjects. `se`, `df` and the interval include the sampling of identities.
    """

    subjects: int
    mean: float
    sd: float = np.nan
    se: float = np.nan
    low: float = np.nan
    high: float = np.nan
    df: float = np.nan


def compute_interval(mean: float, se: float, df: float, bounds: Bounds | None = None) -> Bounds:
    """Return the 95% t interval, on Fisher's z scale if the statistic has `bounds`."""
    if not se > _TOLERANCE:
        return np.nan, np.nan
    margins = se * stdtrit(df, 0.975) * np.array([-1, 1])
    if bounds is None:
        return tuple(mean + margins)
    centre = (bounds[0] + bounds[1]) / 2
    radius = bounds[1] - centre
    scaled_mean = np.clip((mean - centre) / radius, _TOLERANCE - 1, 1 - _TOLERANCE)
    z_interval = np.arctanh(scaled_mean) + margins / radius / (1 - scaled_mean**2)
    return tuple(centre + radius * np.tanh(z_interval))


def summarize_scores(
    scores: Sequence[IndexedScore], bounds: Bounds | None = None, is_pairwise: bool = False
) -> MeanEstimate:
    """Return the mean of the finite `scores`, one for each subject, with its interval.

    There is no interval for one subject, or if deleting one identity leaves no finite score.
    With `is_pairwise`, each score compares a subject with all the others, so a subject's influence
    on the mean is twice that of the subject's score.

    `bounds` is the range of possible scores, which contains the interval.
    """
    scores = [(score, identities) for score, identities in scores if np.isfinite(score.value)]
    values = np.array([score.value for score, _ in scores])
    subject_count = len(values)
    if subject_count < 2:
        return MeanEstimate(subject_count, values[0] if subject_count else np.nan)
    summary = MeanEstimate(subject_count, values.mean(), values.std(ddof=1))
    identity = np.concatenate([identities for _, identities in scores])
    changes = np.concatenate([score.changes for score, _ in scores])

    # A subject whose score is undefined without an identity is left out of that deletion's mean.
    is_undefined = np.isnan(changes)
    remaining_counts = subject_count - np.bincount(identity, is_undefined)
    if not remaining_counts.all():
        return summary
    deviations = np.repeat(summary.mean - values, [len(identities) for _, identities in scores])
    changes = np.where(is_undefined, deviations, changes) / remaining_counts[identity]
    identity_count = max(len(np.unique(identity[abs(changes) > _TOLERANCE])), 2)
    correction = 1 - 1 / identity_count
    identity_variance = correction * np.square(np.bincount(identity, changes)).sum()
    influence = 2 if is_pairwise else 1
    cell_variance = correction * np.square(influence * changes).sum()
    subject_variance = (influence * summary.sd) ** 2 / subject_count

    # `cell_variance` is the trials' noise, which both of the other variances contain.
    variance = max(
        subject_variance + identity_variance - cell_variance, subject_variance, identity_variance
    )
    if not variance > _TOLERANCE**2:
        return summary
    # Satterthwaite's df, for the identities' variance and what the subjects add to it.
    excess = max(subject_variance - cell_variance, 0)
    df = variance**2 / (
        excess**2 / (subject_count - 1) + identity_variance**2 / (identity_count - 1)
    )
    df = min(df, identity_count - 1)
    low, high = compute_interval(summary.mean, variance**0.5, df, bounds)
    return summary._replace(se=variance**0.5, low=low, high=high, df=df)


def score_mean(
    values: np.ndarray, identity: np.ndarray, weights: np.ndarray | None = None
) -> IndexedScore:
    """Return the weighted mean of one subject's finite `values`, whose `identity` is study-wide.

    `weights` has a weight for each of `values`; by default they are equal.
    """
    is_finite = np.isfinite(values)
    weights = np.ones(len(values)) if weights is None else weights
    identities, index = np.unique(identity[is_finite], return_inverse=True)
    return jackknife_mean(values[is_finite], weights[is_finite], index, len(identities)), identities


def _estimate_subject_variance(signal: np.ndarray, responses: np.ndarray) -> float:
    """Return the delete-one-subject variance of `signal`'s correlation with the images' means."""
    is_observed = np.isfinite(responses)
    values = np.nan_to_num(responses)
    means = divide_or_nan(values.sum(axis=0) - values, is_observed.sum(axis=0) - is_observed)
    estimates = np.array(
        [compute_correlation(signal, row.round(_RANKING_DECIMALS)) for row in means]
    )
    estimates = estimates[np.isfinite(estimates)]
    return estimates.var() * (len(estimates) - 1) if len(estimates) > 1 else 0.0


def compute_correlation_interval(
    signal: np.ndarray, responses: np.ndarray, identity: np.ndarray, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Return Spearman's r of `signal` with the images' mean `responses`, and its 95% interval.

    `responses` is subjects × images, and NaN where not presented. The jackknife over identities
    contains the trials' noise, so the subjects add only the variance that shuffling them within
    each image removes.
    """
    response_counts = np.isfinite(responses).sum(axis=0)
    means = divide_or_nan(np.nansum(responses, axis=0), response_counts)
    means = means.round(_RANKING_DECIMALS)
    is_finite = np.isfinite(means) & np.isfinite(signal)
    identities, index = np.unique(identity[is_finite], return_inverse=True)
    score = jackknife_correlation(signal[is_finite], means[is_finite], index, len(identities))
    if not np.isfinite(score.value):
        return np.nan, np.nan, np.nan
    identity_df = len(identities) - 1
    identity_variance = score.changes.var() * identity_df
    noise_variance = _estimate_subject_variance(signal, rng.permuted(responses, axis=0))
    subject_variance = _estimate_subject_variance(signal, responses)
    variance = identity_variance + max(subject_variance - noise_variance, 0)
    if not variance > _TOLERANCE**2:
        return score.value, np.nan, np.nan
    df = variance**2 / (
        identity_variance**2 / identity_df + subject_variance**2 / max(len(responses) - 1, 1)
    )
    return score.value, *compute_interval(score.value, variance**0.5, df, (-1, 1))


def tabulate_summaries(summaries: Mapping[tuple, MeanEstimate], keys: list[str]) -> pd.DataFrame:
    """Return a row for each summary that has subjects, with its key in the columns `keys`."""
    rows = [(*key, *summary) for key, summary in summaries.items() if summary.subjects]
    return pd.DataFrame(rows, columns=[*keys, *MeanEstimate._fields])


def summarize_trials(trials: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """Return the mean of subjects' means of `column`, for each combination of `keys`.

    `trials` has a `subject` column, and an `identity` column of indices.
    """
    summaries = {}
    for key, rows in trials.groupby(keys, sort=False):
        values = rows[column].to_numpy(float)
        identity = rows.identity.to_numpy()
        subject_rows = rows.groupby("subject", sort=False).indices.values()
        scores = [score_mean(values[indices], identity[indices]) for indices in subject_rows]
        summaries[key] = summarize_scores(scores)
    return tabulate_summaries(summaries, keys)
