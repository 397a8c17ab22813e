"""Validated TOML settings, and the built-in files that ship with the package."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from psychexp.errors import UserError
from psychexp.files.atomic_write import write_text
from psychexp.files.text import read_text

MAX_SETTINGS_BYTES = 5_000_000
_MAX_REPORTED_ERRORS = 5


class Settings(BaseModel):
    """An immutable model that is validated on construction and rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def build(cls, values: Mapping[str, Any], source: object) -> Self:
        """Validate `values`. If they are invalid, raise a `UserError` that names `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = map(_format_validation_error, error.errors()[:_MAX_REPORTED_ERRORS])
            raise UserError(f"{source}: {'; '.join(messages)}.") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate the TOML file at `path`."""
        return cls.build(read_toml(path), path)

    def save(self, path: Path, comment: str) -> None:
        """Write the fields that are not None as TOML, below a one-line `comment`."""
        import tomlkit

        values = self.model_dump(mode="json", exclude_none=True)
        write_text(path, f"# {comment}\n{tomlkit.dumps(values)}")


def define_optional_field(default: Any, **constraints: Any) -> Any:
    """Return a field that is stored only if it differs from `default`, which must never change.

    A file that does not use the field stays readable by the releases that lack it.
    """
    return Field(default=default, exclude_if=lambda value: value == default, **constraints)


def _format_validation_error(details: Mapping[str, Any]) -> str:
    """Return the message for one of pydantic's error details, with the key's dotted path."""
    key_path = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"{key_path} is not a known setting (check its spelling and section, or remove it)"
    if details["type"] == "missing":
        return f"{key_path} is missing (add it)"
    if details["type"] == "value_error":
        return f"{key_path}: {details['ctx']['error']}".lstrip(": ")
    return f"{key_path} = {details['input']!r}: {details['msg'].lower()}"


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`, in any encoding that `read_text` supports.

    Raises:
        UserError: The file is not valid TOML, or is nested too deeply.
    """
    try:
        return tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path}: {error}. In TOML, text needs straight quotes and decimals a point."
        ) from None
    except RecursionError:
        raise UserError(f"{path}: nested too deeply to be a settings file.") from None


def get_builtin_directory(directory_name: str) -> Path:
    """Return a directory of built-in files: inside the wheel, or at the root of a checkout."""
    package_directory = Path(__file__).parents[1]
    wheel_directory = package_directory / "builtin"
    if wheel_directory.is_dir():
        return wheel_directory / directory_name
    return package_directory.parent / directory_name
