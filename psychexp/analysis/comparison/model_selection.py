"""The criteria that select candidates from their scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from psychexp.analysis.candidates import Candidate
from psychexp.analysis.comparison.scores import Scores
from psychexp.analysis.comparison.verdict import CEILING, GAP_COLUMNS, Verdict
from psychexp.analysis.settings import ComparisonSettings

MIN_GAIN = 1e-4  # nats per trial; a smaller gain is rounding error
# The log-likelihood ratio that shows unexplained stimulus effects, at about p = 0.001.
MIN_MISFIT_EVIDENCE = 5

# The predictors that are scored after the fixed rules, in this order.
ExtraRow = Literal["attention", "equal_attention", "predictor"]


def select_models(
    candidates: Sequence[Candidate],
    scores: Scores,
    settings: ComparisonSettings,
    extra_rows: Sequence[ExtraRow] = (),
) -> Verdict:
    """Return the verdict for `scores`, whose rows are the fixed rules and then `extra_rows`.

    Candidates are selected only if the top one beats the true label, and the lower limit of its
    gap closed reaches `settings.adequate`. The attention model, which is the last of `candidates`,
    is flexible enough to imitate other rules. It is therefore selected only if it also beats the
    best fixed rule, and itself with equal weights.
    """
    candidate_count = len(candidates)
    fixed_count = len(scores.gain) - len(extra_rows)
    row_by_name = {name: row for row, name in enumerate(extra_rows, fixed_count)}
    attention_row = row_by_name.get("attention")
    fixed_beats_label = _beats_label(scores, scores.top_index, settings.level)
    attention_beats_label = attention_row is not None and _beats_label(
        scores, attention_row, settings.level
    )
    beats_label = fixed_beats_label or attention_beats_label
    statistics = _compute_statistics(scores, settings.level, beats_label)
    top_index = scores.top_index
    if attention_beats_label:
        top_index = int(scores.gain[:candidate_count].argmax())
    verdict = Verdict(
        candidates=candidates,
        table=_tabulate_candidates(candidates, statistics, len(scores.gain)),
        top_index=top_index,
        min_gap_closed=settings.adequate,
        beats_label=beats_label,
        attention_beats_label=attention_beats_label,
    )
    if "predictor" in row_by_name:
        predictor_gap_closed = tuple(statistics[GAP_COLUMNS].to_numpy()[row_by_name["predictor"]])
        verdict = replace(verdict, predictor_gap_closed=predictor_gap_closed)

    if (statistics.gap_closed_high[:candidate_count] < settings.adequate).all():
        return replace(verdict, inconclusive_outcome="none")
    if not beats_label:
        return replace(verdict, inconclusive_outcome="baseline")
    is_adequate = statistics.gap_closed_low >= settings.adequate  # false for NaN
    if top_index == attention_row and is_adequate[top_index]:
        rival_samples = scores.samples[[scores.top_index, row_by_name["equal_attention"]]]
        lead_samples = scores.samples[top_index] - rival_samples
        if np.quantile(lead_samples, (1 - settings.level) / 2, axis=1).min() > 0:
            return replace(verdict, selected_indices=[top_index])
    if not (fixed_beats_label and is_adequate[scores.top_index]):
        return replace(verdict, inconclusive_outcome="unclear")
    min_deficits = statistics.behind_top_low.to_numpy()
    indices = _find_unbeaten_candidates(
        candidates[:fixed_count], scores, min_deficits, settings.level
    )
    return replace(verdict, top_index=scores.top_index, selected_indices=indices)


def _beats_label(scores: Scores, row: int, confidence_level: float) -> bool:
    """Return whether the gain of `row` is reliably above 0.

    Its bootstrap interval must lie above 0. With few trials that interval is too narrow, so a
    likelihood-ratio test with Bonferroni's correction must also reject a slope of 0.
    """
    tail_probability = (1 - confidence_level) / 2
    if np.quantile(scores.samples[row], tail_probability) <= MIN_GAIN:
        return False
    critical_z = -ndtri(tail_probability / scores.tested_count)
    return bool(2 * scores.gain[row] * scores.trial_count > critical_z**2)


def _compute_statistics(scores: Scores, confidence_level: float, beats_label: bool) -> pd.DataFrame:
    """Return the estimates with their intervals.

    The table has the rows of `scores`, followed by one for the noise ceiling if there is one. The
    gap closed is NaN unless something is shown to explain more than the label.
    """
    quantiles = [(1 - confidence_level) / 2, (1 + confidence_level) / 2]
    gain = scores.gain
    samples = scores.samples
    if scores.ceiling_samples is not None:
        gain = np.append(gain, scores.ceiling)
        samples = np.vstack([samples, scores.ceiling_samples])
    low, high = np.quantile(samples, quantiles, axis=1)
    deficit_low, deficit_high = np.quantile(samples[scores.top_index] - samples, quantiles, axis=1)

    gap_closed = np.full((len(GAP_COLUMNS), len(gain)), np.nan)
    has_misfit = scores.misfit_evidence > MIN_MISFIT_EVIDENCE
    if scores.ceiling > MIN_GAIN and (beats_label or has_misfit):
        gap_samples = samples / samples[-1].clip(MIN_GAIN)
        gap_closed = np.array([gain / gain[-1], *np.quantile(gap_samples, quantiles, axis=1)])

    columns = {
        "gain": gain,
        "low": low,
        "high": high,
        "behind_top_low": deficit_low,
        "behind_top_high": deficit_high,
        **dict(zip(GAP_COLUMNS, gap_closed, strict=True)),
        "log_likelihood": gain + scores.baseline,
    }
    return pd.DataFrame(columns)


def _tabulate_candidates(
    candidates: Sequence[Candidate], statistics: pd.DataFrame, predictor_count: int
) -> pd.DataFrame:
    """Return the named rows of `statistics` for the candidates and the ceiling.

    `predictor_count` counts the candidates and the extra predictors, whose rows are dropped.
    """
    statistics = statistics.drop(range(len(candidates), predictor_count)).reset_index(drop=True)
    rows = [*candidates, Candidate(CEILING, "", "")]
    names = pd.DataFrame(rows).assign(best=False)
    table = names.join(statistics, how="inner")
    table["fitted_parameters"] = table.pop("fitted_parameters")  # as the last column
    return table


def _find_unbeaten_candidates(
    candidates: Sequence[Candidate],
    scores: Scores,
    min_deficits: np.ndarray,
    confidence_level: float,
) -> list[int]:
    """Return the indices of the candidates that cannot be excluded, by decreasing gain.

    `min_deficits` has the lower limit of each candidate's deficit relative to the top candidate.
    """
    ranking = np.argsort(-scores.gain[: len(candidates)], kind="stable").tolist()
    selected_indices = {index for index in ranking if min_deficits[index] <= 0}

    # The true rule may be an unlisted variant, as far from the top candidate as the ceiling is.
    # A family is therefore retained if the gain of its best candidate is within
    # `scores.ceiling - top_gain` of `top_gain`.
    top_gain = scores.gain[scores.top_index]
    best_index_by_family = {candidates[index].family: index for index in reversed(ranking)}
    for index in best_index_by_family.values():
        if top_gain - scores.gain[index] < scores.ceiling - top_gain:
            selected_indices.add(index)

    control_index = _find_unbeaten_control(scores, confidence_level)
    selected_families = {candidates[index].family for index in selected_indices}
    if control_index is not None and candidates[control_index].family not in selected_families:
        selected_indices.add(control_index)
    return [index for index in ranking if index in selected_indices]


def _find_unbeaten_control(scores: Scores, confidence_level: float) -> int | None:
    """Return the candidate index of the best control, or None if the top candidate beats it.

    The test is one-sided, with an error rate of 1 − `confidence_level`.
    """
    if not scores.controls:
        return None
    best_control = max(scores.controls, key=lambda control: control.gain)
    min_lead = np.quantile(best_control.lead_samples, 1 - confidence_level)
    return best_control.candidate_index if min_lead <= 0 else None
