"""Train SUSTAIN on the true labels of other identities, before it sees a subject's trials."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from psychexp.analysis.data.blocks import find_feedback_trials
from psychexp.analysis.data.choices import MIN_IDENTITIES_PER_CATEGORY
from psychexp.analysis.data.inputs import Inputs, get_spaces, map_subjects_cached
from psychexp.analysis.sustain.subject_networks import (
    D_GRID,
    DEFAULT_PARAMETERS,
    MAX_COMPONENT_COUNT,
    VARIANTS,
    SubjectFit,
    SubjectNetwork,
    score_consistencies,
    train_network,
)
from psychexp.errors import UnavailableError
from psychexp.files.cache import Arrays, hash_inputs, load_or_compute
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain import equations
from psychexp.models.sustain.continuous import ACTIVATION_DTYPE
from psychexp.models.validation import make_folds
from psychexp.parallel import map_in_processes
from psychexp.seeds import make_rng
from psychexp.stimuli.names import normalize_names
from psychexp.stimuli.sets import StimulusSet

PRETRAINING_FOLD_COUNT = 5
REPEAT_COUNT = 4  # of the cross-validation, for each of `VARIANTS`
ENSEMBLE_SIZE = REPEAT_COUNT * len(VARIANTS)  # the networks that predict each image
MAX_PRETRAINING_COUNT = 300  # images for one network, whose cost is quadratic in this number
MAX_PRACTICE_COUNT = 20  # a subject's practice trials with feedback that only teach the task


@dataclass(frozen=True)
class PretrainingData:
    """The study's images, followed by those of any training set."""

    space: StimulusSpace
    classes: np.ndarray  # each image's category index, or −1 if it is never trained on
    category_count: int
    seed: int

    @property
    def codes(self) -> np.ndarray:
        """Images × the leading components that an encoding can use."""
        return self.space.codes[:, :MAX_COMPONENT_COUNT]

    @property
    def digest(self) -> str:
        """A hash of all fields, for cache keys."""
        return hash_inputs(self.space.digest, self.classes, self.category_count, self.seed)

    def sample_folds(self, *stream_name: object) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's training indices, in random order, and its test indices.

        The two share no identity. `stream_name` names the random stream.
        """
        rng = make_rng(self.seed, "sustain pretraining", *stream_name)
        folds = make_folds(self.classes, self.space.groups, PRETRAINING_FOLD_COUNT, rng)
        for train_indices, test_indices in folds:
            labelled_indices = train_indices[self.classes[train_indices] >= 0]
            yield rng.permutation(labelled_indices)[:MAX_PRETRAINING_COUNT], test_indices


class Ensemble(NamedTuple):
    """The predictions of pretrained networks for held-out identities, with learning frozen."""

    evidence: np.ndarray  # images × categories: the mean of the networks' scaled outputs
    variant_index: int  # in `VARIANTS`, of the variant that best predicts the true labels


def teaches_categories(trials: pd.DataFrame) -> bool:
    """Return whether `trials` had feedback, other than in a short practice."""
    feedback_trials = trials[find_feedback_trials(trials)]
    has_long_practice = (feedback_trials.subject.value_counts() > MAX_PRACTICE_COUNT).any()
    return bool(has_long_practice or (feedback_trials.phase == "test").any())


def get_pretraining_data(inputs: Inputs, representation: str) -> PretrainingData:
    """Return the images in `representation`, with the training set's labels or else the study's.

    Raises `UnavailableError` if a category has too few labelled identities.
    """
    spaces = get_spaces(inputs)
    categories = inputs.trials.categories
    if spaces.training:
        training_classes = _get_manifest_classes(spaces.training.source, categories)
        classes = np.concatenate([np.full(len(spaces.stimuli), -1), training_classes])
    else:
        # The labels of imported trials fill gaps in the manifest.
        logged_labels = inputs.trials.by_stimulus.label.reindex(spaces.stimuli.manifest.stimulus)
        logged_classes = pd.Index(categories).get_indexer(logged_labels)
        classes = _get_manifest_classes(spaces.stimuli, categories)
        classes = np.where(classes >= 0, classes, logged_classes)
        classes[~spaces.stimuli.is_untransformed] = -1
    space = spaces.get_training_space(representation)
    for index, category in enumerate(categories):
        identity_count = len(set(space.groups[classes == index]))
        if identity_count < MIN_IDENTITIES_PER_CATEGORY:
            raise UnavailableError(
                f"Pretraining needs {MIN_IDENTITIES_PER_CATEGORY} labelled identities in each"
                f" category, and {category} has {identity_count}."
            )
    return PretrainingData(space, classes, len(categories), inputs.settings.seed)


def _get_manifest_classes(stimuli: StimulusSet, categories: tuple[str, ...]) -> np.ndarray:
    """Return the index in `categories` of each image's label, or −1."""
    return pd.Index(categories).get_indexer(normalize_names(stimuli.manifest.label, categories))


def _predict_held_out(data: PretrainingData, variant_index: int, repeat_index: int) -> np.ndarray:
    """Return images × categories: the centred outputs C of networks trained on other identities."""
    encoding, beta = VARIANTS[variant_index]
    parameters = equations.SustainParameters(beta=beta, d=1.0, tau=encoding.tau)
    outputs = np.zeros((len(data.classes), data.category_count))
    for train_indices, test_indices in data.sample_folds(variant_index, repeat_index):
        codes = data.codes[np.concatenate([train_indices, test_indices])]
        levels, stimuli = encoding.encode_stimuli(
            codes, data.classes[train_indices], data.category_count
        )
        training_count = len(train_indices)
        trace = equations.simulate_learners(
            levels, stimuli, np.arange(len(codes)), training_count, parameters, ACTIVATION_DTYPE
        )
        outputs[test_indices] = np.log(trace.probabilities[training_count:])
    return outputs - outputs.mean(axis=1, keepdims=True)


def train_ensemble(data: PretrainingData, jobs: int | None = 1) -> Ensemble:
    """Cross-validate every variant on the true labels. No response enters the result."""
    is_labelled = data.classes >= 0

    def evaluate_variant(variant_index: int) -> Arrays:
        evidence = np.zeros((len(data.classes), data.category_count))
        label_scores = np.zeros(len(D_GRID))
        for repeat_index in range(REPEAT_COUNT):
            outputs = _predict_held_out(data, variant_index, repeat_index)
            # The output shrinks as the cluster count grows, so it is divided by its RMS.
            evidence += outputs / (np.sqrt(np.mean(outputs**2)) or 1)
            label_scores += score_consistencies(outputs[is_labelled], data.classes[is_labelled])
        return [evidence, label_scores]

    def evaluate_variants() -> Arrays:
        entries = map_in_processes(
            evaluate_variant, range(len(VARIANTS)), "Pretraining SUSTAIN", jobs
        )
        evidence, label_scores = map(np.array, zip(*entries, strict=True))
        return [evidence.sum(axis=0) / ENSEMBLE_SIZE, label_scores]

    evidence, label_scores = load_or_compute("sustain_ensemble", [data.digest], evaluate_variants)
    return Ensemble(evidence, int(label_scores.max(axis=1).argmax()))


class FoldNetwork(NamedTuple):
    """A network that was pretrained, and then followed one subject."""

    model: SubjectNetwork
    stimulus_indices: np.ndarray  # of the pretraining trials, and then of the subject's
    is_held_out: np.ndarray  # for each of the subject's trials


def train_fold_networks(
    data: PretrainingData, variant_index: int, trials: pd.DataFrame
) -> Iterator[FoldNetwork]:
    """Yield a network for each fold. After the pretraining, it learns the responses of `trials`."""
    trial_indices = trials.manifest_index.to_numpy()
    responses = trials.response_index.to_numpy()
    # The trial order names the random stream, so that other subjects cannot affect it.
    for train_indices, test_indices in data.sample_folds(hash_inputs(trial_indices.tolist())):
        indices = np.concatenate([train_indices, trial_indices])
        targets = np.concatenate([data.classes[train_indices], responses])
        model = train_network(
            data.codes[indices], targets, data.category_count, *VARIANTS[variant_index]
        )
        yield FoldNetwork(model, indices, np.isin(trial_indices, test_indices))


def follow_subjects(
    inputs: Inputs, data: PretrainingData, variant_index: int, trials_by_subject: list[pd.DataFrame]
) -> list[SubjectFit]:
    """Predict each trial with the network whose pretraining held out its identity.

    Each subject gets the d that best fits the others, and a single subject gets the default. The
    cluster count and the tunings are those of the first fold's network.
    """

    def follow_subject(subject_index: int) -> Arrays:
        trials = trials_by_subject[subject_index]
        folds = list(train_fold_networks(data, variant_index, trials))
        outputs = np.zeros((len(trials), data.category_count))
        causes = np.zeros(len(trials), np.int64)
        for model, _, is_held_out in folds:
            outputs[is_held_out] = np.log(model.trace.probabilities[-len(trials) :][is_held_out])
            causes[is_held_out] = model.trace.cause[-len(trials) :][is_held_out]
        network = folds[0].model.network
        scores = score_consistencies(outputs, trials.response_index.to_numpy())
        return [scores, outputs, causes, network.cluster_count, network.tunings]

    digest = data.digest
    cache_keys = [
        hash_inputs(digest, trials[["manifest_index", "response_index"]].to_numpy())
        for trials in trials_by_subject
    ]
    entries = map_subjects_cached(
        inputs, "following", cache_keys, follow_subject, "SUSTAIN following subjects"
    )
    total_scores = sum(arrays[0] for arrays in entries)
    encoding, beta = VARIANTS[variant_index]
    fits = []
    for scores, outputs, causes, cluster_count, tunings in entries:
        d = DEFAULT_PARAMETERS.d
        if len(entries) > 1:
            d = float(D_GRID[np.argmax(total_scores - scores)])
        log_probabilities = log_softmax(d * outputs, axis=1)
        fits.append(
            SubjectFit(encoding, beta, d, log_probabilities, causes, cluster_count[0], tunings)
        )
    return fits
