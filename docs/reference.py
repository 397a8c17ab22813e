"""Write docs/reference from the commands' help, the settings' comments and the docstrings.

python docs/reference.py
"""

import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import psychexp
from psychexp import models
from psychexp.cli import app
from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.factors import Factor
from psychexp.protocol.noise_settings import ConfigurableNoise
from psychexp.protocol.schedules import ConfigurableSchedule
from psychexp.protocol.schedules.criterion import LearningCriterion
from psychexp.protocol.segments import BlockSegmentEntry
from psychexp.protocol.settings.effects import SimulatedEffect
from psychexp.protocol.settings.forms import ConsentSettings, Question
from psychexp.protocol.settings.responses import ResponseSettings
from psychexp.protocol.settings.sections import TrialSettings

OUTPUT_DIRECTORY = Path(__file__).with_name("reference")
GENERATED_NOTICE = "This page is generated from the program, by `python docs/reference.py`."
SYMBOL_BY_CONSTRAINT = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
ARGUMENT_COLUMNS = ["Argument", "Default", "Meaning"]

SECTION_HEADING_PATTERN = re.compile(r"^(Args|Returns|Example):\n", re.MULTILINE)
# A doctest, up to the next empty line.
DOCTEST_PATTERN = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
# An entry of an Args section: the name, and the description with its indented continuation lines.
ARGUMENT_PATTERN = re.compile(r"^(\w+): (.*(?:\n +.*)*)", re.MULTILINE)


def format_table(header: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table."""
    separator = ["---"] * len(header)
    lines = []
    for row in [header, separator, *rows]:
        escaped_cells = [cell.replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(escaped_cells)} |")
    return "\n".join(lines)


def format_command_parameter(parameter: Any) -> list[str]:
    """Return the `ARGUMENT_COLUMNS` of a Typer argument or option."""
    is_flag = getattr(parameter, "is_flag", False)
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    else:
        usage = ", ".join(parameter.opts)
        if not is_flag:
            usage += f" {parameter.metavar or 'VALUE'}"
    if parameter.required:
        default_text = "required"
    elif is_flag or parameter.default is None:
        default_text = ""
    else:
        default_text = f"`{parameter.default}`"
    return [f"`{usage}`", default_text, parameter.help]


def generate_command_sections(command: Any, full_name: str) -> Iterator[str]:
    """Yield the section of a Typer command or, for a group, those of all commands below it."""
    if hasattr(command, "commands"):
        for name, subcommand in sorted(command.commands.items()):
            yield from generate_command_sections(subcommand, f"{full_name} {name}")
    else:
        rows = [format_command_parameter(parameter) for parameter in command.params]
        yield f"## `{full_name}`\n\n{command.help}\n\n{format_table(ARGUMENT_COLUMNS, rows)}"


def build_commands_page() -> list[str]:
    """Return the Markdown blocks of commands.md."""
    sections = generate_command_sections(typer.main.get_command(app), "psychexp")
    return ["# Commands", GENERATED_NOTICE, *sections]


def format_field_default(field: FieldInfo) -> str:
    """Return a setting's default in TOML syntax, or "required" or "none"."""
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default in (None, ()):
        return "none"
    default = list(default) if isinstance(default, tuple) else default
    return f"`{default!r}`".replace("'", '"').replace("False", "false").replace("True", "true")


def format_field_limits(field: FieldInfo) -> str:
    """Return a setting's numeric constraints, such as "≥ 0 and < 1"."""
    limits = []
    for constraint in field.metadata:
        for attribute, symbol in SYMBOL_BY_CONSTRAINT.items():
            if hasattr(constraint, attribute):
                limits.append(f"{symbol} {getattr(constraint, attribute):g}")
    return " and ".join(limits)


def format_fields(settings_class: type[BaseModel]) -> str:
    """Return a table with a row for each field of `settings_class`."""
    rows = [
        [f"`{name}`", format_field_default(field), format_field_limits(field)]
        for name, field in settings_class.model_fields.items()
    ]
    return format_table(["Setting", "Default", "Limits"], rows)


def format_union_members(annotated_union: Any) -> list[str]:
    """Return a section for each class of an `Annotated` union that is discriminated by `kind`."""
    union, *_ = typing.get_args(annotated_union)
    sections = []
    for settings_class in typing.get_args(union):
        (kind,) = typing.get_args(settings_class.model_fields["kind"].annotation)
        sections.append(f'### `kind = "{kind}"`\n\n{format_fields(settings_class)}')
    return sections


def format_settings_file(file_name: str, template_path: Path) -> str:
    """Return a section that quotes the built-in template of a study's settings file."""
    content = template_path.read_text(encoding="utf-8")
    return f"## `{file_name}`\n\n```toml\n{content}```"


def build_settings_page() -> list[str]:
    """Return the Markdown blocks of settings.md."""
    protocols_directory = get_builtin_directory("protocols")
    return [
        "# Settings",
        f"{GENERATED_NOTICE} A new study gets the first three files.",
        format_settings_file("protocol.toml", protocols_directory / "graf2006.toml"),
        format_settings_file("rig.toml", protocols_directory / "rig" / "rig.toml"),
        format_settings_file("analysis.toml", get_builtin_directory("analysis") / "default.toml"),
        format_settings_file("online.toml", protocols_directory / "online" / "online.toml"),
        "## `[[segments]]` and `[[block_segments]]`",
        "[Designing a protocol](../protocols.md#segments) explains these.",
        *format_union_members(BlockSegmentEntry),
        'A "{COLUMN}" of a [trial table](../designs.md#a-trial-table) fills in `from_table`.',
        "## `[envelope.noise]`",
        "[Reverse correlation](../reverse-correlation.md#kinds-of-noise) explains these.",
        *format_union_members(ConfigurableNoise),
        "## `[trials]`",
        "[A trial table](../designs.md#a-trial-table) and [`[[phases]]`](../designs.md#phases),"
        " with `counterbalanced_phases`, explain the last four.",
        format_fields(TrialSettings),
        "## `[response]` and `[confidence]`",
        "[Responses](../designs.md#responses) explains these. Confidence takes those of a rating.",
        *format_union_members(ResponseSettings),
        "## `[consent]`",
        "[Forms](../designs.md#forms) explains this section and the next. Their texts under"
        " `[text]` are `debriefing` and `invalid_answer`.",
        format_fields(ConsentSettings),
        "## `[[questions]]`",
        format_fields(Question),
        "## `[[factors]]`",
        "[Designing a protocol](../protocols.md#factors) explains these.",
        format_fields(Factor),
        "## `[schedule]`",
        "[Choosing the trials](../schedules.md) explains these.",
        *format_union_members(ConfigurableSchedule),
        "### A `criterion`",
        format_fields(LearningCriterion),
        "## `[simulated.NAME.LEVEL]`",
        "[Power](../conditions.md#power) explains these.",
        format_fields(SimulatedEffect),
    ]


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the description, and the dedented text of each section by its heading."""
    description, *parts = SECTION_HEADING_PATTERN.split(docstring)
    headings = parts[::2]
    bodies = map(textwrap.dedent, parts[1::2])
    return description, dict(zip(headings, bodies, strict=True))


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def format_parameter_default(parameter: inspect.Parameter) -> str:
    """Return a Python parameter's default, with a function by its name, or "" if it has none."""
    default = parameter.default
    if default is inspect.Parameter.empty:
        return ""
    return f"`{getattr(default, '__name__', None) or repr(default)}`"


def format_arguments(args_section: str, signature: inspect.Signature) -> str:
    """Return the table for a docstring's Args section, with the defaults from `signature`."""
    rows = []
    for name, description in ARGUMENT_PATTERN.findall(args_section):
        default_text = format_parameter_default(signature.parameters[name])
        rows.append([f"`{name}`", default_text, collapse_whitespace(description)])
    return format_table(ARGUMENT_COLUMNS, rows)


def format_api_entry(qualified_name: str, member: Any) -> str:
    """Return the section of a public function or class, from its docstring."""
    description, sections = parse_docstring(inspect.getdoc(member))
    description = DOCTEST_PATTERN.sub(r"```pycon\n\g<0>\n```", description)
    blocks = [f"## `{qualified_name}`", description.strip()]
    if args_section := sections.get("Args"):
        blocks.append(format_arguments(args_section, inspect.signature(member)))
    if returns_section := sections.get("Returns"):
        blocks.append(f"**Returns.** {collapse_whitespace(returns_section)}")
    if example_section := sections.get("Example"):
        blocks.append(f"```pycon\n{example_section.strip()}\n```")
    return "\n\n".join(blocks)


def build_python_page() -> list[str]:
    """Return the Markdown blocks of python.md."""
    blocks = ["# Functions and classes", f"{GENERATED_NOTICE} `help()` shows the same text."]
    for name in sorted(psychexp.__all__, key=str.istitle):
        blocks.append(format_api_entry(f"psychexp.{name}", getattr(psychexp, name)))
    for name in models.__all__:
        blocks.append(format_api_entry(f"psychexp.models.{name}", getattr(models, name)))
    return blocks


def build_pages() -> dict[Path, str]:
    """Return the text of each reference page by its path."""
    blocks_by_file_name = {
        "commands.md": build_commands_page(),
        "settings.md": build_settings_page(),
        "python.md": build_python_page(),
    }
    return {
        OUTPUT_DIRECTORY / file_name: "\n\n".join(blocks) + "\n"
        for file_name, blocks in blocks_by_file_name.items()
    }


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for path, text in build_pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
