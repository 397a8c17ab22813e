"""Read and validate a stimulus set's `manifest.csv`, which has one row for each image."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.images import check_image_count
from psychexp.files.tables import read_table
from psychexp.files.text import check_name
from psychexp.formatting import format_list
from psychexp.stimuli.identities import merge_identities
from psychexp.stimuli.names import make_name_key, normalize_case, normalize_names

REQUIRED_COLUMNS = ("stimulus", "file", "label", "identity", "sha256")
MEASUREMENT_COLUMNS = ["area_px", "mean_level", "rms_contrast", "clipped_share"]
ROLL_OFF_COLUMNS = ["contrast_kept", "rolled_off_share"]
RESERVED_COLUMNS = (*REQUIRED_COLUMNS, *MEASUREMENT_COLUMNS, *ROLL_OFF_COLUMNS)


def read_manifest(path: Path, categories: Sequence[str]) -> pd.DataFrame:
    """Return the manifest, with the labels spelt as in `categories` and identical files merged.

    All columns are text, except for the `level` of a continuum.
    """
    table = read_table(path, REQUIRED_COLUMNS)
    check_image_count(len(table.cells), path)
    manifest = table.cells.rename(
        columns={table.require_column(name): name for name in REQUIRED_COLUMNS}
    )
    _restore_numeric_names(manifest)
    manifest["label"] = normalize_names(normalize_case(manifest.label), categories)
    for column in ("stimulus", "file"):
        _validate_names(manifest[column], path)
    manifest["identity"] = manifest.identity.where(manifest.identity != "", manifest.stimulus)
    if table.find_column("level") and table.find_column("continuum"):
        manifest["level"] = table.parse_column(table.require_column("level"))
    manifest["identity"] = merge_identities(manifest.identity, list_file_fingerprints(manifest))
    return manifest.reset_index(drop=True)


def select_user_columns(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `manifest` that have no fixed meaning."""
    reserved_columns = list(RESERVED_COLUMNS)
    if "continuum" in manifest:
        reserved_columns += ["continuum", "level"]
    return manifest.drop(columns=reserved_columns, errors="ignore")


def list_file_fingerprints(manifest: pd.DataFrame) -> list[str]:
    """Return each image's file hash, or its file name if the hash is empty."""
    return [row.sha256.lower() or row.file for row in manifest.itertuples()]


def _validate_names(names: pd.Series, path: Path) -> None:
    """Raise a UserError unless the column `names` holds valid, unique names."""
    for row_number, name in names.items():
        check_name(name, f"{path}, row {row_number}: the {names.name}")
    duplicate_names = names[names.duplicated()]
    if len(duplicate_names):
        raise UserError(f"{path}: {format_list(duplicate_names)} is listed twice. Remove one row.")


def _restore_numeric_names(manifest: pd.DataFrame) -> None:
    """Restore numeric stimulus names and identities from the `file` column, in place.

    A spreadsheet saves the name 001 as 1, but does not change 001.png.
    """
    restored_names = {}
    rows = zip(manifest.index, manifest.stimulus, manifest.file, strict=True)
    for row_number, name, file_name in rows:
        stem = file_name.rpartition(".")[0]
        if name.casefold() != stem.casefold() and make_name_key(name) == make_name_key(stem):
            restored_names[name] = stem
            manifest.loc[row_number, "stimulus"] = stem
            if manifest.identity[row_number] == name:
                manifest.loc[row_number, "identity"] = stem
    stimulus_names = set(manifest.stimulus)
    manifest["identity"] = [
        identity if identity in stimulus_names else restored_names.get(identity, identity)
        for identity in manifest.identity
    ]
