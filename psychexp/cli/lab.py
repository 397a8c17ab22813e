"""The commands that calibrate the display, and run and manage sessions."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import psychexp
from psychexp.cli.app import StudyDirectory, app, create_option, parse_assignments

Subject = Annotated[str, create_option("The subject's id.", "ID")]


@app.command()
def calibrate(
    study: StudyDirectory,
    readings: Annotated[
        Path | None, typer.Argument(help="A table of level and luminance. Default: measure now.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Test the saved curve instead.")] = False,
    from_row: Annotated[int, create_option("Ignore the readings before this one.")] = 1,
    levels: Annotated[int, create_option("Patches to measure.")] = 33,
    photometer: Annotated[
        str | None,
        create_option("LS100, CS100A, ColorCAL, OptiCAL, PR650 or PR655. Default: type."),
    ] = None,
    port: Annotated[str | None, create_option("The photometer's port.")] = None,
) -> None:
    """Measure the display's luminance."""
    psychexp.calibrate(study, readings, verify, from_row, levels, photometer, port)
    print(f"Wrote {study / 'display.toml'}")


@app.command()
def check(
    study: StudyDirectory,
    press_keys: Annotated[
        bool, typer.Option("--press-keys", help="Also ask for each key.")
    ] = False,
    screens: Annotated[
        Path | None, create_option("Save each screen of text there.", "FOLDER")
    ] = None,
) -> None:
    """Test whether this rig is fit to collect data."""
    checks = psychexp.check(study, press_keys, screens)
    print(*checks, sep="\n")
    if screens:
        print(f"Look at the screens in {screens}")
    has_passed = all(result.passed for result in checks)
    raise typer.Exit(0 if has_passed else 1)


@app.command()
def run(
    study: StudyDirectory,
    subject: Subject,
    pilot: Annotated[bool, typer.Option("--pilot", help="Run on any rig, as pilot data.")] = False,
    windowed: Annotated[bool, typer.Option("--windowed", help="A pilot in a window.")] = False,
    field: Annotated[
        list[str] | None,
        create_option("A participant field, instead of being asked.", "NAME=VALUE"),
    ] = None,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Accept an edited study.")
    ] = False,
    session: Annotated[
        int | None,
        create_option("The session that is due, instead of confirming the subject.", "N"),
    ] = None,
) -> None:
    """Run or resume a person's session. Escape stops it."""
    fields = parse_assignments(field or [])
    path = psychexp.run(study, subject, pilot, windowed, fields, allow_changes, session=session)
    print(f"Saved {path}")
    if pilot:
        print(f'To analyse pilots: psychexp analyze "{study}" --data pilot')


@app.command()
def serve(
    study: StudyDirectory,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Try the protocol, as pilot data.")
    ] = False,
    host: Annotated[str, create_option("The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[int, create_option("The port to listen on; 0 picks a free one.")] = 8000,
    allow_changes: Annotated[
        bool, typer.Option("--allow-changes", help="Accept an edited study.")
    ] = False,
) -> None:
    """Run sessions in participants' browsers. Ctrl+C stops it."""
    psychexp.serve(study, pilot, host, port, allow_changes, partial(print, flush=True))
    if pilot:
        print(f'To analyse pilots: psychexp analyze "{study}" --data pilot')


@app.command()
def status(study: StudyDirectory) -> None:
    """Show each subject's progress, d′ and timing."""
    table, messages = psychexp.status(study)
    if len(table):
        print(table.round(2).to_string(index=False, na_rep="-"))
    print(*messages, sep="\n")


@app.command()
def withdraw(
    study: StudyDirectory,
    subject: Annotated[
        str, create_option("The subject's id, or an online participant's recruitment id.", "ID")
    ],
    data: Annotated[
        str | None, create_option("people, pilot or simulated, if the id is in several.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete a participant's sessions, and the results that hold them."""

    def confirm_deletion(paths: list[Path]) -> bool:
        print(*paths, sep="\n")
        return typer.confirm("Delete these, and the results, for good?", abort=True)

    deleted_paths = psychexp.withdraw(study, subject, data, None if yes else confirm_deletion)
    if yes and deleted_paths:
        print(*deleted_paths, sep="\n")
    print(f"Deleted {len(deleted_paths)} session(s) and the results. Run `psychexp analyze` again.")
    print("Backups, exports and imported source files are yours to remove.")


@app.command()
def rename(
    session_file: Annotated[Path, typer.Argument(help="A file in STUDY/sessions.")],
    subject: Subject,
    session: Annotated[int | None, create_option("The new session number.", "N")] = None,
    field: Annotated[
        list[str] | None, create_option("A participant field of that subject.", "NAME=VALUE")
    ] = None,
) -> None:
    """Move a session to another subject id or session number."""
    fields = parse_assignments(field or [])
    new_path = psychexp.rename(session_file, subject, session, fields)
    print(f"Wrote {new_path}")
