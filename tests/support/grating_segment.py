"""An example of a new kind of segment, with its own contrast and its own recorded field."""

from typing import Literal

import numpy as np

from psychexp.protocol.segment_base import Bitmap, TimedSegment
from psychexp.seeds import make_rng


class GratingSegment(TimedSegment):
    """A vertical sine grating with a random phase."""

    kind: Literal["grating"] = "grating"
    contrast: float = 0.5
    phase_deg: int | None = None

    @property
    def recorded_fields(self):
        return super().recorded_fields | {"phase_deg": self.phase_deg}

    def sample_random_parameters(self, *seed):
        phase_deg = int(make_rng(*seed, "phase").integers(360))
        return super().sample_random_parameters(*seed).replace_fields(phase_deg=phase_deg)

    def describe(self):
        return f"A grating of contrast {self.contrast:g} was shown for {self.describe_duration()}"

    def get_contrast_range(self, image_range):
        return -self.contrast, self.contrast

    def render_bitmap(self, context):
        phases = np.linspace(0, 8 * np.pi, 64) + np.radians(self.phase_deg)
        row = np.rint(127.5 * (1 + np.sin(phases))).astype(np.uint8)
        return Bitmap(np.tile(row, (64, 1)), np.linspace(-self.contrast, self.contrast, 256))
