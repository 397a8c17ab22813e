"""The four classifiers on simulated points in two dimensions (Figure 2)."""

import numpy as np
import pandas as pd

from psychexp.analysis.results import TableOutput
from psychexp.models.registry import PUBLISHED_RULE_NAMES, RULES
from psychexp.models.space import StimulusSpace
from psychexp.seeds import make_rng

TOY = TableOutput("published_toy")
TOY_VALUES = TableOutput("published_toy_values")
HYPERPARAMETERS = {"svm": 10, "kmeans": 3}  # C and K; the other classifiers have none


def generate_toy_points() -> pd.DataFrame:
    """Return points of two classes, on either side of a sinusoidal boundary."""
    rng = make_rng(0, "toy")
    labels = np.repeat([-1, 1], 30)
    x1 = rng.uniform(-2.4, 2.4, len(labels))
    boundary = 0.5 * np.sin(1.6 * x1) + 0.3 * x1
    x2 = boundary + labels * rng.gamma(2.5, 0.35, len(labels))
    return pd.DataFrame({"x1": x1, "x2": x2.clip(-3, 3), "label": labels})


def compute_toy_distances(points: pd.DataFrame) -> pd.DataFrame:
    """Train each classifier on `points`, and return its δ on a square grid in row-major order."""
    coordinates = np.linspace(-3.2, 3.2, 40)
    grid_points = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
    codes = np.vstack([points[["x1", "x2"]], grid_points])
    labels = points.label.to_numpy(float)
    point_indices = np.arange(len(codes))
    space = StimulusSpace(codes, codes @ codes.T, point_indices, np.ones(len(codes)))
    train_indices, test_indices = np.split(point_indices, [len(labels)])
    table = pd.DataFrame(grid_points, columns=["x1", "x2"])
    for name in PUBLISHED_RULE_NAMES:
        hyperparameter = HYPERPARAMETERS.get(name)
        values = RULES[name].compute_decision_values(
            space, train_indices, labels, test_indices, [hyperparameter], 0
        )
        table[name] = values[0]
    return table.round(6)
