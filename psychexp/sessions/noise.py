"""Regenerate the noise that a stored trial showed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from psychexp.errors import UserError
from psychexp.protocol.columns import NOISE_CHECKSUM, NOISE_SEED
from psychexp.protocol.noise_settings import NoiseSettings
from psychexp.protocol.segment_base import NO_IMAGE
from psychexp.protocol.tasks import split_display
from psychexp.protocol.trial_noise import NoiseSource, TrialNoise, remove_field_numbers
from psychexp.rendering.noise_basis import NoiseBasis
from psychexp.sessions.header import Header
from psychexp.stimuli.sets import StimulusSet


class StoredNoise(NamedTuple):
    """The noise of one trial, in the orientation and at the size of the set's images."""

    basis: NoiseBasis  # one object for all trials with the same settings
    coefficients: np.ndarray  # positions × coefficients, with their signs
    base_names: list[str]  # of the image at each position: a stimulus, or `AVERAGE_IMAGE`


class NoiseRegenerator:
    """Regenerates the noise of sessions that were run with `stimuli`."""

    def __init__(self, stimuli: StimulusSet) -> None:
        self._stimuli = stimuli
        self._sources: dict[NoiseSettings, NoiseSource] = {}

    def regenerate_trial(self, header: Header, trial: Mapping[str, Any]) -> StoredNoise | None:
        """Return the noise of `trial`, or None if it had none.

        `trial` is a record of the session with `header`, or its row of the trial table. For a
        choice, the chosen position is that of `response` in `split_display(stimulus)`.

        Raises:
            UserError: The regenerated noise does not have the stored checksum.
        """
        if not (header.protocol and trial.get(NOISE_CHECKSUM)):
            return None
        envelope = header.protocol.get_phase_protocol(trial.get("conditions", trial)).envelope
        settings = envelope.noise
        if settings is None:
            return None
        if settings not in self._sources:
            self._sources[settings] = NoiseSource.from_stimuli(settings, self._stimuli)
        noise = TrialNoise(self._sources[settings], int(trial[NOISE_SEED]), envelope.image_count)
        coefficients = noise.sample_coefficients()
        checksum = noise.compute_checksum(coefficients)
        if checksum != trial[NOISE_CHECKSUM]:
            raise UserError(
                f"The noise of subject {header.subject}, session {header.session}, trial"
                f" {trial['trial']} cannot be regenerated: its checksum is {checksum}, but"
                f" {trial[NOISE_CHECKSUM]} was stored. Restore the images and set.toml in"
                f" {self._stimuli.folder}, with none added or removed. If they are unchanged,"
                " install the versions of psychexp and NumPy that ran the session."
            )
        base_names = remove_field_numbers(split_display(trial["stimulus"]))
        coefficients[[name == NO_IMAGE for name in base_names]] = 0
        return StoredNoise(noise.source.basis, coefficients, base_names)
