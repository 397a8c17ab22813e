"""Train a SUSTAIN network on each subject's trial sequence."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from psychexp.analysis.data.inputs import Inputs, map_subjects_cached
from psychexp.files.cache import Arrays, hash_inputs
from psychexp.models.space import StimulusSpace
from psychexp.models.sustain import equations
from psychexp.models.sustain.continuous import (
    ACTIVATION_DTYPE,
    DEFAULT_ENCODING,
    ENCODING_GRID,
    Encoding,
)

DEFAULT_PARAMETERS = equations.SustainParameters()
# With many clusters the default β leaves the winner almost no output, so a high β is tried too.
VARIANTS = [
    (encoding, beta) for encoding in ENCODING_GRID for beta in (DEFAULT_PARAMETERS.beta, 20.0)
]
D_GRID = DEFAULT_PARAMETERS.d * 2.0 ** np.arange(-2, 5)
MAX_COMPONENT_COUNT = max(encoding.component_count for encoding in ENCODING_GRID)


class SubjectFit(NamedTuple):
    """The predictions for one subject's trials, their hyperparameters and the final state."""

    encoding: Encoding
    beta: float
    d: float
    log_probabilities: np.ndarray  # trials × categories, before learning from each trial
    causes: np.ndarray  # of recruitment on each trial, as in `equations.Trace`
    cluster_count: int
    tunings: np.ndarray  # of each component, and then of the label


class SubjectNetwork(NamedTuple):
    """A trained network with its hyperparameters, and the trace of its predictions."""

    encoding: Encoding
    beta: float  # cluster competition
    d: float  # decision consistency
    network: equations.Network
    trace: equations.Trace  # for d = 1, since d does not affect learning

    def get_fit(self) -> SubjectFit:
        """Return the predictions and the final state."""
        return SubjectFit(
            self.encoding,
            self.beta,
            self.d,
            log_softmax(self.d * np.log(self.trace.probabilities), axis=1),
            self.trace.cause,
            self.network.cluster_count[0],
            self.network.tunings,
        )

    @property
    def parameters(self) -> equations.SustainParameters:
        """The parameters of the model."""
        return equations.SustainParameters(beta=self.beta, d=self.d, tau=self.encoding.tau)


def train_network(
    codes: np.ndarray,
    targets: np.ndarray,
    category_count: int,
    encoding: Encoding,
    beta: float,
    d: float = 1,
) -> SubjectNetwork:
    """Train on `codes` (trials × components) in order. `targets` are category indices."""
    level_counts, stimuli = encoding.encode_stimuli(codes, targets, category_count)
    trial_count = len(codes)
    network = equations.create_network(level_counts, trial_count, ACTIVATION_DTYPE)
    parameters = equations.SustainParameters(beta=beta, d=1.0, tau=encoding.tau)
    trace = equations.run_trials(network, stimuli, np.arange(trial_count), trial_count, parameters)
    return SubjectNetwork(encoding, beta, d, network, trace)


def score_consistencies(outputs: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of the category indices `choices` for each d in `D_GRID`.

    `outputs` is trials × categories, and has the logits for d = 1.
    """
    # Categories × trials. The margins are small enough that exp cannot overflow.
    margins = np.ascontiguousarray(outputs.T) - outputs[np.arange(len(choices)), choices]
    return -np.log(np.exp(D_GRID[:, None, None] * margins).sum(axis=1)).sum(axis=1)


def train_subject_networks(
    inputs: Inputs, space: StimulusSpace, trials_by_subject: list[pd.DataFrame]
) -> list[SubjectNetwork]:
    """Return a network for each subject, with the hyperparameters that best fit the others.

    Each table has the columns `manifest_index`, `target` and `response_index`. A single subject
    gets the default hyperparameters.
    """
    codes = space.codes[:, :MAX_COMPONENT_COUNT]
    category_count = len(inputs.trials.categories)
    sequences = [
        (codes[trials.manifest_index], trials.target.to_numpy(), category_count)
        for trials in trials_by_subject
    ]
    if len(sequences) == 1:
        return [
            train_network(
                *sequences[0], DEFAULT_ENCODING, DEFAULT_PARAMETERS.beta, DEFAULT_PARAMETERS.d
            )
        ]

    def score_hyperparameters(subject_index: int) -> Arrays:
        """Return the log-likelihood of the subject's choices, as `VARIANTS` × `D_GRID`."""
        sequence = sequences[subject_index]
        responses = trials_by_subject[subject_index].response_index.to_numpy()
        traces = [train_network(*sequence, *variant).trace for variant in VARIANTS]
        scores = [score_consistencies(np.log(trace.probabilities), responses) for trace in traces]
        return [np.array(scores)]

    cache_keys = [
        hash_inputs(*sequence, trials.response_index.to_numpy())
        for sequence, trials in zip(sequences, trials_by_subject, strict=True)
    ]
    entries = map_subjects_cached(
        inputs, "following", cache_keys, score_hyperparameters, "SUSTAIN following subjects"
    )
    log_likelihoods = np.array([arrays[0] for arrays in entries])
    leave_one_out_totals = log_likelihoods.sum(axis=0) - log_likelihoods

    networks = []
    for sequence, totals in zip(sequences, leave_one_out_totals, strict=True):
        variant_index, d_index = np.unravel_index(totals.argmax(), totals.shape)
        networks.append(train_network(*sequence, *VARIANTS[variant_index], float(D_GRID[d_index])))
    return networks
