"""Execute the code blocks of a documentation page in the current directory."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import typer
from typer.testing import CliRunner

from psychexp.cli import app
from support.fake_lab import update_settings
from support.shared_data import REPOSITORY_ROOT


def read_code_blocks(page):
    """Return the language and the code of each shell, Python and TOML block of `page`."""
    return re.findall(r"```(sh|python|toml)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_page(page, parse_only_pattern=None, after_command=None, get_extra_arguments=None):
    """Execute the code blocks of `page` in order, and return the Python blocks' global namespace.

    Args:
        page: The path of a Markdown file.
        skip: A regular expression. Matching psychexp commands are parsed but not executed.
        after_command: Called with the arguments of each psychexp command, after it has run.
        get_extra_arguments: Maps the arguments of a psychexp command to arguments to append.
    """
    namespace = {"__name__": "example"}
    for language, code in read_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            _apply_toml_block(code)
        else:
            for line in code.splitlines():
                _run_shell_line(line, parse_only_pattern, after_command, get_extra_arguments)
    return namespace


def _apply_toml_block(code):
    """Parse a TOML block, and merge it into the file that its first line names, if any."""
    settings = tomllib.loads(code)
    if match := re.match(r"# (\S+\.toml)\n", code):
        update_settings(Path(match[1]), **settings)


def _run_shell_line(line, skip, after_command, get_extra_arguments):
    """Run a psychexp command or a script in docs/. Other programs are ignored."""
    program, *arguments = shlex.split(line, comments=True)
    if line.startswith("python docs/"):
        runpy.run_path(str(REPOSITORY_ROOT / arguments[0]), run_name="__main__")
    if program != "psychexp":
        return
    if skip and re.search(skip, line):
        _parse_command(arguments)
        return
    extra_arguments = get_extra_arguments(arguments) if get_extra_arguments else []
    result = CliRunner().invoke(app, arguments + extra_arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if after_command:
        after_command(arguments)


def _parse_command(arguments):
    """Raise an exception unless `arguments` are a valid psychexp command line."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        subcommand_name, *arguments = arguments
        command = command.commands[subcommand_name]
    command.make_context("psychexp", arguments)
