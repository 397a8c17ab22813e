"""SUSTAIN in plain NumPy, which shares no code with the package."""

import numpy as np


def predict_sustain_trials(features, labels, class_count, parameters, is_nominal):
    """Return trials × classes of choice probabilities, each from before that trial's feedback.

    `features` is trials × dimensions. A trial whose label is −1 has no feedback.
    """
    r, beta, d, eta = parameters
    dimension_count = features.shape[1]
    # A dimension is a vector of units, and a continuous one has a single unit.
    units = np.eye(int(features.max()) + 1)[features.astype(int)] if is_nominal else features
    units = units.reshape(len(features), dimension_count, -1)
    positions, cluster_labels, weights, probabilities = [], [], [], []
    tunings = np.ones(dimension_count)

    def compete(x):
        distances = np.abs(np.array(positions) - x).sum(axis=2) / (2 if is_nominal else 1)
        attention = tunings**r / (tunings**r).sum()
        activations = np.exp(-tunings * distances) @ attention
        winner = np.flatnonzero(activations > activations.max() - 1e-13)[0]
        output = activations[winner] ** (beta + 1) / (activations**beta).sum()
        return winner, output, distances[winner]

    for x, label in zip(units, labels, strict=True):
        outputs = np.zeros(class_count)
        if positions:
            winner, h, mu = compete(x)
            outputs = weights[winner] * h
        probabilities.append(np.exp(d * outputs) / np.exp(d * outputs).sum())
        if label < 0:
            continue
        if not positions or cluster_labels[winner] != label:
            positions.append(x.copy())
            cluster_labels.append(label)
            weights.append(np.zeros(class_count))
            _, h, mu = compete(x)
            winner = len(positions) - 1
            outputs = np.zeros(class_count)
        is_correct = np.arange(class_count) == label
        targets = np.where(is_correct, np.maximum(outputs, 1), np.minimum(outputs, 0))
        weights[winner] += eta * (targets - outputs) * h
        positions[winner] += eta * (x - positions[winner])
        tunings += eta * np.exp(-tunings * mu) * (1 - tunings * mu)
    return np.array(probabilities)
