"""Identify the study's question, and state the result that answers it."""

import math
from collections.abc import Callable

import pandas as pd

from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.analysis.data.trials import SUBJECTS
from psychexp.analysis.results import Results
from psychexp.analysis.summary import AnswerSummary, Question
from psychexp.analysis.task_types import get_d_prime_name, has_two_options

_NO_QUESTION_NOTE = (
    "No question is stated, so no test is singled out. To state one, list it under “planned” in"
    " the [contrasts] section of analysis.toml."
)
Statement = tuple[str, list[str]]  # a headline, and the sentences that support it


def add_answer(inputs: Inputs, results: Results) -> None:
    """Add the summary's `answer`. If the question has no result, it describes the data."""
    question = inputs.settings.report.question or _infer_question(inputs, results)
    statement = _STATEMENT_GETTERS[question](results)
    if statement is None:
        sentence, details = _describe_data(results)
        reason = f"The study's question ({question}) could not be answered from these data."
        statement = sentence, [reason, *details]
        question = "description"
    elif question == "description" and _has_tested_conditions(results):
        statement[1].append(_NO_QUESTION_NOTE)
    answer: AnswerSummary = {
        "question": question,
        "sentence": statement[0],
        "details": statement[1],
    }
    results.summary["answer"] = answer


def _infer_question(inputs: Inputs, results: Results) -> Question:
    """Return the question that analysis.toml states, or else the one that the protocol implies."""
    summary = results.summary
    settings = inputs.settings.contrasts
    has_planned_test = _get_contrast_statement(results) is not None
    learning = summary.get("learning")
    if has_planned_test and (settings.planned or settings.factors):
        return "contrast"
    if "classification_images" in summary:
        return "classification_image"
    if learning and (learning["stated"] or learning["inferred"] or "transfer" in learning):
        return "learning"
    if has_planned_test:
        return "contrast"
    protocols = list_phase_protocols(inputs.headers)
    if learning and any(protocol.trials.feedback is True for protocol in protocols):
        return "learning"
    if _has_logged_conditions(inputs) and _has_tested_conditions(results):
        return "description"
    if "thresholds" in summary:
        return "threshold"
    if _get_comparison_statement(results) and "pair" not in summary:
        return "comparison"
    return "description"


def _has_logged_conditions(inputs: Inputs) -> bool:
    """Return whether imported trials have conditions, about which the protocol says nothing."""
    image_conditions = inputs.stimuli.metadata.conditions if inputs.stimuli else ()
    is_imported = any(header.source for header in inputs.headers)
    return is_imported and bool(set(inputs.trials.conditions) - set(image_conditions))


def _has_tested_conditions(results: Results) -> bool:
    return "contrasts" in results.summary and bool(results.summary["contrasts"]["levels"])


def _get_contrast_statement(results: Results) -> Statement | None:
    contrasts = results.summary.get("contrasts")
    answer = contrasts and contrasts.get("answer")
    return (answer["sentence"], answer["details"]) if answer else None


def _get_threshold_statement(results: Results) -> Statement | None:
    sentences = results.summary.get("thresholds")
    return (sentences[0], sentences[1:]) if sentences else None


def _get_learning_statement(results: Results) -> Statement | None:
    learning = results.summary.get("learning")
    if not learning:
        return None
    if learning["stated"] or learning["inferred"]:
        return learning["sentence"], []
    change_claim, change_statistics = learning["change"]
    return change_claim, list(filter(None, [change_statistics, learning.get("transfer")]))


def _get_image_statement(results: Results) -> Statement | None:
    images = results.summary.get("classification_images")
    return _split_first_sentence(images["sentence"]) if images else None


def _get_comparison_statement(results: Results) -> Statement | None:
    verdict = results.summary["verdict"]
    if verdict["outcome"] == "unavailable":
        return None
    return _split_first_sentence(verdict["sentence"])


def _split_first_sentence(text: str) -> Statement:
    first_sentence, _, remainder = text.partition(". ")
    return (f"{first_sentence}.", [remainder]) if remainder else (text, [])


def _describe_data(results: Results) -> Statement:
    """Return the means of the task's leading measures, without any test."""
    summary = results.summary
    task = results.task
    rating = summary["rating"]["mean"]
    d_prime = summary["d_prime"]["mean"]
    accuracy = summary["accuracy"]["mean"]
    if task.scale and math.isfinite(rating):
        minimum, maximum = task.scale
        sentence = f"The mean rating was {rating:.2f}, on a scale from {minimum:g} to {maximum:g}."
        agreement = summary.get("conclusions", [])[:1]
        return " ".join([sentence, *agreement]), []
    if math.isfinite(accuracy):
        scope = " on the randomly chosen images" if summary["n_chosen"] else ""
        sentence = f"Mean accuracy{scope} was {accuracy:.0%}"
        if math.isfinite(d_prime):
            d_prime_text = f"{d_prime:z.2f}".replace("-", "−")
            return f"{sentence}, and mean {get_d_prime_name(task)} was {d_prime_text}.", []
        return f"{sentence}, where chance is {summary['chance']:.0%}.", []
    subjects = results[SUBJECTS]
    proportion = subjects[~subjects.excluded].get("p_positive", pd.Series([math.nan])).mean()
    if has_two_options(task) and math.isfinite(proportion):
        return f"On average, {proportion:.0%} of the responses were “{task.options[1]}”.", []
    return f"The analysis included {summary['n_trials']:,} responses.", []


_STATEMENT_GETTERS: dict[Question, Callable[[Results], Statement | None]] = {
    "contrast": _get_contrast_statement,
    "threshold": _get_threshold_statement,
    "learning": _get_learning_statement,
    "classification_image": _get_image_statement,
    "comparison": _get_comparison_statement,
    "description": _describe_data,
}
