"""The report's section on the differences between conditions and groups."""

from collections.abc import Iterator

import pandas as pd

from psychexp.analysis.contrasts import (
    ANOVA,
    CELLS,
    CHANCE,
    CONTRASTS,
    CROSSED_CELLS,
    RELIABILITY,
    SENTENCES,
    SIMPLE_EFFECTS,
    SLOPES,
)
from psychexp.analysis.contrasts.answer import ANSWER_CELLS
from psychexp.analysis.contrasts.crossed import SUBJECTS_ONLY
from psychexp.analysis.results import Results
from psychexp.analysis.settings import RT_MEASURES
from psychexp.analysis.task_types import SameDifferentTask, get_d_prime_name, has_two_options
from psychexp.formatting import join_with_conjunction
from psychexp.report.contrast_figures import draw_answer, draw_interactions, draw_main_effects
from psychexp.report.plotting import Panel
from psychexp.report.section import ReportSection, format_count
from psychexp.report.sections import thresholds

MAX_SENTENCES = 7


def summarize_findings(results: Results) -> str:
    """Return the main findings and the planned tests that failed, one on each line."""
    if SENTENCES not in results:
        return ""
    summary = results.summary["contrasts"]
    lines = [finding["sentence"] for finding in summary["findings"][:MAX_SENTENCES]]
    lines.append(summary["chance"])
    if CONTRASTS in results:
        failed_rows = results[CONTRASTS].query("primary and planned and p.isna()")
        failed_rows = failed_rows.drop_duplicates(["factor", "note"])
        lines += [
            f"There is no test of {row.factor}. {row.note}" for row in failed_rows.itertuples()
        ]
    return "\n".join(filter(None, lines))


def describe_methods(results: Results) -> Iterator[str]:
    """Yield the methods sentences for the tests that were run."""
    yield from thresholds.describe_condition_methods(results)
    if SENTENCES not in results:
        return
    yield from _describe_primary_tests(results)
    if CONTRASTS in results:
        yield from _describe_other_tests(results[CONTRASTS].dropna(subset="p"))
    if RELIABILITY in results:
        yield (
            "Reliability is the mean correlation between random halves, corrected by the"
            " Spearman–Brown formula."
        )


def _describe_primary_tests(results: Results) -> Iterator[str]:
    """Yield the model, the measures and the corrections of the primary tests."""
    settings = results.summary["settings"]["contrasts"]
    tests = pd.concat(results[table] for table in (ANOVA, CHANCE) if table in results)
    tests = tests[tests.random_effects != ""]
    measures = set(tests.get("measure", ()))
    factor_names = list(results.summary["contrasts"]["levels"])
    if factor_names:
        factors = join_with_conjunction(factor_names)
        yield f"The effects of {factors} were tested with cells weighted equally."
    has_stimuli = (tests.random_effects != SUBJECTS_ONLY).any()
    units = "subject and by stimulus, or by identity where images share one"
    yield (
        "Tests were two-sided, on means over subjects, with standard errors clustered by"
        f" {units if has_stimuli else 'subject'}, and Welch–Satterthwaite degrees of freedom."
    )
    if CHANCE in results and has_two_options(results.task):
        yield (
            "In these tests, d′ and the criterion came from each cell's mean hit and false-alarm"
            " rates, whose probits were corrected for the variance between subjects."
        )
    if CHANCE in results and isinstance(results.task, SameDifferentTask):
        d_prime_name = get_d_prime_name(results.task)
        yield f"The standard errors of the {d_prime_name} came from the delta method."
    if "accuracy" in measures and measures.intersection(RT_MEASURES.values()):
        yield f"RT was the {_RT_STATISTICS[settings['rt']]} of the correct trials."
    if ANOVA in results:
        planned_effects = results[ANOVA].query("planned").effect.unique()
        if settings["planned"]:
            yield f"{format_count(len(settings['planned']), 'contrast')} had been planned."
        elif len(planned_effects):
            yield "The effects of the design's factors counted as planned."
        yield (
            "Holm's correction was applied over the effects on each measure, separately for"
            " planned and exploratory ones, and then within each effect's follow-up contrasts."
            " Confidence intervals were not corrected."
        )
    if settings["equivalence_bounds"]:
        bounds = [
            f"±{bound:g} for {name}" for name, bound in settings["equivalence_bounds"].items()
        ]
        bounds_text = join_with_conjunction(bounds)
        yield f"Equivalence was tested by two one-sided tests against {bounds_text}."
    if SLOPES in results:
        covariates = join_with_conjunction(results[SLOPES].covariate.unique())
        yield f"Slopes on {covariates} were estimated within cells by least squares."


def _describe_other_tests(table: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence each for the by-subject and the mixed-model tests in `table`."""
    if table.method.isin(["paired", "between"]).any():
        yield (
            "The tables also give by-subject ANOVAs (type III, Greenhouse–Geisser corrected) with"
            " paired or Welch's t tests."
        )
    if (table.method == "mixed").any():
        yield (
            "The tables also give probit mixed models of the single-trial responses (Laplace"
            " approximation), with uncorrelated random effects."
        )


_RT_STATISTICS = {"mean": "mean", "log": "mean logarithm", "median": "bias-corrected median"}
_CELLS_CAPTION = (
    "Large points are the condition means that were tested, with 95% confidence intervals. Where"
    " subjects contributed to several cells, the intervals exclude the variance that those cells"
    " have in common (within-subject intervals). Small points are individual subjects. A subject's"
    " d′ has the standard correction for rates of 0 or 1, so it is lower where few errors occur."
)
SECTION = ReportSection(
    "Conditions",
    [
        Panel(
            ANSWER_CELLS,
            "The planned comparison",
            "Left: condition means with 95% confidence intervals (within-subject where the design"
            " allows), and individual subjects as small points. Right: each contrast, with an"
            " uncorrected 95% confidence interval. The dotted line is no effect.",
            draw_answer,
            file_stem="answer",
        ),
        Panel(CELLS, "Main effects", _CELLS_CAPTION, draw_main_effects, file_stem="contrasts"),
        Panel(CROSSED_CELLS, "Interactions", _CELLS_CAPTION, draw_interactions),
        thresholds.BY_CONDITION_PANEL,
    ],
    summarize_findings,
    {
        SENTENCES: "Each primary test in words.",
        ANOVA: "The omnibus test of each effect. The primary test generalises to new subjects and,"
        " where stimuli are a random effect, to new stimuli. The factor “label” is the true"
        " category.",
        CONTRASTS: "Each difference is level − reference, with RT in seconds and a threshold in the"
        " levels of the continuum. Report the primary test. The mixed model's d′ is that for one"
        " stimulus, and so is often much larger.",
        SIMPLE_EFFECTS: (
            "Simple effects: the effect of each factor at each level of another, with a separate"
            " correction for multiple comparisons."
        ),
        CHANCE: "The group's d′ or accuracy against chance, overall and at each level.",
        SLOPES: "The change in each measure for one unit of each covariate.",
        RELIABILITY: "Split-half reliability of the subjects' scores, of their effects, and of the"
        " stimuli's scores. A robust effect can still have no reliability, if it is the same in"
        " all subjects.",
    },
    describe_methods,
)
