"""Fit a monotone luminance curve to photometer readings, and detect drift."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline, PchipInterpolator
from scipy.optimize import isotonic_regression

from psychexp.errors import UserError
from psychexp.files.numbers import NUMBER_PREFIX_PATTERN
from psychexp.files.tables import TextTable, normalize_column_name, read_table

CURVE_LEVELS = np.linspace(0, 1, 1021)  # four steps to each 8-bit code
MIN_LEVELS = 8
MIN_LEVELS_TO_SMOOTH = 48  # with fewer, the curve interpolates the readings
MAX_DRIFT = 0.01  # as a fraction of the luminance
LEVEL_COLUMNS = ("level", "intensity", "grey", "gray", "grey_level", "gray_level", "code", "dac")
LUMINANCE_KEYWORDS = ("lum", "cd", "reading", "measure")
_FULL_SCALE_VALUES = (1, 255, 1023, 65535)
_MIN_RANK_CORRELATION = 0.5  # between level and luminance
_MIN_WEIGHTING_ERROR = 1e-4  # bounds the weights of the reweighted least-squares fit
_MIN_DRIFT_Z = 5  # in standard errors of the difference between early and late residuals


class Drift(NamedTuple):
    """A change of the display's luminance during the measurement."""

    after_row: int
    change: float  # of the later readings relative to the earlier, as a fraction


@dataclass(frozen=True)
class LuminanceFit:
    """A fitted luminance curve, with its diagnostics."""

    luminance_cd_m2: np.ndarray  # at CURVE_LEVELS
    readings: pd.DataFrame  # row, level, luminance, residual, outlier
    drift: Drift | None

    @property
    def median_error(self) -> float:
        """The median absolute relative error of the readings that are not outliers."""
        return float(self.readings.residual[~self.readings.outlier].abs().median())


def read_photometer_readings(path: Path, full_range: bool = True) -> pd.DataFrame:
    """Return the photometer readings in the table at `path`.

    The columns are `row` (from 1, in measurement order), `level` (0 to 1) and the row's median
    `luminance`. With `full_range`, the levels must come within 5% of black and of white.

    Raises:
        UserError: The table has no numbers, or its levels do not run from black to white.
    """
    cells = read_table(path, (*LEVEL_COLUMNS, "luminance"), header=None).cells
    # A row without any number holds units or a comment.
    has_number = cells.apply(lambda column: column.str.match(NUMBER_PREFIX_PATTERN)).any(axis=1)
    table = TextTable(path, cells[has_number])
    if table.cells.empty:
        raise UserError(f"{path}: there are no numbers in it.")
    level_column = table.find_column(*LEVEL_COLUMNS) or table.cells.columns[0]
    luminance_columns = _find_luminance_columns(table, level_column, path)

    levels = table.parse_matrix([level_column])[:, 0]
    if levels.min() < 0:
        levels = (levels + 1) / 2  # PsychoPy's scale runs from −1 to 1
    full_scale = _find_full_scale(levels, min_coverage=0.95 if full_range else 0.5)
    if full_scale is None:
        raise UserError(
            f"{path}: column {level_column!r} runs from {levels.min():g} to {levels.max():g}. "
            "Measure from black to white, with levels from 0 to 1 or from 0 to 255."
        )
    repeats = pd.concat([table.parse_column(name) for name in luminance_columns], axis=1)
    return pd.DataFrame(
        {
            "row": np.arange(len(levels)) + 1,
            "level": levels / full_scale,
            "luminance": repeats.median(axis=1).to_numpy(),
        }
    )


def _find_luminance_columns(table: TextTable, level_column: str, path: Path) -> list[str]:
    """Return the columns named like a luminance.

    Without any, return the columns other than `level_column`, if that is unambiguous.
    """
    other_columns = [name for name in table.cells if name != level_column]
    matching_columns = [
        name
        for name in other_columns
        if any(keyword in normalize_column_name(name) for keyword in LUMINANCE_KEYWORDS)
    ]
    if matching_columns:
        return matching_columns
    has_numbered_columns = bool(other_columns) and all(map(str.isdigit, other_columns))
    if len(other_columns) == 1 or has_numbered_columns:
        return other_columns
    raise UserError(f"{path}: expected a `level` column and one or more `luminance` columns.")


def _find_full_scale(levels: np.ndarray, min_coverage: float) -> int | None:
    """Return the value of white, or None unless both ends of `levels` reach `min_coverage`."""
    for full_scale in _FULL_SCALE_VALUES:
        if min_coverage * full_scale <= levels.max() <= full_scale:
            reaches_black = 0 <= levels.min() <= (1 - min_coverage) * full_scale
            return full_scale if reaches_black else None
    return None


def _compute_relative_errors(
    measured_cd_m2: np.ndarray, expected_cd_m2: np.ndarray, peak_cd_m2: float
) -> np.ndarray:
    """Return the errors relative to `expected_cd_m2`, or to 1% of `peak_cd_m2` if that is larger.

    Near black, the photometer's noise dominates.
    """
    return (measured_cd_m2 - expected_cd_m2) / np.maximum(expected_cd_m2, 0.01 * peak_cd_m2)


def compute_verification_error(readings: pd.DataFrame, curve: Sequence[float]) -> float:
    """Return the upper quartile of the absolute relative errors of `readings` against `curve`.

    That tolerates one mistyped reading, but not a curve that is wrong over part of its range.
    """
    expected_cd_m2 = np.interp(readings.level, CURVE_LEVELS, curve)
    errors = _compute_relative_errors(readings.luminance.to_numpy(), expected_cd_m2, curve[-1])
    return float(np.quantile(np.abs(errors), 0.75))


def fit_luminance_curve(readings: pd.DataFrame) -> LuminanceFit:
    """Fit a non-decreasing curve to `readings`, excluding outliers, and test them for drift.

    Raises:
        UserError: There are fewer than `MIN_LEVELS` levels, or luminance does not rise with level.
    """
    readings = readings.dropna(subset="luminance")
    levels = readings.level.to_numpy()
    luminances = readings.luminance.to_numpy().clip(0)
    level_count = len(np.unique(levels))
    if level_count < MIN_LEVELS:
        raise UserError(
            f"There are readings at {level_count} levels. Measure at least {MIN_LEVELS}."
        )
    rank_correlation = readings.level.corr(readings.luminance, method="spearman")
    if rank_correlation < _MIN_RANK_CORRELATION or not np.ptp(luminances):
        raise UserError("Luminance does not rise with level. Check the columns and the photometer.")
    peak_cd_m2 = float(np.quantile(luminances, 0.9))
    is_sparse = level_count < MIN_LEVELS_TO_SMOOTH

    # A spline with few knots and least absolute error cannot follow outliers or a second state of
    # the display. With few levels it also misses the curvature near black, so errors there count
    # less.
    robust_spline = _fit_root_spline(
        levels, luminances, peak_cd_m2, piece_count=min(level_count // 6, 12), iteration_count=40
    )
    robust_luminances = robust_spline(levels).clip(0) ** 2
    reference_cd_m2 = 10 * peak_cd_m2 if is_sparse else peak_cd_m2
    robust_residuals = _compute_relative_errors(luminances, robust_luminances, reference_cd_m2)
    min_outlier_error = 0.15 if is_sparse else 0.03
    outlier_threshold = max(min_outlier_error, 9 * np.median(np.abs(robust_residuals)))
    is_outlier = np.abs(robust_residuals) > outlier_threshold
    drift = _find_drift(readings.row.to_numpy(), robust_residuals)

    medians = readings[~is_outlier].groupby("level").luminance.median().clip(lower=0)
    if is_sparse:
        root_curve = PchipInterpolator(medians.index, np.sqrt(isotonic_regression(medians).x))
    else:
        piece_count = min(len(medians) // 8, 32)
        root_curve = _fit_root_spline(
            levels[~is_outlier], luminances[~is_outlier], peak_cd_m2, piece_count, iteration_count=1
        )
    curve = isotonic_regression(root_curve(CURVE_LEVELS).clip(0) ** 2).x
    fitted_luminances = np.interp(levels, CURVE_LEVELS, curve)
    residuals = _compute_relative_errors(luminances, fitted_luminances, curve[-1])
    return LuminanceFit(curve, readings.assign(residual=residuals, outlier=is_outlier), drift)


def _fit_root_spline(
    levels: np.ndarray,
    luminances: np.ndarray,
    peak_cd_m2: float,
    piece_count: int,
    iteration_count: int,
) -> BSpline:
    """Fit a cubic spline to √luminance, which evens the curvature but fixes no exponent.

    One iteration is weighted least squares. More reweight it towards least absolute error.
    """
    knot_quantiles = np.linspace(0, 1, max(piece_count, 1) + 1)[1:-1] ** 1.3
    interior_knots = np.quantile(np.unique(levels), knot_quantiles)
    knots = np.concatenate([[0] * 4, interior_knots, [1] * 4])
    design = BSpline.design_matrix(levels, knots, 3).toarray()
    roots = np.sqrt(luminances)
    # These depend on the expected luminance, so that an outlier does not determine its weight.
    base_weights = 1 / np.sqrt(peak_cd_m2 * np.maximum(levels**2, 0.01))
    weights = base_weights
    for _ in range(iteration_count):
        coefficients = np.linalg.lstsq(design * weights[:, None], roots * weights)[0]
        errors = np.abs(roots - design @ coefficients) * base_weights
        weights = base_weights / np.sqrt(np.maximum(errors, _MIN_WEIGHTING_ERROR))
    return BSpline(knots, coefficients, 3)


def _find_drift(rows: np.ndarray, residuals: np.ndarray) -> Drift | None:
    """Return the change point of `residuals`, in measurement order, by their cumulative sum.

    Return None unless the change exceeds both 5 standard errors and `MAX_DRIFT`.
    """
    count = len(residuals)
    # Clipping at 3% limits the influence of outliers on the change point.
    clipped_residuals = residuals.clip(-0.03, 0.03)
    splits = np.arange(3, count - 2)
    cumulative_sums = np.cumsum(clipped_residuals - clipped_residuals.mean())[splits - 1]
    early_count = splits[np.argmax(np.abs(cumulative_sums) / np.sqrt(splits * (count - splits)))]
    late_count = count - early_count

    early_residuals = clipped_residuals[:early_count]
    late_residuals = clipped_residuals[early_count:]
    pooled_sd = np.sqrt(
        (early_count * early_residuals.var() + late_count * late_residuals.var()) / (count - 2)
    )
    standard_error = pooled_sd * np.sqrt(1 / early_count + 1 / late_count)
    is_significant = (
        abs(late_residuals.mean() - early_residuals.mean()) > _MIN_DRIFT_Z * standard_error
    )
    change = float(np.median(residuals[early_count:]) - np.median(residuals[:early_count]))
    if is_significant and abs(change) > MAX_DRIFT:
        return Drift(int(rows[early_count - 1]), change)
    return None
