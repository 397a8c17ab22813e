"""SUSTAIN (Love, Medin & Gureckis, 2004): the only implementation of its equations.

A stimulus is a row with one value for each dimension: a real number if continuous, a code from
0 if nominal, NaN if missing. The category label is the last dimension. A nominal dimension has a
one-hot unit for each of its values, and a continuous dimension has one unit.

Equation numbers are the paper's, as quoted in the source of catlearn's slpSUSTAIN, and for 10 and
11 in SUSTAIN_fx.R of github.com/pseiti/PhD-project-DK. Equation 5 is also equation 1 of
Carmantini et al. (2014). Dimensions are indexed by i, clusters by j, and units by k or u.

    x    the stimulus, as each dimension's `active_units` (−1 if missing) and their `inputs`
    z    the queried dimension, whose units are `queried_units`
    p    the clusters' positions, units × clusters
    w    the weights from the clusters to the output units, units × clusters
    λᵢ   the tuning of a dimension's receptive fields, in `tunings`
    μᵢⱼ  the distance between the stimulus and a cluster on a dimension
    Aⱼ   a cluster's activation
    H    the winning cluster's output after lateral inhibition, `h`
    Cₖ   the activation of an output unit, and tₖ its target

`SustainParameters` defines r, β, d, η and τ. The kernels are in one file because Numba's cache
does not detect changes in other files.
"""

from typing import NamedTuple

import numpy as np

from psychexp.compiled import (
    logarithm,
    negative_exp,
    negative_exp_float32,
    ordered_inlined,
    ordered_kernel,
)

Array = np.ndarray
UnitRange = tuple[int, int]  # the start and stop of a dimension's units

TIE_TOLERANCE = 1e-13  # activations that differ by less are equal
# The causes of recruitment, and their indices.
RECRUITMENT_CAUSES = ("", "first", "error", "dissimilar")
CAUSE_NONE = 0
CAUSE_FIRST = 1
CAUSE_ERROR = 2
CAUSE_DISSIMILAR = 3


class SustainParameters(NamedTuple):
    """SUSTAIN's parameters. The defaults are the 2004 paper's fit to all studies.

    `r` is the attentional focus, `beta` the cluster competition, `d` the decision consistency,
    `eta` the learning rate and `tau` the recruitment threshold. Setting a flag to False removes
    that mechanism.
    """

    r: float = 2.844642
    beta: float = 2.386305
    d: float = 12.0
    eta: float = 0.09361126
    tau: float = 0.0
    attention: bool = True
    movement: bool = True
    inhibition: bool = True
    error_recruitment: bool = True
    weight_learning: bool = True


class Network(NamedTuple):
    """The state of a learner. Learning changes the last four arrays in place."""

    levels: np.ndarray  # each dimension's number of nominal values, or 0 if continuous
    unit_offsets: np.ndarray  # each dimension's first unit, followed by the number of units
    positions: np.ndarray  # units × capacity
    weights: np.ndarray  # units × capacity
    tunings: np.ndarray  # of each dimension
    cluster_count: np.ndarray  # one element: the number of clusters


class Trace(NamedTuple):
    """One row for each trial.

    All fields except `cause` and `updated_cluster` are recorded before the learning update.
    """

    probabilities: np.ndarray  # of each value of the queried dimension
    winner: np.ndarray  # a cluster index, or −1 while there is no cluster
    activation: np.ndarray  # the winner's A
    output: np.ndarray  # the winner's H
    cause: np.ndarray  # of recruitment, as an index into RECRUITMENT_CAUSES
    updated_cluster: np.ndarray  # the index of the cluster that learned, or −1 on a test trial


def create_network(levels: np.ndarray, capacity: int, dtype: type = np.float64) -> Network:
    """Return an empty network for up to `capacity` clusters.

    `dtype` is that of the positions and activations.
    """
    unit_offsets = np.zeros(len(levels) + 1, np.int64)
    np.maximum(levels, 1).cumsum(out=unit_offsets[1:])
    shape = (unit_offsets[-1], capacity)
    return Network(
        levels=levels,
        unit_offsets=unit_offsets,
        positions=np.zeros(shape, dtype),
        weights=np.zeros(shape),
        tunings=np.ones(len(levels)),
        cluster_count=np.zeros(1, np.int64),
    )


def run_trials(
    network: Network,
    stimuli: np.ndarray,
    orders: np.ndarray,
    training_count: int,
    parameters: SustainParameters,
    query: int = -1,
) -> Trace:
    """Present `stimuli[order]`, and learn from the first `training_count` trials only.

    `orders` is one order, or orders × trials. `network` is changed in place, and is emptied before
    each order after the first. `query` is z. The trace's leading axes are those of `orders`.
    """
    query %= len(network.levels)
    trial_count = orders.size
    trace = Trace(
        probabilities=np.empty((trial_count, network.levels[query])),
        winner=np.empty(trial_count, np.int64),
        activation=np.empty(trial_count),
        output=np.empty(trial_count),
        cause=np.zeros(trial_count, np.int64),
        updated_cluster=np.full(trial_count, -1),
    )
    # Each argument has one type, so that the kernel is compiled once. Numba dispatches on built-in
    # tuples faster than on named tuples.
    _run_orders(
        tuple(network),
        np.array(stimuli, float, order="C"),
        np.array(orders, np.int64, order="C").reshape(-1, orders.shape[-1]),
        training_count,
        np.array(parameters, dtype=float),
        query,
        tuple(trace),
    )
    return Trace(*(field.reshape(orders.shape + field.shape[1:]) for field in trace))


def predict_sequence(
    levels: np.ndarray,
    stimuli: np.ndarray,
    has_feedback: np.ndarray,
    parameters: SustainParameters,
    dtype: type = np.float64,
) -> np.ndarray:
    """Return trials × labels: the choice probabilities of an untrained learner who sees `stimuli`.

    Each is from before that trial's feedback. A trial without `has_feedback` changes nothing.
    """
    network = create_network(levels, len(stimuli), dtype)
    run_starts = np.flatnonzero(has_feedback[1:] != has_feedback[:-1]) + 1
    probabilities = []
    for indices in np.split(np.arange(len(stimuli)), run_starts):
        training_count = len(indices) if has_feedback[indices[0]] else 0
        trace = run_trials(network, stimuli, indices, training_count, parameters)
        probabilities.append(trace.probabilities)
    return np.vstack(probabilities)


def simulate_learners(
    levels: np.ndarray,
    stimuli: np.ndarray,
    orders: np.ndarray,
    training_count: int,
    parameters: SustainParameters,
    dtype: type = np.float64,
) -> Trace:
    """Return the trace of an untrained learner for each of the `orders`, with the label queried.

    `dtype` is the floating-point precision of the simulation.
    """
    network = create_network(levels, training_count, dtype)
    return run_trials(network, stimuli, orders, training_count, parameters)


@ordered_kernel
def _run_orders(
    network: tuple,
    stimuli: np.ndarray,
    orders: np.ndarray,
    training_count: int,
    parameters: np.ndarray,
    z: int,
    trace: tuple,
) -> None:
    """Run every trial of `orders` (orders × trials), and fill the flattened `trace`."""
    (
        r,
        beta,
        d,
        eta,
        tau,
        has_attention,
        has_movement,
        has_inhibition,
        has_error_recruitment,
        has_weight_learning,
    ) = parameters
    levels, unit_offsets, p, w, tunings, stored_cluster_count = network
    probabilities, winners, winner_activations, winner_outputs, causes, updated_clusters = trace
    queried_units = (unit_offsets[z], unit_offsets[z + 1])
    activations = np.zeros(p.shape[1] + 1, p.dtype)
    attention = np.zeros(len(levels))
    active_units = np.zeros(len(levels), np.int64)
    inputs = np.zeros(len(levels))
    for order_index in range(len(orders)):
        if order_index:
            stored_cluster_count[0] = 0
            for i in range(len(levels)):
                tunings[i] = 1.0
        for trial_index in range(orders.shape[1]):
            row = order_index * orders.shape[1] + trial_index
            cluster_count = stored_cluster_count[0]

            # Respond: equations 4 to 8.
            x = stimuli[orders[order_index, trial_index]]
            _encode_stimulus(x, levels, unit_offsets, active_units, inputs)
            _fill_attention(tunings, r, active_units, z, attention)
            _fill_activations(
                p, cluster_count, tunings, attention, active_units, inputs, activations
            )
            winner, winner_activation = _find_winner(activations, cluster_count)
            inhibition = 0.0
            if has_inhibition and winner_activation > 0:
                inhibition = _compute_inhibition(activations, cluster_count, winner, beta)
            h = _cluster_output(winner_activation, inhibition)
            _fill_choice_probabilities(w, queried_units, winner, h, d, probabilities[row])
            winners[row] = winner
            winner_activations[row] = winner_activation
            winner_outputs[row] = h
            if trial_index >= training_count:
                continue

            # Recruit: equations 10 and 11.
            correct_unit = active_units[z]
            cause = CAUSE_NONE
            if cluster_count == 0:
                cause = CAUSE_FIRST
            elif _is_dissimilar(winner_activation, tau):
                cause = CAUSE_DISSIMILAR
            if (
                cluster_count
                and has_error_recruitment
                and correct_unit >= 0
                and _is_error(p, queried_units, winner, correct_unit)
            ):
                cause = CAUSE_ERROR
            if cause:
                _recruit_cluster(p, w, cluster_count, levels, unit_offsets, active_units, inputs)
                # The new cluster has A = 1, so it wins, and all the old clusters inhibit it.
                winner = cluster_count
                h = _cluster_output(1.0, 1 + inhibition * winner_activation**beta)
                stored_cluster_count[0] = cluster_count + 1
            causes[row] = cause
            updated_clusters[row] = winner

            # Learn: equations 12 to 14.
            if has_weight_learning and correct_unit >= 0:
                _update_weights(w, queried_units, winner, h, correct_unit, eta)
            if has_attention:
                _update_tunings(tunings, p, winner, active_units, inputs, eta)
            if has_movement:
                _update_position(p, winner, unit_offsets, active_units, inputs, eta)


@ordered_inlined
def _encode_stimulus(
    x: Array, levels: Array, unit_offsets: Array, active_units: Array, inputs: Array
) -> None:
    """Fill `active_units` and `inputs` for the stimulus `x`."""
    for i in range(len(levels)):
        if np.isnan(x[i]):
            active_units[i] = -1
        else:
            active_units[i] = unit_offsets[i] + (int(x[i]) if levels[i] else 0)
        inputs[i] = 1.0 if levels[i] else x[i]


@ordered_inlined
def _distance(x: float, position: float) -> float:
    """Return μ (equation 4): ½ Σₖ |xₖ − pₖ| on a nominal dimension, |x − p| on a continuous one.

    A nominal dimension's units sum to 1, so its μ is also |x − p|, on the one active unit.
    """
    return abs(x - position)


@ordered_inlined
def _fill_attention(
    tunings: Array, r: float, active_units: Array, z: int, attention: Array
) -> None:
    """Fill `attention` with λᵢʳ / Σ λʳ of equation 5. Dimension z and missing dimensions get 0."""
    max_tuning = 0.0
    total = 0.0
    for i in range(len(active_units)):
        if i != z and active_units[i] >= 0:
            max_tuning = max(max_tuning, tunings[i])
    for i in range(len(active_units)):
        # λ grows without bound, so compute (λ / max λ)ʳ.
        inverse_ratio = max(max_tuning / max(tunings[i], 1e-200), 1.0)
        attention[i] = negative_exp(r * logarithm(inverse_ratio))
    for i in range(len(active_units)):
        is_attended = i != z and active_units[i] >= 0
        attention[i] *= is_attended
        total += attention[i]
    for i in range(len(active_units)):
        attention[i] /= total if total else 1.0


@ordered_inlined
def _fill_activations(
    p: Array,
    cluster_count: int,
    tunings: Array,
    attention: Array,
    active_units: Array,
    inputs: Array,
    activations: Array,
) -> None:
    """Fill `activations` with Aⱼ = Σᵢ λᵢʳ exp(−λᵢμᵢⱼ) / Σᵢ λᵢʳ (equation 5)."""
    # Round up to a multiple of 8, since whole SIMD vectors are faster than a remainder loop.
    padded_count = min((cluster_count + 7) & -8, p.shape[1])
    float_type = p.dtype.type
    is_float32 = p.itemsize == 4
    for j in range(padded_count):
        activations[j] = 0.0
    for i in range(len(active_units)):
        if attention[i] > 0:
            weight = float_type(attention[i])
            tuning = float_type(tunings[i])
            x = float_type(inputs[i])
            u = np.uint64(active_units[i])
            if is_float32:
                for j in range(padded_count):
                    scaled_distance = np.float32(tuning * _distance(x, p[u, j]))
                    activations[j] += weight * negative_exp_float32(scaled_distance)
            else:
                for j in range(padded_count):
                    activations[j] += weight * negative_exp(tuning * _distance(x, p[u, j]))


@ordered_inlined
def _find_winner(activations: Array, cluster_count: int) -> tuple[int, float]:
    """Return the index of the most active cluster (−1 if there is none) and its activation A.

    Among clusters with equal activations, the lowest index is returned.
    """
    winner = -1
    winner_activation = 0.0
    for j in range(cluster_count):
        if winner < 0 or activations[j] > winner_activation + TIE_TOLERANCE:
            winner = j
            winner_activation = activations[j]
    return winner, winner_activation


@ordered_inlined
def _compute_inhibition(activations: Array, cluster_count: int, winner: int, beta: float) -> float:
    """Return Σⱼ Aⱼ^β / A^β of equation 6, where A is `activations[winner]`.

    `activations` is overwritten.
    """
    winner_activation = activations[winner]
    total = 0.0
    for j in range(min((cluster_count + 3) & -4, len(activations))):
        # The floor of 1e-305 avoids division by an activation of 0.
        inverse_ratio = max(winner_activation / max(activations[j], 1e-305), 1.0)
        activations[j] = negative_exp(beta * logarithm(inverse_ratio))
    for j in range(cluster_count):
        total += activations[j]
    return total


@ordered_inlined
def _cluster_output(activation: float, inhibition: float) -> float:
    """Return the winner's H = A · A^β / Σⱼ Aⱼ^β (equation 6), or A if `inhibition` is 0.

    The other clusters output 0.
    """
    return activation / inhibition if inhibition else activation


@ordered_inlined
def _unit_output(weight: float, h: float) -> float:
    """Return Cₖ = Σⱼ wⱼₖHⱼ (equation 7), in which only the winner's term is not 0."""
    return weight * h


@ordered_inlined
def _fill_choice_probabilities(
    w: Array, queried_units: UnitRange, winner: int, h: float, d: float, probabilities: Array
) -> None:
    """Fill `probabilities` with P(k) = exp(d Cₖ) / Σₗ exp(d Cₗ) (equation 8)."""
    max_logit = -np.inf
    total = 0.0
    for k in range(len(probabilities)):
        logit = d * _unit_output(w[queried_units[0] + k, winner], h) if winner >= 0 else 0.0
        probabilities[k] = logit
        max_logit = max(max_logit, logit)
    for k in range(len(probabilities)):
        probabilities[k] = negative_exp(max_logit - probabilities[k])
        total += probabilities[k]
    for k in range(len(probabilities)):
        probabilities[k] /= total


@ordered_inlined
def _humble_teacher(output: float, is_correct_unit: bool) -> float:
    """Return the target t (equation 9): max(C, 1) for the correct unit, and otherwise min(C, 0)."""
    return max(output, 1.0) if is_correct_unit else min(output, 0.0)


@ordered_inlined
def _is_error(p: Array, queried_units: UnitRange, winner: int, correct_unit: int) -> bool:
    """Return whether to recruit on an error (equation 10).

    The test uses the winner's position on the queried dimension, and not the output units.
    """
    is_error = False
    for u in range(*queried_units):
        is_error |= p[u, winner] > p[correct_unit, winner]
    return is_error


@ordered_inlined
def _is_dissimilar(activation: float, tau: float) -> bool:
    """Return whether to recruit because A < τ (equation 11), here with or without supervision."""
    return activation < tau


@ordered_inlined
def _recruit_cluster(
    p: Array,
    w: Array,
    new_cluster: int,
    levels: Array,
    unit_offsets: Array,
    active_units: Array,
    inputs: Array,
) -> None:
    """Centre `new_cluster` on the stimulus, with zero weights.

    On a missing dimension the position is uniform if nominal, and 0.5 if continuous.
    """
    for i in range(len(active_units)):
        default_position = 1 / levels[i] if levels[i] else 0.5
        for u in range(unit_offsets[i], unit_offsets[i + 1]):
            if active_units[i] < 0:
                p[u, new_cluster] = default_position
            else:
                p[u, new_cluster] = inputs[i] * (u == active_units[i])
            w[u, new_cluster] = 0.0


@ordered_inlined
def _update_position(
    p: Array, winner: int, unit_offsets: Array, active_units: Array, inputs: Array, eta: float
) -> None:
    """Apply Δp = η (x − p) to the winner (equation 12)."""
    for i in range(len(active_units)):
        if active_units[i] >= 0:
            for u in range(unit_offsets[i], unit_offsets[i + 1]):
                x = inputs[i] * (u == active_units[i])
                p[u, winner] += eta * (x - p[u, winner])


@ordered_inlined
def _update_tunings(
    tunings: Array, p: Array, winner: int, active_units: Array, inputs: Array, eta: float
) -> None:
    """Apply Δλ = η exp(−λμ) (1 − λμ) (equation 13), with μ from before the winner moves."""
    for i in range(len(active_units)):
        if active_units[i] >= 0:
            scaled_distance = tunings[i] * _distance(inputs[i], p[active_units[i], winner])
            tunings[i] += eta * negative_exp(scaled_distance) * (1 - scaled_distance)


@ordered_inlined
def _update_weights(
    w: Array, queried_units: UnitRange, winner: int, h: float, correct_unit: int, eta: float
) -> None:
    """Apply Δw = η (t − C) H to the winner's weights to the queried units (equation 14)."""
    for u in range(*queried_units):
        output = _unit_output(w[u, winner], h)
        target = _humble_teacher(output, u == correct_unit)
        w[u, winner] += eta * (target - output) * h
