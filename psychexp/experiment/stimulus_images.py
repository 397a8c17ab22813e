"""A stimulus set's images and its renderer, for any presenter that has a display."""

from functools import cached_property

import cv2
import numpy as np

from psychexp.protocol.display_requirements import get_required_contrasts
from psychexp.protocol.layout import SizePx
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.sections import AppearanceSettings
from psychexp.protocol.trial_noise import AVERAGE_IMAGE, compute_average_image
from psychexp.rendering.frames import SRGB_CURVE, Renderer
from psychexp.rendering.settings import Calibration, OutputMode
from psychexp.seeds import make_rng
from psychexp.stimuli.sets import StimulusSet


class StimulusImages:
    """All images of a set, decoded in advance so that none is decoded during a trial.

    Attributes:
        by_name: Each image as uint8, height × width (× 3 for colour).
    """

    def __init__(self, stimuli: StimulusSet) -> None:
        self._stimuli = stimuli
        images = map(stimuli.image, range(len(stimuli.pixels)))
        self.by_name = dict(zip(stimuli.manifest.stimulus, images, strict=True))

    @cached_property
    def _average_image(self) -> np.ndarray:
        return compute_average_image(self._stimuli)

    def resize_image(self, size_px: SizePx, name: str) -> np.ndarray:
        """Return the levels of the stimulus `name` at its size on the screen."""
        if name not in self.by_name and name != AVERAGE_IMAGE:
            name = self._stimuli.normalize_stimulus_names([name])[0]
        image = self._average_image if name == AVERAGE_IMAGE else self.by_name[name]
        interpolation = cv2.INTER_AREA if size_px[0] < image.shape[1] else cv2.INTER_CUBIC
        return cv2.resize(image, size_px, interpolation=interpolation)

    def get_required_contrasts(self, protocol: ProtocolSettings, renderer: Renderer) -> np.ndarray:
        """Return the lowest and highest Weber contrast of each segment of `protocol`."""
        level_ranges = np.array([(image.min(), image.max()) for image in self.by_name.values()])
        return get_required_contrasts(
            protocol, renderer.contrasts[level_ranges], renderer.contrasts
        )


def create_renderer(
    stimuli: StimulusSet,
    appearance: AppearanceSettings,
    mode: OutputMode = "dithered",
    calibration: Calibration | None = None,
    seed: int = 0,
) -> Renderer:
    """Return a renderer for the calibrated curve, or for sRGB if there is no `calibration`."""
    metadata = stimuli.metadata
    if calibration:
        curve = np.array(calibration.luminance_cd_m2)
        mean_luminance = appearance.mean_luminance_cd_m2
    else:
        curve = SRGB_CURVE
        mean_luminance = float(metadata.level_luminances[metadata.background_level])
    return Renderer(
        curve,
        mode,
        metadata.level_luminances,
        metadata.background_level,
        mean_luminance,
        make_rng(seed, "dither"),
        appearance.contrast,
    )
