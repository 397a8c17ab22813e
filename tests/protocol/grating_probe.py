"""Run the range check, `simulate` and `analyze` on a study, and print the results as JSON.

python grating_probe.py STUDY
"""

import json
import sys
from pathlib import Path

import numpy as np

import psychexp
from psychexp.protocol.display_requirements import get_required_contrasts
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.frames import Renderer


def get_range_error(protocol, white_cd_m2):
    """Return the range check's error for faint images at a mean of 50 cd/m², or None."""
    curve = np.linspace(0, white_cd_m2, 256)
    renderer = Renderer(curve, "8-bit", np.arange(256) / 255, 128, 50, np.random.default_rng(0))
    try:
        renderer.require_calibrated_range(
            get_required_contrasts(protocol, np.array([-0.2, 0.2]), renderer.contrasts)
        )
    except psychexp.UserError as error:
        return str(error)
    return None


def main():
    study = Path(sys.argv[1])
    protocol = ProtocolSettings.load(study / "protocol.toml")
    psychexp.simulate(study, "guess", 2)
    psychexp.analyze(study, "behaviour", jobs=1)
    results = {
        "package": psychexp.__file__,
        "dim_display_error": get_range_error(protocol, white_cd_m2=80),
        "bright_display_error": get_range_error(protocol, white_cd_m2=100),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
