"""SUSTAIN, fitted to the trials with feedback and tested on the transfer trials that follow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.blocks import find_feedback_trials
from psychexp.analysis.data.inputs import Inputs, get_available_representations, get_stimulus_space
from psychexp.analysis.data.selection import require_random_trials
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.sustain.learning_curves import FREE_PARAMETERS, fit_from_published_starts
from psychexp.analysis.sustain.scores import (
    SUSTAIN,
    compare_with_baselines,
    score_baselines,
    tabulate_scores,
)
from psychexp.analysis.sustain.sequences import find_transfer_trials, select_answered_trials
from psychexp.analysis.sustain.subject_networks import train_subject_networks
from psychexp.errors import UnavailableError
from psychexp.models.sustain.continuous import ACTIVATION_DTYPE
from psychexp.models.sustain.equations import SustainParameters, predict_sequence
from psychexp.models.sustain.nominal import TrainingSequences
from psychexp.stimuli.dimensions import encode_dimensions, is_category_structure

TRANSFER_SCORES = TableOutput("sustain_transfer_scores")
TRANSFER_SCORES_BY_SUBJECT = TableOutput("sustain_transfer_scores_by_subject")
TRANSFER_DIFFERENCES = TableOutput("sustain_transfer_differences")
TRANSFER_RESPONSES = TableOutput("sustain_transfer_responses")
TRANSFER_PARAMETERS = TableOutput("sustain_transfer_parameters")

DIMENSIONS = "dimensions"  # the `representation` of a category structure
_MIN_PROBABILITY = 1e-9  # keeps a log-likelihood finite


class TransferPrediction(NamedTuple):
    """The fitted model of one subject."""

    encoding: str
    parameters: SustainParameters
    probabilities: np.ndarray  # trials × categories


@dataclass(frozen=True)
class ChoiceLikelihood:
    """The likelihood of the responses on the trials with feedback, each predicted before it."""

    sequences: TrainingSequences
    response_indices: np.ndarray
    is_scored: np.ndarray

    def loss(self, parameters: SustainParameters, method: str = "likelihood") -> float:
        """Return the negative log-likelihood. `method` is ignored; `fit_sustain` passes it."""
        probabilities = self.sequences.predict_probabilities(parameters)
        log_likelihoods = _compute_log_likelihoods(probabilities, self.response_indices)
        return float(-log_likelihoods[self.is_scored].sum())


def run(inputs: Inputs, results: Results) -> None:
    """Add SUSTAIN's predictions to `results`, if the study has images and transfer trials."""
    all_trials = inputs.trials.all_trials
    is_transfer = find_transfer_trials(all_trials, find_feedback_trials(all_trials))
    if not (inputs.stimuli and (is_transfer & (all_trials.excluded == "")).any()):
        return
    with results.attempt("SUSTAIN on the transfer trials"):
        require_random_trials(inputs.trials.included)
        trials = select_answered_trials(inputs, inputs.stimuli)
        trials["has_feedback"] = find_feedback_trials(trials)
        trials["is_scored"] = find_transfer_trials(trials, trials.has_feedback)
        trials["is_scored"] &= trials.excluded == ""
        trials = trials[trials.groupby("subject").is_scored.transform("any")]
        if trials.empty:
            raise UnavailableError("No transfer trial shows an image of the study's stimulus set.")
        trials_by_subject = [group for _, group in trials.groupby("subject", sort=False)]
        predictions = dict(_predict_representations(inputs, trials_by_subject))
        _add_tables(trials_by_subject, predictions, inputs.trials.categories, results)


def _predict_representations(
    inputs: Inputs, trials_by_subject: list[pd.DataFrame]
) -> Iterator[tuple[str, list[TransferPrediction]]]:
    """Yield each representation's name and predictions. A category structure has only its own."""
    if inputs.stimuli and is_category_structure(inputs.stimuli):
        codes = encode_dimensions(inputs.stimuli)
        assert codes is not None
        yield DIMENSIONS, _predict_from_dimensions(inputs, codes, trials_by_subject)
        return
    representations, skip_reasons = get_available_representations(inputs)
    if not representations:
        raise UnavailableError(" ".join(dict.fromkeys(skip_reasons.values())))
    for name in representations:
        yield name, _predict_from_components(inputs, name, trials_by_subject)


def _predict_from_dimensions(
    inputs: Inputs, codes: np.ndarray, trials_by_subject: list[pd.DataFrame]
) -> list[TransferPrediction]:
    """Fit one set of parameters to all subjects. `codes` is stimuli × nominal dimensions."""
    category_count = len(inputs.trials.categories)
    training_trials = pd.concat(trials[trials.has_feedback] for trials in trials_by_subject)
    sequences = TrainingSequences(
        codes,
        training_trials.manifest_index.to_numpy(),
        training_trials.label_index.to_numpy(),
        pd.factorize(training_trials.subject)[0],
        category_count,
    )
    is_scored = (training_trials.excluded == "").to_numpy()
    task = ChoiceLikelihood(sequences, training_trials.response_index.to_numpy(), is_scored)
    parameters = fit_from_published_starts(task, "likelihood", inputs.jobs)
    levels = np.append(codes.max(axis=0) + 1, category_count).astype(np.int64)
    predictions = []
    for trials in trials_by_subject:
        label_codes = trials.label_index.where(trials.has_feedback)
        stimuli = np.column_stack([codes[trials.manifest_index], label_codes])
        has_feedback = trials.has_feedback.to_numpy()
        probabilities = predict_sequence(levels, stimuli, has_feedback, parameters)
        predictions.append(TransferPrediction("nominal", parameters, probabilities))
    return predictions


def _predict_from_components(
    inputs: Inputs, representation: str, trials_by_subject: list[pd.DataFrame]
) -> list[TransferPrediction]:
    """Give each subject the settings that best fit the others' trials with feedback."""
    space = get_stimulus_space(inputs, representation)
    training_tables = [
        trials.assign(target=trials.label_index)[trials.has_feedback]
        for trials in trials_by_subject
    ]
    networks = train_subject_networks(inputs, space, training_tables)
    predictions = []
    for trials, training_trials, model in zip(
        trials_by_subject, training_tables, networks, strict=True
    ):
        # The trials with feedback determine the scaling, so they are encoded first.
        has_feedback = trials.has_feedback.to_numpy()
        order = np.argsort(~has_feedback, kind="stable")
        levels, stimuli = model.encoding.encode_stimuli(
            space.codes[trials.manifest_index.to_numpy()[order]],
            training_trials.target.to_numpy(),
            len(inputs.trials.categories),
        )
        probabilities = predict_sequence(
            levels, stimuli[order.argsort()], has_feedback, model.parameters, ACTIVATION_DTYPE
        )
        predictions.append(TransferPrediction(str(model.encoding), model.parameters, probabilities))
    return predictions


def _compute_log_likelihoods(probabilities: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Return the log of each trial's probability of the category index in `responses`."""
    p_response = probabilities[np.arange(len(responses)), responses]
    return np.log(np.maximum(p_response, _MIN_PROBABILITY))


def _add_tables(
    trials_by_subject: list[pd.DataFrame],
    predictions: dict[str, list[TransferPrediction]],
    categories: Sequence[str],
    results: Results,
) -> None:
    """Add the tables of the `predictions`, which has one for each representation and subject."""
    trials = pd.concat(trials_by_subject)
    score_tables = []
    response_tables = []
    parameter_rows = []
    for name, subject_predictions in predictions.items():
        probabilities = np.vstack([prediction.probabilities for prediction in subject_predictions])
        log_likelihoods = _compute_log_likelihoods(probabilities, trials.response_index.to_numpy())
        score_tables.append(
            trials.assign(predictor=SUSTAIN, representation=name, log_likelihood=log_likelihoods)
        )
        responses = _tabulate_responses(trials, probabilities, categories)
        response_tables.append(responses.assign(representation=name))
        for subject, (encoding, parameters, _) in zip(
            trials.subject.unique(), subject_predictions, strict=True
        ):
            values = [getattr(parameters, field) for field in FREE_PARAMETERS]
            parameter_rows.append((subject, name, encoding, *values))

    score_tables += score_baselines(trials, len(categories))
    scored_trials = pd.concat([table[table.is_scored] for table in score_tables])
    results[TRANSFER_SCORES_BY_SUBJECT], results[TRANSFER_SCORES] = tabulate_scores(scored_trials)
    results[TRANSFER_DIFFERENCES] = compare_with_baselines(scored_trials)
    results[TRANSFER_RESPONSES] = pd.concat(response_tables, ignore_index=True)
    columns = ["subject", "representation", "encoding", *FREE_PARAMETERS]
    results[TRANSFER_PARAMETERS] = pd.DataFrame(parameter_rows, columns=columns)


def _tabulate_responses(
    trials: pd.DataFrame, probabilities: np.ndarray, categories: Sequence[str]
) -> pd.DataFrame:
    """Return the observed and the predicted proportion of each response to each stimulus."""
    tables = [
        trials[["stimulus", "label"]].assign(
            response=category,
            observed=trials.response_index == index,
            model=probabilities[:, index],
        )[trials.is_scored]
        for index, category in enumerate(categories)
    ]
    groups = pd.concat(tables).groupby(["stimulus", "label", "response"], observed=True)
    table = groups.agg(
        trials=("model", "size"), observed=("observed", "mean"), model=("model", "mean")
    )
    return table.reset_index()
