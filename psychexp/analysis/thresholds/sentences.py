"""The fitted thresholds, as sentences."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

MAX_SENTENCES = 6
NO_THRESHOLD = "No threshold could be estimated."


def describe_thresholds(fits: pd.DataFrame, category: str, subject_count: int) -> list[str]:
    """Return a sentence for each continuum and track, with the headline first.

    In `fits`, the first row of each is that of the group, or of the only subject. `category` is
    the response whose probability the functions describe.
    """
    fits = fits.assign(cell=fits.get("cell", ""))
    rows = fits.drop_duplicates(["continuum", "cell"]).to_dict("records")
    if len(rows) == 1:
        return _describe_fit(rows[0], category, subject_count)
    thresholds = pd.Series([row["threshold"] for row in rows], dtype=float).dropna()
    headline = f"No threshold could be estimated for any of the {len(rows)} psychometric functions."
    if len(thresholds):
        headline = (
            f"The thresholds of {len(thresholds)} psychometric functions ranged from"
            f" {thresholds.min():z.3g} to {thresholds.max():z.3g}."
        )
    details = [
        f"{row['cell'] or row['continuum']}: {_describe_fit(row, category, subject_count)[0]}"
        for row in rows[:MAX_SENTENCES]
    ]
    return [headline, *details]


def _describe_fit(row: Mapping[Hashable, Any], category: str, subject_count: int) -> list[str]:
    """Return sentences on one function's threshold, its width and the subjects without a fit."""
    if not math.isfinite(row["threshold"]):
        return [NO_THRESHOLD, row["note"]]
    digits = max(1 - math.floor(math.log10(row["threshold_high"] - row["threshold_low"] or 1)), 0)

    def format_estimate(name: str) -> str:
        estimate, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
        text = f"{estimate:z.{digits}f} (95% interval {low:z.{digits}f} to {high:z.{digits}f})"
        return text.replace("-", "−")

    subject = "The threshold" if subject_count == 1 else "The mean threshold"
    if row["subjects"] < subject_count:
        subject += f" of the {row['subjects']:.0f} of {subject_count} subjects who had one"
    return [
        f"{subject} was {format_estimate('threshold')}.",
        f"The threshold is the point of subjective equality: the level at which “{category}”"
        " responses are halfway between their minimum and their maximum. It is in the levels of"
        " the continuum. The psychometric"
        f" function's width from 5% to 95% was {format_estimate('width')}.",
    ]
