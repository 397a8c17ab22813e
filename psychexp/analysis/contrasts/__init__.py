"""Tests of the effects of conditions and groups on each behavioural measure."""

from collections.abc import Iterator, Sequence

import pandas as pd

from psychexp.analysis.contrasts import cells, mixed, tables
from psychexp.analysis.contrasts.answer import add_planned_answer
from psychexp.analysis.contrasts.confounds import describe_confounds
from psychexp.analysis.contrasts.factorial import (
    FactorialAnalysis,
    Hypothesis,
    Row,
)
from psychexp.analysis.contrasts.reliability import estimate_reliabilities
from psychexp.analysis.contrasts.sentences import Sentence, SentenceWriter
from psychexp.analysis.data.continuum import get_continuum
from psychexp.analysis.data.design import ContrastDesign, get_design
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.selection import select_random_trials
from psychexp.analysis.data.stimulus_units import get_identities
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.settings import LABEL
from psychexp.analysis.task_types import SameDifferentTask
from psychexp.analysis.thresholds import by_condition
from psychexp.formatting import format_list
from psychexp.parallel import iter_with_progress
from psychexp.seeds import make_rng
from psychexp.stimuli.dimensions import is_category_structure

ANOVA = TableOutput("anova")
CONTRASTS = TableOutput("contrasts")
SIMPLE_EFFECTS = TableOutput("simple_effects")
CHANCE = TableOutput("chance")
SLOPES = TableOutput("slopes")
CELLS = TableOutput("cells")
CROSSED_CELLS = TableOutput("crossed_cells")
CELLS_BY_SUBJECT = TableOutput("cells_by_subject")
RELIABILITY = TableOutput("reliability")
SENTENCES = TableOutput("sentences")

MAX_MIXED_FITS = 12


def run(inputs: Inputs, results: Results) -> None:
    """Add the tests of the conditions, with their cell means, reliabilities and sentences."""
    design = get_design(inputs)
    _report_untested(design, results)
    continuum = get_continuum(inputs)
    if continuum:
        by_condition.add_thresholds(inputs, design, continuum, results)
    if len(inputs.trials.subjects) < 2 or inputs.trials.pooled:
        if design.factors:
            results.omitted["Tests of the conditions"] = "They need two or more subjects with ids."
        return

    analysis = FactorialAnalysis(inputs)
    hypotheses = analysis.run_tests()
    results.omitted |= analysis.omitted
    if hypotheses:
        _add_tests(inputs, analysis, hypotheses, results)
    chance_tests = tables.tabulate_chance_tests(analysis)
    if len(chance_tests):
        results[CHANCE] = chance_tests
    if design.covariates:
        results[SLOPES] = tables.tabulate_slopes(analysis)
    plotted_hypotheses = cells.select_plotted(hypotheses)
    if plotted_hypotheses:
        _add_cells(analysis, plotted_hypotheses, results)
    if design.factors and len(select_random_trials(design.trials)):
        rng = make_rng(inputs.settings.seed, "reliability")
        results[RELIABILITY] = pd.DataFrame(estimate_reliabilities(design, rng))
    _add_sentences(analysis, hypotheses, plotted_hypotheses, results)


def _report_untested(design: ContrastDesign, results: Results) -> None:
    """Record in `results` the factors and levels that have no test, and the merged spellings."""
    results.omitted |= {f"A test of {name}": reason for name, reason in design.untested.items()}
    for factor in design.factors:
        tested_levels = design.testable[factor].levels if factor in design.testable else []
        sparse_levels = design.trials[factor].cat.categories.difference(tested_levels)
        if not tested_levels:
            results.omitted[f"A test of {factor}"] = "Two of its levels need two or more subjects."
        elif len(sparse_levels):
            reason = f"{len(sparse_levels)} of its levels have only one subject."
            results.omitted[f"A test of every level of {factor}"] = reason
        aliases = [f"“{text}” as “{level}”" for text, level in design.level_aliases[factor].items()]
        if aliases and tested_levels:
            results.problems.append(
                f"The tests of {factor} count {format_list(aliases)}. To keep them apart, name"
                f" both in levels.{factor} under [contrasts] in analysis.toml."
            )


def _add_tests(
    inputs: Inputs, analysis: FactorialAnalysis, hypotheses: Sequence[Hypothesis], results: Results
) -> None:
    """Add the primary, by-subject and mixed-model tests of `hypotheses` to `results`."""
    anova_rows = [hypothesis.omnibus_row for hypothesis in hypotheses if hypothesis.omnibus_row]
    contrast_rows = [row for hypothesis in hypotheses for row in hypothesis.contrast_rows]
    subject_anova_rows, subject_contrast_rows = tables.run_conventional_tests(analysis, hypotheses)
    anova_rows += subject_anova_rows
    contrast_rows += subject_contrast_rows
    mixed_rows = _fit_mixed_models(inputs, hypotheses, results)
    mixed_tests = tables.make_table(mixed_rows, tables.CONTRAST_COLUMNS)
    mixed_tests = tables.add_holm_correction(mixed_tests, ["measure", "planned"])
    contrast_rows += mixed_tests.to_dict("records")

    results[ANOVA] = tables.make_table(anova_rows, tables.ANOVA_COLUMNS, ["effect", "measure"])
    keys = [*tables.CONTRAST_KEYS, "at", "name"]
    results[CONTRASTS] = tables.make_table(contrast_rows, tables.CONTRAST_COLUMNS, keys)
    _add_confound_notes(inputs, hypotheses, results)
    simple_effects = tables.tabulate_simple_effects(analysis, hypotheses)
    if len(simple_effects):
        results[SIMPLE_EFFECTS] = simple_effects


def _add_confound_notes(inputs: Inputs, hypotheses: Sequence[Hypothesis], results: Results) -> None:
    """Append each main effect's confounds to the notes of its tests, and to the warnings."""
    confounds: dict[tuple[str, tuple[str, ...], bool], list[str]] = {}
    for hypothesis in hypotheses:
        if len(hypothesis.effect) > 1 or not hypothesis.has_omnibus_test:
            continue
        (factor,) = hypothesis.effect
        key = (factor, hypothesis.model.layout.factors, hypothesis.measure == "threshold")
        if key not in confounds:
            confounds[key] = list(describe_confounds(hypothesis, get_continuum(inputs)))
        if not confounds[key]:
            continue
        for table, effect_column in ((results[ANOVA], "effect"), (results[CONTRASTS], "factor")):
            is_affected = (table[effect_column] == factor) & (table.measure == hypothesis.measure)
            notes = table.note[is_affected] + " " + " ".join(confounds[key])
            table.loc[is_affected, "note"] = notes.str.strip()
    results.problems += dict.fromkeys(text for texts in confounds.values() for text in texts)


def _fit_mixed_models(
    inputs: Inputs, hypotheses: Sequence[Hypothesis], results: Results
) -> Iterator[Row]:
    """Yield the mixed model's rows for the main effects and two-way interactions on d′."""
    design = get_design(inputs)
    fits = [
        (hypothesis, contrast)
        for hypothesis in hypotheses
        if hypothesis.measure == "d_prime" and len(hypothesis.effect) <= 2
        if not set(hypothesis.effect).intersection(design.participant_factors)
        for contrast in hypothesis.contrasts
        if contrast.is_pairwise and not contrast.at
    ]
    if not fits:
        return
    if isinstance(design.task, SameDifferentTask):
        results.omitted["Mixed models"] = "Their d′ is not that of a same/different task."
        return
    if inputs.stimuli and is_category_structure(inputs.stimuli):
        results.omitted["Mixed models"] = "The images are one category structure, not a sample."
        return
    if len(fits) > MAX_MIXED_FITS:
        results.omitted["Some mixed models"] = (
            f"Only the first {MAX_MIXED_FITS} contrasts get one. Choose fewer `factors` under"
            " [contrasts] in analysis.toml."
        )
    trials = select_random_trials(design.trials.assign(identity=get_identities(inputs)))
    planned_effects = {
        (hypothesis.measure, hypothesis.effect)
        for hypothesis in hypotheses
        if hypothesis.is_planned
    }
    for hypothesis, contrast in iter_with_progress(fits[:MAX_MIXED_FITS], "Fitting mixed models"):
        modelled_factors = (*hypothesis.effect, LABEL)
        layout = hypothesis.model.layout
        pooled_factors = [factor for factor in layout.factors if factor not in modelled_factors]
        for row in mixed.run_tests(trials, contrast, design.task.options, pooled_factors):
            is_planned = (row["measure"], hypothesis.effect) in planned_effects
            name = hypothesis.get_row_keys()["name"] if row["measure"] == "d_prime" else ""
            yield row | {"planned": is_planned, "name": name}


def _add_cells(
    analysis: FactorialAnalysis, plotted_hypotheses: Sequence[Hypothesis], results: Results
) -> None:
    """Add the cell means and the subjects' scores of `plotted_hypotheses` to `results`."""
    scores = cells.tabulate_subject_scores(analysis, plotted_hypotheses)
    table = cells.tabulate_cells(plotted_hypotheses, scores)
    is_crossed = table.second_level != ""
    results[CELLS_BY_SUBJECT] = scores
    results[CELLS] = table[~is_crossed].drop(columns="second_level")
    if is_crossed.any():
        results[CROSSED_CELLS] = table[is_crossed]


def _add_sentences(
    analysis: FactorialAnalysis,
    hypotheses: Sequence[Hypothesis],
    plotted_hypotheses: Sequence[Hypothesis],
    results: Results,
) -> None:
    """Add a sentence for each primary test, and the summary's `contrasts`, to `results`."""
    design = analysis.design
    writer = SentenceWriter(design.task, "accuracy" in analysis.measures)
    descriptions = [
        (hypothesis, sentence)
        for hypothesis in hypotheses
        for sentence in writer.describe_hypothesis(hypothesis)
    ]
    sentences = [sentence for _, sentence in descriptions]
    chance_sentence = None
    if (
        CHANCE in results
        and results[CHANCE].factor[0] == tables.ALL_KEY
        and pd.notna(results[CHANCE].p[0])
    ):
        chance_sentence = writer.describe_chance_test(results[CHANCE].iloc[0])
        sentences.append(chance_sentence)
    if SLOPES in results:
        slope_rows = results[SLOPES].dropna(subset="p").to_dict("records")
        sentences += map(writer.describe_slope, slope_rows)
    if sentences:
        results[SENTENCES] = pd.DataFrame(sentences)[["factor", "measure", "sentence", "planned"]]
    effects = list(dict.fromkeys(hypothesis.effect for hypothesis in plotted_hypotheses))
    factors = dict.fromkeys(factor for effect in effects for factor in effect)
    results.summary["contrasts"] = {
        "levels": {factor: design.testable[factor].levels for factor in factors},
        "crossed": [effect for effect in effects if len(effect) == 2],
        "findings": [
            sentence.to_summary() for sentence in _select_findings(analysis, descriptions)
        ],
        "chance": chance_sentence.sentence if chance_sentence else "",
    }
    add_planned_answer(analysis, hypotheses, writer, results)


def _select_findings(
    analysis: FactorialAnalysis, descriptions: Sequence[tuple[Hypothesis, Sentence]]
) -> list[Sentence]:
    """Return the sentences on the planned contrasts, or else on the leading measure's effects."""
    if analysis.settings.planned:
        return [sentence for hypothesis, sentence in descriptions if hypothesis.plan]
    main_factors = set(analysis.design.main_factors) - {LABEL}
    sentences = [
        sentence
        for hypothesis, sentence in descriptions
        if hypothesis.is_planned or set(hypothesis.effect) <= main_factors
    ]
    return [sentence for sentence in sentences if sentence.measure == sentences[0].measure]
