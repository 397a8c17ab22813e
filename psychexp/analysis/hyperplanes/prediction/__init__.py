"""How well held-out distance predicts responses, and the rules' decision images."""

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.hyperplanes.prediction.decision_images import (
    add_decision_images,
    add_support_vectors,
)
from psychexp.analysis.hyperplanes.prediction.scores import add_prediction_scores
from psychexp.analysis.hyperplanes.subject_fits import add_distances
from psychexp.analysis.results import Results


def run(inputs: Inputs, results: Results) -> None:
    """Add the distances, prediction scores, decision images and support vectors to `results`."""
    with results.attempt("What held-out distance predicts"):
        require_random_trials(inputs.trials.included)
        add_distances(inputs, results)
        add_prediction_scores(inputs, results)
        add_decision_images(inputs, results)
        add_support_vectors(inputs, results)
