"""What SUSTAIN's output adds to the true label and to the subject's running count.

The link is a conditional logit. A category's utility is its intercept, plus slopes on whether it
is the true label, on the log of its running count, and on SUSTAIN's evidence for it. The baseline
is the same link without the last term.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from psychexp.analysis.results import TableOutput
from psychexp.errors import UnavailableError
from psychexp.stats.differences import adjust_p_holm, run_t_test
from psychexp.stats.two_way import summarize_trials

SUSTAIN_GAINS = TableOutput("sustain_gains")

LINK_FOLD_COUNT = 5
_PRIOR_PRECISION = 1 / 25  # of every coefficient, which keeps the link finite without errors
_MAX_NEWTON_STEPS = 50
_MAX_STEP = 2.0  # of one coefficient
_STEP_TOLERANCE = 1e-3  # the remaining error is of the order of the square of the last step


def _compute_log_probabilities(features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return categories × trials, from `features` (coefficients × categories × trials)."""
    utilities = np.tensordot(coefficients, features, 1)
    utilities -= utilities.max(axis=0)
    return utilities - np.log(np.exp(utilities).sum(axis=0))


def _fit_link(features: np.ndarray, responses: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """Return the maximum a posteriori coefficients, by damped Newton steps from `initial`."""
    observed_sums = features[:, responses, np.arange(len(responses))].sum(axis=1)
    flat_features = features.reshape(len(features), -1)
    coefficients = initial
    for _ in range(_MAX_NEWTON_STEPS):
        weighted_features = features * np.exp(_compute_log_probabilities(features, coefficients))
        means = weighted_features.sum(axis=1)
        gradient = observed_sums - means.sum(axis=1) - _PRIOR_PRECISION * coefficients
        second_moments = weighted_features.reshape(len(features), -1) @ flat_features.T
        information = second_moments - means @ means.T + _PRIOR_PRECISION * np.eye(len(features))
        step = np.linalg.solve(information, gradient)
        max_step = np.abs(step).max()
        coefficients = coefficients + step / max(max_step / _MAX_STEP, 1)
        if max_step < _STEP_TOLERANCE:
            break
    return coefficients


def _build_baseline_features(trials: pd.DataFrame, category_count: int) -> np.ndarray:
    """Return coefficients × categories × trials: the intercepts, the label and the log count."""
    indicators = np.eye(category_count)
    is_response = pd.DataFrame(indicators[trials.response_index], trials.index)
    preceding_counts = is_response.groupby([trials.subject, trials.label_index]).cumsum()
    preceding_counts -= is_response
    is_label = np.arange(category_count)[:, None] == trials.label_index.to_numpy()
    intercepts = indicators[1:, :, None].repeat(len(trials), axis=2)
    return np.array([*intercepts, is_label, np.log1p(preceding_counts.to_numpy().T)])


def _standardize_evidence(evidence: np.ndarray, trials: pd.DataFrame) -> np.ndarray:
    """Return categories × trials, in SDs and centred within each label, which it cannot replace."""
    table = pd.DataFrame(evidence[trials.manifest_index])
    centred = (table - table.groupby(trials.label_index.to_numpy()).transform("mean")).to_numpy()
    return centred.T / (evidence.std() or 1)


def _score_held_out(
    features: np.ndarray, evidence: np.ndarray, responses: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return each trial's log-likelihood under links that are fitted to the other `folds`.

    The first row is the baseline's, and each row of `evidence` has a further one. A link whose
    slope on the evidence would be negative is replaced by the baseline.
    """
    log_likelihoods = np.empty((1 + len(evidence), len(responses)))
    for fold in np.unique(folds):
        is_test = folds == fold
        training_features = features.compress(~is_test, axis=-1)
        test_features = features.compress(is_test, axis=-1)
        test_cells = (responses[is_test], np.arange(is_test.sum()))
        baseline = _fit_link(training_features, responses[~is_test], np.zeros(len(features)))
        baseline_scores = _compute_log_probabilities(test_features, baseline)[test_cells]
        log_likelihoods[:, is_test] = baseline_scores
        for row, values in enumerate(evidence, start=1):
            extended = np.concatenate([training_features, [values[:, ~is_test]]])
            coefficients = _fit_link(extended, responses[~is_test], np.append(baseline, 0))
            if coefficients[-1] > 0:
                extended = np.concatenate([test_features, [values[:, is_test]]])
                scores = _compute_log_probabilities(extended, coefficients)[test_cells]
                log_likelihoods[row, is_test] = scores
    return log_likelihoods


def tabulate_gains(
    trials: pd.DataFrame, evidence_by_representation: Mapping[str, np.ndarray], category_count: int
) -> pd.DataFrame:
    """Return each representation's gain in held-out log-likelihood per trial, with its test.

    `trials` is from `select_answered_trials`. Its excluded trials enter only the running count.
    Each array of evidence is images × categories. Raises `UnavailableError` if there are fewer
    identities than folds.
    """
    is_scored = (trials.excluded == "").to_numpy()
    features = _build_baseline_features(trials, category_count)[..., is_scored]
    trials = trials[is_scored]
    identities, identity_indices = np.unique(trials.identity, return_inverse=True)
    if len(identities) < LINK_FOLD_COUNT:
        raise UnavailableError(
            f"Its link is cross-validated over at least {LINK_FOLD_COUNT} identities, and the"
            f" trials show {len(identities)}."
        )
    evidence = [
        _standardize_evidence(values, trials) for values in evidence_by_representation.values()
    ]
    responses = trials.response_index.to_numpy()
    baseline_scores, *model_scores = _score_held_out(
        features, np.array(evidence), responses, identity_indices % LINK_FOLD_COUNT
    )
    gains = pd.concat(
        trials[["subject", "identity"]].assign(representation=name, gain=scores - baseline_scores)
        for name, scores in zip(evidence_by_representation, model_scores, strict=True)
    )
    table = summarize_trials(gains, ["representation"], "gain")
    p_values = np.array([run_t_test(row.mean, row.se, row.df).p for row in table.itertuples()])
    # A gain that is 0 on every trial has no standard error, but it counts as a test.
    p_values[(table["mean"] == 0) & (table.subjects > 1)] = 1
    baseline_mean = pd.Series(baseline_scores).groupby(trials.subject.to_numpy()).mean().mean()
    return table.assign(
        p=p_values,
        p_holm=adjust_p_holm(p_values),
        log_likelihood=baseline_mean + table["mean"],
        baseline_log_likelihood=baseline_mean,
    )
