"""Propose a log's initial mapping from its column names and its format."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from psychexp.files.numbers import NUMBER_PREFIX_PATTERN
from psychexp.files.tables import TextTable, normalize_column_name
from psychexp.files.text import compute_sha256
from psychexp.importing import formats
from psychexp.importing.formats.base import MappingProposal
from psychexp.importing.mapping.column_classification import SAMPLE_ROW_COUNT
from psychexp.importing.mapping.column_mapping import (
    CONFIDENCE_NAME_PATTERN,
    ColumnMapping,
    find_filled_cells,
    get_unique_values,
    resolve_columns,
)
from psychexp.importing.participants import find_id_columns
from psychexp.stimuli.preparation.annotations import extract_image_name

STANDARD_NAMES_BY_ROLE = {
    "subject": ("subject", "participant", "subject_id", "participant_id", "subject_nr", "subj"),
    "stimulus": ("stimulus", "image", "stim", "face", "stim_file"),
    "label": ("label", "true_label", "category", "corrAns", "correct_response", "correct_key"),
    "response": ("response", "resp", "choice", "answer", "rating"),
    "rt": ("rt", "response_time", "reaction_time", "rt_ms", "rt_s", "rt (ms)", "rt (s)", "rt_sec"),
    "confidence": ("confidence", "conf"),
}
STANDARD_NAMES = [name for names in STANDARD_NAMES_BY_ROLE.values() for name in names]
# Matches RT as a separate word, also in faceRT, but not in "start" or "START".
_RT_NAME_PATTERN = re.compile(
    r"(?i:(?<![a-z])rts?(?![a-z])|latenc|(reac|resp|decision).*time)|(?<![A-Z])RT(?![A-Z])"
)
# Matches the name of a time that is not the RT of the current trial.
_OTHER_TIME_PATTERN = re.compile(
    r"avg|average|mean|median|total|max|limit|deadline|timeout|stamp|prev|log"
)
_MAX_BLOCK_NAME_COUNT = 30


def propose_mapping(table: TextTable) -> MappingProposal:
    """Return the options of a `ColumnMapping` that the columns of `table` imply."""
    proposal: MappingProposal = {}
    for role, names in STANDARD_NAMES_BY_ROLE.items():
        if name := table.find_column(*names):
            proposal[role] = name
    if "subject" not in proposal:
        id_columns = find_id_columns(table)
        # A short name such as id or sid may denote something else.
        if len(id_columns) == 1 and len(id_columns[0]) > 3:
            proposal["subject"] = id_columns[0]
    proposal = formats.propose_web_subject(table) | proposal
    if "stimulus" not in proposal:
        proposal["stimulus"] = _find_image_columns(table)

    log_format = formats.detect_format(table)
    format_proposal = log_format.propose_mapping(table)
    proposal |= format_proposal
    proposal["format"] = log_format.name
    proposal["practice"] = [*_find_practice_filters(table), *format_proposal.get("practice", [])]
    proposal["layout"] = _hash_layout(table)

    if not isinstance(proposal["stimulus"], str):
        proposal["stimulus"] = _exclude_buttons(table, proposal)
    elif "response" in proposal:
        proposal["stimulus"] = _add_image_columns(table, proposal["stimulus"], proposal["response"])
    return proposal


def find_rt_named_columns(table: TextTable) -> list[str]:
    """Return the columns of varying numbers whose names denote an RT."""
    rt_columns = []
    for name in table.cells:
        if not _RT_NAME_PATTERN.search(name):
            continue
        if CONFIDENCE_NAME_PATTERN.search(name) or _OTHER_TIME_PATTERN.search(name.lower()):
            continue
        unique_values = get_unique_values(table, name)
        number_count = sum(bool(re.match(NUMBER_PREFIX_PATTERN, value)) for value in unique_values)
        if len(unique_values) > 1 and number_count > len(unique_values) / 2:
            rt_columns.append(name)
    return rt_columns


def _hash_layout(table: TextTable) -> str:
    """Return a hash of the column names. `import.toml` stores it, so it must not change."""
    names = sorted(map(normalize_column_name, table.cells))
    return compute_sha256(repr(names).encode())[:12]


def _find_image_columns(table: TextTable) -> list[str]:
    """Return the columns of image files, except those that are constant or duplicate another."""
    cells = table.cells.head(SAMPLE_ROW_COUNT)
    image_columns = [name for name in cells if _count_image_files(cells[name]) > 1]
    return cells[image_columns].T.drop_duplicates().index.tolist()


def _count_image_files(cells: pd.Series) -> int:
    """Count the distinct `cells` from whose file name `extract_image_name` removes a suffix."""
    return sum(extract_image_name(cell) != re.split(r"[/\\]", cell)[-1] for cell in cells.unique())


def _exclude_buttons(table: TextTable, proposal: MappingProposal) -> list[str]:
    """Return the proposed stimulus columns without those of image buttons.

    Such a button's file name is in the response column, and in the label column.
    """
    mapping = ColumnMapping.build(proposal, "import")
    button_columns = resolve_columns(table, mapping.response)
    if not button_columns or not set(button_columns) <= set(mapping.stimulus):
        return list(mapping.stimulus)
    button_columns += resolve_columns(table, mapping.label)
    stimulus_columns = [name for name in mapping.stimulus if name not in button_columns]
    item_column = table.find_column("item", "Spreadsheet: item")
    if item_column and not stimulus_columns:
        return [item_column]
    return stimulus_columns


def _add_image_columns(
    table: TextTable, stimulus_column: str, response: str | list[str]
) -> list[str]:
    """Return `stimulus_column`, and the image columns of the responses for which it is empty.

    Each loop of an experiment may log its images in a different column.
    """
    response_patterns = (response,) if isinstance(response, str) else tuple(response)
    response_columns = resolve_columns(table, response_patterns)
    rows = table.cells[~find_filled_cells(table.cells[stimulus_column])]
    if len(rows):
        rows = rows[rows[response_columns].apply(find_filled_cells).any(axis=1)]
    if rows.empty:
        return [stimulus_column]
    return [stimulus_column, *_find_image_columns(TextTable(table.path, rows))]


def _find_practice_filters(table: TextTable) -> Iterator[str]:
    """Yield a condition of --practice for each column that identifies practice rows."""
    for name in table.cells:
        normalized_name = normalize_column_name(name)
        if normalized_name == "phase":
            yield f"{name}=prac*|train*"
        elif normalized_name in ("practice", "ispractice", "practise"):
            yield f"{name}=1|1.0|true|yes|y|prac*"
        elif _has_practice_level(table.cells[name].to_numpy()):
            yield f"{name}=prac*"


def _has_practice_level(cells: np.ndarray) -> bool:
    """Return whether `cells` have few levels, of which some but not all start with "prac"."""
    chunk_size = 5000  # the first chunk excludes most columns
    levels: set[str] = set()
    for start in range(0, len(cells), chunk_size):
        levels.update(cells[start : start + chunk_size].tolist())
        if len(levels) > _MAX_BLOCK_NAME_COUNT:
            return False
    is_practice = [level.casefold().startswith("prac") for level in levels]
    return any(is_practice) and not all(is_practice)
