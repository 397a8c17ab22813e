"""The Typer application, and the arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from psychexp.errors import UserError

app = typer.Typer(
    help="Categorisation studies, from photographs to a report. Start with `psychexp demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def create_option(help_text: str, metavar: str | None = None) -> Any:
    """Return the annotation of an option that is named after its parameter."""
    return typer.Option(help=help_text, metavar=metavar)


StudyDirectory = Annotated[Path, typer.Argument(metavar="STUDY", help="The study directory.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of all random number generators.")]
JobsOption = Annotated[
    int | None, typer.Option(min=1, help="Cores to use. Results do not depend on it.")
]
DataKindOption = Annotated[
    str | None,
    create_option(
        "Sessions to use: people, simulated or pilot. Default: people, if any. If some are online"
        " and some are not: online, lab, people (both), online-pilot or lab-pilot."
    ),
]
ExperienceOption = Annotated[
    float, create_option("Fraction of the faces in a simulated observer's training set.")
]
RepresentationOption = Annotated[
    str,
    create_option(
        "The observers' representation: a name such as gabor, a table or a .npy file.", "NAME"
    ),
]


def parse_list(text: str | None, item_type: Any = str) -> list:
    """Return the non-empty items of the comma-separated `text`, converted to `item_type`.

    Raises:
        UserError: An item cannot be converted.
    """
    items = [item.strip() for item in (text or "").split(",")]
    try:
        return [item_type(item) for item in items if item]
    except ValueError:
        raise UserError(f"Expected a comma-separated list of numbers; got {text!r}.") from None


def parse_assignments(entries: list[str]) -> dict[str, str]:
    """Return the values of the NAME=VALUE `entries` by name. A name may contain "=".

    Raises:
        UserError: An entry does not have the form NAME=VALUE.
    """
    values = {}
    for entry in entries:
        name, separator, value = entry.rpartition("=")
        if not separator:
            raise UserError(f"Expected an entry of the form NAME=VALUE; got {entry!r}.")
        values[name.strip()] = value.strip()
    return values


@app.callback(invoke_without_command=True)
def _print_version(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("psychexp"))
        raise typer.Exit
