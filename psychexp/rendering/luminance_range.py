"""Check that a mean luminance and a contrast range fit between a display's black and white."""

import math

from psychexp.errors import UserError

# No display reaches zero luminance. This fraction of the mean is about two image levels.
BLACK_TOLERANCE = 0.02


def require_luminance_range(
    black_cd_m2: float,
    white_cd_m2: float,
    mean_cd_m2: float,
    gain: float,
    min_contrast: float,
    max_contrast: float,
) -> None:
    """Raise `UserError` unless the display can show the contrast range at `mean_cd_m2`.

    `min_contrast` and `max_contrast` are Weber contrasts before `gain`. Every setting that the
    error suggests passes this check.
    """

    def get_mean_limits(trial_gain: float) -> tuple[float, float]:
        """Return the lowest and the highest valid mean. If they cross, no mean is valid."""
        highest_mean = white_cd_m2 / (1 + max(trial_gain * max_contrast, 0))
        if trial_gain * min_contrast < -1:
            return math.inf, highest_mean
        return black_cd_m2 / (1 + trial_gain * min_contrast + BLACK_TOLERANCE), highest_mean

    def is_valid_at_mean(trial_gain: float) -> bool:
        lowest_mean, highest_mean = get_mean_limits(trial_gain)
        return lowest_mean <= mean_cd_m2 <= highest_mean

    if is_valid_at_mean(gain):
        return

    lower_gains = [percent / 100 for percent in range(math.ceil(100 * gain) - 1, 0, -1)]
    suggestions = []
    for trial_gain in [gain, *lower_gains]:
        if mean_range := _format_mean_range(*get_mean_limits(trial_gain)):
            prefix = "" if trial_gain == gain else f"contrast = {trial_gain:g} and "
            suggestions.append(f"{prefix}a mean of {mean_range}")
            break
    if highest_valid_gain := next(filter(is_valid_at_mean, lower_gains), None):
        suggestions.append(f"contrast = {highest_valid_gain:g} at the present mean")

    darkest_cd_m2 = mean_cd_m2 * (1 + gain * min_contrast)
    lightest_cd_m2 = mean_cd_m2 * (1 + gain * max_contrast)
    alternatives = ", or ".join(suggestions) or "no contrast at all"
    raise UserError(
        f"A mean of {mean_cd_m2:g} cd/m² needs {darkest_cd_m2:.1f} to {lightest_cd_m2:.1f} cd/m²,"
        f" but the display gives {black_cd_m2:.1f} to {white_cd_m2:.1f}. It can give"
        f" {alternatives}. Set mean_luminance_cd_m2 and contrast under [appearance] in"
        " protocol.toml."
    )


def _format_mean_range(lowest_cd_m2: float, highest_cd_m2: float) -> str | None:
    """Return the range as text, rounded inwards to 0.1 cd/m², or None if that leaves it empty."""
    if lowest_cd_m2 > highest_cd_m2:
        return None
    lowest_cd_m2 = max(math.ceil(10 * lowest_cd_m2), 1) / 10
    highest_cd_m2 = math.floor(10 * highest_cd_m2) / 10
    if lowest_cd_m2 > highest_cd_m2:
        return None
    if lowest_cd_m2 == highest_cd_m2:
        return f"{lowest_cd_m2:g}"
    return f"{lowest_cd_m2:g} to {highest_cd_m2:g}"
