"""Signal detection theory: d′, bias, the rating ROC and meta-d′.

`rating_counts` is subjects × true category × responses. The responses are ordered from the most
confident negative to the most confident positive.
"""

import numpy as np
import pandas as pd
from scipy.special import gammaln, ndtr, ndtri

from psychexp.stats.likelihood import maximize_multinomial_likelihood
from psychexp.stats.summaries import divide_or_nan

_MIN_D_PRIME = 1e-6  # keeps criterion / d′ finite
_MIN_TAIL_AREA = 1e-300  # keeps a divisor above 0
_MIN_CRITERION_GAP = 1e-5  # keeps the criteria in strict order


def compute_detection_measures(
    hit_counts: np.ndarray,
    positive_trial_counts: np.ndarray,
    false_alarm_counts: np.ndarray,
    negative_trial_counts: np.ndarray,
) -> pd.DataFrame:
    """Return a row of d′, the criterion and log β for each element of the counts.

    Rates of 0 and 1 in N trials become 1/(2N) and 1 − 1/(2N), which `rate_corrected` records.
    log β has the sign of Graf et al. (2006, §2).
    """
    z_hit, is_hit_rate_corrected = _compute_z_rates(hit_counts, positive_trial_counts)
    z_false_alarm, is_false_alarm_rate_corrected = _compute_z_rates(
        false_alarm_counts, negative_trial_counts
    )
    return pd.DataFrame(
        {
            "d_prime": z_hit - z_false_alarm,
            "criterion": -(z_hit + z_false_alarm) / 2,
            "log_beta": (z_hit**2 - z_false_alarm**2) / 2,
            "rate_corrected": is_hit_rate_corrected | is_false_alarm_rate_corrected,
        }
    )


def _compute_z_rates(counts: np.ndarray, trial_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Φ⁻¹ of the corrected rates, and a mask of the rates that were 0 or 1."""
    rates = divide_or_nan(np.clip(counts, 0.5, trial_counts - 0.5), trial_counts)
    is_corrected = (trial_counts > 0) & ((counts == 0) | (counts == trial_counts))
    return ndtri(np.asarray(rates)), np.asarray(is_corrected)


def compute_roc_points(rating_counts: np.ndarray) -> np.ndarray:
    """Return cumulative rates from (0, 0) to (1, 1): subjects × (false alarm, hit) × criteria."""
    padded_counts = np.pad(rating_counts[..., ::-1], ((0, 0), (0, 0), (1, 0)))
    cumulative_counts = np.cumsum(padded_counts, axis=2)
    return divide_or_nan(cumulative_counts, cumulative_counts[..., -1:])


def fit_meta_d_prime(
    rating_counts: np.ndarray, padding: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subject's d′ and meta-d′ (Maniscalco & Lau, 2012).

    `padding` divided by the number of responses is added to each count. The fitted parameters are
    meta-d′ and the gaps between adjacent criteria, outward from the type 1 criterion: first on the
    negative side, and then on the positive side.
    """
    level_count = rating_counts.shape[2] // 2  # of confidence, for one response
    type1_index = level_count - 1  # among the criteria
    counts = rating_counts + padding / (2 * level_count)
    z_rates = ndtri(compute_roc_points(counts)[..., 1:-1])[..., ::-1]
    criteria = -z_rates.mean(axis=1)
    d_prime = (z_rates[:, 1] - z_rates[:, 0])[:, type1_index]
    nonzero_d_prime = np.where(np.abs(d_prime) > _MIN_D_PRIME, d_prime, _MIN_D_PRIME)
    relative_criterion = criteria[:, type1_index] / nonzero_d_prime
    # Subjects × 4 combinations of response and true category × increasing confidence.
    type2_counts = np.concatenate([counts[..., type1_index::-1], counts[..., level_count:]], axis=1)

    def predict_probabilities(theta: np.ndarray) -> np.ndarray:
        """Return the probability of each confidence level, given the response and category."""
        # Each distribution's mean is measured outward from the type 1 criterion, on the side of
        # the response.
        unit_means = np.array([-0.5, 0.5, -0.5, 0.5]) - relative_criterion[:, None]
        means = theta[..., :1] * unit_means * [-1, -1, 1, 1]
        gaps = theta[..., 1:].reshape(*theta.shape[:-1], 2, level_count - 1).repeat(2, axis=-2)
        edges = np.concatenate([np.zeros_like(gaps[..., :1]), gaps.cumsum(axis=-1)], axis=-1)
        tail_areas = ndtr(means[..., None] - edges)
        return -np.diff(tail_areas, append=0) / tail_areas[..., :1].clip(_MIN_TAIL_AREA)

    observed_gaps = np.diff(criteria, axis=1)
    initial_theta = np.column_stack(
        [d_prime, observed_gaps[:, type1_index - 1 :: -1], observed_gaps[:, type1_index:]]
    )
    lower_bounds = np.full(initial_theta.shape[1], _MIN_CRITERION_GAP)
    lower_bounds[0] = -10
    upper_bounds = np.full(initial_theta.shape[1], 10.0)
    theta, _ = maximize_multinomial_likelihood(
        predict_probabilities, type2_counts, initial_theta, lower_bounds, upper_bounds
    )
    return d_prime, theta[:, 0]


def run_below_chance_test(
    hit_count: int, miss_count: int, false_alarm_count: int, rejection_count: int
) -> float:
    """Return the one-sided p of Fisher's exact test, for `hit_count` hits or fewer.

    The test is valid for any response bias and any proportion of the categories.
    """
    min_hits = max(hit_count - rejection_count, 0)
    max_hits = hit_count + min(miss_count, false_alarm_count)
    hits = np.arange(min_hits, max_hits + 1)
    # All the 2 × 2 tables with the observed margins, one in each column.
    tables = np.array(
        [
            hits,
            miss_count + hit_count - hits,
            false_alarm_count + hit_count - hits,
            rejection_count - hit_count + hits,
        ]
    )
    log_weights = -gammaln(tables + 1).sum(axis=0)
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[hits <= hit_count].sum() / weights.sum())
