"""The primary tests as sentences that can be pasted into a paper."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, cast

from psychexp.analysis.contrasts.factorial import Hypothesis, Row
from psychexp.analysis.contrasts.hypotheses import Contrast
from psychexp.analysis.settings import LABEL, RT_MEASURES
from psychexp.analysis.summary import FindingSummary
from psychexp.analysis.task_types import get_d_prime_name, has_two_options
from psychexp.formatting import join_with_conjunction
from psychexp.protocol.tasks import Task

ALPHA = 0.05
MAX_LISTED_MEANS = 16
MAX_NAMED_NULL_EFFECTS = 3  # in a headline
_MEASURE_NAMES = {
    "d_prime": "sensitivity ({d_prime})",
    "criterion": "the criterion",
    "threshold": "the threshold",
    "p_positive": "the proportion of “{category}” responses",
    "accuracy": "accuracy",
    "rating": "the mean rating",
    "rt": "mean {correct}RT",
    "median_rt": "median {correct}RT",
    "log_rt": "mean log {correct}RT (ln s)",
    "confidence": "confidence",
}


class Sentence(NamedTuple):
    """The text for one test."""

    factor: str
    measure: str
    planned: bool
    claim: str  # the conclusion alone
    sentence: str  # the conclusion with its statistics

    @property
    def statistics(self) -> str:
        """The sentence without its claim."""
        return _capitalize(self.sentence[len(self.claim) + 1 :])

    def to_summary(self) -> FindingSummary:
        return cast(FindingSummary, self._asdict())


class _NumberFormat(NamedTuple):
    """How the values of one sentence are printed."""

    multiplier: float
    digits: int
    unit: str

    @classmethod
    def for_row(cls, row: Mapping[str, Any], is_slope: bool = False) -> "_NumberFormat":
        """Return the format for a table row's measure, with enough digits for its interval.

        With `is_slope`, the width of the interval alone determines the number of digits.
        """
        is_time = row["measure"] in ("rt", "median_rt")
        multiplier = 1000 if is_time else 1
        digits = 0 if is_time else 2
        if row["measure"] in ("accuracy", "p_positive", "log_rt"):
            digits = 3
        width = multiplier * (row.get("high", math.nan) - row.get("low", math.nan))
        if width > 0:  # a narrow interval, or one in arbitrary units, sets the precision
            needed_digits = 1 - math.floor(math.log10(width))
            is_arbitrary = is_slope or row["measure"] == "threshold"
            digits = max(needed_digits, 0) if is_arbitrary else max(needed_digits - 1, digits)
        return cls(multiplier, digits, " ms" if is_time else "")

    def format(self, value: float, *, with_unit: bool = True) -> str:
        number = f"{self.multiplier * value:z.{self.digits}f}".replace("-", "−")
        return number + self.unit if with_unit else number


def format_p(p: float) -> str:
    """Return `p` with its relation sign and no leading zero, as in APA style."""
    if p < 0.001:
        return "< .001"
    if p > 0.999:
        return "> .999"
    return f"= {p:.3f}".replace("0.", ".")


def _format_test(row: Mapping[str, Any], number_format: _NumberFormat | None = None) -> str:
    """Return the interval and t test of a row with a `number_format`, or else its F test."""
    if number_format:
        low_text = number_format.format(row["low"], with_unit=False)
        high_text = number_format.format(row["high"], with_unit=False)
        parts = [
            f"95% CI [{low_text}, {high_text}]",
            f"t({round(row['df'], 1):g}) = {row['t']:z.2f}",
        ]
    else:
        parts = [f"F({round(row['df1'], 2):g}, {round(row['df2'], 1):g}) = {row['F']:.2f}"]
    parts.append(f"p {format_p(row['p'])}")
    if not math.isclose(row["p_holm"], row["p"]):
        parts.append(f"Holm-corrected p {format_p(row['p_holm'])}")
    parts.append(f"with {row['random_effects']} random")
    return re.sub(r"-(?=\d)", "−", ", ".join(parts))


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:]


def _name_factor(factor: str) -> str:
    return "true category" if factor == LABEL else factor


class SentenceWriter:
    """Writes the sentences of one study."""

    def __init__(self, task: Task, has_labels: bool):
        correct_trials = "correct go " if task.kind == "go-no-go" else "correct "
        self._fields = {
            "category": task.options[1] if has_two_options(task) else "",
            "correct": correct_trials if has_labels else "",
            "d_prime": get_d_prime_name(task),
        }

    def _name_measure(self, measure: str) -> str:
        return _MEASURE_NAMES[measure].format(**self._fields)

    def describe_hypothesis(self, hypothesis: Hypothesis) -> Iterator[Sentence]:
        """Yield an omnibus test with several degrees of freedom, and then each contrast.

        The follow-ups of an inconclusive omnibus test are left out, unless they show equivalence.
        """
        texts = []
        has_follow_ups = True
        omnibus_row = hypothesis.omnibus_row
        if omnibus_row and _has_p(omnibus_row) and hypothesis.has_several_df:
            texts.append(self._describe_omnibus(hypothesis, omnibus_row))
            has_follow_ups = omnibus_row["p_holm"] < ALPHA
        for contrast, row in zip(hypothesis.contrasts, hypothesis.contrast_rows, strict=True):
            if _has_p(row) and (has_follow_ups or _is_equivalent(row)):
                texts.append(self._describe_contrast(hypothesis, contrast, row))
        for claim, statistics in texts:
            if not hypothesis.is_planned:
                claim = f"in an exploratory test, {claim}"
            claim = _capitalize(claim)
            factor = hypothesis.get_row_keys()["effect"]
            sentence = f"{claim}: {statistics}."
            yield Sentence(factor, hypothesis.measure, hypothesis.is_planned, f"{claim}.", sentence)

    def summarize_effects(self, hypotheses: Sequence[Hypothesis]) -> str:
        """Return which of several effects on one measure are significant, and which are not."""
        names_by_template: dict[str, list[str]] = {
            "There was evidence for {effects} on {measure}.": [],
            "The evidence for {effects} on {measure} was inconclusive.": [],
            "There is no test of {effects}.": [],
        }
        significant, inconclusive, untested = names_by_template.values()
        for hypothesis in hypotheses:
            row = hypothesis.omnibus_row or {}
            name = _name_effect(hypothesis.effect)
            if not _has_p(row):
                untested.append(name)
            elif row["p_holm"] < ALPHA:
                significant.append(name)
            else:
                inconclusive.append(name)
        if len(inconclusive) > MAX_NAMED_NULL_EFFECTS:
            scope = "other" if significant else "planned"
            inconclusive[:] = [f"{len(inconclusive)} {scope} effects"]
        measure = self._name_measure(hypotheses[0].measure)
        return " ".join(
            template.format(effects=join_with_conjunction(names), measure=measure)
            for template, names in names_by_template.items()
            if names
        )

    def _describe_omnibus(self, hypothesis: Hypothesis, row: Row) -> tuple[str, str]:
        """Return the claim and the statistics of an omnibus test."""
        measure = self._name_measure(hypothesis.measure)
        factors = join_with_conjunction([_name_factor(factor) for factor in hypothesis.effect])
        effect = f"an {'effect' if len(hypothesis.effect) == 1 else 'interaction'} of {factors}"
        if row["p_holm"] < ALPHA:
            claim = f"there was {effect} on {measure}"
        else:
            claim = f"the evidence for {effect} on {measure} was inconclusive"
        testable = hypothesis.model.layout.design.testable
        levels = [testable[factor].levels for factor in hypothesis.effect]
        means = _list_means(levels, row["means"], _NumberFormat.for_row(row))
        return claim, means + _format_test(row)

    def _describe_contrast(
        self, hypothesis: Hypothesis, contrast: Contrast, row: Row
    ) -> tuple[str, str]:
        """Return the claim and the statistics of one contrast."""
        number_format = _NumberFormat.for_row(row)
        testable = hypothesis.model.layout.design.testable
        levels = [
            [level for level in testable[factor].levels if level in weights]
            for factor, weights in contrast.weights.items()
        ]
        noun = "difference" if contrast.is_difference else "contrast"
        statistics = _list_means(levels, row["means"], number_format)
        difference = number_format.format(row["difference"])
        statistics += f"{noun} {difference}, {_format_test(row, number_format)}"
        if "bound" in row:
            statistics += f"; equivalence test p {format_p(row['p_equivalence'])}"

        claim = self._state_conclusion(contrast, row)
        if _is_equivalent(row):
            conjunction = ", though" if row["p_holm"] < ALPHA else ","
            claim += f"{conjunction} within ±{number_format.format(row['bound'])}"
        if contrast.at:
            conditions = [
                f"{_name_factor(factor)} “{level}”" for factor, level in contrast.at.items()
            ]
            claim = f"at {join_with_conjunction(conditions)}, {claim}"
        return claim, statistics

    def _state_conclusion(self, contrast: Contrast, row: Row) -> str:
        """Return a clause saying that `contrast` is significant, equivalent or inconclusive."""
        measure = self._name_measure(row["measure"])
        is_significant = row["p_holm"] < ALPHA
        if not contrast.is_difference:
            effect = f"{_name_contrast(contrast)} on {measure}"
            if is_significant:
                return f"there was {effect}"
            if _is_equivalent(row):
                return f"{effect} was equivalent to zero"
            return f"the evidence for {effect} was inconclusive"
        level = f"{_name_factor(row['factor'])} “{row['level']}”"
        reference = f"“{row['reference']}”"
        if is_significant:
            is_time = row["measure"] in RT_MEASURES.values()
            greater, smaller = ("longer", "shorter") if is_time else ("higher", "lower")
            direction = greater if row["difference"] > 0 else smaller
            return f"{measure} was {direction} for {level} than for {reference}"
        if _is_equivalent(row):
            return f"{measure} was equivalent for {level} and {reference}"
        difference = f"a difference in {measure} between {level} and {reference}"
        return f"the evidence for {difference} was inconclusive"

    def describe_chance_test(self, row: Mapping[str, Any]) -> Sentence:
        """Return the sentence for a row of the tests of d′ or of accuracy against chance."""
        measure = "d_prime" if "d_prime" in row else "accuracy"
        number_format = _NumberFormat.for_row({**row, "measure": measure})
        estimate = number_format.format(row[measure])
        if measure == "d_prime":
            subject = "group's sensitivity"
            estimate = f"{self._fields['d_prime']} = {estimate}"
        else:
            subject = "group's accuracy"
            estimate = f"chance {number_format.format(row['chance'])}, mean {estimate}"
        if row["p"] < ALPHA:
            claim = f"The {subject} was {'above' if row['t'] > 0 else 'below'} chance"
        else:
            claim = f"The evidence that the {subject} differed from chance was inconclusive"
        statistics = f"{estimate}, {_format_test(row, number_format)}"
        return Sentence(row["factor"], measure, False, f"{claim}.", f"{claim}: {statistics}.")

    def describe_slope(self, row: Mapping[str, Any]) -> Sentence:
        """Return the sentence for a row of the slopes on covariates."""
        number_format = _NumberFormat.for_row(row, is_slope=True)
        measure = self._name_measure(row["measure"])
        if row["p_holm"] < ALPHA:
            claim = f"{measure} {'rose' if row['slope'] > 0 else 'fell'} with {row['covariate']}"
        else:
            claim = f"the evidence that {measure} varied with {row['covariate']} was inconclusive"
        claim = f"In an exploratory test, {claim}"
        slope = number_format.format(row["slope"])
        statistics = f"slope {slope} per unit, {_format_test(row, number_format)}"
        return Sentence(
            row["covariate"], row["measure"], False, f"{claim}.", f"{claim}: {statistics}."
        )


def _has_p(row: Row) -> bool:
    return math.isfinite(row.get("p", math.nan))


def _is_equivalent(row: Row) -> bool:
    return row.get("p_equivalence", 1) < ALPHA


def _name_effect(effect: Sequence[str]) -> str:
    """Return "an effect of view" or "the view × size interaction"."""
    factors = " × ".join(map(_name_factor, effect))
    return f"an effect of {factors}" if len(effect) == 1 else f"the {factors} interaction"


def _name_contrast(contrast: Contrast) -> str:
    """Return, for example, "an interaction of view (b − a) and size (10 − 2)"."""
    parts = []
    for factor, weights in contrast.weights.items():
        terms = [
            f"{'−' if weight < 0 else '+'}{abs(weight):g} × {level}"
            for level, weight in weights.items()
        ]
        if sorted(weights.values()) == [-1, 1]:
            terms = [" − ".join(sorted(weights, key=lambda level: -weights[level]))]
        parts.append(f"{_name_factor(factor)} ({' '.join(terms)})")
    return f"an {'effect' if len(parts) == 1 else 'interaction'} of {join_with_conjunction(parts)}"


def _list_means(
    levels: Sequence[Sequence[str]], means: Iterable[float], number_format: _NumberFormat
) -> str:
    """Return the mean of each crossing of `levels`, to begin a sentence's statistics."""
    cells = list(product(*levels))
    if len(cells) > MAX_LISTED_MEANS:
        return ""
    parts = [
        f"{number_format.format(mean)} ({', '.join(cell)})"
        for cell, mean in zip(cells, means, strict=True)
    ]
    return f"means {join_with_conjunction(parts)}; "
