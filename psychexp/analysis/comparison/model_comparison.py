"""The model comparison for one table of choice counts, independent of any study directory."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.attention import RegionEvidence
from psychexp.analysis.comparison.held_out_predictions import HeldOutPredictions
from psychexp.analysis.comparison.mixture import is_mixture
from psychexp.analysis.comparison.model_selection import ExtraRow, select_models
from psychexp.analysis.comparison.scores import MIN_STIMULI, Scores, score_candidates
from psychexp.analysis.comparison.subject_posteriors import (
    average_variants,
    compute_subject_gains,
    estimate_family_shares,
)
from psychexp.analysis.comparison.verdict import Verdict
from psychexp.analysis.settings import ComparisonSettings
from psychexp.errors import UnavailableError
from psychexp.models.attention import AttentionRegression
from psychexp.stats.link import ResponseCounts

# A family counts as in use if the lower limit of its share of the population reaches this.
MIN_FAMILY_SHARE = 0.15


@dataclass(frozen=True)
class ModelComparison:
    """The candidates' predictions and the choices, for the labelled stimuli with a response.

    Attributes:
        stimulus_indices: The manifest index of each of these stimuli.
        predictions: The candidates' held-out values.
        labels: The true label of each stimulus, as ±1.
        identities: The identity group of each stimulus, which is the unit of resampling.
        counts: The choices.
        is_adaptive: Whether an adaptive schedule selected some of the stimuli.
        random_comparison: If so, the comparison on the random trials alone, where they suffice.
        region_evidence: The input of the attention model for all stimuli, if it is compared.
    """

    stimulus_indices: np.ndarray
    predictions: HeldOutPredictions
    labels: np.ndarray
    identities: np.ndarray
    counts: ResponseCounts
    is_adaptive: bool = False
    random_comparison: "ModelComparison | None" = None
    region_evidence: RegionEvidence | None = None

    @classmethod
    def from_counts(
        cls,
        predictions: HeldOutPredictions,
        labels: np.ndarray,
        identities: np.ndarray,
        positive_counts: np.ndarray,
        trial_counts: np.ndarray,
        subject_indices: np.ndarray | None = None,
    ) -> Self:
        """Build the comparison from choice counts.

        Args:
            predictions: The candidates' values for all stimuli.
            labels: ±1 for each stimulus, or 0 if it has no true label.
            identities: The identity group of each stimulus.
            positive_counts: Rows × stimuli, the choices of the second category. Each row gets a
                bias parameter.
            trial_counts: Rows × stimuli, all choices.
            subject_indices: The subject of each row. By default each row is one subject.

        Raises:
            UnavailableError: If too few stimuli remain, or no row has both responses.
        """
        stimulus_indices = np.flatnonzero((labels != 0) & trial_counts.any(axis=0))
        if len(stimulus_indices) < MIN_STIMULI:
            raise UnavailableError(f"Fewer than {MIN_STIMULI} labelled images have a response.")
        positive_counts = positive_counts[:, stimulus_indices]
        trial_counts = trial_counts[:, stimulus_indices]
        positive_rates = positive_counts.sum(axis=1) / trial_counts.sum(axis=1).clip(1)
        if np.isin(positive_rates, (0, 1)).all():
            raise UnavailableError("Every subject gave one answer throughout.")
        return cls(
            stimulus_indices=stimulus_indices,
            predictions=predictions.select_stimuli(stimulus_indices),
            labels=labels[stimulus_indices],
            identities=identities[stimulus_indices],
            counts=ResponseCounts.from_matrices(positive_counts, trial_counts, subject_indices),
        )

    def compare_candidates(
        self,
        settings: ComparisonSettings,
        rng: np.random.Generator,
        predicted_logits: np.ndarray | None = None,
    ) -> tuple[Verdict, Scores]:
        """Score the candidates, and return the verdict with the scores.

        `predicted_logits` has a value for every stimulus of the set. It is scored beside the
        candidates, and is never selected.
        """
        candidates = list(self.predictions.candidates)
        extra_predictors: dict[ExtraRow, np.ndarray] = {}
        if self.region_evidence and self.attention_regression:
            candidates.append(self.region_evidence.candidate)
            # A child generator leaves the other candidates' bootstrap samples unchanged.
            attention = self.attention_regression.predict_held_out(rng.spawn(1)[0])
            extra_predictors["attention"] = attention.weighted
            extra_predictors["equal_attention"] = attention.unweighted
        if predicted_logits is not None:
            extra_predictors["predictor"] = predicted_logits[self.stimulus_indices]
        scores = score_candidates(
            self.predictions,
            list(extra_predictors.values()),
            self.labels,
            self.identities,
            self.counts,
            settings.bootstrap,
            rng,
        )
        verdict = select_models(candidates, scores, settings, list(extra_predictors))
        if self.is_adaptive:
            random_verdict = None
            if self.random_comparison:
                random_verdict, _ = self.random_comparison.compare_candidates(settings, rng)
            verdict = verdict.adjust_for_adaptive_schedule(random_verdict)
        return verdict, scores

    @cached_property
    def attention_regression(self) -> AttentionRegression | None:
        """The regression of the choices on the regions' evidence, if attention is compared."""
        if self.region_evidence is None or len(set(self.identities)) < MIN_STIMULI:
            return None
        return AttentionRegression.from_counts(
            self.region_evidence.values[..., self.stimulus_indices],
            self.labels,
            self.identities,
            np.bincount(self.counts.stimulus, self.counts.positive_counts),
            np.bincount(self.counts.stimulus, self.counts.trial_counts),
        )

    def attach_random_trials(
        self, positive_counts: np.ndarray, trial_counts: np.ndarray, subject_indices: np.ndarray
    ) -> Self:
        """Return an adaptive copy, given the random trials' counts (rows × all stimuli)."""
        try:
            random_comparison = ModelComparison.from_counts(
                self.predictions,
                self.labels,
                self.identities,
                positive_counts[:, self.stimulus_indices],
                trial_counts[:, self.stimulus_indices],
                subject_indices,
            )
        except UnavailableError:
            random_comparison = None
        return replace(self, is_adaptive=True, random_comparison=random_comparison)

    @cached_property
    def subject_gains(self) -> np.ndarray:
        """Variants × subjects: the log-likelihood gain over the label, with a link per subject."""
        return compute_subject_gains(self.predictions.variants, self.labels, self.counts)

    def compute_log_evidence(self) -> np.ndarray:
        """Return subjects × candidates: the log marginal likelihood, relative to the label."""
        return average_variants(self.predictions, self.subject_gains)

    def estimate_shares(
        self, verdict: Verdict, confidence_level: float, rng: np.random.Generator
    ) -> tuple[Verdict, pd.DataFrame | None]:
        """Return `verdict` with every family that may be in use, and the families' shares.

        The shares are None unless the verdict selects a single family or a confirmed mixture. In a
        tie they would only show which candidates lie nearest to an unlisted rule.
        """
        if not verdict.selected_indices or verdict.selects_attention:
            return verdict, None
        candidates = self.predictions.candidates
        shares = estimate_family_shares(
            candidates, self.compute_log_evidence(), confidence_level, rng
        )
        used_shares = shares[shares.low >= MIN_FAMILY_SHARE]
        families = used_shares.family.tolist()
        verdict = verdict.add_families(families)
        if len(verdict.families) == 1:
            return verdict, shares
        if not is_mixture(families, self.predictions, self.subject_gains, self.labels, self.counts):
            return verdict, None
        mixture = dict(zip(families, used_shares.share, strict=True))
        return replace(verdict, mixture=mixture), shares
