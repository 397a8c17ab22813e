"""The figure of a display's luminance calibration."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psychexp.report.plotting import BLUE, GREY, ORANGE, create_axes_grid, plot_points

_MAX_PLOTTED_RESIDUAL = 0.25  # larger residuals are clipped, so outliers do not set the scale


def draw_calibration_curve(
    readings: pd.DataFrame, curve: np.ndarray, drift_row: int | None
) -> Figure:
    """Draw the photometer's `readings` with the fitted curve, and their residuals in order.

    `curve` has the luminance in cd/m² at equal steps of the drive level from 0 to 1. `drift_row`
    is the row after which the readings drifted, if they did.
    """
    figure, ((curve_axes, residual_axes),) = create_axes_grid(1, 2, 2.8)
    series = [(False, BLUE, "o", "readings"), (True, ORANGE, "^", "left out")]
    for is_outlier, colour, marker, label in series:
        rows = readings[readings.outlier == is_outlier]
        if len(rows):
            plot_points(curve_axes, rows.level, rows.luminance, colour, marker, label=label)
            residuals = rows.residual.clip(-_MAX_PLOTTED_RESIDUAL, _MAX_PLOTTED_RESIDUAL)
            plot_points(residual_axes, rows.row, 100 * residuals, colour, marker)
    curve_axes.plot(np.linspace(0, 1, len(curve)), curve, "k", linewidth=0.6, label="curve")
    curve_axes.set(xlabel="Drive level", ylabel="Luminance (cd/m²)", ylim=(None, 1.15 * curve[-1]))
    curve_axes.legend()
    residual_axes.set(xlabel="Order of measurement", ylabel="Reading − curve (%, cut at ±25)")
    if drift_row:
        residual_axes.axvline(drift_row + 0.5, color=GREY, linestyle=":")
    return figure
