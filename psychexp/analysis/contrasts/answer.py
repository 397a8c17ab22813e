"""The planned test that answers the study's question, as a headline and as tables to plot."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from psychexp.analysis.contrasts import cells, tables
from psychexp.analysis.contrasts.factorial import FactorialAnalysis, Hypothesis
from psychexp.analysis.contrasts.sentences import ALPHA, SentenceWriter
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.summary import AnswerSummary

ANSWER_CELLS = TableOutput("answer_cells")
ANSWER_SCORES = TableOutput("answer_scores")
ANSWER_CONTRASTS = TableOutput("answer_contrasts")
_CONTRAST_COLUMNS = [*tables.CONTRAST_KEYS, "at", "difference", "low", "high", "p", "p_holm"]


def add_planned_answer(
    analysis: FactorialAnalysis,
    hypotheses: Sequence[Hypothesis],
    writer: SentenceWriter,
    results: Results,
) -> None:
    """Add the result of the first planned contrast, or else of all planned effects.

    The effects of a design have no order, so the headline covers them all. Its details are the
    statistics of the significant ones.
    """
    planned = [hypothesis for hypothesis in hypotheses if hypothesis.is_planned]
    if analysis.settings.planned:
        planned = [
            hypothesis for hypothesis in planned if hypothesis.plan and hypothesis.plan.rank == 1
        ]
        if not planned:
            reason = analysis.omitted["Planned contrast 1"]
            _set_answer(results, "The first planned contrast could not be tested.", [reason])
    if not planned:
        return
    planned = [hypothesis for hypothesis in planned if hypothesis.measure == planned[0].measure]
    sentences = [next(writer.describe_hypothesis(hypothesis), None) for hypothesis in planned]
    if len(planned) > 1:
        details = [
            sentence.sentence
            for hypothesis, sentence in zip(planned, sentences, strict=True)
            if sentence and (hypothesis.omnibus_row or {}).get("p_holm", 1) < ALPHA
        ]
        headline = writer.summarize_effects(planned)
    elif sentences[0]:
        headline = sentences[0].claim
        details = [sentences[0].statistics]
    else:
        headline = "The planned comparison could not be tested."
        details = [row.get("note", "") for row in planned[0].contrast_rows[:1]]
    if planned[0].plan and planned[0].plan.name:
        headline = f"Planned contrast “{planned[0].plan.name}”: {headline}"
    _set_answer(results, headline, details)
    _add_plotted_tables(analysis, planned, results)


def _set_answer(results: Results, sentence: str, details: list[str]) -> None:
    answer: AnswerSummary = {"question": "contrast", "sentence": sentence, "details": details}
    results.summary["contrasts"]["answer"] = answer


def _add_plotted_tables(
    analysis: FactorialAnalysis, hypotheses: Sequence[Hypothesis], results: Results
) -> None:
    """Add the contrasts of `hypotheses`, and the cells that the highest-order one compares."""
    rows = [row for hypothesis in hypotheses for row in hypothesis.contrast_rows]
    results[ANSWER_CONTRASTS] = pd.DataFrame(rows, columns=_CONTRAST_COLUMNS).dropna(subset="p")
    hypothesis = max(hypotheses, key=lambda candidate: len(candidate.effect))
    fixed_factors = hypothesis.contrasts[0].at if hypothesis.contrasts else {}
    crossing = [replace(hypothesis, effect=(*hypothesis.effect, *fixed_factors))]
    scores = cells.tabulate_subject_scores(analysis, crossing)
    results[ANSWER_SCORES] = scores[["subject", *cells.CELL_KEYS, hypothesis.measure]]
    results[ANSWER_CELLS] = cells.tabulate_cells(crossing, scores)
