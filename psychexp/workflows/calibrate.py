"""`calibrate`: build or verify `display.toml`."""

from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.experiment.lab import photometry
from psychexp.files.atomic_write import write_table
from psychexp.rendering.luminance import (
    MIN_LEVELS,
    LuminanceFit,
    compute_verification_error,
    fit_luminance_curve,
    read_photometer_readings,
)
from psychexp.rendering.settings import (
    Calibration,
    DisplayState,
    RigSettings,
    get_machine_id,
    get_max_code,
    load_calibration,
    load_rig_settings,
)
from psychexp.report.calibration import draw_calibration_curve
from psychexp.report.page import save_figure
from psychexp.seeds import make_rng
from psychexp.workflows.study import PathLike, Study

MAX_LEVELS = 1024
MAX_OUTLIER_FRACTION = 0.2
VERIFICATION_LEVELS = np.linspace(0.25, 0.97, 8)
MAX_VERIFICATION_ERROR = 0.02  # relative
_FILE_COMMENT = "Written by `psychexp calibrate`. It holds only for the state below."


def calibrate(
    study: PathLike,
    readings: PathLike | None = None,
    verify: bool = False,
    from_row: int = 1,
    levels: int = 33,
    photometer: str | None = None,
    port: str | None = None,
    say: Callable[[str], object] = print,
) -> Calibration:
    """Find how much light each grey level gives, and save that in STUDY/display.toml.

    Args:
        study: The study's folder.
        readings: A table with the columns `level` and `luminance`. Without it, patches are shown
            and measured now.
        verify: Test the saved curve instead of making a new one.
        from_row: Ignore the readings before this row.
        levels: The number of patches to measure.
        photometer: A device, such as "LS100" or "ColorCAL". Without it you type the readings.
        port: The photometer's serial port.
        say: Gets each message for the user.

    Returns:
        The calibration. `luminance_cd_m2` holds the curve, from black to white.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> rows = [f"{level},{100 * (level / 255) ** 2}" for level in range(0, 256, 15)]
        >>> size = (study / "readings.csv").write_text("\\n".join(["level,luminance", *rows]))
        >>> calibration = psychexp.calibrate(study, study / "readings.csv")
        The display gives 0.00 to 100.0 cd/m². ...
    """
    loaded_study = Study(study)
    settings = load_rig_settings(loaded_study.directory)
    stored_calibration = load_calibration(loaded_study.directory) if verify else None
    if verify and stored_calibration is None:
        raise UserError(f"{loaded_study.directory} has no display.toml to verify. Calibrate first.")
    if not MIN_LEVELS <= levels <= MAX_LEVELS:
        raise UserError(f"--levels must be from {MIN_LEVELS} to {MAX_LEVELS}; got {levels}.")

    state = None
    if readings is None:
        patch_levels = VERIFICATION_LEVELS if verify else np.linspace(0, 1, levels)
        table, state = _measure_readings(loaded_study, settings, patch_levels, photometer, port)
    else:
        table = read_photometer_readings(Path(readings), full_range=not verify)
        table = table[table.row >= from_row]

    if stored_calibration:
        state = state or _read_display_state(settings, say)
        calibration = _verify_calibration(stored_calibration, table, state)
        say(f"The display is within {calibration.verification_error:.2%} of its curve.")
    else:
        plot_path = loaded_study.directory / "calibration" / "curve.png"
        fit = _fit_readings(table, plot_path)
        _report_fit(fit, len(table), plot_path, say)
        calibration = Calibration(
            measured=date.today(),
            readings=len(fit.readings) - _count_outliers(fit),
            median_error=round(fit.median_error, 6),
            state=state or _read_display_state(settings, say),
            luminance_cd_m2=tuple(fit.luminance_cd_m2.round(5).tolist()),
        )
    calibration.save(loaded_study.directory / "display.toml", _FILE_COMMENT)
    if settings.assume_srgb:
        say("Now set assume_srgb = false in rig.toml.")
    return calibration


def _read_display_state(settings: RigSettings, on_message: Callable[[str], object]) -> DisplayState:
    """Return the display's state, or warn and return a partial one if no window can be opened."""
    try:
        return photometry.read_display_state(settings)
    except UserError as error:
        on_message(
            f"{error}\nThe curve is tied to no screen, so `run` will not use it. Repeat this"
            " command on the lab computer."
        )
        return DisplayState(machine=get_machine_id(), screen=settings.screen, mode=settings.mode)


def _measure_readings(
    study: Study,
    settings: RigSettings,
    levels: np.ndarray,
    photometer: str | None,
    port: str | None,
) -> tuple[pd.DataFrame, DisplayState]:
    """Measure `levels` (0 to 1), and return the readings and the display's state.

    The order is random, so that drift can be distinguished from the shape of the curve. The table
    has the columns `row`, `level` and `luminance`, and is saved after every reading.
    """
    max_code = get_max_code(settings.mode)
    shuffled_levels = make_rng(study.protocol.seed, "calibration").permutation(levels)
    quantized_levels = np.rint(shuffled_levels * max_code) / max_code
    path = study.directory / "calibration" / f"readings-{datetime.now():%Y%m%d-%H%M%S}.csv"
    row_numbers = np.arange(len(levels)) + 1
    table = pd.DataFrame({"row": row_numbers, "level": quantized_levels, "luminance": np.nan})

    def save_reading(index: int, luminance: float) -> None:
        table.loc[index, "luminance"] = luminance
        write_table(path, table[["level", "luminance"]])

    state = photometry.measure_luminances(
        settings, quantized_levels.tolist(), photometer, port, save_reading
    )
    return table, state


def _count_outliers(fit: LuminanceFit) -> int:
    return int(fit.readings.outlier.sum())


def _fit_readings(table: pd.DataFrame, plot_path: Path) -> LuminanceFit:
    """Fit and plot the luminance curve. Drift or too many outliers raise `UserError`."""
    fit = fit_luminance_curve(table)
    drift_row = fit.drift.after_row if fit.drift else None
    save_figure(
        partial(draw_calibration_curve, fit.readings, fit.luminance_cd_m2, drift_row), plot_path
    )
    if fit.drift:
        raise UserError(
            f"The display changed after about row {fit.drift.after_row} of the readings: later ones"
            f" differ by {fit.drift.change:+.1%} (see {plot_path}). Let it warm up and re-measure."
            f" If it is still in the later state, --from-row {fit.drift.after_row + 1} uses only"
            " those rows."
        )
    outlier_count = _count_outliers(fit)
    if outlier_count > MAX_OUTLIER_FRACTION * len(fit.readings):
        raise UserError(
            f"{outlier_count} of {len(fit.readings)} readings lie far from any smooth curve (see"
            f" {plot_path}). Re-measure."
        )
    return fit


def _report_fit(
    fit: LuminanceFit, row_count: int, plot_path: Path, on_message: Callable[[str], object]
) -> None:
    """Report the luminance range, and how many of the table's `row_count` rows were excluded."""
    curve = fit.luminance_cd_m2
    empty_row_count = row_count - len(fit.readings)
    on_message(
        f"The display gives {curve[0]:.2f} to {curve[-1]:.1f} cd/m². Left out:"
        f" {_count_outliers(fit)} outlying and {empty_row_count} empty rows. Look at {plot_path},"
        " then run `psychexp calibrate STUDY --verify`."
    )
    levels = fit.readings.level
    if levels.is_monotonic_increasing or levels.is_monotonic_decreasing:
        on_message(
            "The levels were measured in order, so drift cannot be told from the curve. Shuffle"
            " them next time."
        )


def _verify_calibration(
    calibration: Calibration, table: pd.DataFrame, state: DisplayState
) -> Calibration:
    """Return `calibration` as verified today, or raise `UserError` if `table` or `state` differ.

    A calibration without a refresh rate takes on the current `state`.
    """
    if differences := calibration.state.describe_differences(state):
        raise UserError(
            f"display.toml is for another display state: {'; '.join(differences)}. Calibrate again."
        )
    table = table.dropna(subset="luminance")
    if len(table) < 3:
        raise UserError(f"A verification needs at least three readings; got {len(table)}.")
    relative_error = compute_verification_error(table, calibration.luminance_cd_m2)
    if relative_error > MAX_VERIFICATION_ERROR:
        raise UserError(
            f"The display is {relative_error:.1%} off its curve; the limit is"
            f" {MAX_VERIFICATION_ERROR:.0%}. Calibrate again."
        )
    return calibration.model_copy(
        update={
            "verified": date.today(),
            "verification_error": round(relative_error, 6),
            "state": calibration.state if calibration.state.refresh_hz else state,
        }
    )
