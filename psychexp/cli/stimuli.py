"""`psychexp stimuli …` and `psychexp init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import psychexp
from psychexp.cli.app import SeedOption, StudyDirectory, app, create_option, parse_list

if TYPE_CHECKING:
    from psychexp.stimuli.sets import StimulusSet

stimuli_app = typer.Typer(help="Make a stimulus set.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(stimuli_app, name="stimuli")
OutputDirectory = Annotated[Path, create_option("A new folder for the set.", "SET")]


def _print_set_summary(stimulus_set: "StimulusSet") -> None:
    """Print the size and contrast of a new stimulus set, and the paths of its contact sheets."""
    metadata = stimulus_set.metadata
    contrast_clause = ""
    if metadata.contrast_scale and metadata.contrast_scale < 1:
        contrast_clause = f", at {metadata.contrast_scale:.0%} of the photos' contrast"
    print(
        f"Wrote {len(stimulus_set)} {metadata.colour_mode} images on background level"
        f" {metadata.background_level}{contrast_clause}."
    )
    if metadata.luminance_kept:
        print("Luminance was not equated, so the faces differ in mean luminance.")
    if metadata.rolled_off:
        print("Highlights were rolled off. manifest.csv has what each face kept.")
    sheet_paths = sorted(stimulus_set.folder.glob("*-sheet.jpg"))
    print(f"Look at {' and '.join(map(str, sheet_paths))}")


def _parse_pairs(text: str | None) -> Any:
    """Return the value of --pairs: None, a number of pairs, or the names in each A:B pair."""
    if text is None:
        return None
    if text.isdecimal():
        return int(text)
    return [[name.strip() for name in pair.split(":")] for pair in parse_list(text)]


@stimuli_app.command()
def generate(
    out: OutputDirectory,
    count: Annotated[int, create_option("Number of faces.")] = 200,
    seed: SeedOption = 0,
    recipe: Annotated[
        str, create_option("gender, families, emotions or tones.", "NAME")
    ] = "gender",
) -> None:
    """Draw synthetic faces."""
    stimulus_set = psychexp.generate_stimuli(out, count, seed, recipe)
    _print_set_summary(stimulus_set)


@stimuli_app.command()
def download(
    name: Annotated[str, typer.Argument(help="london")],
    out: OutputDirectory,
    mirror: Annotated[
        str | None, create_option("Another address for the same files.", "URL")
    ] = None,
    cache: Annotated[Path | None, create_option("Where to keep the photos.")] = None,
) -> None:
    """Fetch and prepare a public set of photos."""
    stimulus_set = psychexp.download_stimuli(name, out, mirror, cache)
    _print_set_summary(stimulus_set)
    print(f"Credit: {stimulus_set.metadata.credit}")


@stimuli_app.command()
def prepare(
    photos: Annotated[Path, typer.Argument(help="A folder of photos, with any .tem files.")],
    out: OutputDirectory,
    labels: Annotated[
        Path | None,
        create_option(
            "Table of file, label, and any identity and conditions. Default: 2 to 16 subfolders."
        ),
    ] = None,
    eyes: Annotated[
        Path | None,
        create_option("Table of file, left_x, left_y, right_x, right_y, for some photos or all."),
    ] = None,
    finished: Annotated[
        str | None, create_option("Leave the pixels alone; they have this encoding.", "srgb|linear")
    ] = None,
    equal_rms: Annotated[
        bool, typer.Option("--equal-rms", help="Equate RMS contrast too.")
    ] = False,
    background: Annotated[
        int | None, create_option("Mean level. Default: 128, or down to 85 to keep contrast.")
    ] = None,
    aligned: Annotated[
        bool, typer.Option("--aligned", help="Look for no faces: mask each image's middle.")
    ] = False,
    size: Annotated[int, create_option("Pixels along each side.", "PX")] = 256,
    colour: Annotated[bool, typer.Option("--colour", "--color", help="Keep colour.")] = False,
    identity: Annotated[
        str | None,
        create_option(
            "The labels' column that says who is shown. Default: detected.", "COLUMN|none"
        ),
    ] = None,
    keep_luminance: Annotated[
        bool, typer.Option("--keep-luminance", help="Keep skin tone: one gain for all faces.")
    ] = False,
    keep_hair: Annotated[
        bool, typer.Option("--keep-hair", help="Show the whole head, in a circular aperture.")
    ] = False,
) -> None:
    """Find, align, mask and equate the faces in photos."""
    stimulus_set = psychexp.prepare_stimuli(
        photos,
        out,
        labels,
        eyes,
        finished,
        equal_rms,
        background,
        aligned=aligned,
        size=size,
        colour=colour,
        identity=identity,
        keep_luminance=keep_luminance,
        keep_hair=keep_hair,
    )
    _print_set_summary(stimulus_set)


@stimuli_app.command()
def morph(
    study: StudyDirectory,
    model: Annotated[str, create_option("A linear model, such as svm.")],
    out: OutputDirectory,
    against: Annotated[
        str | None, create_option("The rival for faces in dispute. Default: prototype.")
    ] = None,
    faces: Annotated[int, create_option("Real faces to start from.")] = 6,
    steps: Annotated[int, create_option("Levels on each continuum.")] = 9,
    categories: Annotated[
        str | None, create_option("The pair to separate, if the study has more than two.", "A,B")
    ] = None,
) -> None:
    """Make continua along a model's normal, and faces that two models dispute."""
    category_pair = parse_list(categories) if categories else None
    stimulus_set = psychexp.morph_stimuli(
        study, model, out, against, faces, steps, categories=category_pair
    )
    _print_set_summary(stimulus_set)


@stimuli_app.command()
def blend(
    stimuli: Annotated[Path, typer.Argument(help="A prepared or generated set.", metavar="SET")],
    out: OutputDirectory,
    steps: Annotated[int, create_option("Levels from one end to the other.")] = 9,
    beyond: Annotated[int, create_option("Further steps past each end, for caricatures.")] = 0,
    pairs: Annotated[
        str | None,
        create_option("Blend single faces: a number of pairs, or their names.", "N|A:B,C:D"),
    ] = None,
    categories: Annotated[
        str | None,
        create_option("Levels rise toward the second. Default: the two labels, sorted.", "A,B"),
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Make continua between the categories' average faces, or between pairs of faces."""
    category_order = parse_list(categories) if categories else None
    stimulus_set = psychexp.blend_stimuli(
        stimuli,
        out,
        steps,
        beyond=beyond,
        pairs=_parse_pairs(pairs),
        categories=category_order,
        seed=seed,
    )
    min_level, max_level = stimulus_set.manifest.level.agg(["min", "max"])
    print(
        f"Wrote {len(stimulus_set)} {stimulus_set.metadata.colour_mode} blends,"
        f" at levels {min_level:g} to {max_level:g}."
    )
    print(f"Look at {stimulus_set.folder / 'contact-sheet.jpg'}")


@app.command()
def init(
    study: StudyDirectory,
    stimuli: Annotated[
        Path | None, create_option("A stimulus set. Default: generated faces.", "SET")
    ] = None,
    protocol: Annotated[
        str,
        create_option(
            "graf2006, quick, category-learning, inversion, masked, adaptation, threshold,"
            " informative, shepard, or a TOML file."
        ),
    ] = "graf2006",
    categories: Annotated[
        str | None,
        create_option("The second is positive. Alone, it makes a study without images.", "A,B"),
    ] = None,
    seed: Annotated[
        int | None, create_option("For the trial plans. Default: a new one, recorded.")
    ] = None,
) -> None:
    """Make a study folder."""
    category_names = parse_list(categories) if categories else None
    psychexp.init(study, stimuli, protocol, category_names, seed)
    print(f"Made {study}. Its settings are in protocol.toml, rig.toml and analysis.toml.")
