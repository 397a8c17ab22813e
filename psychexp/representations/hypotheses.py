"""Held-out decision values of rules trained on the true labels, for the analysis and schedules."""

from collections.abc import Sequence
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from psychexp.files.cache import load_or_compute, use_cache
from psychexp.files.model_cache import get_cache_directory
from psychexp.models.registry import select_rules
from psychexp.models.rule import Rule, train_with_cache
from psychexp.models.space import StimulusSpace, get_space_variants
from psychexp.models.validation import make_splits, predict_with_tuned_rules, tune_slow_rules
from psychexp.parallel import map_in_processes, map_in_threads
from psychexp.representations.spaces import Spaces
from psychexp.seeds import make_rng
from psychexp.stats.summaries import divide_or_nan
from psychexp.stimuli.sets import StimulusSet

# The subjects' amount of training is unknown, so each rule trains on 50% and on 90% of the stimuli.
FOLD_COUNTS = (2, 10)
# The training sets of a block share the tunings of a slow rule. For the boundary rules, sharing
# would add enough noise to hide a minority of subjects who use one.
FITS_PER_BLOCK = 10
TUNINGS_PER_BLOCK = 2


class _Variant(NamedTuple):
    """One way of training the rules: repeated cross-validation in one space."""

    space: StimulusSpace
    fold_count: int
    repeat_count: int


def train_hypotheses(
    rules: Sequence[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    seed: int = 0,
    repeat_count: int | None = None,
    jobs: int | None = None,
) -> tuple[np.ndarray, ...]:
    """Cross-validate `rules` on `labels`, with the same folds for all rules and spaces.

    `repeat_count` is the number of repeats. By default it decreases with the number of stimuli.

    Returns:
        The mean held-out decision values (variants × rules × stimuli), the values in each repeat
        with two folds (repeats × rules × stimuli), and the fold that held each stimulus out in
        those repeats, as −1 or +1 (repeats × stimuli).
    """
    repeat_count = repeat_count or _get_default_repeat_count(labels)

    def train_rules() -> tuple[np.ndarray, ...]:
        return _train_variants(rules, space, labels, seed, repeat_count, jobs)

    cache_inputs = [space.digest, labels, seed, repeat_count]
    return tuple(train_with_cache("hypotheses", rules, cache_inputs, train_rules))


def load_or_train_hypotheses(
    stimuli: StimulusSet, labels: np.ndarray, models: Sequence[str], representations: Sequence[str]
) -> list[np.ndarray]:
    """Return the default analysis's values (variants × rules × stimuli) for each representation.

    They are computed once for a stimulus set, and stored in the user's cache.
    """
    spaces = Spaces(stimuli)
    repeat_count = _get_default_repeat_count(labels)

    def train_in_space(name: str) -> np.ndarray:
        """Return the mean held-out decision values of `models` in the representation `name`."""
        space, training_labels = spaces.get_training_data(name, labels)
        mean_values, _, _ = _train_variants(
            select_rules(models),
            space,
            training_labels,
            seed=0,
            repeat_count=repeat_count,
            jobs=None,
        )
        return mean_values

    def train_rules() -> list[np.ndarray]:
        with threadpool_limits(1):  # one BLAS thread makes the values reproducible
            return [train_in_space(name) for name in representations]

    with use_cache(get_cache_directory() / "schedules", prune_unused=False):
        cache_inputs = [spaces.digest, labels, list(models), list(representations)]
        return list(load_or_compute("informative", cache_inputs, train_rules))


def _get_default_repeat_count(labels: np.ndarray) -> int:
    """Return the number of repeats that gives about 10,000 held-out values, from 5 to 50."""
    return int(np.clip(10_000 // len(labels), 5, 50))


def _list_variants(space: StimulusSpace, repeat_count: int) -> list[_Variant]:
    """Give every fold count the same number of fits, and the space's other versions fewer."""
    variants = [
        _Variant(space, fold_count, max(2 * repeat_count // fold_count, 1))
        for fold_count in FOLD_COUNTS
    ]
    for version in get_space_variants(space):
        variants.append(_Variant(version, FOLD_COUNTS[-1], max(repeat_count // 12, 1)))
    return variants


def _train_variants(
    rules: Sequence[Rule],
    space: StimulusSpace,
    labels: np.ndarray,
    seed: int,
    repeat_count: int,
    jobs: int | None,
) -> tuple[np.ndarray, ...]:
    """Compute the result of `train_hypotheses`, without the cache."""
    variants = _list_variants(space, repeat_count)

    def fit_block(task: tuple[_Variant, range]) -> list[tuple[np.ndarray, np.ndarray]]:
        return _fit_repeats(rules, labels, seed, *task)

    tasks = [(variant, block) for variant in variants for block in _list_blocks(variant)]
    map_tasks = map_in_threads if any(rule.is_custom for rule in rules) else map_in_processes
    # One short task runs first and then the longest, so that the workers finish together.
    scheduled_tasks = [tasks[0], *reversed(tasks[1:])]
    scheduled_results = map_tasks(fit_block, scheduled_tasks, "Training the rules", jobs)
    results = list(chain(scheduled_results[0], *reversed(scheduled_results[1:])))

    all_values = np.array([values for values, _ in results])
    fold_signs = np.array([signs for _, signs in results])
    boundaries = np.cumsum([variant.repeat_count for variant in variants])[:-1]
    values_by_variant = np.split(all_values, boundaries)
    mean_values = np.nan_to_num([_average_repeats(values) for values in values_by_variant])
    two_fold_values = np.where(np.isnan(values_by_variant[0]), mean_values[0], values_by_variant[0])
    return mean_values, two_fold_values, fold_signs[:repeat_count]


def _list_blocks(variant: _Variant) -> list[range]:
    """Divide the repeats of `variant` into blocks of about `FITS_PER_BLOCK` training sets."""
    repeats = range(variant.repeat_count)
    block_size = max(FITS_PER_BLOCK // variant.fold_count, 1)
    return [repeats[start : start + block_size] for start in repeats[::block_size]]


def _fit_repeats(
    rules: Sequence[Rule], labels: np.ndarray, seed: int, variant: _Variant, repeat_indices: range
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each repeat's held-out values (rules × stimuli), and the sign of each one's fold.

    A rule that is slow to tune is tuned on the first `TUNINGS_PER_BLOCK` training sets, and the
    others reuse those hyperparameters in turn.
    """
    space = variant.space
    rngs = [make_rng(seed, "hypotheses", variant.fold_count, index) for index in repeat_indices]
    partitions = [make_splits(labels, space.groups, variant.fold_count, rng) for rng in rngs]
    tuning_rng = make_rng(seed, "tuning", variant.fold_count, repeat_indices[0])
    tuned_rules = cycle(
        tune_slow_rules(rules, space, labels, train_indices, tuning_rng)
        for train_indices, _ in partitions[0][:TUNINGS_PER_BLOCK]
    )
    results = []
    for folds, rng in zip(partitions, rngs, strict=True):
        values = predict_with_tuned_rules(tuned_rules, space, labels, folds, rng)
        fold_signs = np.ones(len(labels))
        fold_signs[folds[0][1]] = -1
        results.append((values, fold_signs))
    return results


def _average_repeats(values: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis, ignoring NaN."""
    return divide_or_nan(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))
