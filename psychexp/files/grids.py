"""Vectorized operations on grids: two-dimensional object arrays of text cells."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

SAMPLE_ROWS = 200
_SAMPLE_CELLS = 40_000
_BATCH_CELLS = 20_000  # a batch of this size fits the processor's cache
_MAX_INTERNED_STRINGS = 150_000
_ASCII_WHITESPACE = list(filter(str.isspace, map(chr, range(128))))

Rows = list[list[str]]
_MAX_UNIQUE_FRACTION = 0.9  # of a batch's cells, below which strings are interned


def sample_first_rows(rows: Iterable[list[str]]) -> Rows:
    """Return the first `SAMPLE_ROWS` of `rows`, or fewer if they have very many cells."""
    sample = []
    cell_count = 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        cell_count += len(row)
        if cell_count > _SAMPLE_CELLS:
            break
    return sample


def iter_batches(rows: Iterable[list[str]], column_count: int) -> Iterator[Rows]:
    """Yield `rows` in batches of about `_BATCH_CELLS` cells."""
    rows = iter(rows)
    batch_size = _BATCH_CELLS // max(column_count, 1) + 1
    while batch := list(islice(rows, batch_size)):
        yield batch


def build_grid(batches: Iterable[Rows], column_count: int, max_row_count: int) -> np.ndarray:
    """Return the rows of `batches` as a grid of shape (rows, `column_count`).

    Short rows are padded with empty cells. Each cell is stripped and normalized to Unicode NFC.
    """
    # The longer axis is the one that is iterated, so it is made contiguous.
    is_tall = max_row_count > column_count
    grid = np.empty((max_row_count, column_count), object, order="F" if is_tall else "C")
    row_count = 0
    # Equal cells share one string, which keeps a long log small. This stops at the first batch
    # of mostly unique cells, such as measurements, where it gains nothing.
    has_duplicates = True
    intern_table: dict[str, str] = {}
    for rows in batches:
        if min(map(len, rows)) < column_count:
            rows = [row + [""] * (column_count - len(row)) for row in rows]
        cells = np.fromiter(chain.from_iterable(rows), object, len(rows) * column_count)
        if has_duplicates:
            codes, unique_texts = pd.factorize(cells)
            unique_texts = _normalize_cells(unique_texts)
            has_duplicates = len(unique_texts) < _MAX_UNIQUE_FRACTION * len(cells)
            if has_duplicates:
                unique_texts = _intern_strings(unique_texts.tolist(), intern_table)
            cells = unique_texts[codes]
        else:
            cells = _normalize_cells(cells)
        grid[row_count : row_count + len(rows)] = cells.reshape(len(rows), column_count)
        row_count += len(rows)
    return grid[:row_count]


def _normalize_cells(cells: np.ndarray) -> np.ndarray:
    """Return the one-dimensional `cells` stripped and in Unicode NFC."""
    joined_text = "".join(cells.tolist())
    if joined_text.isascii() and not any(space in joined_text for space in _ASCII_WHITESPACE):
        return cells
    return np.array([unicodedata.normalize("NFC", cell).strip() for cell in cells], object)


def _intern_strings(texts: list[str], intern_table: dict[str, str]) -> np.ndarray:
    """Return `texts` interned in `intern_table`, which is updated, and cleared if full."""
    if len(intern_table) >= _MAX_INTERNED_STRINGS:
        intern_table.clear()
    return np.fromiter(map(intern_table.setdefault, texts, texts), object, len(texts))


def factorize_column(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index into the unique values of `column`, and those values."""
    codes, uniques = pd.factorize(column.values)
    unique_values = np.asarray(uniques).tolist()
    if (codes < 0).any():  # a missing value has the index -1
        unique_values.append(np.nan)
    return codes, unique_values


def find_equal_rows(grid: np.ndarray, cells: Sequence[str]) -> np.ndarray:
    """Return the mask of the rows of `grid` that equal `cells`."""
    # The columns are compared one at a time, since the first rules out most rows.
    row_indices = np.arange(len(grid))
    for column_index, cell in enumerate(cells):
        row_indices = row_indices[grid[row_indices, column_index] == cell]
        if not len(row_indices):
            break
    is_equal = np.zeros(len(grid), bool)
    is_equal[row_indices] = True
    return is_equal
