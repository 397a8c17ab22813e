"""Simulated observers that share no code with psychexp, written with scikit-learn and OpenCV."""

from dataclasses import dataclass

import cv2
import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import normalize
from sklearn.svm import SVC


def _resize_to_square(image, side_px):
    return cv2.resize(image, (side_px, side_px), interpolation=cv2.INTER_AREA)


def _compute_pca_scores(images, side_px, **pca_options):
    """Return images × components, for `images` resized to `side_px`."""
    resized_images = [_resize_to_square(image, side_px) for image in images]
    rows = np.reshape(resized_images, (len(images), -1)).astype(np.float32)
    return PCA(svd_solver="full", **pca_options).fit_transform(rows).astype(float)


def _scale_rows(scores, unit_norm):
    """Scale each row to norm 1 if `unit_norm`, or else all rows to a mean norm of 1."""
    return normalize(scores) if unit_norm else scores / np.linalg.norm(scores, axis=1).mean()


def encode_pixels(images, side_px=128, unit_norm=True):
    """Return images × components of full-rank PCA codes."""
    return _scale_rows(_compute_pca_scores(images, side_px), unit_norm)


def encode_band(images, top, bottom):
    """Return the pixel codes of the rows from `top` to `bottom`, as fractions of the height."""
    height_px = images.shape[1]
    return encode_pixels(images[:, round(top * height_px) : round(bottom * height_px)], 64)


def encode_whitened(images, component_count=40, side_px=64, unit_norm=False):
    """Return images × `component_count` of whitened PCA codes."""
    scores = _compute_pca_scores(images, side_px, n_components=component_count, whiten=True)
    return _scale_rows(scores, unit_norm)


def whiten_partially(images, exponent=0.5, side_px=128):
    """Return unit-length codes with each principal component divided by its SD ** `exponent`."""
    scores = _compute_pca_scores(images, side_px, n_components=len(images) - 1)
    return normalize(scores / scores.std(axis=0) ** exponent)


def weight_features(features, rng, log_sd=0.5):
    """Return one observer's unit-length codes, with a log-normal weight for each feature."""
    weights = rng.lognormal(0, log_sd, features.shape[1])
    return normalize((features - features.mean(axis=0)) * weights)


def _compute_gabor_magnitude(image, wavelength_px, angle_rad):
    """Return the magnitude of the response to a quadrature pair of zero-mean Gabor filters."""
    sigma_px = 0.56 * wavelength_px
    responses = []
    for phase_rad in (0, np.pi / 2):
        kernel = cv2.getGaborKernel((21, 21), sigma_px, angle_rad, wavelength_px, 1, phase_rad)
        kernel = (kernel - kernel.mean()) / np.abs(kernel).sum()
        responses.append(cv2.filter2D(image, -1, kernel))
    return np.hypot(*responses)


def encode_gabor(images):
    """Return PCA codes of Gabor magnitudes at 4 wavelengths and 6 orientations, in 8 × 8 tiles."""
    rows = []
    for image in images:
        resized_image = _resize_to_square(image, 64).astype(np.float32)
        tiles = []
        for wavelength_px in (3, 5, 8, 13):
            for angle_rad in np.arange(6) * np.pi / 6:
                magnitude = _compute_gabor_magnitude(resized_image, wavelength_px, angle_rad)
                tiles.append(_resize_to_square(magnitude, 8))
        rows.append(np.ravel(tiles))
    return normalize(PCA(svd_solver="full").fit_transform(np.array(rows, float)))


def prototype(X, y, X_test):
    """Return the signed distances of `X_test` from the bisector of the two class means."""
    positive_mean = X[y > 0].mean(axis=0)
    negative_mean = X[y < 0].mean(axis=0)
    midpoint = (positive_mean + negative_mean) / 2
    normal = positive_mean - negative_mean
    return (X_test - midpoint) @ normal / np.linalg.norm(normal)


def svm(X, y, X_test, c=1.0):
    """Return the signed distances of `X_test` from a linear SVM's hyperplane."""
    model = SVC(kernel="linear", C=c).fit(X, y)
    return model.decision_function(X_test) / np.linalg.norm(model.coef_)


def standardize_within_labels(values, labels):
    """Return `values` divided by their pooled SD within the ±1 `labels`."""
    variances = [values[labels == label].var() for label in (-1, 1)]
    return values / np.sqrt(np.mean(variances))


def compute_held_out_evidence(rule, X, labels, rng, fold_count=10):
    """Return one observer's evidence for each stimulus, from `rule` trained on the other folds."""
    values = np.zeros(len(labels))
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=int(rng.integers(2**31)))
    for train_indices, test_indices in splitter.split(X, labels):
        values[test_indices] = rule(X[train_indices], labels[train_indices], X[test_indices])
    return standardize_within_labels(values, labels)


@dataclass(frozen=True)
class ResponseParameters:
    """The parameters of the response process."""

    noise_sd_range: tuple[float, float] = (
        0.5,
        0.9,
    )  # the range from which each observer's SD is drawn
    lapse_rate: float = 0.01  # the probability of a random response
    repetition_bias: float = 0.0  # the bias towards the previous response


DEFAULT_RESPONSE_PARAMETERS = ResponseParameters()


def simulate_choice_counts(
    evidence, rng, parameters=DEFAULT_RESPONSE_PARAMETERS, stimulus_fraction=0.76
):
    """Return the counts of positive choices and of trials, each subjects × stimuli like `evidence`.

    Each subject responds once to a random `share` of the stimuli.
    """
    stimulus_count = evidence.shape[1]
    trial_count = round(stimulus_fraction * stimulus_count)
    positive_counts = np.zeros(evidence.shape)
    trial_counts = np.zeros(evidence.shape)
    for subject_index, subject_evidence in enumerate(evidence):
        order = rng.permutation(stimulus_count)[:trial_count]
        bias = rng.normal(0.3, 0.4)
        noise_sd = rng.uniform(*parameters.noise_sd_range)
        decision_values = subject_evidence[order] + bias + noise_sd * rng.normal(size=trial_count)
        is_lapse = rng.random(trial_count) < parameters.lapse_rate
        decision_values = np.where(is_lapse, rng.normal(size=trial_count), decision_values)
        if parameters.repetition_bias:
            for index in range(1, trial_count):
                decision_values[index] += parameters.repetition_bias * np.sign(
                    decision_values[index - 1]
                )
        positive_counts[subject_index, order] = decision_values > 0
        trial_counts[subject_index, order] = 1
    return positive_counts, trial_counts
