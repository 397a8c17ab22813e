"""Apply the effects under `[simulated]` to an observer, in the units in which they are measured."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from psychexp.errors import UserError
from psychexp.observers.observer import DecisionStage
from psychexp.protocol.settings.effects import EFFECT_MEASURES, select_conditions_without_effects
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.transformed_set import TransformedStimulusSet
from psychexp.protocol.trial import Trial
from psychexp.rendering.transforms import ImageTransform
from psychexp.stimuli.sets import StimulusSet

_SHIFT_GRID = np.linspace(-6, 6, 61)  # in SDs of the decision variable
_LABEL_SIGNS = (0, 1, -1)  # in this order, an array can be indexed by the sign
_MIN_RATE = 1e-9  # keeps z scores finite

ContinuumLevels = tuple[np.ndarray, np.ndarray]  # a continuum's stimulus indices, and their levels


class ConditionEffect(NamedTuple):
    """The effect of one combination of conditions on one observer."""

    first_row: int  # of the stimuli under the transform that the observer sees
    stimulus_shifts: np.ndarray  # added to the evidence, by stimulus index
    label_shifts: np.ndarray  # also added, by the sign of the label
    delay_s: float  # added to the reaction time

    def get_evidence_shift(
        self, stimulus_index: int | np.ndarray, sign: int | np.ndarray
    ) -> np.ndarray:
        """Return the amount added to the evidence, for one trial or for arrays of trials."""
        return self.stimulus_shifts[stimulus_index] + self.label_shifts[sign]


class EffectSpecification(NamedTuple):
    """A study's simulated effects and the layout of its stimuli, which all its observers share."""

    protocol: ProtocolSettings
    stimulus_count: int  # without the transformed copies
    first_rows: dict[ImageTransform, int]  # of each transform's copy of the stimuli
    continua: Sequence[ContinuumLevels]

    @classmethod
    def from_protocol(
        cls, protocol: ProtocolSettings, stimuli: StimulusSet
    ) -> "EffectSpecification":
        """Build the specification. Raise `UserError` for an effect that cannot be measured."""
        manifest = stimuli.manifest[stimuli.is_untransformed]
        continua = find_continua(manifest)
        has_labels = (manifest.label != "").any() or protocol.has_label_factor
        _validate_effects(protocol, bool(continua), has_labels)
        return cls(protocol, len(manifest), index_transforms(stimuli), continua)

    def get_label_signs(self, labels: Iterable[str]) -> np.ndarray:
        """Return −1 for each label of the first category, +1 for the second, and 0 for others."""
        first_category, second_category = self.protocol.categories
        signs = {first_category: -1, second_category: 1}
        return np.array([signs.get(label, 0) for label in labels], int)

    def broadcast_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` with each stimulus's label copied to its transformed rows.

        Feedback teaches an image's label under whichever transform it was shown.
        """
        tiled_labels = np.tile(labels[: self.stimulus_count], len(self.first_rows))
        return np.concatenate([tiled_labels, labels[len(tiled_labels) :]])


def index_transforms(stimuli: StimulusSet) -> dict[ImageTransform, int]:
    """Return the first row of each transform's copy of the images in `stimuli`."""
    if not isinstance(stimuli, TransformedStimulusSet):
        return {ImageTransform(): 0}
    image_count = len(stimuli.source)
    return {transform: index * image_count for index, transform in enumerate(stimuli.transforms)}


def find_continua(manifest: pd.DataFrame) -> list[ContinuumLevels]:
    """Return each continuum of `manifest` that has more than one level."""
    if "continuum" not in manifest:
        return []
    continua = []
    for _, rows in manifest[manifest.continuum != ""].groupby("continuum"):
        levels = rows.level.to_numpy(float)
        if np.ptp(levels):
            continua.append((rows.index.to_numpy(), levels))
    return continua


def _validate_effects(protocol: ProtocolSettings, has_continuum: bool, has_labels: bool) -> None:
    """Raise `UserError` if a simulated effect needs a continuum or labels that the stimuli lack."""
    missing_inputs = {}  # setting → what the stimuli lack for it
    if not has_continuum:
        missing_inputs["threshold"] = "continuum"
    if not has_labels:
        missing_inputs["d_prime"] = "true labels"
    for factor, level_effects in protocol.simulated.items():
        for level, effect in level_effects.items():
            for setting in effect.nonzero_sizes:
                if setting in missing_inputs:
                    raise UserError(
                        f"protocol.toml: [simulated.{factor}.{level}] states {setting}, but the"
                        f" images have no {missing_inputs[setting]}. State another effect."
                    )


def get_observed_transform(
    protocol: ProtocolSettings, phase: ProtocolSettings, conditions: Mapping[str, str]
) -> ImageTransform:
    """Return the transform under which simulated observers see a trial of `phase`.

    A level with a simulated effect acts through that alone, and does not transform the image.
    """
    return phase.get_image_transform(
        select_conditions_without_effects(protocol.simulated, conditions)
    )


def get_observed_transforms(protocol: ProtocolSettings) -> set[ImageTransform]:
    """Return the transforms under which simulated observers see the images."""
    return {
        get_observed_transform(protocol, phase, conditions)
        for phase in protocol.phase_protocols.values()
        for conditions in phase.all_conditions
    }


class InjectedEffects:
    """One observer's effect sizes, and the shifts of evidence and RT that produce them.

    Lapses and the variance between stimuli would shrink an effect that was simply added to the
    evidence, and a change of d′ would also change the criterion and RT. So each shift is solved for
    on the planned trials.
    """

    def __init__(
        self,
        specification: EffectSpecification,
        stage: DecisionStage,
        evidence: np.ndarray,
        planned_indices: np.ndarray,
        planned_signs: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`evidence` has an entry for each row of the transformed stimulus set.

        `planned_indices` and `planned_signs` have each planned trial's stimulus and label.
        """
        self._specification = specification
        self._stage = stage
        self._evidence = evidence
        self._planned_indices = planned_indices
        self._planned_signs = planned_signs
        self._effect_cache: dict[tuple, ConditionEffect] = {}
        self._effect_sizes = {
            (factor, level): {
                setting: rng.normal(mean, sd)
                for setting, (mean, sd) in effect.nonzero_sizes.items()
            }
            for factor, level_effects in specification.protocol.simulated.items()
            for level, effect in level_effects.items()
        }

    def get_trial_effect(self, trial: Trial, stimulus_index: int) -> tuple[int, float, float]:
        """Return the row of the observed image, the shift of its evidence, and the delay in s."""
        effect = self.get_condition_effect(trial.conditions)
        sign = self._specification.get_label_signs([trial.label])[0]
        shift = float(effect.get_evidence_shift(stimulus_index, sign))
        return effect.first_row + stimulus_index, shift, effect.delay_s

    def get_condition_effect(self, conditions: Mapping[str, str]) -> ConditionEffect:
        """Return the effect of `conditions`, which is solved for on first use."""
        key = tuple(conditions.items())
        if key not in self._effect_cache:
            self._effect_cache[key] = self._solve_effect(conditions)
        return self._effect_cache[key]

    def _solve_effect(self, conditions: Mapping[str, str]) -> ConditionEffect:
        """Return the evidence shifts and RT delay that produce the effects of `conditions`."""
        specification = self._specification
        protocol = specification.protocol
        transform = get_observed_transform(protocol, protocol, conditions)
        first_row = specification.first_rows[transform]
        level_sizes = [self._effect_sizes.get(condition, {}) for condition in conditions.items()]
        if not any(level_sizes):
            no_shifts = np.zeros(specification.stimulus_count)
            return ConditionEffect(first_row, no_shifts, np.zeros(len(_LABEL_SIGNS)), 0)
        totals = {
            name: sum(sizes.get(name, 0) for sizes in level_sizes) for name in EFFECT_MEASURES
        }

        evidence = self._evidence[first_row : first_row + specification.stimulus_count]
        stimulus_shifts = compute_threshold_shifts(
            specification.continua, evidence, totals["threshold"]
        )
        baseline_evidence = evidence[self._planned_indices]
        shifted_evidence = baseline_evidence + stimulus_shifts[self._planned_indices]

        label_shifts = np.zeros(len(_LABEL_SIGNS))
        for sign in _LABEL_SIGNS:
            z_change = sign * totals["d_prime"] / 2 - totals["criterion"]
            label_evidence = shifted_evidence[self._planned_signs == sign]
            label_shifts[sign] = self._solve_evidence_shift(label_evidence, z_change)

        # Cancel the change of RT that the shifts of evidence cause by themselves.
        final_evidence = shifted_evidence + label_shifts[self._planned_signs]
        baseline_rt_s = self._stage.compute_mean_decision_time(baseline_evidence)
        rt_change_s = self._stage.compute_mean_decision_time(final_evidence) - baseline_rt_s
        delay_s = totals["rt_ms"] / 1000 - rt_change_s
        return ConditionEffect(first_row, stimulus_shifts, label_shifts, delay_s)

    def _solve_evidence_shift(self, evidence: np.ndarray, z_change: float) -> float:
        """Return the shift of `evidence` that changes z(mean P(second category)) by `z_change`."""
        total_sd = np.hypot(1, self._stage.noise)
        if not (z_change and len(evidence)):
            return z_change * total_sd
        rates = self._stage.p_positive(evidence + total_sd * _SHIFT_GRID[:, None]).mean(axis=1)
        z_scores = ndtri(rates.clip(_MIN_RATE, 1 - _MIN_RATE))
        unshifted_z = z_scores[len(z_scores) // 2]
        return total_sd * np.interp(unshifted_z + z_change, z_scores, _SHIFT_GRID)


def compute_threshold_shifts(
    continua: Sequence[ContinuumLevels], evidence: np.ndarray, threshold_change: float
) -> np.ndarray:
    """Return the shift of each stimulus's evidence that raises the threshold.

    Each stimulus is judged as one that is `threshold_change` lower on its continuum. Beyond
    the ends, the mean evidence is extrapolated with the slope from end to end.
    """
    shifts = np.zeros(len(evidence))
    if not threshold_change:
        return shifts
    for rows, stimulus_levels in continua:
        levels, level_indices = np.unique(stimulus_levels, return_inverse=True)
        means = np.bincount(level_indices, evidence[rows]) / np.bincount(level_indices)
        target_levels = stimulus_levels - threshold_change
        clipped_levels = target_levels.clip(levels[0], levels[-1])
        overshoot = target_levels - clipped_levels
        extrapolation = overshoot * (means[-1] - means[0]) / np.ptp(levels)
        target_evidence = np.interp(clipped_levels, levels, means) + extrapolation
        shifts[rows] = target_evidence - means[level_indices]
    return shifts
