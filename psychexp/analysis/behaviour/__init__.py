"""Descriptive analyses of the responses, which need no model of the images."""

from psychexp.analysis.behaviour import conditions, metacognition
from psychexp.analysis.data.blocks import find_logged_column
from psychexp.analysis.data.curves import EARLY_STOP_REASON, has_early_stops
from psychexp.analysis.data.design import get_design
from psychexp.analysis.data.inputs import Inputs, has_group_specific_labels
from psychexp.analysis.data.selection import select_random_trials
from psychexp.analysis.data.trials import average_by_stimulus
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.task_types import SameDifferentTask, get_task_type, has_two_options
from psychexp.analysis.thresholds import psychometric_functions
from psychexp.errors import UnavailableError
from psychexp.stats.association import compute_correlation

STIMULUS_MEANS = TableOutput("faces")


def run(inputs: Inputs, results: Results) -> None:
    """Add the responses by stimulus and by condition, meta-d′ and psychometric functions."""
    task = inputs.trials.task
    if task.options:
        with results.attempt("Responses by stimulus"):
            _add_stimulus_means(inputs, results)
    if task.is_binary_classification or inputs.trials.included.confidence.notna().any():
        with results.attempt("Rating ROC and meta-d′"):
            if not has_two_options(task) or isinstance(task, SameDifferentTask):
                raise UnavailableError(f"Their model does not apply to {get_task_type(task)}.")
            metacognition.run(inputs, results)
    _add_condition_means(inputs, results)
    has_continua = inputs.stimuli and "continuum" in inputs.stimuli.manifest
    if has_continua or inputs.settings.contrasts.continuum:
        with results.attempt("Psychometric functions"):
            if not task.is_binary_classification:
                raise UnavailableError(f"They do not apply to {get_task_type(task)}.")
            psychometric_functions.run(inputs, results)


def _add_stimulus_means(inputs: Inputs, results: Results) -> None:
    """Add each stimulus's means over the random trials, and their rank correlations."""
    if inputs.trials.by_stimulus.empty:
        raise UnavailableError("The trials name no stimuli.")
    random_trials = select_random_trials(inputs.trials.included)
    if random_trials.empty:
        raise UnavailableError("A schedule chose who saw which image.")
    if has_group_specific_labels(inputs):
        raise UnavailableError("An image's category differs between the groups.")
    means = average_by_stimulus(random_trials).reset_index()
    results[STIMULUS_MEANS] = means
    if "p_positive" not in means:
        return
    ambiguity = -(means.p_positive - 0.5).abs().to_numpy()
    rt_s = means.rt.to_numpy()
    confidence = means.confidence.to_numpy()
    results.summary["face_spearman"] = {
        "ambiguity_rt": compute_correlation(ambiguity, rt_s),
        "ambiguity_confidence": compute_correlation(ambiguity, confidence),
        "rt_confidence": compute_correlation(rt_s, confidence),
    }


def _add_condition_means(inputs: Inputs, results: Results) -> None:
    """Add the scores by block and condition, without subjects' covariates or restated labels."""
    trials = inputs.trials.included
    columns = list(inputs.trials.conditions)
    if trials.block.nunique() > 1:
        columns.append("block")
    ignored_columns: set[str | None] = {*get_design(inputs).label_columns}
    ignored_columns |= set(get_design(inputs).covariates) & set(results.participant_columns)
    if has_early_stops(inputs):
        ignored_columns |= {"block", find_logged_column(trials, "block")}
        results.omitted["d′ and RT by block"] = EARLY_STOP_REASON
    columns = [name for name in columns if name not in ignored_columns]
    if columns and len(select_random_trials(trials)):
        conditions.add_condition_tables(inputs, columns, results)
