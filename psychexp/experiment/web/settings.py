"""`online.toml`: the recruitment settings, and the texts that only a browser shows."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from psychexp.errors import UserError
from psychexp.files.settings import Settings, get_builtin_directory, read_toml
from psychexp.protocol.settings.texts import MAX_CHARACTERS

FILE_NAME = "online.toml"
MAX_PARTICIPANTS = 10_000


class OnlineSettings(Settings):
    """The contents of `online.toml`. The built-in file has the defaults."""

    participants: int | None = Field(default=None, ge=1, le=MAX_PARTICIPANTS)
    id_parameter: str
    other_parameters: tuple[str, ...] = Field(max_length=20)
    completion_code: str = Field(max_length=200, coerce_numbers_to_str=True)
    redirect: str = Field(pattern=r"^$|^https?://\S+$", max_length=2000)
    abandon_after_minutes: float = Field(gt=0)
    session_gap_hours: float = Field(ge=0, le=24 * 366)
    distance_cm: float = Field(gt=0)
    measure_card: bool
    text: dict[str, Annotated[str, Field(max_length=MAX_CHARACTERS)]]


def get_builtin_settings_path() -> Path:
    return get_builtin_directory("protocols") / "online" / FILE_NAME


def load_online_settings(study_directory: Path) -> OnlineSettings:
    """Return the study's `online.toml`, with the defaults for all that it lacks."""
    path = study_directory / FILE_NAME
    defaults = read_toml(get_builtin_settings_path())
    settings = OnlineSettings.build(defaults | (read_toml(path) if path.exists() else {}), path)
    if unknown_names := sorted(set(settings.text) - set(defaults["text"])):
        raise UserError(
            f"{path}: text.{unknown_names[0]} is not a known setting (check its spelling and"
            " section, or remove it)."
        )
    return settings.model_copy(update={"text": defaults["text"] | settings.text})
