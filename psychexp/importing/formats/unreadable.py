"""Unsupported files that users mistake for logs, and what to export instead."""

import re
from pathlib import Path

from psychexp.errors import UserError
from psychexp.files.tables import WORKBOOK_SUFFIXES

_SAVE_AS_CSV = "Save its table as CSV"
# By a pattern of suffixes, the description of the file type and the suggested fix.
_FILE_TYPES = {
    r"edat\d?|emrg\d?": (
        "an E-Prime data file",
        "Import the .txt log beside it, or export it as text with E-DataAid",
    ),
    "psydat": ("a PsychoPy pickle, which is not safe to open", "Import the .csv beside it"),
    "z?sav|por": ("an SPSS data file", f"{_SAVE_AS_CSV} in SPSS"),
    "dta": ("a Stata data file", f"{_SAVE_AS_CSV} with export delimited"),
    "sas7bdat": ("a SAS data file", f"{_SAVE_AS_CSV} with PROC EXPORT"),
    "rds|rda|rdata": ("an R data file", f"{_SAVE_AS_CSV} with write.csv"),
    "jasp|omv": ("a JASP or jamovi file", "Export its data as CSV"),
    "pkl|pickle|npy|npz": ("a Python data file", _SAVE_AS_CSV),
    "parquet|feather|h5|hdf5|sqlite|db": ("a binary data store", _SAVE_AS_CSV),
    "zip|jrzip|7z|rar|tar|t?gz|bz2|xz": ("an archive", "Unpack it, and import the directory"),
    "numbers": ("a Numbers spreadsheet", "Export it as CSV"),
    "pdf": ("a PDF document", "Import the logs that it was made from"),
    "docx?|odt|rtf|pages": ("a Word or other text document", f"{_SAVE_AS_CSV} from a spreadsheet"),
    "psyexp|osexp|iqx|iqzip|es[23]|ebs[23]|sce|jzip": (
        "an experiment's script",
        "Import the logs that it wrote",
    ),
}
# The true suffix by the first bytes, for a file that was given the suffix of a table.
_SIGNATURES = {
    b"%PDF-": "pdf",
    b"PK\3\4": "zip",
    b"\x1f\x8b": "gz",
    b"$FL2@": "sav",
    b"{\\rtf": "rtf",
}


def describe_unsupported_file(path: Path, first_bytes: bytes = b"") -> str | None:
    """Return the file's type and a suggested fix, if its suffix or signature is unsupported."""
    detected_suffixes = [
        suffix for signature, suffix in _SIGNATURES.items() if first_bytes.startswith(signature)
    ]
    for suffix in (path.suffix[1:].lower(), *detected_suffixes):
        for pattern, (description, suggested_fix) in _FILE_TYPES.items():
            if re.fullmatch(pattern, suffix):
                return f"{path}: this is {description}. {suggested_fix}."
    return None


def require_supported_file(path: Path) -> None:
    """Raise `UserError` if the suffix or the signature of `path` is that of an unsupported type."""
    first_bytes = b""
    # A workbook has the signature of a ZIP archive.
    if path.is_file() and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        with path.open("rb") as file:
            first_bytes = file.read(8)
    if message := describe_unsupported_file(path, first_bytes):
        raise UserError(message)
