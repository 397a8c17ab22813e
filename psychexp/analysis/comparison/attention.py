"""The input of the attention model: each region's evidence for the true label."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from psychexp.analysis.candidates import Candidate
from psychexp.analysis.data.inputs import (
    Inputs,
    cache_by_inputs,
    get_spaces,
    get_training_data,
)
from psychexp.analysis.settings import ATTENTION
from psychexp.files.cache import load_or_compute
from psychexp.models.attention import train_region_rules
from psychexp.seeds import make_rng


class RegionEvidence(NamedTuple):
    """The held-out values of a linear rule in each region."""

    representations: Sequence[str]
    values: np.ndarray  # representations × regions × stimuli

    @classmethod
    def from_codes(
        cls, codes: Mapping[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, seed: int
    ) -> Self:
        """Train the rules on each representation's `codes` (regions × stimuli × components)."""
        all_codes = np.concatenate(list(codes.values()))

        def train_rules() -> list[np.ndarray]:
            return [train_region_rules(all_codes, labels, groups, make_rng(seed, "regions"))]

        (values,) = load_or_compute("region rules", [all_codes, labels, groups, seed], train_rules)
        return cls(list(codes), values.reshape(len(codes), -1, len(labels)))

    @property
    def candidate(self) -> Candidate:
        """The attention model. The link's slope absorbs the scale of both sets of weights."""
        representation_count, region_count, _ = self.values.shape
        parameter_count = (representation_count - 1) + (region_count - 1)
        return Candidate(ATTENTION, " + ".join(self.representations), ATTENTION, parameter_count)


@cache_by_inputs
def get_region_evidence(inputs: Inputs, representations: tuple[str, ...]) -> RegionEvidence | None:
    """Return the evidence, whose first stimuli are the study's, or None if it is not needed."""
    spaces = get_spaces(inputs)
    names = spaces.select_spatial_names(representations)
    if not names or ATTENTION not in (inputs.settings.comparison.models or [ATTENTION]):
        return None
    codes = {name: spaces.get_region_codes(name, with_training_set=True) for name in names}
    space, labels = get_training_data(inputs, names[0])
    return RegionEvidence.from_codes(codes, labels, space.groups, inputs.settings.seed)
