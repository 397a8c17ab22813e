"""The factorial analysis: which effects are tested, in which model, and in which family.

`analyze` and `recover` both take their primary tests from `FactorialAnalysis.run_tests`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from psychexp.analysis.contrasts.by_subject import SubjectModel
from psychexp.analysis.contrasts.crossed import CrossedModel
from psychexp.analysis.contrasts.hypotheses import (
    Contrast,
    ResolvedPlan,
    list_follow_ups,
    resolve_plan,
)
from psychexp.analysis.contrasts.layout import Vectors, choose_factors, get_layout
from psychexp.analysis.contrasts.measures import list_measures
from psychexp.analysis.data.continuum import get_continuum, list_track_conditions
from psychexp.analysis.data.design import INTERACTION_SEPARATOR, get_design
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.settings import LABEL, RT_MEASURES
from psychexp.errors import UnavailableError
from psychexp.stats.anova import make_orthonormal_contrasts
from psychexp.stats.differences import adjust_p_holm, run_equivalence_test

Row = dict[str, Any]


@dataclass
class Hypothesis:
    """One member of a family of tests: an effect with its follow-ups, or one planned contrast."""

    model: CrossedModel
    effect: tuple[str, ...]
    contrasts: list[Contrast]
    is_planned: bool
    has_omnibus_test: bool = True
    plan: ResolvedPlan | None = None
    omnibus_row: Row | None = None
    contrast_rows: list[Row] = field(default_factory=list)

    @property
    def measure(self) -> str:
        return self.model.measure.name

    @property
    def has_several_df(self) -> bool:
        """Whether its omnibus test says more than one contrast does."""
        testable = self.model.layout.design.testable
        return any(len(testable[factor].levels) > 2 for factor in self.effect)

    def get_omnibus_vectors(self) -> Vectors:
        testable = self.model.layout.design.testable
        return {
            factor: make_orthonormal_contrasts(len(testable[factor].levels))
            for factor in self.effect
        }

    def get_row_keys(self, contrast: Contrast | None = None) -> Row:
        """Return the columns that identify the omnibus test, or else `contrast`, in a table."""
        names = (
            contrast.get_names()
            if contrast
            else {"effect": INTERACTION_SEPARATOR.join(self.effect)}
        )
        name = self.plan.name if self.plan else ""
        return names | {"measure": self.measure, "planned": self.is_planned, "name": name}

    def run_primary_tests(self) -> None:
        """Fill `omnibus_row` and `contrast_rows`, without a correction for multiplicity."""
        design = self.model.layout.design
        if self.has_omnibus_test:
            row = self.model.run_omnibus_test(self.get_omnibus_vectors())
            self.omnibus_row = self.get_row_keys() | row
        self.contrast_rows = [
            self.get_row_keys(contrast) | self.model.run_t_test(contrast.get_vectors(design))
            for contrast in self.contrasts
        ]


class FactorialAnalysis:
    """The models of a study's measures, each fitted once."""

    def __init__(self, inputs: Inputs):
        self.design = get_design(inputs)
        self.settings = inputs.settings.contrasts
        self.omitted: dict[str, str] = {}  # a planned contrast → why it has no test
        continuum = get_continuum(inputs)
        tracks = list_track_conditions(inputs, continuum) if continuum else []
        self.measures = list_measures(self.design, self.settings.rt, continuum, tracks)
        self._models: dict[tuple[str, tuple[str, ...]], CrossedModel] = {}
        self._subject_models: dict[tuple[str, tuple[str, ...]], SubjectModel] = {}
        self._main_factors = {
            name: choose_factors(self.design, measure, [], self._get_optional_factors())
            for name, measure in self.measures.items()
        }

    def _get_optional_factors(self) -> list[str]:
        candidates = (*self.design.main_factors, LABEL)
        return [factor for factor in candidates if factor in self.design.testable]

    def get_model(
        self, measure_name: str, tested_factors: Sequence[str] = ()
    ) -> CrossedModel | None:
        """Return the model in which the `tested_factors` are analysed, if there is one."""
        measure = self.measures[measure_name]
        factors = self._main_factors[measure_name]
        if not all(map(measure.accepts_factor, tested_factors)):
            return None
        if factors is None or not set(tested_factors) <= set(factors):
            factors = choose_factors(
                self.design, measure, tested_factors, self._get_optional_factors()
            )
        if factors is None:
            return None
        if (measure_name, factors) not in self._models:
            rows, values = measure.observe(factors)
            layout = get_layout(self.design, factors, rows)
            model = CrossedModel(measure, layout, values)
            self._models[measure_name, factors] = model
        model = self._models[measure_name, factors]
        return model if model.layout.is_populated.any() else None

    def get_subject_model(self, model: CrossedModel, tested_factors: Sequence[str]) -> SubjectModel:
        """Return the conventional form of `model`, which pools the true categories if it can."""
        retained_factors = {*tested_factors, *model.measure.required_factors}
        factors = tuple(
            factor
            for factor in model.layout.factors
            if factor != LABEL or factor in retained_factors
        )
        key = (model.measure.name, factors)
        if key not in self._subject_models:
            layout = get_layout(self.design, factors, model.layout.rows)
            self._subject_models[key] = SubjectModel(model.measure, layout, model.observed)
        return self._subject_models[key]

    def run_tests(self) -> list[Hypothesis]:
        """Return every hypothesis with its primary tests, the planned ones first."""
        hypotheses = [
            hypothesis for name in self.measures for hypothesis in self._list_effects(name)
        ]
        hypotheses = self._apply_plans(hypotheses)
        for hypothesis in hypotheses:
            hypothesis.run_primary_tests()
        correct_for_multiplicity(
            [(hypothesis.omnibus_row, hypothesis.contrast_rows) for hypothesis in hypotheses]
        )
        contrast_rows = [row for hypothesis in hypotheses for row in hypothesis.contrast_rows]
        self._add_equivalence_tests(contrast_rows)
        return sorted(hypotheses, key=_get_sort_key)

    def _list_effects(self, measure_name: str) -> Iterator[Hypothesis]:
        """Yield each main effect and interaction, in the model of its last factor to be added."""
        factors = list(self.design.testable)
        if measure_name == "p_positive" and "d_prime" in self.measures:
            factors = [
                name for name in factors if name != LABEL and not self.get_model("d_prime", [name])
            ]
        main_factors = self._main_factors[measure_name] or ()
        effects: dict[tuple[str, ...], CrossedModel] = {}
        for factor in sorted(factors, key=lambda name: name not in main_factors):
            model = self.get_model(measure_name, [factor])
            if model is None:
                continue
            crossed_factors = list(filter(model.measure.accepts_factor, model.layout.factors))
            for order in range(1, len(crossed_factors) + 1):
                for effect in combinations(crossed_factors, order):
                    if factor in effect:
                        effects.setdefault(effect, model)
        for effect in sorted(effects, key=lambda names: (LABEL in names, len(names))):
            is_planned = set(effect) <= set(self.design.planned_factors)
            contrasts = list_follow_ups(self.design, effect)
            yield Hypothesis(effects[effect], effect, contrasts, is_planned)

    def _apply_plans(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Return `hypotheses` with the planned contrasts, which replace any equal to them."""
        for rank, planned_contrast in enumerate(self.settings.planned, 1):
            try:
                measure_name = self._resolve_measure(
                    planned_contrast.measure, planned_contrast.effect
                )
                plan = resolve_plan(
                    rank, planned_contrast, measure_name, self.design, self.settings
                )
                model = self.get_model(
                    measure_name, [*planned_contrast.effect, *planned_contrast.at]
                )
                if model is None:
                    raise UnavailableError(
                        f"Its cells give no {measure_name} for two or more subjects."
                    )
            except UnavailableError as error:
                self.omitted[f"Planned contrast {rank}"] = str(error)
                continue
            is_effect = plan.contrast is None
            contrasts = (
                [plan.contrast] if plan.contrast else list_follow_ups(self.design, plan.effect)
            )
            for other_hypothesis in list(hypotheses):
                if (other_hypothesis.measure, set(other_hypothesis.effect)) == (
                    measure_name,
                    set(plan.effect),
                ):
                    other_hypothesis.contrasts = [
                        contrast
                        for contrast in other_hypothesis.contrasts
                        if contrast not in contrasts
                    ]
                    if is_effect and other_hypothesis.has_omnibus_test:
                        hypotheses.remove(other_hypothesis)
            hypotheses.append(Hypothesis(model, plan.effect, contrasts, True, is_effect, plan))
        return hypotheses

    def _resolve_measure(self, name: str | None, effect: Sequence[str]) -> str:
        """Return the measure called `name`, or by default the first that `effect` can have."""
        if name is None:
            candidates = [
                candidate
                for candidate in self.measures
                if candidate != "p_positive" or LABEL not in effect
            ]
            estimable = (candidate for candidate in candidates if self.get_model(candidate, effect))
            name = next(estimable, "d_prime")
        name = RT_MEASURES[self.settings.rt] if name == "rt" else name
        if name not in self.measures:
            raise UnavailableError(f"The trials do not give the measure {name}.")
        return name

    def _add_equivalence_tests(self, rows: list[Row]) -> None:
        """Add `p_equivalence`, corrected within the family, where the measure has a bound."""
        bounds = self.settings.get_equivalence_bounds()
        families: dict[tuple[str, bool], list[Row]] = {}
        for row in rows:
            if row["measure"] in bounds and "se" in row:
                families.setdefault((row["measure"], row["planned"]), []).append(row)
        for (measure_name, _), family in families.items():
            bound = bounds[measure_name]
            p = [
                run_equivalence_test(row["difference"], row["se"], row["df"], bound)
                for row in family
            ]
            for row, p_holm in zip(family, adjust_p_holm(np.array(p)), strict=True):
                row |= {"bound": bound, "p_equivalence": p_holm}


def _get_sort_key(hypothesis: Hypothesis) -> tuple[bool, int]:
    """Return a key that puts the planned hypotheses first, in the order of analysis.toml."""
    rank = hypothesis.plan.rank if hypothesis.plan else 0
    return not hypothesis.is_planned, rank


def correct_for_multiplicity(hypotheses: Sequence[tuple[Row | None, list[Row]]]) -> None:
    """Add `p_holm` to each hypothesis's omnibus row, if it has one, and to its contrast rows.

    A family has the planned, or the exploratory, hypotheses about one measure. A follow-up is
    corrected within its effect, and its `p_holm` is never below the `p_holm` of the effect.
    """
    families: dict[tuple[str, bool], list[tuple[float, Row | None, list[Row]]]] = {}
    for omnibus_row, contrast_rows in hypotheses:
        adjusted_p = adjust_p_holm(np.array([row.get("p", np.nan) for row in contrast_rows]))
        for row, p_holm in zip(contrast_rows, adjusted_p, strict=True):
            row["p_holm"] = p_holm
        p = np.fmin.reduce(adjusted_p, initial=np.nan)
        if omnibus_row and "p" in omnibus_row:
            p = omnibus_row["p"]
        leading_rows = [omnibus_row] if omnibus_row else contrast_rows[:1]
        for row in leading_rows:
            family = families.setdefault((row["measure"], row["planned"]), [])
            family.append((p, omnibus_row, contrast_rows))
    for family in families.values():
        adjusted_p = adjust_p_holm(np.array([p for p, _, _ in family]))
        for (_, omnibus_row, contrast_rows), p_holm in zip(family, adjusted_p, strict=True):
            if omnibus_row and "p" in omnibus_row:
                omnibus_row["p_holm"] = p_holm
            for row in contrast_rows:
                row["p_holm"] = np.maximum(row["p_holm"], p_holm)
