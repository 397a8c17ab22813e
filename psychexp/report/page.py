"""Write a report: its figures as PDF and PNG, and one HTML page that works offline."""

import base64
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from psychexp.analysis.data.trials import SUBJECTS
from psychexp.analysis.results import PHASES_DIRECTORY, SUBPLOTS_DIRECTORY, Results, TableOutput
from psychexp.files.atomic_write import write_text
from psychexp.files.fonts import find_fallback_fonts
from psychexp.parallel import can_fork, map_in_processes, map_in_spawned_processes, uses_spawn
from psychexp.report.font import FULL_FAMILY, register_font_families
from psychexp.report.plotting import STYLE, Panel
from psychexp.report.section import ReportSection
from psychexp.report.subplots import save_subplots

MAX_TABLE_ROWS = 600
_MIN_FIXED_POINT_VALUE = 0.01  # a smaller table value is printed with two significant digits


@dataclass(frozen=True)
class Appendix:
    """The methods text, and what is needed to reproduce the analysis."""

    methods: Mapping[str, Sequence[str]]  # the paragraphs by heading
    citations: Sequence[str]
    versions: str
    input_files_table: TableOutput  # the input files and their hashes
    settings_toml: str


class Tile(NamedTuple):
    """A statistic on the first screen."""

    label: str
    value: str
    explanation: str = ""


@dataclass(frozen=True)
class Page:
    """The contents of report.html."""

    title: str
    headline: str
    sections: Sequence[ReportSection]
    banner: str = ""
    tiles: Sequence[Tile] = ()
    details: Sequence[str] = ()  # the sentences that support the headline
    sample: str = ""
    leading_panel: Panel | None = None  # shown on the first screen, in place of its section
    split_panels: Collection[str] = ()  # the figures whose subplots are also saved on their own
    further_parts: Mapping[str, str] = field(default_factory=dict)  # not run; name → description
    appendix: Appendix | None = None
    phases: Mapping[str, "Page"] = field(default_factory=dict)  # as in `Results.phases`


def write_page(page: Page, results: Results, directory: Path, jobs: int | None = None) -> None:
    """Write report.html and the directory `figures` into `directory`.

    `jobs` is the number of processes that draw the figures.
    """
    panels = [
        panel for section in page.sections for panel in section.panels if panel.has_data(results)
    ]
    watermark = "Simulated data" if results.summary.get("simulated") else ""

    def render_panel(panel: Panel) -> str:
        """Save the panel's figure, and return its PNG in base64."""
        path_stem = directory / "figures" / panel.name
        is_split = panel.name in page.split_panels
        subplot_directory = path_stem.parent / SUBPLOTS_DIRECTORY if is_split else None
        save_figure(partial(panel.draw, results), path_stem, watermark, subplot_directory)
        return base64.b64encode(path_stem.with_suffix(".png").read_bytes()).decode()

    register_font_families()  # once, for all workers
    # Matplotlib's settings are global, so figures cannot be drawn in threads.
    map_panels = map_in_spawned_processes if uses_spawn() else map_in_processes
    job_count = jobs if uses_spawn() or can_fork() else 1
    base64_pngs = map_panels(render_panel, panels, "Drawing figures", job_count)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("psychexp.report", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    html = environment.get_template("page.html").render(
        page=page,
        sections=_list_sections(page, results),
        results=results,
        phases_directory=PHASES_DIRECTORY,
        omission_messages=results.omission_messages,
        base64_pngs={panel.name: png for panel, png in zip(panels, base64_pngs, strict=True)},
        format_table=partial(_format_table, results),
    )
    write_text(directory / "report.html", html)


def _list_sections(page: Page, results: Results) -> list[ReportSection]:
    """Return the sections that have anything to show, without the leading panel."""
    sections = []
    for section in page.sections:
        other_panels = [panel for panel in section.panels if panel is not page.leading_panel]
        remainder = replace(section, panels=other_panels)
        if remainder.has_content(results) or (
            section.has_content(results) and section.text(results)
        ):
            sections.append(remainder)
    return sections


def save_figure(
    draw: Callable[[], Figure],
    path_stem: Path,
    watermark: str = "",
    subplot_directory: Path | None = None,
) -> None:
    """Save the figure that `draw` returns, as `path_stem` with the suffixes .png and .pdf.

    If the default font lacks any character, the figure is drawn again with installed fonts.
    `watermark` is printed in the lower left corner. Each subplot is also saved on its own in any
    `subplot_directory`.
    """
    path_stem.parent.mkdir(parents=True, exist_ok=True)
    render = partial(_render_figure, draw, path_stem, watermark, subplot_directory)
    missing_characters = render(STYLE | {"font.family": register_font_families()})
    if not missing_characters:
        return
    font_paths = find_fallback_fonts(missing_characters)
    if not font_paths:
        return
    for path in font_paths:
        font_manager.fontManager.addfont(path)
    families = [font_manager.get_font(path).family_name for path in font_paths]
    # A PDF cannot embed every kind of font as TrueType.
    fallback_style = {"font.family": [FULL_FAMILY, *families], "pdf.fonttype": 3}
    render(STYLE | fallback_style)


def _render_figure(
    draw: Callable[[], Figure],
    path_stem: Path,
    watermark: str,
    subplot_directory: Path | None,
    style: Any,
) -> frozenset[str]:
    """Draw and save a figure under the rcParams `style`. Return the characters without a glyph."""
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught_warnings:
        warnings.filterwarnings("always", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw()
        if watermark:
            figure.text(0.002, 0.002, watermark, size=5, color="#555555", va="bottom")
        # Compute the layout once. `savefig` would render the figure again for each format.
        canvas = FigureCanvasAgg(figure)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        image.save(path_stem.with_suffix(".png"), dpi=(figure.dpi, figure.dpi), compress_level=2)
        figure.savefig(path_stem.with_suffix(".pdf"), metadata={"CreationDate": None})
        if subplot_directory:
            save_subplots(figure, subplot_directory / path_stem.name)
    # Matplotlib reports a missing glyph only in the text of a warning.
    messages = " ".join(str(warning.message) for warning in caught_warnings)
    return frozenset(chr(int(code_point)) for code_point in re.findall(r"Glyph (\d+)", messages))


def _format_table(results: Results, output: TableOutput) -> dict[str, Any]:
    """Return a table's first rows as text for the template, without participant fields."""
    table = results[output]
    if output == SUBJECTS:
        table = table.drop(columns=results.participant_columns)
    values = table.head(MAX_TABLE_ROWS).astype(object).to_numpy()
    rows = [[_format_cell(value) for value in row] for row in values]
    return {"name": output.name, "columns": list(table), "rows": rows, "row_count": len(table)}


def _format_cell(value: object) -> str:
    """Return the text of a table cell, which is a dash for None or NaN."""
    is_missing = value is None or value != value
    if is_missing:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return f"{value:.0f}"
    return f"{value:.3f}" if abs(value) >= _MIN_FIXED_POINT_VALUE else f"{value:.2g}"
