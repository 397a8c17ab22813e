"""SUSTAIN on the stimuli's nominal dimensions, fitted to the learning curves."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from psychexp.analysis.data.blocks import find_feedback_trials
from psychexp.analysis.data.curves import LearningCurveData, get_learning_data
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.learning import get_learning_factors
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.models.sustain.equations import SustainParameters
from psychexp.models.sustain.fitting import PARAMETER_BOUNDS, FittingTask, fit_sustain
from psychexp.models.sustain.nominal import SIX_TYPES_PARAMETERS, TrainingSequences
from psychexp.parallel import map_in_threads
from psychexp.stimuli.dimensions import encode_dimensions

SUSTAIN_CURVES = TableOutput("sustain_curves")
SUSTAIN_FIT = TableOutput("sustain_fit")

FREE_PARAMETERS = ("r", "beta", "d", "eta")
# The parameter sets of Love et al. (2004), from which the searches start.
PUBLISHED_PARAMETERS = {
    "published, six types": SIX_TYPES_PARAMETERS,
    "published, all studies": SustainParameters(),
}
MIN_POINTS = 8


@dataclass(frozen=True)
class LearningCurveTask:
    """A least-squares fit in which the model replaces each subject on that subject's trials.

    Blocks after the criterion keep their values from the subjects' curves. At the true parameters
    the two curves then have the same expectation, wherever subjects stopped.
    """

    sequences: TrainingSequences
    points: pd.DataFrame  # with the columns level, block, carried and observed
    point_indices: np.ndarray  # for each trial of `sequences`
    weights: np.ndarray  # of each trial in its point; 0 if it trains the model but is not scored
    carried_errors: np.ndarray  # each point's contribution from blocks after the criterion

    def predict_curve(self, parameters: SustainParameters) -> np.ndarray:
        """Return the model's expected error rate at each point."""
        errors = self.weights * self.sequences.predict_error_probabilities(parameters)
        return self.carried_errors + np.bincount(self.point_indices, errors, len(self.points))

    def loss(self, parameters: SustainParameters, method: str = "least_squares") -> float:
        """Return the sum of squared errors. `method` is ignored; `fit_sustain` passes it."""
        residuals = self.predict_curve(parameters) - self.points.observed.to_numpy()
        return float((residuals**2).sum())


def run(inputs: Inputs, results: Results) -> None:
    """Add the fit to `results`, if there are learning curves and nominal stimulus dimensions.

    Raises `UnavailableError` if the curves have fewer than `MIN_POINTS` points.
    """
    curve_data = get_learning_data(inputs)
    if not curve_data or not inputs.stimuli:
        return
    codes = encode_dimensions(inputs.stimuli)
    if codes is None:
        return
    with results.attempt("SUSTAIN fitted to the learning curves"):
        between_factors = get_learning_factors(inputs)[0]
        factor_levels = pd.DataFrame(between_factors).dropna()
        groups = factor_levels.groupby(list(between_factors), observed=True)
        group_names = [", ".join(key) for key, _ in groups]
        levels = groups.ngroup().astype("category").cat.rename_categories(group_names)
        task = _build_task(inputs, curve_data, codes, levels)
        if len(task.points) < MIN_POINTS:
            raise UnavailableError(
                f"Four parameters need {MIN_POINTS} points, and there are {len(task.points)}."
            )
        parameters = fit_from_published_starts(task, "least_squares", inputs.jobs)
        _add_fit(task, parameters, " × ".join(between_factors), results)


def _build_task(
    inputs: Inputs, curve_data: LearningCurveData, codes: np.ndarray, levels: pd.Series
) -> LearningCurveTask:
    """Return the task for one curve per group in `levels`. `codes` is stimuli × dimensions."""
    trials = inputs.trials.all_trials
    trials = trials[find_feedback_trials(trials) & trials.subject.isin(curve_data.trials.subject)]
    if (trials.manifest_index < 0).any() or not curve_data.trials.index.isin(trials.index).all():
        raise UnavailableError("Every labelled trial needs feedback, and an image of the set.")

    # A point is the mean over subjects of each subject's mean over a block's trials.
    subject_curves = curve_data.compute_curves(levels)
    point_groups = subject_curves.groupby(["level", "period"], observed=True)
    subject_curves = subject_curves.assign(
        point_index=point_groups.ngroup(), weight=1 / point_groups.error.transform("size")
    )
    keys = ["subject", "period"]
    scored_trials = curve_data.trials[keys].join(subject_curves.set_index(keys), on=keys)
    weights = scored_trials.weight / scored_trials.groupby(keys).weight.transform("size")
    points = point_groups.agg(carried=("carried", "sum"), observed=("error", "mean")).reset_index()
    carried_errors = subject_curves.error * subject_curves.weight * subject_curves.carried

    categories = pd.Index(inputs.trials.categories)
    label_indices = categories.get_indexer(trials.label)
    subject_indices, _ = pd.factorize(trials.subject)
    stimulus_indices = trials.manifest_index.to_numpy()
    return LearningCurveTask(
        sequences=TrainingSequences(
            codes, stimulus_indices, label_indices, subject_indices, len(categories)
        ),
        points=points.astype({"level": str}).rename(columns={"period": "block"}),
        point_indices=scored_trials.point_index.reindex(trials.index).fillna(0).to_numpy(int),
        weights=weights.reindex(trials.index).fillna(0).to_numpy(),
        carried_errors=np.bincount(subject_curves.point_index, carried_errors),
    )


def fit_from_published_starts(
    task: FittingTask, method: Literal["likelihood", "least_squares"], jobs: int | None
) -> SustainParameters:
    """Return the parameters with the lowest loss, searching from each published set."""

    def fit_from_start(start: SustainParameters) -> tuple[SustainParameters, float]:
        return fit_sustain([task], method, start, FREE_PARAMETERS, max_evaluations=300)

    starts = list(PUBLISHED_PARAMETERS.values())
    fits = map_in_threads(fit_from_start, starts, "Fitting SUSTAIN", jobs)
    parameters, _ = min(fits, key=lambda fit: fit[1])
    return parameters


def _add_fit(
    task: LearningCurveTask,
    fitted_parameters: SustainParameters,
    factor_name: str,
    results: Results,
) -> None:
    """Add the curves, and `fitted_parameters` beside the published ones, to `results`."""
    rows = []
    for name, parameters in ({"fitted": fitted_parameters} | PUBLISHED_PARAMETERS).items():
        values = [getattr(parameters, field) for field in FREE_PARAMETERS]
        rows.append((name, *values, task.loss(parameters)))
    table = pd.DataFrame(rows, columns=["parameters", *FREE_PARAMETERS, "sse"])
    table["rmsd"] = np.sqrt(table.sse / len(task.points))
    results[SUSTAIN_FIT] = table

    curves = task.points.assign(model=task.predict_curve(fitted_parameters))
    curves.insert(0, "factor", factor_name)
    results[SUSTAIN_CURVES] = curves

    fitted_row = table.iloc[0]
    results.summary["sustain_curves"] = {
        "r": float(fitted_row.r),
        "beta": float(fitted_row.beta),
        "d": float(fitted_row.d),
        "eta": float(fitted_row.eta),
        "sse": float(fitted_row.sse),
        "rmsd": float(fitted_row.rmsd),
        "points": len(task.points),
        "at_bound": [
            field
            for field in FREE_PARAMETERS
            if np.isclose(
                getattr(fitted_parameters, field), PARAMETER_BOUNDS[field], rtol=0.02
            ).any()
        ],
    }
