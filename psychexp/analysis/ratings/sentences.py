"""The conclusions of the analysis of ratings, with a paragraph for each condition."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from psychexp.analysis.data.judgement_conditions import MAX_CONDITIONS
from psychexp.stats.rater_agreement import CONSISTENCY, ONE_WAY

Row = Mapping[Hashable, Any]


def describe_correlations(table: pd.DataFrame) -> list[str]:
    """Return a sentence on each condition's ICCs for absolute agreement."""
    rows = table[table.kind != CONSISTENCY].head(2 * MAX_CONDITIONS).to_dict("records")
    sentences = []
    for single, average in zip(rows[::2], rows[1::2], strict=True):
        kind = "one-way ICC" if single["kind"] == ONE_WAY else "ICC for absolute agreement"
        sentences.append(
            f"{_format_prefix(single)}The {kind} was {_format_estimate(single, 'icc')} for a single"
            f" rater, and {_format_estimate(average, 'icc')} for the average of"
            f" {round(average['raters'], 1):g} raters."
        )
    return sentences


def describe_variance(table: pd.DataFrame) -> list[str]:
    """Return a paragraph on each condition's private variance."""
    rows = table.head(MAX_CONDITIONS).to_dict("records")
    return [_format_prefix(row) + _describe_private_variance(row) for row in rows]


def _describe_private_variance(row: Row) -> str:
    if not row["interaction_low"] > 0:
        return (
            "Private taste cannot be told from noise: the 95% interval of the stimulus × rater"
            f" variance includes 0. It is at most {row['b1_high']:.0%} of the stable variance (b1)."
        )
    return (
        f"Of the stable variance, {row['b1']:.0%} was private (b1; 95% CI {row['b1_low']:.0%} to"
        f" {row['b1_high']:.0%}), and the rest was shared. With the raters' offsets counted as"
        f" private, it was {row['b2']:.0%} (b2; {row['b2_low']:.0%} to {row['b2_high']:.0%})."
    )


def describe_predictor(table: pd.DataFrame) -> list[str]:
    """Return a paragraph on the predictor's accuracy in each condition."""
    paragraphs = []
    for row in table.head(MAX_CONDITIONS).to_dict("records"):
        text = (
            f"{_format_prefix(row)}With identities held out, predictions from the images correlated"
            f" with the mean ratings of {row['stimuli']:,} stimuli at Pearson's r ="
            f" {_format_estimate(row, 'r')}."
        )
        if math.isfinite(row["ceiling"]):
            text += f" The noise ceiling was {row['ceiling']:.3f}."
        if row["low"] <= 0:
            text += " This does not show that the images predict the ratings."
        paragraphs.append(text)
    return paragraphs


def _format_prefix(row: Row) -> str:
    return f"For {row['condition']}: " if row["condition"] else ""


def _format_estimate(row: Row, column: str) -> str:
    text = f"{row[column]:z.3f} (95% CI {row['low']:z.3f} to {row['high']:z.3f})"
    return text.replace("-", "−")
