"""Determine the identities and conditions of a new stimulus set."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.stimuli.duplicates import Thumbnail, merge_near_duplicates
from psychexp.stimuli.identities import fill_identities
from psychexp.stimuli.identity_columns import (
    NO_COLUMN,
    IdentityColumn,
    find_identity_column,
    list_identifying_columns,
)
from psychexp.stimuli.manifest import select_user_columns
from psychexp.stimuli.preparation.annotations import find_condition_columns


def resolve_identities(
    rows: pd.DataFrame,
    photo_thumbnails: Sequence[Thumbnail],
    get_face_thumbnails: Callable[[], Sequence[Thumbnail]],
    identity_column: str | None,
    labels_path: Path | None,
    say: Callable[[str], object],
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return `rows` with their final identities, and the related metadata fields.

    Args:
        rows: The result of `read_labels`.
        photo_thumbnails: Thumbnails of the original photos, for finding copies.
        get_face_thumbnails: Returns thumbnails of the aligned faces, for testing a column.
        identity_column: The value of --identity, which `read_labels` has applied.
        labels_path: The labels table.
        say: Receives each message for the user.

    Raises:
        UserError: A column could be the identity, and nothing decides whether it is.
    """
    columns = select_user_columns(rows)
    if identity_column is None and (rows.identity != rows.stimulus).any():
        identity_column = "identity"
    if identity_column is None:
        candidate = find_identity_column(columns, rows.label, get_face_thumbnails)
        identity_column = candidate.name if candidate else NO_COLUMN
        if candidate:
            _require_certain(candidate, columns, labels_path)
            identities = fill_identities(columns[candidate.name], rows.stimulus)
            rows = rows.assign(identity=identities).drop(columns=candidate.name)
            say(
                f"The column {candidate.name!r} gives the identities ({rows.identity.nunique()})."
                " If it does not, use --identity."
            )
    conditions = find_condition_columns(rows)
    if identity_column != NO_COLUMN:
        private_columns = list_identifying_columns(columns, rows.identity)
        conditions = tuple(name for name in conditions if name not in private_columns)
    if conditions:
        say(f"The analysis will test {format_list(conditions)}; see `conditions` in set.toml.")

    merged_identities = merge_near_duplicates(
        rows.identity, photo_thumbnails, rows.get("continuum", ())
    )
    copy_names = rows.stimulus[rows.identity != merged_identities]
    if len(copy_names):
        say(f"{len(copy_names)} image(s) take the identity of a copy: {format_list(copy_names)}.")
    metadata_fields = {"conditions": conditions, "identity_column": identity_column}
    return rows.assign(identity=merged_identities), metadata_fields


def _require_certain(
    column: IdentityColumn, columns: pd.DataFrame, labels_path: Path | None
) -> None:
    """Raise a UserError that asks for --identity, unless `column` is certain."""
    if not column.is_certain:
        values = format_list(columns[column.name].unique())
        raise UserError(
            f"{labels_path}: the column {column.name!r} ({values}) could"
            f" say who is in each photo: {column.reason}. If it does, add --identity"
            f' "{column.name}". If each photo shows another person, add --identity {NO_COLUMN}.'
        )
