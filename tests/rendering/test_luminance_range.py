"""The settings that the luminance range check suggests."""

import re

from hypothesis import example, given
from hypothesis import strategies as st

from psychexp import UserError
from psychexp.rendering.luminance_range import require_luminance_range


def parse_suggested_settings(message, current_mean_cd_m2):
    """Yield each (mean, gain) that `message` suggests, including both ends of a range of means."""
    for suggestion in re.search(r"It can give (.*)\. Set", message)[1].split(", or "):
        gain_match = re.search(r"contrast = ([\d.]+)", suggestion)
        gain = float(gain_match[1]) if gain_match else 1
        for mean in re.findall(r"(?:mean of|to) ([\d.]+)", suggestion) or [current_mean_cd_m2]:
            yield float(mean), gain


@given(
    st.floats(0, 5), st.floats(30, 500), st.floats(5, 300), st.floats(-2, -0.1), st.floats(0.1, 3)
)
@example(2, 202, 50, -1, 0.99)
def test_every_suggested_setting_passes_range_check(
    black_cd_m2, white_cd_m2, mean_cd_m2, min_contrast, max_contrast
):
    settings = [(mean_cd_m2, 1)]
    try:
        require_luminance_range(black_cd_m2, white_cd_m2, mean_cd_m2, 1, min_contrast, max_contrast)
    except UserError as error:
        settings = list(parse_suggested_settings(str(error), mean_cd_m2))
    for mean, gain in settings:
        require_luminance_range(black_cd_m2, white_cd_m2, mean, gain, min_contrast, max_contrast)
        assert mean * (1 + gain * max_contrast) <= white_cd_m2 * (1 + 1e-9)
        assert mean * (1.02 + gain * min_contrast) >= black_cd_m2 * (1 - 1e-9)
