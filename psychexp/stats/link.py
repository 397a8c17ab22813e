"""The logistic link from decision values to choices, fitted for many rules at once.

logit P(second category) = a · value + b · label + c. The slopes a and b belong to a group, which
is all subjects or one subject. The bias c belongs to a row, which is one subject in one condition.
A cell is one stimulus in one row.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from psychexp.compiled import kernel, logarithm, negative_exp

# Of the normal prior on every coefficient, which keeps an error-free subject's link finite.
PRIOR_PRECISION = 1 / 25
_MAX_BATCH_SIZE = 200_000  # rules × cells that are fitted together, which bounds the memory
_MAX_NEWTON_STEPS = 60
_STEP_TOLERANCE = 1e-2  # the remaining error is of the order of the square of the last step


@dataclass(frozen=True)
class ResponseCounts:
    """The choices in each cell that has trials. The cells are sorted by row."""

    row: np.ndarray  # each cell's row index
    stimulus: np.ndarray  # each cell's stimulus index
    positive_counts: np.ndarray  # each cell's number of choices of the second category
    trial_counts: np.ndarray  # each cell's number of trials
    subject_of_row: np.ndarray  # each row's subject index, ascending from 0 without gaps

    @classmethod
    def from_matrices(
        cls,
        positive_counts: np.ndarray,
        trial_counts: np.ndarray,
        subjects: np.ndarray | None = None,
    ) -> Self:
        """Return the cells of two arrays of rows × stimuli. Rows without trials are dropped.

        `subjects` has each row's subject, in ascending order. By default each row is a subject.
        """
        if subjects is None:
            subjects = np.arange(len(trial_counts))
        has_trials = trial_counts.any(axis=1)
        positive_counts = positive_counts[has_trials]
        trial_counts = trial_counts[has_trials]
        subject_indices = np.unique(subjects[has_trials], return_inverse=True)[1]
        rows, stimuli = np.nonzero(trial_counts)
        return cls(
            rows,
            stimuli,
            positive_counts[rows, stimuli],
            trial_counts[rows, stimuli],
            subject_indices,
        )

    @property
    def subject(self) -> np.ndarray:
        """Each cell's subject index."""
        return self.subject_of_row[self.row]

    def log_likelihood(self, logits: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each cell's choices, given `logits` (… × cells)."""
        return self.positive_counts * logits - self.trial_counts * softplus(logits)


class LinkFit(NamedTuple):
    """The fitted coefficients and logits of each rule."""

    slopes: np.ndarray  # rules × groups × (a, b)
    bias: np.ndarray  # rules × rows
    logit: np.ndarray  # rules × cells


def sum_runs(values: np.ndarray, run_ids: np.ndarray) -> np.ndarray:
    """Return the sums of `values` along the last axis, over each run of equal `run_ids`."""
    run_starts = np.flatnonzero(np.diff(run_ids, prepend=-1))
    return np.add.reduceat(values, run_starts, axis=-1)


def standardize_within_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `values` (… × stimuli) in SDs, and centred within each label.

    Without the centring, a value could stand in for the label and share the cost of its prior.
    """
    sd = values.std(axis=-1, keepdims=True)
    values = values / np.where(sd > 0, sd, 1)
    for label in np.unique(labels):
        has_label = labels == label
        values[..., has_label] -= values[..., has_label].mean(axis=-1, keepdims=True)
    return values


def fit_links(
    cells: ResponseCounts, values: np.ndarray, labels: np.ndarray, is_per_subject: bool = False
) -> LinkFit:
    """Return the maximum a posteriori link for each rule in `values` (rules × stimuli).

    The slopes are fitted to each subject if `is_per_subject`, and are otherwise common to all.
    """
    group_of_row = cells.subject_of_row if is_per_subject else np.zeros_like(cells.subject_of_row)
    label_only_fit = _fit_batch(cells, np.zeros((1, len(labels))), labels, group_of_row, None)
    rules_per_batch = max(_MAX_BATCH_SIZE // len(cells.row), 1)
    batch_fits = []
    for start in range(0, len(values), rules_per_batch):
        batch_values = values[start : start + rules_per_batch]
        batch_fits.append(_fit_batch(cells, batch_values, labels, group_of_row, label_only_fit))
    return LinkFit(*map(np.concatenate, zip(*batch_fits, strict=True)))


def _fit_batch(
    cells: ResponseCounts,
    values: np.ndarray,
    labels: np.ndarray,
    group_of_row: np.ndarray,
    initial_fit: LinkFit | None,
) -> LinkFit:
    """Fit the links of `values` by damped Newton steps, from `initial_fit` or from 0."""
    x = np.ascontiguousarray(values[:, cells.stimulus], float)
    y = labels[cells.stimulus].astype(float)
    positive_counts = cells.positive_counts.astype(float)
    trial_counts = cells.trial_counts.astype(float)
    row_count = len(group_of_row)
    row_offsets = np.searchsorted(cells.row, np.arange(row_count + 1))
    slopes = np.zeros((len(x), group_of_row[-1] + 1, 2))
    bias = np.zeros((len(x), row_count))
    if initial_fit:
        slopes = slopes + initial_fit.slopes
        bias = bias + initial_fit.bias
    logits = np.empty(x.shape)
    max_step = np.inf
    for _ in range(_MAX_NEWTON_STEPS):
        row_slopes = np.ascontiguousarray(slopes[:, group_of_row])
        # This also fills `logits`, so it precedes the test for convergence.
        row_sums = _compute_row_sums(
            x, y, positive_counts, trial_counts, row_offsets, row_slopes, bias, logits
        )
        if max_step < _STEP_TOLERANCE:
            break
        slope_step, bias_step = _solve_newton_system(row_sums, slopes, bias, group_of_row)
        # No coefficient of a group may change by more than 2 in one step.
        group_max_steps = np.abs(slope_step).max(axis=-1)
        np.maximum.at(group_max_steps.T, group_of_row, np.abs(bias_step).T)
        damping = np.maximum(group_max_steps / 2, 1)
        max_step = group_max_steps.max()
        slopes = slopes + slope_step / damping[..., None]
        bias = bias + bias_step / damping[:, group_of_row]
    return LinkFit(slopes, bias, logits)


def _solve_newton_system(
    row_sums: np.ndarray, slopes: np.ndarray, bias: np.ndarray, group_of_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Newton steps of `slopes` and of `bias`, from the result of `_compute_row_sums`.

    The biases do not interact, so they are eliminated first (a Schur complement). That leaves a
    2 × 2 system for the slopes of each group.
    """
    sum_w, sum_wx, sum_wy, sum_wxx, sum_wxy, sum_wyy, sum_r, sum_rx, sum_ry = row_sums
    bias_hessian = sum_w + PRIOR_PRECISION
    bias_gradient = sum_r - PRIOR_PRECISION * bias

    hessian_aa = sum_runs(sum_wxx - sum_wx * sum_wx / bias_hessian, group_of_row) + PRIOR_PRECISION
    hessian_ab = sum_runs(sum_wxy - sum_wx * sum_wy / bias_hessian, group_of_row)
    hessian_bb = sum_runs(sum_wyy - sum_wy * sum_wy / bias_hessian, group_of_row) + PRIOR_PRECISION
    gradient_a = sum_runs(sum_rx - sum_wx * bias_gradient / bias_hessian, group_of_row)
    gradient_b = sum_runs(sum_ry - sum_wy * bias_gradient / bias_hessian, group_of_row)
    gradient_a -= PRIOR_PRECISION * slopes[..., 0]
    gradient_b -= PRIOR_PRECISION * slopes[..., 1]

    determinant = hessian_aa * hessian_bb - hessian_ab**2
    a_step = (hessian_bb * gradient_a - hessian_ab * gradient_b) / determinant
    b_step = (hessian_aa * gradient_b - hessian_ab * gradient_a) / determinant
    bias_step = (
        bias_gradient - sum_wx * a_step[:, group_of_row] - sum_wy * b_step[:, group_of_row]
    ) / bias_hessian
    return np.stack([a_step, b_step], -1), bias_step


@kernel
def _compute_row_sums(
    values: np.ndarray,
    labels: np.ndarray,
    positive_counts: np.ndarray,
    trial_counts: np.ndarray,
    row_offsets: np.ndarray,
    row_slopes: np.ndarray,
    bias: np.ndarray,
    logits: np.ndarray,
) -> np.ndarray:
    """Fill `logits`, and return the terms of the Hessian and the gradient: 9 × rules × rows.

    A cell has the value x, the label y, the binomial variance w and the residual count r. The terms
    are each row's sums of w, wx, wy, wxx, wxy, wyy, r, rx and ry. `values` is rules × cells, and
    `row_offsets` has each row's first cell, followed by the number of cells.
    """
    row_sums = np.empty((9, len(values), len(row_offsets) - 1))
    for rule in range(len(values)):
        for row in range(len(row_offsets) - 1):
            a = row_slopes[rule, row, 0]
            b = row_slopes[rule, row, 1]
            c = bias[rule, row]
            sum_w = sum_wx = sum_wy = sum_wxx = sum_wxy = sum_wyy = 0.0
            sum_r = sum_rx = sum_ry = 0.0
            for cell in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
                x = values[rule, cell]
                y = labels[cell]
                logit = a * x + b * y + c
                logits[rule, cell] = logit
                odds = negative_exp(abs(logit))
                max_probability = 1 / (1 + odds)
                w = trial_counts[cell] * odds * max_probability * max_probability
                probability = max_probability if logit > 0 else odds * max_probability
                r = positive_counts[cell] - trial_counts[cell] * probability
                sum_w += w
                sum_wx += w * x
                sum_wy += w * y
                sum_wxx += w * x * x
                sum_wxy += w * x * y
                sum_wyy += w * y * y
                sum_r += r
                sum_rx += r * x
                sum_ry += r * y
            terms = (sum_w, sum_wx, sum_wy, sum_wxx, sum_wxy, sum_wyy, sum_r, sum_rx, sum_ry)
            for term_index, term in enumerate(terms):
                row_sums[term_index, rule, row] = term
    return row_sums


@kernel
def _softplus_1d(logits: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(logits)) of a one-dimensional array, without overflow."""
    values = np.empty(len(logits))
    for i in range(len(logits)):
        values[i] = max(logits[i], 0.0) + logarithm(1 + negative_exp(abs(logits[i])))
    return values


def softplus(logits: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(logits)), for an array of any shape."""
    return _softplus_1d(np.asarray(logits, float).ravel()).reshape(logits.shape)
