"""The report on a study."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

import tomlkit

from psychexp.analysis.data.trials import EXCLUSIONS, INPUTS
from psychexp.analysis.registry import (
    ANALYSES,
    BEHAVIOUR_PART,
    COMPARISON_PART,
    PART_DESCRIPTIONS,
    Analysis,
)
from psychexp.analysis.results import Results
from psychexp.analysis.summary import Question
from psychexp.analysis.task_types import TaskType, get_task_type
from psychexp.report.header import compose_banner, compose_title, describe_sample, list_tiles
from psychexp.report.methods.paragraph import compose_methods, list_citations
from psychexp.report.page import Appendix, Page
from psychexp.report.plotting import Panel
from psychexp.report.section import ReportSection
from psychexp.sessions.header import Header
from psychexp.stimuli.sets import StimulusSet

# The figures that can lead the report, in order of preference.
_FIGURES_BY_QUESTION: dict[Question, list[str]] = {
    "contrast": ["answer"],
    "threshold": ["thresholds"],
    "learning": ["learning_curves"],
    "classification_image": ["classification_group", "classification_images"],
    "comparison": ["comparison"],
    "description": [
        "confusion",
        "ratings_by_stimulus",
        "choices_by_image",
        "crossed_cells",
        "conditions",
        "subjects",
        "subject_scores",
    ],
}
_EXCLUSIONS_SECTION = ReportSection(
    "Exclusions",
    tables={
        EXCLUSIONS: "Each trial is counted under the first rule of analysis.toml that removes it."
    },
)


def build_study_page(
    study_name: str, results: Results, headers: list[Header], stimuli: StimulusSet | None
) -> Page:
    """Return the page for `results`, with a section for each analysis that was run."""
    summary = results.summary
    answer = summary["answer"]
    analyses = [analysis for analysis in ANALYSES if analysis.part in summary["settings"]["parts"]]
    sections = [_load_section(analysis, results) for analysis in analyses]
    leading_panel = _find_panel(sections, _FIGURES_BY_QUESTION[answer["question"]], results)
    split_panels = [
        panel.name
        for analysis, section in zip(analyses, sections, strict=True)
        if analysis.part == BEHAVIOUR_PART
        or leading_panel in section.panels
        or summary["settings"]["report"]["all_panels"]
        for panel in section.panels
    ]
    sections.sort(key=lambda section: leading_panel not in section.panels)
    sections.append(_EXCLUSIONS_SECTION)
    versions = (f"{package} {version}" for package, version in summary["versions"].items())
    appendix = Appendix(
        methods=compose_methods(sections, results, headers, stimuli),
        citations=list_citations(sections, results, headers, stimuli),
        versions=", ".join(versions),
        input_files_table=INPUTS,
        settings_toml=tomlkit.dumps(summary["settings"]),
    )
    return Page(
        title=compose_title(study_name, results),
        headline=answer["sentence"],
        sections=sections,
        banner=compose_banner(results),
        tiles=list_tiles(results),
        details=answer["details"],
        sample=describe_sample(results),
        leading_panel=leading_panel,
        split_panels=split_panels,
        further_parts=_list_further_parts(results, stimuli),
        appendix=appendix,
        phases={
            name: build_study_page(study_name, phase_results, headers, stimuli)
            for name, phase_results in results.phases.items()
        },
    )


def _load_section(analysis: Analysis, results: Results) -> ReportSection:
    """Return the section of `analysis`. It states any pair of categories, and any verdict."""
    section = import_module(f"psychexp.report.sections.{analysis.section}").SECTION
    summary = results.summary
    lines = []
    if "pair" in summary and analysis.uses_pair and TaskType.MULTI_CATEGORY not in analysis.tasks:
        lines.append(summary["pair"]["sentence"])
    if analysis.module == COMPARISON_PART and summary["answer"]["question"] != "comparison":
        lines.append(summary["verdict"]["sentence"])
    return replace(section, text=lambda results: "\n".join([*lines, section.text(results)]))


def _find_panel(
    sections: Sequence[ReportSection], names: Sequence[str], results: Results
) -> Panel | None:
    """Return the first of the panels `names` that can be drawn."""
    panels = {panel.name: panel for section in sections for panel in section.panels}
    candidates = (panels[name] for name in names if name in panels)
    return next((panel for panel in candidates if panel.has_data(results)), None)


def _list_further_parts(results: Results, stimuli: StimulusSet | None) -> dict[str, str]:
    """Return the description of each part that was not run, and that applies to the study."""
    task_type = get_task_type(results.task)
    applicable_parts = {
        analysis.part
        for analysis in ANALYSES
        if task_type in analysis.tasks
        or (analysis.uses_pair and task_type == TaskType.MULTI_CATEGORY)
        if stimuli or analysis.part == BEHAVIOUR_PART
    }
    further_parts = applicable_parts - set(results.summary["settings"]["parts"])
    return {part: text for part, text in PART_DESCRIPTIONS.items() if part in further_parts}
