"""A log with its column mapping: select the trial rows, and read each role's cells."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from psychexp.errors import UserError
from psychexp.files.numbers import parse_numbers
from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing import formats
from psychexp.importing.formats.base import Format
from psychexp.importing.mapping.column_mapping import (
    ROLES,
    ColumnMapping,
    find_filled_cells,
    get_condition_column,
    get_first_items,
    join_display_cells,
    map_unique_values,
    match_rows,
    resolve_columns,
    split_condition,
)
from psychexp.importing.mapping.image_names import get_field_names, parse_image_name
from psychexp.protocol.tasks import Task

NON_TRIAL_REASON = "dropped as not trials (no stimulus, label or response)"
_SUMMARY_ROW_PATTERN = re.compile(r"(grand )?(totals?|sum|mean|average|median|sd):?", re.IGNORECASE)


def is_rare(mask: pd.Series) -> bool:
    """Return whether `mask` selects so few rows that they can be logging errors."""
    selected_count = mask.sum()
    return bool(selected_count <= max(2, len(mask) / 10) and selected_count < len(mask) / 2)


@dataclass
class Log:
    """One log file and the mapping of its columns. Every series is indexed by row number.

    Attributes:
        table: The rows that have not been dropped.
        mapping: The options with which the table is read.
        row_counts: The number of rows for each description of what was done with them.
        task: What the responses mean. It is set once for the whole batch, before the conversion.
        directory_subject_id: The subject id, if only the directory name provides it.
        matched_conditions: The single-valued conditions of --only and --practice that match a row.
        has_swapped_rows: Whether --swap selected any row in the last conversion.
        has_simulated_rows: Whether the column `origin` marked any row in the last conversion.
    """

    table: TextTable
    mapping: ColumnMapping
    row_counts: Counter[str] = field(default_factory=Counter)
    task: Task = field(default_factory=Task)
    directory_subject_id: str | None = None
    matched_conditions: set[str] = field(default_factory=set)
    has_swapped_rows: bool = False
    has_simulated_rows: bool = False
    _cell_cache: dict[str, pd.Series] = field(default_factory=dict)
    _filled_mask_cache: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def format(self) -> Format:
        """The format of the program that wrote the log."""
        return formats.get_format(self.mapping.format)

    @property
    def is_practice(self) -> pd.Series:
        """The mask of the practice rows. It is available after `select_trials`."""
        return self._practice_mask.loc[self.table.cells.index]

    def make_error(self, message: str) -> UserError:
        """Return a `UserError` with the log's path before `message`."""
        return UserError(f"{self.table.path}: {message}")

    def select_trials(self) -> None:
        """Drop the rows that are not trials, and count them in `row_counts`."""
        # A practice counter is compared with the previous row, so no row may be dropped before.
        self._practice_mask = self._find_practice_rows()
        for condition in (*self.mapping.only, *self.mapping.practice):
            for single_condition in split_condition(condition):
                if match_rows(self.table, single_condition).any():
                    self.matched_conditions.add(single_condition)
        self._drop_summary_rows()
        for condition in self.mapping.only:
            self.keep_rows(match_rows(self.table, condition), f"dropped by --only {condition}")
        has_stimulus = self.get_filled_mask("stimulus") | self.get_filled_mask("label")
        # PsychoPy logs a missed response as None. E-Prime's NULL denotes a row of another kind.
        has_response = map_unique_values(
            self.get_cells("response"), lambda cell: cell.upper() not in ("", "NULL")
        )
        is_trial = has_stimulus | has_response | self.get_filled_mask("rt")
        self.keep_rows(is_trial, NON_TRIAL_REASON)

    def keep_rows(self, mask: pd.Series, reason: str) -> None:
        """Keep the rows of `mask`, and count the dropped rows under `reason`.

        Raises:
            UserError: `mask` selects no row.
        """
        self.row_counts[reason] += int((~mask).sum())
        if not mask.any():
            raise self.make_error(f"no row is left: all were {reason}.")
        if mask.all():
            return
        self.table = TextTable(self.table.path, self.table.cells[mask])
        for cache in (self._cell_cache, self._filled_mask_cache):
            for role, series in cache.items():
                cache[role] = series[mask]

    def has_role(self, role: str) -> bool:
        """Return whether the mapping supplies `role`, from a column or by deriving the label."""
        if getattr(self.mapping, role):
            return True
        return role == "label" and bool(self.mapping.accuracy or self.mapping.has_label_field)

    def get_columns(self, role: str) -> list[str]:
        """Return the names of the columns of `role`, which may also be "keep" or "accuracy"."""
        return resolve_columns(self.table, getattr(self.mapping, role))

    def get_unused_columns(self) -> list[str]:
        """Return the names of the columns that no option of the mapping refers to."""
        mapping = self.mapping
        conditions = [*mapping.only, *mapping.practice]
        if mapping.swap and "=" in mapping.swap:
            conditions.append(mapping.swap)
        referenced_names = [
            mapping.subject,
            mapping.session,
            *map(get_condition_column, conditions),
        ]
        used_columns = {self.table.find_column(name) for name in referenced_names if name}
        for role in (*ROLES, "keep", "accuracy"):
            used_columns.update(self.get_columns(role))
        if self.has_simulated_rows:
            used_columns.add(self.table.find_column("origin"))
        return [name for name in self.table.cells if name not in used_columns]

    def get_cells(self, role: str) -> pd.Series:
        """Return each row's text for `role`, from whichever of its columns is filled."""
        if role not in self._cell_cache:
            self._cell_cache[role] = self._read_cells(role)
        return self._cell_cache[role]

    def set_cells(self, role: str, cells: pd.Series) -> None:
        """Replace the text of `role` with `cells`, which were inferred from other columns."""
        self._cell_cache[role] = cells
        self._filled_mask_cache.pop(role, None)

    def get_filled_mask(self, role: str) -> pd.Series:
        """Return the mask of the rows on which `role` is not missing."""
        if role not in self._filled_mask_cache:
            self._filled_mask_cache[role] = find_filled_cells(self.get_cells(role))
        return self._filled_mask_cache[role]

    def read_name_field(self, field_name: str) -> pd.Series:
        """Return the value of one field of --name-pattern in each row's image name.

        Raises:
            UserError: There are no image names, or a name does not match the pattern in exactly one
                way.
        """
        pattern = self.mapping.name_pattern or ""
        images = self.get_cells("stimulus")
        if not self.mapping.stimulus:
            raise self.make_error(
                "--name-pattern needs the images' names. Name them with --stimulus."
            )
        fields_by_image = {image: parse_image_name(pattern, image) for image in images.unique()}
        unmatched_images = [image for image, fields in fields_by_image.items() if not fields]
        is_unmatched = images.isin(unmatched_images) & find_filled_cells(images)
        is_unmatched &= ~self.is_practice & (self.get_cells("response") != "")
        if is_unmatched.any() and "label" not in self.mapping.partial:
            raise self.make_error(
                f"--name-pattern '{pattern}' does not fit"
                f" {format_list(images[is_unmatched].unique())} in just one way, first in row"
                f" {is_unmatched.idxmax()}. Give each part of the name a field, with {{}} for one"
                " to pass over, or give --partial label if these names have no fields."
            )
        field_index = get_field_names(pattern).index(field_name)
        values_by_image = {
            image: fields[field_index] if fields else ""
            for image, fields in fields_by_image.items()
        }
        return images.map(values_by_image)

    def _find_practice_rows(self) -> pd.Series:
        is_practice = pd.Series(False, self.table.cells.index)
        for practice_filter in self.mapping.practice:
            is_practice |= self.format.find_practice_rows(self.table, practice_filter)
        return is_practice

    def _drop_summary_rows(self) -> None:
        """Drop final rows such as "Total" or "SD".

        Such a title occurs once, whereas a subject with the initials SD has many rows.
        """
        first_column = self.table.cells.iloc[:, 0]
        titles = [
            cell
            for cell in first_column.iloc[-4:]
            if _SUMMARY_ROW_PATTERN.fullmatch(cell) and (first_column == cell).sum() == 1
        ]
        if titles:
            self.keep_rows(~first_column.isin(titles), "dropped as totals")

    def _read_columns(self, role: str) -> pd.DataFrame:
        """Return the columns of `role`, with the first item of each list and no stale values."""
        cells = self.table.cells
        first_items = {name: get_first_items(cells[name]) for name in self.get_columns(role)}
        role_columns = pd.DataFrame(first_items, cells.index)
        if stale_values := self.format.stale_values:
            return stale_values.clear_stale_cells(self.table, role_columns)
        return role_columns

    def _read_cells(self, role: str) -> pd.Series:
        """Compute the result of `get_cells`."""
        if role == "label" and not self.mapping.label and self.mapping.has_label_field:
            return self.read_name_field("label")
        if role == "stimulus" and self.mapping.display_columns:
            return join_display_cells(self.table.cells[self.get_columns(role)])
        role_columns = self._read_columns(role)
        row_count, column_count = role_columns.shape
        if column_count == 0:
            return pd.Series("", role_columns.index, object)
        if column_count == 1:
            return role_columns.iloc[:, 0]
        has_paired_rts = len(self.get_columns("rt")) == len(self.get_columns("response"))
        if self.mapping.first_press and (role == "response" or (role == "rt" and has_paired_rts)):
            column_indices = self._find_first_presses(has_paired_rts)
            cells = role_columns.to_numpy()[np.arange(row_count), column_indices]
            return pd.Series(cells, role_columns.index, object)
        return self._merge_columns(role, role_columns)

    def _merge_columns(self, role: str, role_columns: pd.DataFrame) -> pd.Series:
        """Return each row's one value in `role_columns`. Raise `UserError` if it has several."""
        is_filled = role_columns.apply(find_filled_cells)
        merged_cells = role_columns.where(is_filled).bfill(axis=1).iloc[:, 0]
        has_conflict = (is_filled & role_columns.ne(merged_cells, axis=0)).any(axis=1)
        has_value = is_filled.any(axis=1)
        if role == "stimulus" and has_conflict.any() and is_rare(has_conflict[has_value]):
            neighbour_columns = self._find_neighbour_columns(is_filled)[has_conflict].dropna()
            for row, name in neighbour_columns.items():
                if is_filled.at[row, name]:
                    merged_cells[row] = role_columns.at[row, name]
                    has_conflict[row] = False
                    description = f"with a stray second image, read from {name} as its neighbours"
                    self.row_counts[description] += 1
        if has_conflict.any():
            remedy = f"Name the right one with --{role}"
            if role == "response":
                remedy += ", or give --first-press if one corrects the other"
            elif role == "stimulus":
                column_list = ",".join(role_columns)
                remedy += (
                    f". If a trial shows them all, give --display {column_list}, or --alternatives"
                    f" {column_list} if the response is one of them"
                )
            raise self.make_error(
                f"row {has_conflict.idxmax()} has more than one {role}, in the columns"
                f" {format_list(role_columns)}. {remedy}."
            )
        # A placeholder such as None distinguishes a missed response from a row of another kind.
        placeholders = role_columns.where(role_columns != "").ffill(axis=1).iloc[:, -1]
        return merged_cells.fillna(placeholders).fillna("")

    def _find_neighbour_columns(self, is_filled: pd.DataFrame) -> pd.Series:
        """Return the only column that the nearest rows of the same phase fill, or NaN."""
        only_columns = is_filled.idxmax(axis=1).where(is_filled.sum(axis=1) == 1)
        columns_by_phase = only_columns.groupby(self.is_practice)
        previous_columns = columns_by_phase.ffill()
        next_columns = columns_by_phase.bfill()
        neighbour_columns = previous_columns.fillna(next_columns)
        return neighbour_columns.where(neighbour_columns == next_columns.fillna(previous_columns))

    def _find_first_presses(self, has_paired_rts: bool) -> np.ndarray:
        """Return the index of the response column with each row's earliest key press.

        Without an RT for each response column, that is the first one with a press. A row without
        a press gets its first column with a placeholder, such as None.
        """
        keys = self._read_columns("response")
        is_pressed = keys.apply(find_filled_cells)
        if has_paired_rts:
            rts = self._read_press_times(is_pressed)
            press_indices = rts.fillna(0).where(is_pressed, np.inf).to_numpy().argmin(axis=1)
        else:
            press_indices = is_pressed.to_numpy().argmax(axis=1)
        placeholder_indices = (keys != "").to_numpy().argmax(axis=1)
        return np.where(is_pressed.any(axis=1), press_indices, placeholder_indices)

    def _read_press_times(self, is_pressed: pd.DataFrame) -> pd.DataFrame:
        """Return the RT of each key press, in the log's unit, with the shape of `is_pressed`."""
        rts = self._read_columns("rt").apply(
            lambda cells: parse_numbers(cells, f"{self.table.path}, column {cells.name!r}")
        )
        rts = rts.set_axis(is_pressed.columns, axis=1).where(is_pressed)
        has_missing_rt = (is_pressed & rts.isna()).any(axis=1)
        is_ambiguous = has_missing_rt & (is_pressed.sum(axis=1) > 1)
        if is_ambiguous.any():
            raise self.make_error(
                f"row {is_ambiguous.idxmax()} lacks the time of a press, so the first cannot be"
                " told. Fill it in, or give --rt none to take the first column named."
            )
        return rts


# Logs with their trials. Each table of trials is indexed by the row numbers of its log.
Batch = list[tuple[Log, pd.DataFrame]]
