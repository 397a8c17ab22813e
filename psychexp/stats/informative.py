"""A grid posterior over one subject's decision rule, and each stimulus's information about it.

logit P(second category) = slope × (value + weight × label + bias), apart from lapses. The value is
a hypothesis's decision value, in SDs within the labels. The slope, weight and bias are nuisance
parameters. Nothing here calls BLAS, whose sums vary with its number of threads.
"""

import numpy as np
from scipy.special import entr, expit

from psychexp.stats.link import standardize_within_label

SLOPES = np.array([1.0, 1.6, 2.5, 4.0])
LABEL_WEIGHTS = np.linspace(0, 2.4, 9)
BIASES = np.linspace(-1.5, 1.5, 11)
BIAS_SD = 0.7  # of the normal prior
LAPSE_RATE = 0.02
SAMPLE_COUNT = 128  # from each family's posterior, which approximate it when stimuli are scored
_MIN_SD = 1e-9  # keeps a divisor above 0


class RuleGrid:
    """The grid of hypotheses and nuisance parameters.

    A `log_posterior` is hypotheses × points of the nuisance grid, up to a constant. `prior` is the
    initial one.
    """

    def __init__(
        self,
        values: np.ndarray,
        labels: np.ndarray,
        families: np.ndarray,
        prior_weights: np.ndarray,
    ) -> None:
        """Take `values` (hypotheses × stimuli), and each hypothesis's family and prior weight."""
        values = standardize_within_label(values, labels)
        self._values = values / values[:, labels != 0].std(axis=1, keepdims=True).clip(_MIN_SD)
        self._labels = labels
        self._family_members = [np.flatnonzero(families == name) for name in np.unique(families)]
        slopes, label_weights, biases = np.meshgrid(SLOPES, LABEL_WEIGHTS, BIASES)
        self._slopes = slopes.ravel()
        self._label_weights = label_weights.ravel()
        self._biases = biases.ravel()
        self.prior = np.log(prior_weights)[:, None] - (self._biases / BIAS_SD) ** 2 / 2

    def _predict_positive_probability(
        self, hypothesis: np.ndarray, point: np.ndarray, stimulus: np.ndarray
    ) -> np.ndarray:
        """Return P(second category) for three arrays of indices, which are broadcast."""
        label_term = self._label_weights[point] * self._labels[stimulus]
        evidence = self._values[hypothesis, stimulus] + label_term
        logit = self._slopes[point] * (evidence + self._biases[point])
        return LAPSE_RATE / 2 + (1 - LAPSE_RATE) * expit(logit)

    def update_posterior(
        self, log_posterior: np.ndarray, stimulus_index: int, is_positive: bool
    ) -> np.ndarray:
        """Return the log posterior after a response. `is_positive` means the second category."""
        hypotheses = np.arange(len(log_posterior))[:, None]
        points = np.arange(log_posterior.shape[1])
        p = self._predict_positive_probability(hypotheses, points, np.array(stimulus_index))
        return log_posterior + np.log(p if is_positive else 1 - p)

    def compute_information(
        self,
        log_posterior: np.ndarray,
        stimulus_indices: np.ndarray,
        sample_count: int = SAMPLE_COUNT,
    ) -> np.ndarray:
        """Return the mutual information of each stimulus's response with the family, in nats.

        Each family's prediction is averaged over `sample_count` samples from its posterior.
        """
        posterior = np.exp(log_posterior - log_posterior.max())
        family_masses = []
        family_predictions = []
        for members in self._family_members:
            # Systematic sampling, at evenly spaced quantiles, needs no random numbers.
            cumulative = posterior[members].cumsum()
            thresholds = cumulative[-1] * (np.arange(sample_count) + 0.5) / sample_count
            samples = cumulative.searchsorted(thresholds)
            rows, points = np.divmod(samples[:, None], log_posterior.shape[1])
            predictions = self._predict_positive_probability(
                members[rows], points, stimulus_indices
            )
            family_predictions.append(predictions.mean(axis=0))
            family_masses.append(cumulative[-1])
        p_family = np.array(family_masses)[:, None] / sum(family_masses)
        p_positive = np.array(family_predictions)
        marginal_entropy = _binary_entropy((p_family * p_positive).sum(axis=0))
        conditional_entropy = (p_family * _binary_entropy(p_positive)).sum(axis=0)
        return marginal_entropy - conditional_entropy


def _binary_entropy(p: np.ndarray) -> np.ndarray:
    """Return the entropy in nats of a response with the probability `p`."""
    return entr(p) + entr(1 - p)
