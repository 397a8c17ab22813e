"""The first screen of a study's report, apart from the answer: title, banner, sample and tiles."""

import math
from collections.abc import Iterator

from psychexp.analysis.data.trials import SUBJECTS
from psychexp.analysis.results import Results
from psychexp.analysis.summary import SampleStatistics
from psychexp.analysis.task_types import (
    SameDifferentTask,
    get_d_prime_name,
    get_task_type,
    has_two_options,
)
from psychexp.formatting import join_with_conjunction
from psychexp.report.page import Tile
from psychexp.report.section import BANNERS, format_count


def compose_banner(results: Results) -> str:
    """Return the notice on data that are simulated, from a pilot or from browsers, or ""."""
    kind = results.summary["data"]
    counts = results.summary.get("online")
    if not counts:
        return BANNERS.get(kind, "")
    caveat = "the displays were uncalibrated browsers, and their timing was not verified."
    if counts["lab_sessions"]:
        return (
            f"Pooled data: {format_count(counts['sessions'], 'online session')} and"
            f" {format_count(counts['lab_sessions'], 'lab or imported session')}. Online, {caveat}"
        )
    return f"{'Online pilot' if kind == 'pilot' else 'Online'} data: {caveat}"


def compose_title(study_name: str, results: Results) -> str:
    """Return the study's name, with the phases that were analysed and their responses."""
    options = results.task.options
    responses = join_with_conjunction(options, "or") if options else get_task_type(results.task)
    if phase_names := results.summary["phase_names"]:
        return f"{study_name} ({', '.join(phase_names)}): {responses}"
    return f"{study_name}: {responses}"


def describe_sample(results: Results) -> str:
    """Return a sentence on the included subjects and trials, and on the excluded subjects."""
    summary = results.summary
    trials = format_count(summary["n_trials"], "trial")
    if summary["pooled"]:
        return f"{trials}, pooled over subjects without ids."
    noun = "simulated observer" if summary["simulated"] else "subject"
    sentence = f"{format_count(summary['n_subjects'], noun)} and {trials}"
    if excluded_count := int(results[SUBJECTS].excluded.sum()):
        sentence += f", after excluding {format_count(excluded_count, noun)}"
    return f"{sentence}."


def list_tiles(results: Results) -> list[Tile]:
    """Return each headline statistic that is defined, with its explanation."""
    summary = results.summary
    tiles = []
    for name, sample, explanation in _iterate_measures(results):
        if not math.isfinite(sample["mean"]):
            continue
        label = f"{name} on random trials" if summary["n_chosen"] else name
        value = f"{sample['mean']:z.2f}".replace("-", "−")
        if math.isfinite(sample["sd"]):
            label += ", mean ± SD"
            value += f" ± {sample['sd']:.2f}"
        tiles.append(Tile(label, value, explanation))
    if summary["answer"]["question"] == "comparison":
        tiles += _iterate_model_tiles(results)
    return tiles


def _iterate_measures(results: Results) -> Iterator[tuple[str, SampleStatistics, str]]:
    """Yield the name, the statistics over subjects and the explanation of the task's measures."""
    summary = results.summary
    task = results.task
    if has_two_options(task):
        name = get_d_prime_name(task).capitalize() if isinstance(task, SameDifferentTask) else "d′"
        yield (
            name,
            summary["d_prime"],
            "Sensitivity; 0 is chance. Tests use the group's mean rates, so their d′ differs.",
        )
        bias_explanation = (
            f"Response bias. Above 0 favours “{task.options[1]}”. This is the sign of Graf et al."
            " (2006), and the opposite of the textbook's."
        )
        yield "log β", summary["log_beta"], bias_explanation
    else:
        yield (
            "Accuracy",
            summary["accuracy"],
            f"Proportion correct. Chance is {summary['chance']:.2f}.",
        )
        yield "Rating", summary["rating"], "Each subject's mean rating."
    if task.kind == "go-no-go":
        yield "Correct go RT (s)", summary["rt"], "Each subject's mean response time for hits."
    else:
        yield "RT (s)", summary["rt"], "Each subject's mean response time, including any errors."


def _iterate_model_tiles(results: Results) -> Iterator[Tile]:
    """Yield how much the best candidate and the fitted predictor explain."""
    verdict = results.summary["verdict"]
    if verdict["closest"] and math.isfinite(verdict["gap_closed"]):
        yield Tile(
            "Best model",
            f"{verdict['gap_closed']:.0%}",
            "Of the explainable log-likelihood. 0% is the true label alone, and 100% the noise"
            " ceiling.",
        )
    if math.isfinite(verdict["predictable"]):
        yield Tile(
            "Fitted predictor",
            f"{verdict['predictable']:.0%}",
            "Of the explainable log-likelihood, for a regression on the choices for other images.",
        )
