"""Draw the manual's images into docs/images, from generated faces.

python docs/pictures.py [protocols] [tutorials] [report]

It needs the lab extra, and Chromium.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.doc_runner import run_page

import psychexp
from psychexp.experiment.lab.control_panel import render_controls
from psychexp.experiment.lab.text_checks import ScreenContent, save_screens
from psychexp.experiment.lab.typesetting import Typesetter
from psychexp.files.colour import encode_srgb
from psychexp.protocol.controls import Controls, lay_out_controls
from psychexp.protocol.inputs import list_response_inputs
from psychexp.protocol.layout import Box
from psychexp.protocol.messages import MessageFormatter
from psychexp.protocol.planning.session_schedule import build_schedule_context
from psychexp.protocol.segment_base import RenderContext, Segment
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial import Trial
from psychexp.workflows.study import Study

DOCS_DIRECTORY = Path(__file__).resolve().parent
IMAGES_DIRECTORY = DOCS_DIRECTORY / "images"
PROTOCOL_NAMES = (
    *("inversion", "masked", "adaptation", "threshold", "informative", "shepard"),
    *("multi-category", "rating", "go-no-go", "matching", "transfer"),
)
SEGMENT_SCREEN_SIZE_PX = (340, 340)
CONTROL_SCREEN_SIZE_PX = (520, 460)
TEXT_SCREEN_SIZE_PX = (1280, 720)
PNG_COLOUR_COUNT = 128


def render_segment(
    segment: Segment, context: RenderContext, controls: Controls | None, protocol: ProtocolSettings
) -> np.ndarray:
    """Return a screen of sRGB values from 0 to 1, with `segment` and any `controls`."""
    size_px = CONTROL_SCREEN_SIZE_PX if controls else SEGMENT_SCREEN_SIZE_PX
    screen = Box.from_centre(0, 0, size_px)
    contrasts = np.zeros((screen.height, screen.width))
    if bitmap := segment.sample_random_parameters(0).render_bitmap(context):
        box = Box.from_centre(0, 0, bitmap.levels.shape[::-1])
        contrasts[box.get_slices(screen)] = bitmap.contrasts[bitmap.levels]
    if controls and segment.is_target:
        typesetter = Typesetter(size_px, protocol.text)
        box, coverage = render_controls(lay_out_controls(controls, size_px), typesetter)
        contrasts[box.get_slices(screen)] = -coverage
    return encode_srgb((1 + contrasts) / 2)


def format_caption(segment: Segment, is_block_start: bool) -> str:
    """Return two lines: the kind of `segment`, and its duration."""
    kind = "target" if segment.is_target else segment.kind
    title = f"{kind}, once a block" if is_block_start else kind
    duration_ms = 1000 * segment.duration_s
    if segment.jitter_ms:
        duration_text = f"{duration_ms:g} to {duration_ms + segment.jitter_ms:g} ms"
    else:
        duration_text = f"{duration_ms:g} ms"
    if segment.ends_on_response:
        duration_text = f"until the key, or {duration_text}"
    return f"{title}\n{duration_text}"


def create_example_trials(study: Study) -> list[Trial]:
    """Return two of the first subject's trials that differ in their conditions, or else one."""
    plan = study.make_planner().plan_first_session("1", np.random.default_rng(0))
    trials_by_conditions = {}
    for name, phase_plan in plan.split_phases().items():
        phase = study.protocol.phase_protocols[name]
        context = build_schedule_context(phase, phase_plan, study.stimuli, 0)
        cells = [tuple(conditions.values()) for conditions in phase.all_conditions]
        indices = sorted(
            range(len(phase_plan.trials)),
            key=lambda index: cells.index(phase_plan.trials[index].cell),
        )
        for trial in map(context.create_trial, indices):
            trials_by_conditions[*trial.conditions.values()] = trial
    return list(trials_by_conditions.values())[:2]


def draw_trials(study: Study) -> Figure:
    """Return a figure with a row for each example trial, and a column for each segment."""
    stimuli = study.stimuli
    images_by_name = dict(zip(stimuli.manifest.stimulus, stimuli.pixels, strict=True))
    background_level = stimuli.metadata.background_level
    luminances = stimuli.metadata.level_luminances
    contrasts = luminances / luminances[background_level] - 1

    trials = create_example_trials(study)
    row_count = len(trials)
    column_count = len(trials[0].block_start_segments) + len(trials[0].segments)
    protocol = study.protocol.get_phase_protocol(trials[0].conditions)
    legend = MessageFormatter(protocol, list_response_inputs(protocol)).legend
    controls = legend.get_response_controls()
    scale = 1.8 if controls else 1
    figure_size = (scale * 1.5 * column_count + 0.3, (scale * 1.4 + 0.35) * row_count)
    figure = Figure(figsize=figure_size, layout="constrained")
    axes_grid = figure.subplots(row_count, column_count, squeeze=False)
    for axes_row, trial in zip(axes_grid, trials, strict=True):
        context = RenderContext(
            trial.stimulus, images_by_name.__getitem__, background_level, contrasts
        )
        for index, segment in enumerate((*trial.block_start_segments, *trial.segments)):
            is_block_start = index < len(trial.block_start_segments)
            axes = axes_row[index]
            axes.imshow(
                render_segment(segment, context, controls, protocol), cmap="gray", vmin=0, vmax=1
            )
            axes.set_xlabel(format_caption(segment, is_block_start), size=8)
            axes.set(xticks=[], yticks=[])
        row_label = "\n".join(f"{name}: {level}" for name, level in trial.conditions.items())
        axes_row[0].set_ylabel(row_label, size=8)
    return figure


def draw_protocol_images() -> None:
    """Draw the trials of each of `PROTOCOL_NAMES`."""
    for name in PROTOCOL_NAMES:
        study_directory = psychexp.init(name, protocol=name, seed=1, say=lambda message: None)
        figure = draw_trials(Study(study_directory))
        figure.savefig(IMAGES_DIRECTORY / f"{name}.png", dpi=100)


def save_reduced_copy(source_path: Path | str, file_name: str, max_width_px: int = 1000) -> None:
    """Copy an image to docs/images, with its width and a PNG's palette reduced to save space."""
    image = Image.open(source_path).convert("RGB")
    image.thumbnail((max_width_px, 10 * max_width_px), Image.Resampling.LANCZOS)
    if file_name.endswith(".png"):
        image = image.quantize(PNG_COLOUR_COUNT)
    image.save(IMAGES_DIRECTORY / file_name, optimize=True)


def render_instructions(study: Study) -> Path:
    """Save the screen with the study's instructions, and return the image's path."""
    typesetter = Typesetter(TEXT_SCREEN_SIZE_PX, study.protocol.text)
    text = MessageFormatter(study.protocol, ("f", "j")).format_text("instructions")
    output_directory = Path("screens")
    save_screens({"first": ScreenContent(text)}, typesetter, TEXT_SCREEN_SIZE_PX, output_directory)
    return next(output_directory.iterdir())


def draw_tutorial_images() -> None:
    """Run each tutorial's code with generated faces in place of photos, and copy its figures."""
    small_set = psychexp.generate_stimuli("small-set", 12)
    save_reduced_copy(small_set.folder / "contact-sheet.jpg", "contact-sheet.jpg")

    psychexp.generate_stimuli("faces")
    run_page(
        DOCS_DIRECTORY / "tutorial.md",
        parse_only_pattern="stimuli prepare|psychexp (run|check|calibrate|export)",
    )
    save_reduced_copy("study/recovery/figures/contrast_power.png", "power.png")
    save_reduced_copy("study/results/figures/contrasts.png", "contrasts.png")
    save_reduced_copy(render_instructions(Study("study")), "instructions.png", max_width_px=720)

    run_page(DOCS_DIRECTORY / "tutorial-logs.md")
    save_reduced_copy("animals/results/figures/contrasts.png", "quality.png")

    run_page(DOCS_DIRECTORY / "tutorial-models.md")
    save_reduced_copy("band-study/results/figures/comparison.png", "bands.png")


def take_screenshot(page_path: Path, output_path: Path) -> None:
    """Save the top of an HTML page as an image, with Chromium."""
    options = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--hide-scrollbars",
        "--window-size=1100,860",
        f"--screenshot={output_path}",
    ]
    if os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without it
    subprocess.run(["chromium", *options, page_path.resolve().as_uri()], check=True)


def draw_report_images() -> None:
    """Run the demo, and copy its model comparison and the top of its report."""
    psychexp.demo("demo-study")
    save_reduced_copy("demo-study/results/figures/comparison.png", "comparison.png")
    screenshot_path = Path("screenshot.png")
    take_screenshot(Path("demo-study/results/report.html"), screenshot_path)
    save_reduced_copy(screenshot_path, "report.png")


JOBS = {
    "protocols": draw_protocol_images,
    "tutorials": draw_tutorial_images,
    "report": draw_report_images,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for job_name in options.jobs:
            JOBS[job_name]()


if __name__ == "__main__":
    main()
