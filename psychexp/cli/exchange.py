"""`psychexp import` and `psychexp export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import psychexp
from psychexp.cli.app import (
    DataKindOption,
    StudyDirectory,
    app,
    create_option,
    parse_assignments,
    parse_list,
)


def _create_role_option(help_text: str) -> Any:
    """Return the annotation of a repeatable option that names the columns of one role."""
    return create_option(
        f"{help_text} Repeat it or use * for one column a block; `none` for no column.", "COL"
    )


@app.command("import")
def import_logs(
    study: StudyDirectory,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Logs, or folders of them.")
    ],
    subject: Annotated[str | None, create_option("The subject's id.", "COL")] = None,
    subject_from_name: Annotated[
        str | None,
        create_option(
            "Take the id from the file's name: '.*' for all of it, '(.*)/' for its folder.", "REGEX"
        ),
    ] = None,
    pooled: Annotated[bool, typer.Option("--pooled", help="There are no subject ids.")] = False,
    ids_per: Annotated[
        str | None,
        create_option("Where one id means one person, if files share ids.", "study|folder|file"),
    ] = None,
    session: Annotated[str | None, create_option("The session's number.", "COL")] = None,
    stimulus: Annotated[list[str] | None, _create_role_option("The image.")] = None,
    label: Annotated[list[str] | None, _create_role_option("The true category.")] = None,
    response: Annotated[list[str] | None, _create_role_option("The response.")] = None,
    rt: Annotated[list[str] | None, _create_role_option("The reaction time.")] = None,
    confidence: Annotated[list[str] | None, _create_role_option("The confidence rating.")] = None,
    accuracy: Annotated[
        str | None,
        create_option("Whether the response was right. It gives the label or response.", "COL"),
    ] = None,
    categories: Annotated[
        str | None, create_option("The 2 to 16 responses, if they are not inferred.", "A,B,...")
    ] = None,
    rating: Annotated[list[str] | None, create_option("A graded response.", "COL")] = None,
    scale: Annotated[
        str | None, create_option("The lowest and the highest possible rating.", "MIN,MAX")
    ] = None,
    alternatives: Annotated[
        str | None, create_option("The images among which the subject chose.", "COL,COL,...")
    ] = None,
    display: Annotated[
        str | None, create_option("The images of a pair that was rated or compared.", "COL,COL")
    ] = None,
    go: Annotated[
        str | None, create_option("Go/no-go: the labels that called for a response.", "LABEL,...")
    ] = None,
    name_pattern: Annotated[
        str | None,
        create_option("Fields in the image's name, as in '{identity}_{label}_{view}'.", "PATTERN"),
    ] = None,
    participants: Annotated[
        Path | None, create_option("A table of participants, to join by id as conditions.", "FILE")
    ] = None,
    skip: Annotated[
        list[str] | None, create_option("A file or folder to leave out; * is a wildcard.", "NAME")
    ] = None,
    first_press: Annotated[
        bool, typer.Option("--first-press", help="Take the earliest of several response columns.")
    ] = False,
    all_correct: Annotated[
        bool, typer.Option("--all-correct", help="It is true that nobody made an error.")
    ] = False,
    late_onset: Annotated[
        str | None,
        create_option(
            "When a second screen starts to take late responses; `none` makes them misses.", "MS"
        ),
    ] = None,
    repeats: Annotated[
        str | None, create_option("Rows with the previous row's response and RT.", "keep|drop")
    ] = None,
    restarts: Annotated[
        str | None,
        create_option("What begins where the trial counter restarts.", "block|session|subject"),
    ] = None,
    allow: Annotated[
        str | None,
        create_option(
            "Checks to waive: two-labels, changing-fields, unused-codes, numeric-names.",
            "CHECK,...",
        ),
    ] = None,
    partial: Annotated[
        str | None,
        create_option("Fields that only some test trials have.", "rt,label,..."),
    ] = None,
    rt_unit: Annotated[str | None, create_option("The unit of RT.", "s|ms")] = None,
    codes: Annotated[
        str | None, create_option("What keys or codes mean.", "z=female,m=male")
    ] = None,
    label_codes: Annotated[
        str | None, create_option("The same for the label, if it differs.", "1=A,2=B")
    ] = None,
    swap: Annotated[
        str | None,
        create_option("Who had the keys the other way round.", "odd|even|ID,...|COL=VALUE"),
    ] = None,
    midpoint: Annotated[
        float | None, create_option("The response is a rating with this neutral point.")
    ] = None,
    high: Annotated[
        str | None, create_option("The category of high ratings. Default: the second.")
    ] = None,
    confidence_order: Annotated[
        str | None, create_option("Confidence words or keys, from unsure to sure.")
    ] = None,
    only: Annotated[list[str] | None, create_option("Keep only these rows.", "COL=A|B")] = None,
    practice: Annotated[
        list[str] | None,
        create_option("Practice rows: with this value, or with the column filled.", "COL[=A]"),
    ] = None,
    keep: Annotated[
        str | None,
        create_option("Columns of the logs or --participants to keep as conditions.", "COL,..."),
    ] = None,
    missing: Annotated[
        str | None, create_option("Numbers that stand for no answer.", "-99,...")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Redo the earlier imports of these files.")
    ] = False,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="Columns are then 1, 2, …")
    ] = False,
    variable: Annotated[
        str | None, create_option("The MATLAB variable that holds the trials.", "NAME")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what would be imported.")
    ] = False,
) -> None:
    """Turn other programs' logs into sessions."""
    options = {
        "subject": subject,
        "subject_from_name": subject_from_name,
        "pooled": pooled or None,
        "ids_per": ids_per,
        "session": session,
        "stimulus": stimulus,
        "label": label,
        "response": response,
        "rt": rt,
        "confidence": confidence,
        "accuracy": accuracy,
        "categories": categories,
        "rating": rating,
        "scale": scale,
        "alternatives": alternatives,
        "display": display,
        "go": go,
        "name_pattern": name_pattern,
        "participants": participants,
        "skip": skip,
        "first_press": first_press or None,
        "all_correct": all_correct or None,
        "late_onset": late_onset,
        "repeats": repeats,
        "restarts": restarts,
        "allow": allow and parse_list(allow),
        "partial": partial and parse_list(partial),
        "rt_unit": rt_unit,
        "codes": codes and parse_assignments(parse_list(codes)),
        "label_codes": label_codes and parse_assignments(parse_list(label_codes)),
        "swap": swap,
        "midpoint": midpoint,
        "high": high,
        "confidence_order": confidence_order and parse_list(confidence_order),
        "missing": missing and parse_list(missing, float),
        "only": only,
        "practice": practice,
        "keep": keep and parse_list(keep),
        "variable": variable,
        "header": False if no_header else None,
    }
    specified_options = {name: value for name, value in options.items() if value is not None}
    psychexp.import_logs(study, files, preview, replace, **specified_options)


@app.command()
def export(
    study: StudyDirectory,
    bids: Annotated[Path, create_option("A new folder for the data set.", "DIR")],
    photos: Annotated[
        bool, typer.Option("--photos", help="Include the images, if you may share them.")
    ] = False,
    data: DataKindOption = None,
    fields: Annotated[
        str | None,
        create_option(
            "The participant fields and manifest columns to include, besides the declared factors."
            " By default the participants' age, sex, gender and handedness, unless they are"
            " answers to the protocol's questions."
        ),
    ] = None,
) -> None:
    """Write the trials as a BIDS data set."""
    field_names = None if fields is None else parse_list(fields)
    for warning in psychexp.export_bids(study, bids, photos, data, field_names):
        print(f"Check: {warning}")
    print(f"Wrote {bids}. Add its authors and licence to dataset_description.json.")
