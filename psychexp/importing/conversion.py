"""Convert a log's cells to trials. An ambiguity raises an error that names the option for it."""

import re

import pandas as pd

from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import normalize_codes
from psychexp.importing.mapping.column_mapping import map_unique_values
from psychexp.importing.mapping.image_names import get_field_names
from psychexp.importing.numeric_fields import read_confidence, read_rts
from psychexp.importing.responses import categories, choices, go_no_go, ratings
from psychexp.importing.stimulus_names import read_stimulus_names
from psychexp.importing.subject_ids import find_swapped_rows, read_session_names, read_subject_ids
from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS, escape_condition_name
from psychexp.protocol.tasks import GO, STIMULUS_CATEGORY
from psychexp.sessions.online import ONLINE_ORIGIN

# Each returns the columns `label` and `response`, and may add `confidence` or `STIMULUS_CATEGORY`.
_RESPONSE_READERS = {
    "category": categories.read_responses,
    "rating": ratings.read_responses,
    "choice": choices.read_responses,
    "go-no-go": go_no_go.read_responses,
}
# What psychexp adds when it writes a table: an apostrophe before a formula, and n/a for no value.
_NATIVE_ESCAPE_PATTERN = re.compile(r"^'(?=[=+@-])|^n/a$")


def convert_to_trials(log: Log) -> pd.DataFrame:
    """Return one trial for each row of `log`, indexed by row number, with RTs in seconds.

    Raises:
        UserError: The response column is empty, or a value is invalid.
    """
    mapping = log.mapping
    trials = pd.DataFrame({"subject": read_subject_ids(log)})
    trials["session"] = read_session_names(log, trials.subject)
    trials["phase"] = map_unique_values(
        log.is_practice, lambda is_practice: "practice" if is_practice else "test"
    )
    trials["stimulus"] = read_stimulus_names(log)

    is_swapped = find_swapped_rows(log, trials.subject)
    log.has_swapped_rows = bool(is_swapped.any())
    log.row_counts["read with the keys swapped"] += int(is_swapped.sum())
    trials = trials.assign(**_RESPONSE_READERS[log.task.kind](log, is_swapped))
    confidence = trials.pop("confidence") if "confidence" in trials else read_confidence(log)
    image_categories = trials.pop(STIMULUS_CATEGORY) if STIMULUS_CATEGORY in trials else None

    has_response = trials.response != ""
    if not has_response.any():
        raise log.make_error(
            f"{format_list(mapping.response)} contains no responses. Check --response."
        )
    log.row_counts["kept as trials without a response"] += int((~has_response).sum())
    has_rt = trials.response == GO if log.task.kind == "go-no-go" else has_response
    trials["rt"] = read_rts(log, has_rt)
    trials["confidence"] = confidence.where(has_response)

    if log.format.is_native:
        trials = trials.assign(**_read_native_columns(log, trials))
        if online_count := int((trials.origin == ONLINE_ORIGIN).sum()):
            log.row_counts["recorded online, but stored as imported"] += online_count
    else:
        origins = _read_origins(log, trials)
        log.has_simulated_rows = origins is not None
        if origins is not None:
            trials["origin"] = origins
    if image_categories is not None:
        trials[STIMULUS_CATEGORY] = image_categories
    _add_conditions(log, trials)
    return trials


def _add_conditions(log: Log, trials: pd.DataFrame) -> None:
    """Add the columns of --keep and the fields of --name-pattern to `trials`, in place."""
    for name in log.get_columns("keep"):
        cells = log.table.cells[name]
        if log.format.is_native:
            cells = map_unique_values(cells, lambda cell: _NATIVE_ESCAPE_PATTERN.sub("", cell))
        trials[escape_condition_name(name)] = cells
    for name in get_field_names(log.mapping.name_pattern):
        if name == "label":
            continue
        if escape_condition_name(name) in trials:
            raise log.make_error(f"{name} is in both --keep and --name-pattern. Rename the field.")
        trials[escape_condition_name(name)] = log.read_name_field(name)


def _read_origins(log: Log, trials: pd.DataFrame) -> pd.Series | None:
    """Return "simulated" or "imported" for each row, or None unless `origin` marks a session.

    A column that varies within a session describes the stimuli, and is ignored.
    """
    name = log.table.find_column("origin")
    if not name or name in log.get_columns("label"):
        return None
    origins = normalize_codes(log.table.cells[name])
    origins_by_session = origins.where(origins != "").groupby([trials.subject, trials.session])
    is_simulated = origins_by_session.transform("first") == "simulated"
    if not is_simulated.any() or origins_by_session.nunique().max() > 1:
        return None
    log.row_counts["stored as simulated, as the column origin says"] += int(is_simulated.sum())
    return is_simulated.map({True: "simulated", False: "imported"})


def _read_native_columns(log: Log, trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the standard columns that `trials` lacks, from a table that psychexp wrote."""
    native_columns = {}
    for name, default in TRIAL_COLUMN_DEFAULTS.items():
        if name in trials or name == "trial" or name not in log.table.cells:
            continue
        cells = log.table.cells[name]
        if isinstance(default, bool):
            native_columns[name] = cells.str.lower() == "true"
        elif default == "":
            native_columns[name] = cells.replace("n/a", "")
        else:
            native_columns[name] = log.table.parse_column(name)
    return native_columns
