"""OpenSesame logs every variable on every row, and a variable keeps its value until set again."""

import re

import pandas as pd

from psychexp.files.tables import TextTable
from psychexp.importing.formats.base import (
    Format,
    MappingProposal,
    StaleValueHandlers,
    get_cells,
    search_columns,
)
from psychexp.importing.mapping.column_mapping import (
    CONFIDENCE_NAME_PATTERN,
    find_filled_cells,
    get_pressed_keys,
    get_unique_values,
    map_unique_values,
    match_rows,
    normalize_code,
)


def _is_counter(name: str) -> bool:
    """Return whether `name` is the column of an item's run counter or of a loop's row index."""
    return bool(re.fullmatch("(count|live_row)[_ ][^=]+", name, re.IGNORECASE))


def _has_new_value(table: TextTable, column_name: str) -> pd.Series:
    """Return the mask of the rows on which a variable differs from the previous row."""
    cells = table.cells[table.require_column(column_name)]
    return find_filled_cells(cells) & (cells != cells.shift())


def _has_any_new_value(table: TextTable, column_names: list[str]) -> pd.Series:
    return pd.concat([_has_new_value(table, name) for name in column_names], axis=1).any(axis=1)


def _find_item_runs(table: TextTable, item: str) -> pd.Series:
    """Return the mask of the rows on which the counter, response or RT of `item` is new."""
    names = [f"{prefix}_{item}" for prefix in ("count", "response", "response_time")]
    return _has_any_new_value(table, [name for name in names if name in table.cells])


def _find_counted_rows(table: TextTable, counter_column: str) -> pd.Series:
    """Return the rows that were logged by the item whose counter is `counter_column`.

    An item may log several rows in each run. The counter keeps its last value afterwards, so the
    row count of the other runs says where the last run ends.
    """
    is_run_start = _has_new_value(table, counter_column)
    run_numbers = is_run_start.cumsum()
    row_counts = run_numbers[run_numbers > 0].value_counts(sort=False)
    if len(row_counts) < 2:
        return is_run_start
    rows_per_run = int(row_counts.iloc[:-1].quantile(0.5, interpolation="lower"))
    if row_counts.max() < 2 * rows_per_run:  # the item runs once in each block
        return is_run_start
    return (run_numbers > 0) & (run_numbers.groupby(run_numbers).cumcount() < rows_per_run)


def _find_practice_rows(table: TextTable, practice_filter: str) -> pd.Series:
    """Return the mask of the rows that `practice_filter` selects. It may name an item's counter."""
    if _is_counter(practice_filter):
        return _find_counted_rows(table, practice_filter)
    return match_rows(table, practice_filter)


def _find_fresh_responses(table: TextTable, rt_columns: list[str]) -> tuple[pd.Series, bool]:
    """Return the rows on which a response was evidently collected, and whether that is all of them.

    An item's timestamp advances whenever it runs. Its counter is no evidence, since OSWeb also
    advances that for an item that is skipped.
    """
    timestamp_columns = [
        table.find_column(name.replace("response_time_", "time_", 1)) for name in rt_columns
    ]
    is_complete = all(name and name.startswith("time_") for name in timestamp_columns)
    is_fresh = pd.Series(False, table.cells.index)
    if is_complete:
        for name in filter(None, timestamp_columns):
            is_fresh |= _has_new_value(table, name)
    elif rt_columns == ["response_time"]:
        if "total_response_time" in table.cells:
            is_reset = table.cells.total_response_time == "0"
            is_fresh = _has_new_value(table, "total_response_time") & ~is_reset
    elif "response_time" in table.cells:
        item_rts = table.cells[rt_columns].apply(map_unique_values, args=(normalize_code,))
        latest_rt = map_unique_values(table.cells.response_time, normalize_code)
        is_latest = item_rts.eq(latest_rt, axis=0).any(axis=1)
        is_fresh = _has_new_value(table, "response_time") & is_latest
    return is_fresh, is_complete


def _clear_stale_cells(table: TextTable, role_cells: pd.DataFrame) -> pd.DataFrame:
    """Return the responses or RTs of several items, with those left from an earlier row emptied."""
    items = {}  # by column name
    for name in role_cells:
        match = re.fullmatch(r"response_(?:time_)?(.+)", name)
        if not match or f"response_{match[1]}" not in table.cells:
            return role_cells
        items[name] = match[1]
    if len(items) < 2:
        return role_cells
    has_run = pd.DataFrame({name: _find_item_runs(table, item) for name, item in items.items()})
    # If no item has a new value, the items of the previous row are taken to have run again.
    is_current = has_run.astype(float).where(has_run.any(axis=1), axis=0).ffill() != 0
    return role_cells.where(is_current, "")


def _propose_mapping(table: TextTable) -> MappingProposal:
    proposal: MappingProposal = {
        "rt_unit": "ms",
        **_propose_item_columns(table),
        "practice": _propose_practice_filters(table),
    }
    # OSWeb gives every participant the subject number 0 unless the study sets it.
    result_id_column = table.find_column("jatosStudyResultId", "sessionid")
    if (
        result_id_column
        and set(get_cells(table, "subject_nr")) <= {"0", ""}
        and get_unique_values(table, result_id_column)
    ):
        proposal["subject"] = result_id_column
    return proposal


def _list_response_items(table: TextTable) -> list[str]:
    """Return the items that have a response column, and either an RT or the name of a rating."""
    items = [name.removeprefix("response_") for name in table.cells if name.startswith("response_")]
    return [
        item
        for item in items
        if not re.match(r"time($|_)", item)
        and (f"response_time_{item}" in table.cells or CONFIDENCE_NAME_PATTERN.search(item))
    ]


def _propose_item_columns(table: TextTable) -> dict[str, list[str]]:
    """Propose the columns of individual items, unless the global `response` is the choice.

    `response` and `response_time` are those of the last item, so they are the choice only if one
    item runs on each row.
    """
    items = _list_response_items(table)
    has_run = pd.DataFrame({item: _find_item_runs(table, item) for item in items})
    has_several_items_per_row = (has_run.sum(axis=1) > 1).mean() > 0.5
    if not items or (table.find_column("response") and not has_several_items_per_row):
        return {}
    keys_by_item = {item: get_pressed_keys(table, f"response_{item}") for item in items}
    items = [item for item in items if keys_by_item[item]]
    rating_items = [item for item in items if CONFIDENCE_NAME_PATTERN.search(item)]
    # The single response to an instruction is repeated on every row.
    choice_items = [item for item in items if item not in rating_items and has_run[item].sum() > 1]
    if correct_column := table.find_column("correct_response"):
        correct_keys = get_pressed_keys(table, correct_column)
        scored_items = [item for item in choice_items if keys_by_item[item] <= correct_keys]
        choice_items = scored_items or choice_items
    columns_by_role = {
        "response": [f"response_{item}" for item in choice_items],
        "rt": [f"response_time_{item}" for item in choice_items],
        "confidence": [f"response_{item}" for item in rating_items],
    }
    return {role: names for role, names in columns_by_role.items() if names}


def _filter_names(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.search(pattern, name, re.IGNORECASE)]


def _propose_practice_filters(table: TextTable) -> list[str]:
    """Return filters for the rows before the main loop, or else for those of a practice item."""
    counters = list(filter(_is_counter, table.cells))
    item_counters = [name for name in counters if not name.startswith("live_row")]
    practice_counters = _filter_names(item_counters, "prac|train")
    if not practice_counters or table.find_column("practice"):
        return []
    if main_loop_filter := _find_main_loop_filter(table, item_counters, practice_counters):
        return [main_loop_filter]

    def keep_advancing(names: list[str]) -> list[str]:
        return [name for name in names if _has_new_value(table, name).sum() > 1]

    loop_counters = _filter_names(counters, "^live_row.*(prac|train)")
    trial_counters = keep_advancing(practice_counters) or keep_advancing(loop_counters)
    return [name for name in trial_counters if re.search("seq|trial", name)] or trial_counters


def _find_main_loop_filter(
    table: TextTable, item_counters: list[str], practice_counters: list[str]
) -> str | None:
    """Return a filter for the rows before the main loop's counter is set, if practice ends then."""
    is_practice_run = _has_any_new_value(table, practice_counters)
    other_counters = [name for name in item_counters if name not in practice_counters]
    # `experiment` itself is the sequence that contains both phases.
    main_counters = _filter_names(other_counters, "main|exp(?!eriment$)|test")
    main_counters = main_counters or _filter_names(other_counters, "seq|loop")
    if not main_counters:
        return None
    main_counter = max(main_counters, key=lambda name: find_filled_cells(table.cells[name]).sum())
    is_unset = ~find_filled_cells(table.cells[main_counter])
    # An item that follows the logger is counted one row late.
    is_main_phase = ~is_unset & ~is_unset.shift(fill_value=False)
    if not is_unset.any() or is_unset.all() or (is_practice_run & is_main_phase).any():
        return None
    return f"{main_counter}={'|'.join(table.cells[main_counter][is_unset].unique())}"


def _matches_table(table: TextTable) -> bool:
    has_standard_column = table.find_column("subject_nr", "opensesame_version")
    return bool(has_standard_column and search_columns(table, "^response_time"))


FORMAT = Format(
    name="opensesame",
    matches_table=_matches_table,
    propose_mapping=_propose_mapping,
    find_practice_rows=_find_practice_rows,
    stale_values=StaleValueHandlers(_clear_stale_cells, _find_fresh_responses),
)
