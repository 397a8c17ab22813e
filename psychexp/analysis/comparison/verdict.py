"""The result of a model comparison, as data and as a sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from psychexp.analysis.candidates import Candidate
from psychexp.analysis.summary import VerdictSummary
from psychexp.formatting import join_with_conjunction
from psychexp.representations import PIXELS

CEILING = "ceiling"  # the `model` of the noise ceiling's row
GAP_COLUMNS = ["gap_closed", "gap_closed_low", "gap_closed_high"]
# The aspects on which candidates can differ: the name in the report → the `Candidate` attribute.
ASPECTS = {"representation": "representation", "family": "family", "rule": "model"}
_ASPECT_PLURALS = {
    "representation": "representations",
    "family": "model families",
    "rule": "decision rules",
}
FULL_MODEL_NAMES = {
    "svm": "support vector machine",
    "rvm": "relevance vector machine",
    "kmeans": "K-means",
    "logistic": "logistic regression",
    "sustain": "SUSTAIN",
}

Outcome = Literal["one", "tie", "unclear", "none", "baseline"]


@dataclass(frozen=True)
class Verdict:
    """The selected candidates, or the reason why none is selected.

    The gap closed is a gain as a fraction of the noise ceiling's gain.

    Attributes:
        candidates: All candidates that were compared.
        table: A row for each candidate, and one for the noise ceiling if there is one.
        top_index: The index of the candidate with the highest gain. If candidates are selected,
            it is among them.
        min_gap_closed: The gap closed from which a candidate is adequate.
        inconclusive_outcome: The outcome if no candidate is selected, and otherwise None.
        selected_indices: The indices of the selected candidates, by decreasing gain.
        beats_label: Whether the interval of the top candidate's gain lies above 0.
        attention_beats_label: The same for the attention model.
        predictor_gap_closed: The fitted predictor's gap closed, with its lower and upper limits.
        mixture: The share of the subjects by family, if they form separate groups.
        skipped_representations: The representations that could not be computed.
        transform_condition: The condition that was analysed, if conditions transform the images.
        is_adaptive: Whether an adaptive schedule selected stimuli. The gap closed is then
            computed from the random trials alone.
    """

    candidates: Sequence[Candidate]
    table: pd.DataFrame
    top_index: int
    min_gap_closed: float
    inconclusive_outcome: Outcome | None = None
    selected_indices: Sequence[int] = ()
    beats_label: bool = False
    attention_beats_label: bool = False
    predictor_gap_closed: tuple[float, ...] = (np.nan, np.nan, np.nan)
    mixture: Mapping[str, float] = field(default_factory=dict)
    skipped_representations: Sequence[str] = ()
    transform_condition: str = ""
    is_adaptive: bool = False

    def _get_selected_values(self, attribute: str) -> list[str]:
        """Return the distinct values of `attribute` among the selected candidates, in order."""
        values = (getattr(self.candidates[index], attribute) for index in self.selected_indices)
        return list(dict.fromkeys(values))

    @property
    def models(self) -> list[str]:
        return self._get_selected_values("model")

    @property
    def families(self) -> list[str]:
        return self._get_selected_values("family")

    @property
    def representations(self) -> list[str]:
        return self._get_selected_values("representation")

    @property
    def selects_attention(self) -> bool:
        return any(self.candidates[index].fitted_parameters for index in self.selected_indices)

    @property
    def top_fixed_index(self) -> int:
        """The index of the best candidate that has no fitted parameters."""
        rows = self.table[: len(self.candidates)]
        return int(rows.gain[rows.fitted_parameters == 0].idxmax())

    @property
    def outcome(self) -> Outcome:
        if self.inconclusive_outcome:
            return self.inconclusive_outcome
        return "one" if len(self.models) == 1 else "tie"

    @property
    def has_fitting_candidate(self) -> bool:
        """Whether the best fixed rule beats the label and is not estimated to be inadequate."""
        if self.outcome == "unclear":
            # The negation makes this true when there is no ceiling, and the gap closed is NaN.
            return not self.table.gap_closed[self.top_fixed_index] < self.min_gap_closed
        return bool(self.selected_indices) and not self.selects_attention

    @property
    def sentence(self) -> str:
        """The verdict as the report states it. The first sentence is the headline."""
        if self.inconclusive_outcome:
            sentence = _describe_inconclusive(self)
        else:
            sentence = _describe_selection(self)
        if self.transform_condition:
            sentence += f" This is for the trials with {self.transform_condition}."
        if self.skipped_representations:
            sentence += f" Not compared: {join_with_conjunction(self.skipped_representations)}."
        return sentence

    def partition_aspects(self) -> tuple[list[str], list[str]]:
        """Return the `ASPECTS` that the selection resolves, and those that it does not.

        An aspect that all fixed rules share is in neither list. The attention model resolves none.
        """
        if self.selects_attention:
            return [], []
        fixed_candidates = [
            candidate for candidate in self.candidates if not candidate.fitted_parameters
        ]
        resolved_aspects = []
        unresolved_aspects = []
        for aspect, attribute in ASPECTS.items():
            if len({getattr(candidate, attribute) for candidate in fixed_candidates}) <= 1:
                continue
            if len(self._get_selected_values(attribute)) == 1:
                resolved_aspects.append(aspect)
            else:
                unresolved_aspects.append(aspect)
        return resolved_aspects, unresolved_aspects

    def adjust_for_adaptive_schedule(self, random_verdict: "Verdict | None") -> Self:
        """Return a copy whose gap closed is that of `random_verdict`, from the random trials.

        A rule that fits where the rules disagree most has passed the stricter test, so it may be
        selected. But the gap closed on those stimuli is biased, and cannot reject a rule.
        """
        candidate_count = len(self.candidates)
        table = self.table[:candidate_count].copy()
        if random_verdict:
            table[GAP_COLUMNS] = random_verdict.table[GAP_COLUMNS][:candidate_count]
        else:
            table[GAP_COLUMNS] = np.nan
        verdict = replace(self, table=table, is_adaptive=True)
        if random_verdict and random_verdict.outcome == "none":
            return replace(verdict, inconclusive_outcome="none", selected_indices=())
        if self.outcome == "none":
            return replace(verdict, inconclusive_outcome="unclear")
        return verdict

    def add_families(self, families: Sequence[str]) -> Self:
        """Return a copy that also selects the best candidate of each of `families`.

        The pooled choices of a mixed population can resemble a single rule.
        """
        family_rows = self.table[self.table.family.isin(families)]
        indices = {*self.selected_indices, *family_rows.groupby("family").gain.idxmax()}
        gains = self.table.gain[list(indices)].sort_values(ascending=False)
        return replace(self, selected_indices=gains.index.tolist())

    def to_summary(self) -> VerdictSummary:
        """Return the verdict's entry in summary.json."""
        top_candidate = self.candidates[self.top_index]
        resolved_aspects, _ = self.partition_aspects()
        predictable, predictable_low, predictable_high = self.predictor_gap_closed
        return {
            "best": self.models,
            "outcome": self.outcome,
            "sentence": self.sentence,
            "representations": self.representations,
            "families": self.families,
            "left_out": self.skipped_representations,
            "settled": resolved_aspects,
            "closest": top_candidate.model if self.beats_label else None,
            "closest_representation": top_candidate.representation if self.beats_label else None,
            "gap_closed": self.table.gap_closed[self.top_index],
            "gap_closed_low": self.table.gap_closed_low[self.top_index],
            "gap_closed_high": self.table.gap_closed_high[self.top_index],
            "predictable": predictable,
            "predictable_low": predictable_low,
            "predictable_high": predictable_high,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return `table`, with `best` true for the selected candidates."""
        return self.table.assign(best=self.table.index.isin(self.selected_indices))


def _format_models(models: Sequence[str]) -> str:
    """Return the full names of `models`, as alternatives."""
    return join_with_conjunction((FULL_MODEL_NAMES.get(model, model) for model in models), "or")


def _format_features(representations: Sequence[str]) -> str:
    """Return `representations` as alternatives, such as "pixel or gabor features"."""
    names = ("pixel" if name == PIXELS else name for name in representations)
    return f"{join_with_conjunction(names, 'or')} features"


def _format_candidate(candidate: Candidate) -> str:
    """Return the model and the representation of `candidate`, as a noun phrase."""
    model = _format_models([candidate.model])
    return f"the {model} model on {_format_features([candidate.representation])}"


def _describe_inconclusive(verdict: Verdict) -> str:
    """Return the text for a `verdict` that selects no candidate."""
    if verdict.outcome == "baseline":
        return "No model explains the choices better than the true label alone."
    if not verdict.beats_label:
        return (
            "Subjects agree about individual images beyond their true labels, but no candidate"
            " model explains this agreement."
        )
    closest = _describe_closest(verdict)
    if verdict.outcome == "none":
        return (
            f"None of the candidate models accounts for the choices. {closest} The same rules might"
            " account for the choices with other features or training images."
        )
    return (
        "The model comparison is inconclusive, although the closest model improves on the true"
        f" label. {closest} {_describe_inconclusive_reason(verdict)}"
    )


def _describe_closest(verdict: Verdict) -> str:
    """Return the sentences on the top candidate and, if it is fitted, on the best fixed rule."""
    candidate = verdict.candidates[verdict.top_index]
    gap_closed = verdict.table.gap_closed[verdict.top_index]
    text = f"The closest is {_format_candidate(candidate)}"
    if candidate.fitted_parameters:
        text += ", which has fitted weights for the regions of the image"
    if np.isnan(gap_closed) or (verdict.is_adaptive and verdict.outcome != "none"):
        return f"{text}."
    trial_scope = " on the random trials" if verdict.is_adaptive else ""
    text += (
        f". It explains {gap_closed:.0%} of the explainable log-likelihood{trial_scope} (0% is the"
        " true label alone, 100% the noise ceiling)."
    )
    if candidate.fitted_parameters:
        fixed_rule = _format_candidate(verdict.candidates[verdict.top_fixed_index])
        fixed_gap_closed = verdict.table.gap_closed[verdict.top_fixed_index]
        text += f" The best fixed rule, {fixed_rule}, explains {fixed_gap_closed:.0%}."
    return text


def _describe_inconclusive_reason(verdict: Verdict) -> str:
    """Return why the top candidate is not selected, for the outcome "unclear"."""
    top_row = verdict.table.iloc[verdict.top_index]
    if verdict.is_adaptive:
        return "The data do not show that it leaves little unexplained."
    if np.isnan(top_row.gap_closed):
        return (
            "Without repeated judgements of each image, there is no noise ceiling to compare it"
            " with."
        )
    if top_row.gap_closed_low >= verdict.min_gap_closed:
        return (
            "The fitted weights do not reliably outperform both equal weights and the best fixed"
            " rule."
        )

    requirement = (
        f"A model is selected only if the lower limit reaches {verdict.min_gap_closed:.0%}."
    )
    if top_row.gap_closed_high < verdict.min_gap_closed:
        upper_limits = verdict.table.gap_closed_high[: len(verdict.candidates)]
        alternative = _format_candidate(verdict.candidates[int(upper_limits.argmax())])
        return (
            f"However, the upper confidence limit of {alternative} reaches"
            f" {upper_limits.max():.0%}. {requirement}"
        )
    return (
        "The closest model's confidence interval extends down to"
        f" {max(top_row.gap_closed_low, 0):.0%}. {requirement}"
    )


def _describe_selection(verdict: Verdict) -> str:
    """Return the text for a `verdict` that selects one or more candidates."""
    if verdict.selects_attention:
        return (
            "The choices are best explained by spatial attention. This model's weights for the"
            " regions of the image were fitted to the choices for other identities. It outperforms"
            " equal weights and every fixed rule, but does not identify the kind of decision rule."
        )
    if verdict.mixture:
        groups = join_with_conjunction(
            f"a {family} rule for {proportion:.0%}"
            for family, proportion in verdict.mixture.items()
        )
        return (
            "Subjects differ in their decision rules. The choices are best explained by"
            f" {groups} of the subjects."
        )

    models = _format_models(verdict.models)
    rules = f"the {models} model"
    if len(verdict.families) == 1 and verdict.families != verdict.models:
        rules = f"a {verdict.families[0]} rule ({models})"
    features = _format_features(verdict.representations)
    sentences = [f"The choices are best explained by {rules} on {features}."]

    resolved_aspects, unresolved_aspects = verdict.partition_aspects()
    conclusions = {
        "representation": f"models on {features} fit best",
        "family": f"the {verdict.families[0]} family fits best",
        "rule": f"the {models} model is the best decision rule",
    }
    if resolved_aspects:
        clauses = join_with_conjunction(conclusions[aspect] for aspect in resolved_aspects)
        sentences.append(f"Among the candidates, {clauses}.")
    if unresolved_aspects:
        aspects = join_with_conjunction(_ASPECT_PLURALS[aspect] for aspect in unresolved_aspects)
        sentences.append(f"The named {aspects} cannot be distinguished.")
    return " ".join(sentences)
