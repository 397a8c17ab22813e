"""Test one simulated study as `analyze` would, and compare each estimate with its stated size."""

from collections.abc import Iterator, Sequence

import numpy as np

from psychexp.analysis.contrasts.factorial import FactorialAnalysis, Hypothesis
from psychexp.analysis.contrasts.hypotheses import Contrast
from psychexp.analysis.contrasts.layout import multiply_vectors
from psychexp.analysis.data.inputs import Inputs
from psychexp.protocol.settings.effects import (
    EFFECT_MEASURES,
    SimulatedEffects,
    StatedEffect,
    get_effect_column,
    list_stated_effects,
)

OMNIBUS_LEVEL = "(any level)"  # the `level` of a test of a whole effect
_NAME_COLUMNS = ("factor", "level", "reference", "measure", "at", "name", "planned")
_SETTING_BY_MEASURE = {names.measure: setting for setting, names in EFFECT_MEASURES.items()}
_SETTING_BY_MEASURE["median_rt"] = "rt_ms"


def run_contrast_tests(inputs: Inputs, simulated: SimulatedEffects) -> list[dict]:
    """Return the primary tests that are planned, or are of factors and of the effects' columns."""
    effects = list_stated_effects(simulated)
    columns = {*inputs.protocol_factors}
    columns.update(column for effect in effects for column in effect.required_levels)
    stated_sizes = _StatedSizes(inputs, effects)
    return [
        row
        for hypothesis in FactorialAnalysis(inputs).run_tests()
        if hypothesis.is_planned or set(map(get_effect_column, hypothesis.effect)) <= columns
        for row in _summarize_tests(hypothesis, stated_sizes)
    ]


class _StatedSizes:
    """The differences that the stated effects make between the cells of one study."""

    def __init__(self, inputs: Inputs, effects: Sequence[StatedEffect]) -> None:
        self._effects = effects
        trials = inputs.trials.included
        participants = inputs.trials.participants
        self._trial_count = len(trials)
        self._masks = []  # of each effect's trials
        for effect in effects:
            mask = np.ones(len(trials), bool)
            for column, level in effect.required_levels.items():
                if column in trials:
                    mask &= (trials[column] == level).to_numpy()
                elif column in participants:
                    mask &= (trials.subject.map(participants[column]) == level).to_numpy()
                else:
                    mask[:] = False
            self._masks.append(mask)
        self._settings = {
            setting
            for effect, mask in zip(effects, self._masks, strict=True)
            if mask.any()
            for setting in effect.settings.nonzero_sizes
        }

    def compute_difference(self, hypothesis: Hypothesis, contrast: Contrast) -> float:
        """Return the stated value of `contrast` in the unit of its measure, or NaN.

        A measure that only follows from another, as accuracy does from d′, has no stated value.
        Nor has an interaction, unless an effect uses `when`.
        """
        setting = _SETTING_BY_MEASURE.get(hypothesis.measure)
        is_derived = setting in ("d_prime", "criterion") and "accuracy" in self._settings
        is_derived |= setting == "accuracy" and "accuracy" not in self._settings
        has_interactions = any(effect.settings.when for effect in self._effects)
        if setting is None or is_derived or not (contrast.is_difference or has_interactions):
            return np.nan
        layout = hypothesis.model.layout
        vectors = contrast.get_vectors(layout.design)
        margins = hypothesis.model.get_margins(vectors)
        if margins is None:
            return np.nan
        sizes = np.zeros(self._trial_count)
        for effect, mask in zip(self._effects, self._masks, strict=True):
            sizes[mask] += getattr(effect.settings, setting)
        cells = layout.sample.cell
        cell_sizes = np.bincount(cells, sizes[layout.rows[layout.is_used]]) / np.bincount(cells)
        difference = float((multiply_vectors(vectors) @ margins @ cell_sizes)[0])
        return difference / 1000 if setting == "rt_ms" else difference

    def has_stated_truth(self, hypothesis: Hypothesis) -> bool:
        """Return whether the measure has a stated effect of one of the hypothesis's factors.

        Between the levels of other factors, the images can make a difference of unknown size.
        """
        setting = _SETTING_BY_MEASURE.get(hypothesis.measure)
        columns = set(map(get_effect_column, hypothesis.effect))
        return any(
            effect.column in columns and setting in effect.settings.nonzero_sizes
            for effect in self._effects
        )


def _summarize_tests(hypothesis: Hypothesis, stated_sizes: _StatedSizes) -> Iterator[dict]:
    """Yield the names, estimates and p values of the tests that the report would quote."""
    rows = []
    omnibus_row = hypothesis.omnibus_row
    if omnibus_row and hypothesis.has_several_df:
        names = {"factor": omnibus_row["effect"], "level": OMNIBUS_LEVEL, "reference": "", "at": ""}
        rows.append(omnibus_row | names)
    for contrast, row in zip(hypothesis.contrasts, hypothesis.contrast_rows, strict=True):
        stated = stated_sizes.compute_difference(hypothesis, contrast)
        comparison = {"stated": stated}
        has_interval = np.isfinite(stated + row.get("low", np.nan))
        if has_interval and stated_sizes.has_stated_truth(hypothesis):
            comparison["is_covered"] = row["low"] <= stated <= row["high"]
        rows.append(row | comparison)
    for row in rows:
        keys = ("difference", "p", "p_holm", "stated", "is_covered")
        statistics = {key: float(row.get(key, np.nan)) for key in keys}
        yield {key: row[key] for key in _NAME_COLUMNS} | statistics
