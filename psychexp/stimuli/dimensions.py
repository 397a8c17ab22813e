"""Stimuli that are described by nominal dimensions, such as shape and shade."""

import math

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.stimuli.sets import StimulusSet

MAX_STRUCTURE_SIZE = 32  # the largest image count of a category structure


def is_category_structure(stimuli: StimulusSet) -> bool:
    """Test whether the set is a category structure: a few items that are learned together."""
    return (
        bool(stimuli.metadata.dimensions) and stimuli.is_untransformed.sum() <= MAX_STRUCTURE_SIZE
    )


def encode_dimensions(stimuli: StimulusSet) -> np.ndarray | None:
    """Return integer codes from 0 (images × dimensions), or None if the set has no dimensions.

    Raises:
        UserError: The manifest lacks a dimension's value for some image.
    """
    names = stimuli.metadata.dimensions
    if not names:
        return None
    columns = stimuli.manifest.reindex(columns=list(names), fill_value="")
    if incomplete_names := [name for name in names if (columns[name] == "").any()]:
        raise UserError(
            f"{stimuli.folder}: set.toml has the dimension {format_list(incomplete_names)}, but"
            " manifest.csv does not give every image a value in such a column. Fill it in, or take"
            " it out of `dimensions`."
        )
    return np.column_stack([pd.factorize(columns[name])[0] for name in names])


class Symmetries:
    """The permutations of a set's dimensions and of their values, which preserve its structure."""

    def __init__(self, stimuli: StimulusSet) -> None:
        codes = encode_dimensions(stimuli)
        combination_count = 0 if codes is None else math.prod(codes.max(axis=0) + 1)
        if codes is None or not len(np.unique(codes, axis=0)) == len(codes) == combination_count:
            raise UserError(
                "shuffle_dimensions needs one image for each combination of the `dimensions` in"
                f" set.toml, but there are {len(stimuli)} images and {combination_count}"
                " combinations. Complete the set, or remove that setting from protocol.toml."
            )
        self._codes = codes
        self._stimulus_by_code = dict(
            zip(map(tuple, codes), stimuli.manifest.stimulus, strict=True)
        )

    def sample_symmetry(self, rng: np.random.Generator) -> dict[str, str]:
        """Sample a symmetry, and map each stimulus to the one whose role it takes."""
        value_counts = self._codes.max(axis=0) + 1
        dimension_order = np.arange(len(value_counts))
        # Only dimensions with the same number of values can be exchanged.
        for value_count in np.unique(value_counts):
            has_count = value_counts == value_count
            dimension_order[has_count] = rng.permutation(dimension_order[has_count])
        permuted_columns = [
            rng.permutation(value_counts[dimension])[self._codes[:, dimension]]
            for dimension in dimension_order
        ]
        roles = [self._stimulus_by_code[tuple(code)] for code in np.column_stack(permuted_columns)]
        return dict(zip(self._stimulus_by_code.values(), roles, strict=True))
