"""Each subject's posterior over the rules, and each family's share of the population."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from psychexp.analysis.candidates import Candidate
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.analysis.comparison.scores import compute_link_gains
from psychexp.stats.link import ResponseCounts, standardize_within_label, sum_runs
from psychexp.stats.population import sample_model_frequencies

# The log-likelihood gain over the label, marginal over the candidates, that a subject must exceed
# to be assigned a rule.
MIN_EVIDENCE = 3


def compute_subject_gains(
    values: np.ndarray, labels: np.ndarray, counts: ResponseCounts
) -> np.ndarray:
    """Return rules × subjects: the log-likelihood gain over the label, with a link per subject.

    `values` is rules × stimuli.
    """
    predictors = standardize_within_label(values, labels)
    _, cell_gains, _ = compute_link_gains(counts, predictors, labels, per_subject=True)
    return sum_runs(cell_gains, counts.subject)


def average_variants(predictions: HeldOutPredictions, gains: np.ndarray) -> np.ndarray:
    """Return subjects × candidates: the log marginal likelihood, from variants × subjects."""
    log_means = [
        logsumexp(gains[indices], axis=0, b=1 / len(indices))
        for indices in predictions.get_variant_indices()
    ]
    return np.array(log_means).T


def tabulate_posteriors(
    candidates: Sequence[Candidate],
    log_evidence: np.ndarray,
    trial_counts: np.ndarray,
    confidence_level: float,
    has_fitting_candidate: bool = True,
) -> pd.DataFrame:
    """Return each subject's gain per trial and probability for each rule, from equal priors.

    `log_evidence` is subjects × candidates. The probabilities assume that the subject uses a
    candidate. They, and the rules and the family that they select, are missing unless
    `has_fitting_candidate` and the subject's evidence exceeds `MIN_EVIDENCE`.
    """
    rules = [candidate.model for candidate in candidates]
    families = [candidate.family for candidate in candidates]
    candidate_probabilities = pd.DataFrame(softmax(log_evidence, axis=1).T)
    rule_probabilities = candidate_probabilities.groupby(rules, sort=False).sum().T
    family_probabilities = candidate_probabilities.groupby(families).sum().T
    estimates = pd.DataFrame(
        {
            "likeliest": rule_probabilities.idxmax(axis=1),
            "probability": rule_probabilities.max(axis=1),
            "best": rule_probabilities.apply(
                _format_credible_set, axis=1, args=(confidence_level,)
            ),
            "family": family_probabilities.idxmax(axis=1),
            "family_probability": family_probabilities.max(axis=1),
        }
    )
    estimates = estimates.join(rule_probabilities.add_prefix("p_"))

    beats_label = logsumexp(log_evidence, axis=1, b=1 / len(rules)) > MIN_EVIDENCE
    estimates = estimates[beats_label & has_fitting_candidate].reindex(estimates.index)
    gains = pd.DataFrame(log_evidence.T / trial_counts).groupby(rules, sort=False).max().T
    return pd.concat([estimates.fillna({"best": ""}), gains], axis=1)


def _format_credible_set(probabilities: pd.Series, confidence_level: float) -> str:
    """Return the fewest rules whose `probabilities` sum to `confidence_level`, comma-separated."""
    probabilities = probabilities.sort_values(ascending=False, kind="stable")
    preceding_mass = probabilities.cumsum() - probabilities
    return ", ".join(probabilities.index[preceding_mass < confidence_level])


def create_empty_shares(candidates: Sequence[Candidate]) -> pd.DataFrame:
    """Return the rows and columns of `estimate_family_shares`, with NaN for every estimate."""
    families = sorted({candidate.family for candidate in candidates})
    return pd.DataFrame({"family": families, "share": np.nan, "low": np.nan, "high": np.nan})


def estimate_family_shares(
    candidates: Sequence[Candidate],
    log_evidence: np.ndarray,
    confidence_level: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return each family's posterior share of the population with its interval, largest first.

    `log_evidence` is subjects × candidates. The prior is uniform over the families' shares,
    whatever the number of candidates in each family.
    """
    membership = pd.get_dummies([candidate.family for candidate in candidates], dtype=float)
    prior = (membership / membership.sum()).sum(axis=1).to_numpy()
    samples = sample_model_frequencies(log_evidence, prior, rng) @ membership.to_numpy()
    quantiles = [(1 - confidence_level) / 2, (1 + confidence_level) / 2]
    low, high = np.quantile(samples, quantiles, axis=0)
    table = pd.DataFrame(
        {"family": membership.columns, "share": samples.mean(axis=0), "low": low, "high": high}
    )
    return table.sort_values("share", ascending=False, ignore_index=True)
