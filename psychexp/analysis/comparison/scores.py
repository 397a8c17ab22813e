"""Each candidate's log-likelihood gain over the true label, the noise ceiling, and bootstraps.

A cell is an entry of `ResponseCounts`: one stimulus, for one subject in one condition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.stats.ceiling import fit_residual_effects
from psychexp.stats.link import (
    LinkFit,
    ResponseCounts,
    fit_links,
    standardize_within_label,
    sum_runs,
)

MIN_STIMULI = 8
_MIN_DIVISOR = 1e-12  # avoids division by 0
_MIN_COSINE_DISTANCE = 1e-9  # keeps the mean distance of identical predictions above 0


class ControlScore(NamedTuple):
    """The score of a candidate's best partially whitened control, in nats per trial."""

    candidate_index: int
    gain: float
    # The top candidate's gain minus the control's gain, for resampled stimuli and subjects. The
    # training stimuli are fixed.
    lead_samples: np.ndarray


@dataclass(frozen=True)
class Scores:
    """The scores in nats per trial. Rows are the candidates, followed by any extra predictors.

    Attributes:
        baseline: The log-likelihood with the true label alone.
        gain: Each row's log-likelihood minus `baseline`.
        samples: Rows × bootstrap samples of `gain`.
        top_index: The index of the candidate with the highest gain.
        expected_counts: The top candidate's expected second-category choices, by stimulus.
        ceiling: The gain at the noise ceiling. It is NaN without repeated responses to stimuli.
        ceiling_samples: The bootstrap samples of `ceiling`.
        misfit_evidence: The log-likelihood ratio for stimulus effects that the top candidate does
            not explain.
        controls: The score of each prototype candidate's best control.
        trial_count: The number of trials.
        tested_count: The number of predictors among which the top candidate is the best.
    """

    baseline: float
    gain: np.ndarray
    samples: np.ndarray
    top_index: int
    expected_counts: np.ndarray
    ceiling: float = np.nan
    ceiling_samples: np.ndarray | None = None
    misfit_evidence: float = 0
    controls: Sequence[ControlScore] = ()
    trial_count: float = np.inf
    tested_count: int = 1


def compute_link_gains(
    counts: ResponseCounts, predictors: np.ndarray, labels: np.ndarray, per_subject: bool = False
) -> tuple[np.ndarray, np.ndarray, LinkFit]:
    """Fit a logistic link for each of `predictors` (predictors × stimuli), and one for the label.

    With `per_subject`, each subject has separate slopes.

    Returns:
        The label's log-likelihood in each cell; predictors × cells of gains over it, which are 0
        where the slope is not positive; and the links, with the label-only link at index −1.
    """
    null_predictor = np.zeros(len(labels))
    link = fit_links(counts, np.vstack([predictors, null_predictor]), labels, per_subject)
    log_likelihoods = counts.log_likelihood(link.logit)
    slope_groups = counts.subject if per_subject else np.zeros_like(counts.subject)
    has_positive_slope = link.slopes[:-1, slope_groups, 0] > 0
    gains = (log_likelihoods[:-1] - log_likelihoods[-1]) * has_positive_slope
    return log_likelihoods[-1], gains, link


def score_candidates(
    predictions: HeldOutPredictions,
    extra_predictors: Sequence[np.ndarray],
    labels: np.ndarray,
    identities: np.ndarray,
    counts: ResponseCounts,
    sample_count: int,
    rng: np.random.Generator,
) -> Scores:
    """Return the candidates' scores and the noise ceiling, with `sample_count` bootstrap samples.

    Each of `extra_predictors` has a value per stimulus. They are scored, but are not candidates.
    """
    candidate_count = len(predictions.candidates)
    control_start = candidate_count + len(extra_predictors)
    stimulus_count = len(labels)
    total_trial_count = counts.trial_counts.sum()

    blocks = [predictions.variants, *extra_predictors, *predictions.controls.values()]
    predictors = standardize_within_label(np.vstack(blocks), labels)
    cell_baselines, cell_gains, link = compute_link_gains(counts, predictors, labels)
    rows = _select_scored_rows(predictions, len(extra_predictors), cell_gains)
    gain = cell_gains[rows].sum(axis=1) / total_trial_count
    top_index = int(gain[:candidate_count].argmax())
    top_row = rows[top_index]
    link_row = top_row if gain[top_index] > 0 else -1  # the last link is the label's
    cell_expected_counts = counts.trial_counts * expit(link.logit[link_row])

    # Selection depends on the differences from the top candidate, so these are resampled.
    stimulus_weights = _sample_stimulus_weights(identities, sample_count, rng)
    cell_differences = cell_gains[rows] - cell_gains[top_row]
    resampled_gains = _resample_gains(
        np.vstack([cell_differences, cell_gains[top_row]]), counts, stimulus_weights, rng
    )
    difference_samples = resampled_gains[:-1]
    samples = difference_samples + resampled_gains[-1]

    # Each sample's rules are trained on a random half of the stimuli. A half varies around the
    # set as the set does around the population, which changes the differences in two ways.
    repeat_indices = rng.integers(len(predictions.repeats), size=sample_count)
    disagreement = _compute_relative_disagreement(predictions, labels, top_index)
    deficits = (samples[top_index] - samples[:candidate_count]) * disagreement[repeat_indices].T
    samples[:candidate_count] = samples[top_index] - deficits
    slopes = link.slopes[rows[:candidate_count], 0, 0].clip(0)
    chance_gains = _compute_chance_gains(predictions, slopes, counts, cell_expected_counts)
    samples[:candidate_count] += chance_gains[repeat_indices].T * rng.choice([-1, 1], sample_count)

    controls = [
        ControlScore(candidate_index, gain[row], -difference_samples[row])
        for row, candidate_index in enumerate(predictions.controls, control_start)
    ]
    scores = Scores(
        baseline=cell_baselines.sum() / total_trial_count,
        gain=gain[:control_start],
        samples=samples[:control_start],
        top_index=top_index,
        expected_counts=np.bincount(counts.stimulus, cell_expected_counts, stimulus_count),
        controls=controls,
        trial_count=total_trial_count,
        tested_count=len(predictions.variants),
    )
    trial_counts = np.bincount(counts.stimulus, counts.trial_counts, stimulus_count)
    if (trial_counts > 1).sum() < MIN_STIMULI:
        return scores

    # The ceiling adds a random effect for each stimulus to the top candidate's link.
    design = np.array([predictors[top_row], labels])
    effects = fit_residual_effects(counts, link.bias[link_row], design, link.slopes[link_row, 0])
    median_gain = effects.compute_gain_quantiles(np.array([0.5]), np.ones((1, stimulus_count)))[0]
    sampled_gains = effects.compute_gain_quantiles(rng.random(sample_count), stimulus_weights)
    return replace(
        scores,
        ceiling=gain[top_index] + median_gain / trial_counts.sum(),
        ceiling_samples=samples[top_index] + sampled_gains / (stimulus_weights @ trial_counts),
        misfit_evidence=effects.log_evidence.max(),
    )


def _select_scored_rows(
    predictions: HeldOutPredictions, extra_count: int, cell_gains: np.ndarray
) -> list[int]:
    """Return the rows of each candidate's best variant, the extra predictors and the best controls.

    The rows of `cell_gains` are all variants, `extra_count` extra predictors, and all controls.
    """
    rows = [
        int(indices[cell_gains[indices].sum(axis=1).argmax()])
        for indices in predictions.get_variant_indices()
    ]
    start = len(predictions.variants) + extra_count
    rows += range(len(predictions.variants), start)
    for control_values in predictions.controls.values():
        stop = start + len(control_values)
        rows.append(start + int(cell_gains[start:stop].sum(axis=1).argmax()))
        start = stop
    return rows


def _sample_stimulus_weights(
    identities: np.ndarray, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return samples × stimuli: how often each stimulus's identity is drawn, with replacement."""
    _, identity_indices = np.unique(identities, return_inverse=True)
    identity_count = int(identity_indices.max()) + 1
    draws = rng.integers(identity_count, size=(sample_count, identity_count))
    flat_indices = draws + identity_count * np.arange(sample_count)[:, None]
    draw_counts = np.bincount(flat_indices.ravel(), minlength=sample_count * identity_count)
    return draw_counts.reshape(sample_count, -1).astype(float).take(identity_indices, axis=1)


def _resample_gains(
    cell_gains: np.ndarray,
    counts: ResponseCounts,
    stimulus_weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return predictors × samples: gains per trial, for `stimulus_weights` and for new subjects.

    Resampling both stimuli and subjects would count the trial-level noise three times. The
    stimulus samples already contain it, so subjects add only their variance in excess of it.
    """
    total_trial_count = counts.trial_counts.sum()
    stimulus_sums = [
        np.bincount(counts.stimulus, row) for row in (*cell_gains, counts.trial_counts)
    ]
    weighted_sums = np.array(stimulus_sums) @ stimulus_weights.T
    stimulus_samples = weighted_sums[:-1] / weighted_sums[-1]

    expected_gains = cell_gains.sum(axis=1, keepdims=True) * counts.trial_counts / total_trial_count
    cell_residuals = cell_gains - expected_gains
    subject_residuals = sum_runs(cell_residuals, counts.subject)
    subject_count = subject_residuals.shape[1]
    sum_of_squares = (subject_residuals**2).sum(axis=1)
    subject_variance = sum_of_squares * subject_count / max(subject_count - 1, 1)
    excess_variance = (subject_variance - (cell_residuals**2).sum(axis=1)).clip(0)
    scale = np.sqrt(excess_variance / sum_of_squares.clip(_MIN_DIVISOR))
    subject_residuals *= scale[:, None] / total_trial_count
    multipliers = rng.normal(size=(subject_count, len(stimulus_weights)))
    return stimulus_samples + subject_residuals @ multipliers


def _compute_relative_disagreement(
    predictions: HeldOutPredictions, labels: np.ndarray, top_index: int
) -> np.ndarray:
    """Return repeats × candidates: the cosine distance from the top candidate, over its mean.

    A candidate's deficit relative to the top candidate is proportional to that distance.
    """
    directions = standardize_within_label(predictions.repeats, labels)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True).clip(_MIN_DIVISOR)
    cosines = (directions * directions[:, [top_index]]).sum(axis=-1)
    distances = (1 - cosines).clip(_MIN_COSINE_DISTANCE)
    return distances / distances.mean(axis=0)


def _compute_chance_gains(
    predictions: HeldOutPredictions,
    slopes: np.ndarray,
    counts: ResponseCounts,
    cell_expected_counts: np.ndarray,
) -> np.ndarray:
    """Return repeats × candidates: the gain from chance alignment with the top rule's residuals.

    `slopes` has each candidate's link slope. The residuals are shrunk by their binomial noise.
    """
    stimulus_count = predictions.repeats.shape[-1]
    residuals = np.bincount(
        counts.stimulus, counts.positive_counts - cell_expected_counts, stimulus_count
    )
    binomial_variance = np.sum(
        cell_expected_counts * (1 - cell_expected_counts / counts.trial_counts)
    )
    residuals *= max(1 - binomial_variance / max(residuals @ residuals, _MIN_DIVISOR), 0)
    means = predictions.repeats.mean(axis=0)
    deviations = (predictions.repeats - means) / means.std(axis=-1)[:, None].clip(_MIN_DIVISOR)
    # The two folds of a repeat deviate in opposite directions, which would cancel without signs.
    alignment = np.einsum("rcs,rs->rc", deviations, predictions.fold_signs * residuals)
    return alignment * slopes / counts.trial_counts.sum()
