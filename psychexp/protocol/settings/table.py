"""A trial table, as a protocol and each of its sessions store it."""

from typing import NamedTuple

from pydantic import Field

from psychexp.files.settings import Settings
from psychexp.protocol.columns import escape_condition_name


class TableRow(NamedTuple):
    """One trial of a table."""

    cells: tuple[str, ...]  # in the order of the table's `columns`
    answer: str | None  # as typed, or None if the table has no such column
    is_practice: bool


class TrialTable(Settings):
    """The content of the file that `trials.table` names."""

    file: str
    columns: tuple[str, ...]
    condition_columns: tuple[str, ...]  # those of `columns` that do not name images
    rows: tuple[TableRow, ...]
    row_numbers: tuple[int, ...] = Field(default=(), exclude=True, repr=False)  # in the file

    @property
    def condition_names(self) -> tuple[str, ...]:
        """The columns of trials.csv that the table adds."""
        return tuple(map(escape_condition_name, self.condition_columns))

    def get_cells(self, row_index: int) -> dict[str, str]:
        """Return the cells of a row by column."""
        return dict(zip(self.columns, self.rows[row_index].cells, strict=True))

    def get_conditions(self, row_index: int) -> dict[str, str]:
        """Return the conditions of a row by their name in trials.csv."""
        cells = self.get_cells(row_index)
        return {escape_condition_name(name): cells[name] for name in self.condition_columns}

    def format_location(self, row_index: int) -> str:
        """Return the file and the row, to begin an error message."""
        if not self.row_numbers:
            return f"{self.file}, trial {row_index + 1}"
        return f"{self.file}, row {self.row_numbers[row_index]}"
