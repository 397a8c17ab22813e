"""SUSTAIN, trained on the true labels and tested on held-out stimuli."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import entr, expit

from psychexp.analysis.data.choices import require_labels
from psychexp.analysis.data.inputs import Inputs, get_choices, get_spaces, get_training_data
from psychexp.analysis.results import Results, TableOutput
from psychexp.files.cache import load_or_compute
from psychexp.models.registry import RULES
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain.continuous import compute_choice_evidence, trace_test_trials
from psychexp.models.validation import INNER_FOLD_COUNT, make_splits, tune_hyperparameter
from psychexp.parallel import map_in_processes
from psychexp.seeds import make_rng
from psychexp.stats.held_out_link import fit_held_out_link
from psychexp.stats.two_way import compute_correlation_interval

SUSTAIN_FACES = TableOutput("sustain_faces")
SUSTAIN_CORRELATIONS = TableOutput("sustain_correlations")
FOLD_COUNT = 10
REPEAT_COUNT = 2
# The pairs of a model signal and a response measure that are correlated.
_CORRELATED_PAIRS = [
    ("probability", "p_positive"),
    *product(("certainty", "ambiguity"), ("error", "rt", "confidence")),
]


def add_generalization(inputs: Inputs, representations: Sequence[str], results: Results) -> None:
    """Add the held-out predictions, their accuracy and their correlations with the responses."""
    tables = {name: _calibrate_predictions(inputs, name) for name in representations}
    stimulus_tables = [table.assign(representation=name) for name, table in tables.items()]
    results[SUSTAIN_FACES] = pd.concat(stimulus_tables).reset_index(names="stimulus")
    correlation_tables = [
        _correlate_with_responses(inputs, table).assign(representation=name)
        for name, table in tables.items()
    ]
    results[SUSTAIN_CORRELATIONS] = pd.concat(correlation_tables, ignore_index=True)

    summary = results.summary.setdefault("sustain", {})
    labels = get_choices(inputs).label_signs
    if not labels.any():  # only the training set has labels, so there is no accuracy
        return
    summary["majority_accuracy"] = (1 + abs(labels[labels != 0].mean())) / 2
    scores_by_representation = summary.setdefault("representations", {})
    for name, table in tables.items():
        accuracy = table.correct.mean()
        scores_by_representation.setdefault(name, {})["held_out_accuracy"] = accuracy
        # The top-level value is the accuracy in the first representation.
        summary.setdefault("held_out_accuracy", accuracy)


def _predict_fold(
    space: StimulusSpace,
    labels: np.ndarray,
    train_indices: np.ndarray,
    test_indices: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Tune and train SUSTAIN on the stimuli `train_indices`, and test it on `test_indices`.

    Return a row for each test stimulus: its index, raw probability, evidence and response (±1).
    """
    train_labels = labels[train_indices]
    inner_folds = make_splits(train_labels, space.groups[train_indices], INNER_FOLD_COUNT, rng)
    order_seed = int(rng.integers(2**32))
    encoding = tune_hyperparameter(
        RULES["sustain"], space, train_indices, train_labels, inner_folds, order_seed
    )
    trace = trace_test_trials(
        space, train_indices, train_labels > 0, 2, test_indices, [encoding], order_seed
    )[0]
    outputs = compute_choice_evidence(trace)
    # The output shrinks as the cluster count grows, so each fold's is divided by its RMS.
    scale = 2 * np.sqrt(((trace.probabilities - 0.5) ** 2).mean())
    responses = np.where(outputs > 0, 1, -1)
    return np.column_stack([test_indices, (1 + outputs) / 2, outputs / (scale or 1), responses])


def _cross_validate(inputs: Inputs, representation: str) -> pd.DataFrame:
    """Return `p_raw`, `evidence` and `correct` by manifest index, as means over the test folds.

    With a training set, all of the study's images are tested. Otherwise the labelled ones are.
    """
    study_labels = get_choices(inputs).label_signs
    space, training_labels = get_training_data(inputs, representation)
    require_labels(training_labels, space.groups)
    seed = inputs.settings.seed
    has_training_set = get_spaces(inputs).training is not None
    labels = training_labels if has_training_set else study_labels
    indices = np.flatnonzero(has_training_set | (labels != 0))
    folds = []
    for repeat_index in range(REPEAT_COUNT):
        rng = make_rng(seed, "sustain", repeat_index)
        folds += make_splits(labels[indices], space.groups[indices], FOLD_COUNT, rng)

    def evaluate_fold(fold_index: int) -> np.ndarray:
        train_positions, test_positions = folds[fold_index]
        train_indices = indices[train_positions]
        train_indices = train_indices[training_labels[train_indices] != 0]
        fold_rng = make_rng(seed, "sustain fold", fold_index)
        return _predict_fold(
            space, training_labels, train_indices, indices[test_positions], fold_rng
        )

    def evaluate_folds() -> list[np.ndarray]:
        title = f"SUSTAIN on {representation}"
        return [np.vstack(map_in_processes(evaluate_fold, range(len(folds)), title, inputs.jobs))]

    (rows,) = load_or_compute(
        "sustain", [space.digest, labels, training_labels, seed], evaluate_folds
    )
    rows = rows[rows[:, 0] < len(study_labels)]
    table = pd.DataFrame(rows[:, 1:3], rows[:, 0].astype(int), ["p_raw", "evidence"])
    test_labels = study_labels[table.index]
    table["correct"] = np.where(test_labels != 0, rows[:, 3] == test_labels, np.nan)
    return table.groupby(level=0).mean()


def _calibrate_predictions(inputs: Inputs, representation: str) -> pd.DataFrame:
    """Return the held-out predictions and the mean responses, indexed by stimulus name.

    `p_model` comes from a logistic link that is fitted to the choices for other identities.
    `ambiguity` is its entropy in bits.
    """
    choices = get_choices(inputs)
    table = _cross_validate(inputs, representation)
    indices = table.index.to_numpy()
    evidence = table.evidence.to_numpy()[None]
    positive_counts = choices.positive_counts.sum(axis=0)[indices]
    trial_counts = choices.trial_counts.sum(axis=0)[indices]
    identities = choices.stimuli.groups[indices]
    slope, bias = fit_held_out_link(evidence, positive_counts, trial_counts, identities)
    p_model = expit(slope * evidence + bias)[0]
    entropy_bits = (entr(p_model) + entr(1 - p_model)) / np.log(2)
    table = table.assign(p_model=p_model, ambiguity=entropy_bits).set_axis(
        choices.stimulus_names[indices]
    )
    return table[["p_model", "ambiguity", "correct", "p_raw"]].join(inputs.trials.by_stimulus)


def _correlate_with_responses(inputs: Inputs, table: pd.DataFrame) -> pd.DataFrame:
    """Return the rank correlations of the model's signals with the responses, over stimuli."""
    signals = {
        "probability": table.p_model,
        "certainty": (table.p_model - 0.5).abs(),
        "ambiguity": table.ambiguity,
    }
    choices = get_choices(inputs)
    identities = pd.Series(choices.stimuli.groups, choices.stimulus_names)[table.index].to_numpy()
    trials = inputs.trials.included.rename(columns={"positive": "p_positive"})
    measures = ["p_positive", "error", "rt", "confidence"]
    means = trials.groupby(["subject_index", "stimulus"])[measures].mean()
    rng = make_rng(inputs.settings.seed, "sustain correlations")
    rows = []
    for signal, measure in _CORRELATED_PAIRS:
        responses = means[measure].unstack().reindex(columns=table.index).to_numpy(float)
        interval = compute_correlation_interval(
            signals[signal].to_numpy(), responses, identities, rng
        )
        rows.append((signal, measure, *interval))
    return pd.DataFrame(rows, columns=["model", "people", "spearman", "low", "high"])
