"""Check that a protocol's noise can be shown on a stimulus set."""

import numpy as np

from psychexp.errors import UserError
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial_noise import (
    AVERAGE_IMAGE,
    NoiseSource,
    compute_average_image,
)
from psychexp.stimuli.sets import StimulusSet

MAX_CLIPPED_FRACTION = 0.05
_SAMPLE_COUNT = 16


def validate_noise(protocol: ProtocolSettings, stimuli: StimulusSet, names: list[str]) -> None:
    """Raise `UserError` if a phase's noise is impossible, or too much of it would be clipped.

    `names` are the images that can carry it.
    """
    settings = protocol.envelope.noise
    if settings is None or not names:
        return
    basis = NoiseSource.from_stimuli(settings, stimuli).basis
    fields = basis.synthesize_images(basis.sample_coefficients(0, _SAMPLE_COUNT))
    images = dict(zip(stimuli.manifest.stimulus, stimuli.pixels, strict=True))
    if AVERAGE_IMAGE in names:
        images[AVERAGE_IMAGE] = stimuli.metadata.convert_to_grey(compute_average_image(stimuli))
    name_indices = np.linspace(0, len(names) - 1, _SAMPLE_COUNT).astype(int)
    contrasts = stimuli.metadata.level_contrasts
    sums = fields + contrasts[np.array([images[names[index]] for index in name_indices])]
    is_clipped = (sums < contrasts[0]) | (sums > contrasts[-1])
    clipped_fraction = is_clipped[fields != 0].mean()
    if clipped_fraction > MAX_CLIPPED_FRACTION:
        raise UserError(
            f"protocol.toml: with envelope.noise.contrast = {settings.contrast:g}, about"
            f" {clipped_fraction:.0%} of the noisy pixels would be clipped to black or white, and"
            f" the limit is {MAX_CLIPPED_FRACTION:.0%}. Lower it."
        )
