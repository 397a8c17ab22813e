"""Rules with one separating hyperplane, ⟨w|x⟩ + b = 0, in dual form (Graf et al., 2006, §3).

The normal vector is w = Σ aᵢxᵢ, where aᵢ is the dual weight of pattern xᵢ. The offset is b.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from psychexp.compiled import take_submatrix
from psychexp.models.rule import Rule
from psychexp.models.space import StimulusSpace

# Takes the Gram matrix, the labels and a grid of hyperparameter values. Returns the dual weights
# (grid values × patterns) and an offset for each grid value.
Solver = Callable[[np.ndarray, np.ndarray, Sequence], tuple[np.ndarray, np.ndarray]]


def make_hyperplane_rule(name: str, solver: Solver, grid: tuple = (None,), *, family: str) -> Rule:
    """Return the rule whose decision value is the signed distance to `solver`'s hyperplane.

    `grid` has the hyperparameter values for tuning.
    """
    return Rule(
        name, partial(_compute_decision_values, solver), grid, is_linear=True, family=family
    )


def signed_distance(projections: np.ndarray, offset: float, normal_length: float) -> np.ndarray:
    """Return δ = (⟨w|x⟩ + b) / ‖w‖ (§5), from the `projections` ⟨w|x⟩."""
    return (projections + offset) / normal_length


def clip_offset(projections: np.ndarray, offset: float) -> float:
    """Return `offset`, moved up to the nearest stimulus if all are on one side of the hyperplane.

    Such a hyperplane can be arbitrarily far away, and would dominate any mean distance. The shift
    changes no decision. It is not in the paper.
    """
    excess = np.clip(0, projections.min() + offset, projections.max() + offset)
    # Stop just short of the nearest stimulus, so that its decision value keeps its sign.
    return offset - (1 - 1e-6) * excess


def _compute_decision_values(
    solver: Solver,
    space: StimulusSpace,
    train_indices: np.ndarray,
    y: np.ndarray,
    test_indices: np.ndarray,
    grid: Sequence,
    seed: int,
) -> np.ndarray:
    """Return δ, or the unnormalised ⟨w|x⟩ + b in a grid search."""
    gram = take_submatrix(space.gram, train_indices, train_indices)
    dual_weights, offsets = solver(gram, y, grid)
    test_projections = dual_weights @ take_submatrix(space.gram, train_indices, test_indices)
    if len(grid) > 1:
        return test_projections + offsets[:, None]
    train_projections = gram @ dual_weights[0]
    offset = clip_offset(np.append(test_projections, train_projections), offsets[0])
    normal_length = np.sqrt(max(train_projections @ dual_weights[0], 0))
    # With w = 0 there is no hyperplane, and the sign of the clipped offset is the decision.
    return signed_distance(test_projections, offset, normal_length or 1)
