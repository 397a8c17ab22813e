"""Determine the task of a batch of logs, and keep the sessions of a study poolable."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.numbers import normalize_integer
from psychexp.formatting import format_list
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import share_many_categories
from psychexp.importing.mapping.column_mapping import normalize_code
from psychexp.importing.responses.categories import strip_image_path, suggest_rating
from psychexp.importing.responses.choices import infer_position_codes
from psychexp.importing.responses.go_no_go import check_go_labels, check_withheld_responses
from psychexp.importing.responses.key_assignments import decode_keys
from psychexp.importing.responses.ratings import resolve_scale
from psychexp.importing.suggestions import quote_argument
from psychexp.protocol.tasks import GO_NO_GO_TASK, MAX_CATEGORIES, Task, make_classification_task
from psychexp.sessions.header import Header

_MIN_USED_SCALE_FRACTION = 0.25  # ratings from 1 to 7 were not given on a scale from 0 to 100
_SAME_DIFFERENT_TASK = Task(options=("different", "same"))


@dataclass(frozen=True)
class StudyTasks:
    """What an existing study says about the task. The defaults describe a new study."""

    categories: tuple[str, ...] = ()
    stored_tasks: Sequence[Task] = ()  # of its sessions, first the imported ones
    protocol_tasks: Sequence[Task] = ()
    has_images: bool = False

    def list_tasks(self, kind: str) -> list[Task]:
        """Return the tasks of one `kind`, first those of the sessions."""
        return [task for task in (*self.stored_tasks, *self.protocol_tasks) if task.kind == kind]


def resolve_task(logs: list[Log], study: StudyTasks, is_scale_specified: bool) -> Task:
    """Return the one task of `logs`, and complete the codes that their responses need.

    Raises:
        UserError: The logs have several tasks, or do not determine one.
    """
    _require_one_kind(logs)
    kind = logs[0].mapping.response_kind
    if kind == "rating":
        study_scale = next((task.scale for task in study.list_tasks(kind)), None)
        is_protocol_scale = Task(kind=kind, scale=study_scale) in study.protocol_tasks
        scale = resolve_scale(logs, study_scale, is_protocol_scale, is_scale_specified)
        return Task(kind=kind, scale=scale)
    if is_scale_specified:
        raise UserError("--scale applies to ratings. Name their column with --rating.")
    if kind == "choice":
        infer_position_codes(logs)
        return Task(kind=kind)
    if kind == "go-no-go":
        check_go_labels(logs)
        return GO_NO_GO_TASK
    check_withheld_responses(logs)
    for log in logs:
        decode_keys(log)
    return _resolve_category_task(logs, study)


def get_stored_task(task: Task, categories: Sequence[str]) -> Task | None:
    """Return the `task` of a header, which is None for the study's binary classification."""
    return None if task.is_binary_classification and len(categories) == 2 else task


def list_session_tasks(header: Header, categories: tuple[str, ...]) -> list[Task]:
    """Return the tasks of a session in a study with `categories`."""
    return list(header.tasks.values()) or [make_classification_task(categories)]


def require_single_task(
    task: Task, stored_headers: Iterable[Header], categories: tuple[str, ...]
) -> None:
    """Raise `UserError` unless each of `stored_headers` has `task`, at least in one phase."""
    for header in stored_headers:
        stored_tasks = list_session_tasks(header, categories)
        if not any(_is_same_task(task, stored_task) for stored_task in stored_tasks):
            raise UserError(
                f"These logs have {describe_task(task)}, but subject {header.subject} of the study"
                f" has {describe_task(stored_tasks[0])}. Different tasks cannot be pooled, so"
                " import them into another study. If the earlier import was misread, import all"
                " logs with --replace."
            )


def has_narrower_scale(header: Header, task: Task) -> bool:
    """Return whether a session's scale lies within that of `task`, and can be a part of it."""
    stored_scale = header.task and header.task.scale
    if not stored_scale or not task.scale or stored_scale == task.scale:
        return False
    is_within = task.scale[0] <= stored_scale[0] and stored_scale[1] <= task.scale[1]
    used_fraction = (stored_scale[1] - stored_scale[0]) / (task.scale[1] - task.scale[0])
    return is_within and used_fraction >= _MIN_USED_SCALE_FRACTION


def describe_task(task: Task) -> str:
    """Return a noun phrase for the responses of `task`."""
    if task.scale:
        return f"ratings from {task.scale[0]:g} to {task.scale[1]:g}"
    if task.kind == "category":
        noun = "categories" if task.is_classification else "answers"
        return f"the {len(task.options)} {noun} {format_list(task.options, MAX_CATEGORIES)}"
    return "choices among images" if task.kind == "choice" else "go/no-go responses"


def _require_one_kind(logs: list[Log]) -> None:
    """Raise `UserError` if the mappings of `logs` describe different tasks, as an export's can."""
    first_mapping = logs[0].mapping
    for log in logs:
        has_same_kind = log.mapping.response_kind == first_mapping.response_kind
        if not has_same_kind or set(log.mapping.categories) != set(first_mapping.categories):
            raise log.make_error(
                f"it has another task than {logs[0].table.path.name}. Import each task into a study"
                " of its own, and leave out the other files with --skip."
            )


def _is_same_task(task: Task, other_task: Task) -> bool:
    """Return whether two tasks differ at most in the order of their options."""
    sorted_task, other_sorted_task = (
        item.model_copy(update={"options": sorted(item.options)}) for item in (task, other_task)
    )
    return sorted_task == other_sorted_task


def _normalize_options(names: Iterable[str]) -> set[str]:
    codes = map(normalize_code, names)
    return {"different" if code == "diff" else code for code in codes}


def _resolve_category_task(logs: list[Log], study: StudyTasks) -> Task:
    """Return the task with the options of --categories, of the study, or of the logs."""
    first_log = logs[0]
    names = first_log.mapping.categories
    if names and not 2 <= len(_normalize_options(names)) == len(names) <= MAX_CATEGORIES:
        raise UserError(
            f"--categories needs 2 to {MAX_CATEGORIES} different names;"
            f" got {format_list(names, 20)}."
        )
    if not study.categories:
        names = names or _infer_categories(logs)
    codes = _normalize_options(names or _list_category_names(first_log))
    is_same_different = codes == set(_SAME_DIFFERENT_TASK.options)
    known_tasks = study.list_tasks("category")
    if is_same_different and not study.has_images:
        known_tasks = [
            task for task in known_tasks if task in study.stored_tasks or not task.is_classification
        ]
    if not names and not is_same_different:
        if study.stored_tasks and study.stored_tasks[0].kind == "category":
            return study.stored_tasks[0]
        if len(study.protocol_tasks) == len(known_tasks) == 1:
            return known_tasks[0]
        return make_classification_task(study.categories)
    for task in known_tasks:
        if _normalize_options(task.options) == codes:
            return task
    if is_same_different:
        return _SAME_DIFFERENT_TASK
    if not study.categories:
        return make_classification_task(names)
    return _relate_to_categories(names, study.categories)


def _relate_to_categories(names: tuple[str, ...], categories: tuple[str, ...]) -> Task:
    """Return a classification if `names` are among `categories`, or another task if none is."""
    codes = _normalize_options(names)
    shared_categories = tuple(name for name in categories if _normalize_options([name]) <= codes)
    if len(shared_categories) == len(names):
        return make_classification_task(shared_categories)
    if shared_categories:
        raise UserError(
            f"--categories has {format_list(names, MAX_CATEGORIES)}, but the study has"
            f" {format_list(categories, MAX_CATEGORIES)}. Correct them here or in protocol.toml, or"
            " import into a new study."
        )
    return Task(options=names)


def _count_values(logs: Collection[Log], role: str) -> Counter[str]:
    """Count the trials by the logged name of `role`."""
    counts: Counter[str] = Counter()
    for log in logs:
        for cell, count in log.get_cells(role)[log.get_filled_mask(role)].value_counts().items():
            counts[normalize_integer(strip_image_path(str(cell)))] += count
    return counts


def _list_category_names(*logs: Log) -> list[str]:
    """Return the sorted categories that the codes name or, if they name one or none, the cells."""
    mapping = logs[0].mapping
    categories = sorted({*mapping.codes.values(), *mapping.label_codes.values()} - {""})
    if len(categories) >= 2:
        return categories
    # The codes may only correct a misspelling.
    value_counts = _count_values(logs, "label") or _count_values(logs, "response")
    # The most frequent variant of a code comes last, and so becomes its name.
    names_by_code = {normalize_code(name): name for name, _ in value_counts.most_common()[::-1]}
    mapped_codes = set(map(normalize_code, [*mapping.codes, *mapping.label_codes, *categories]))
    return sorted(categories + [names_by_code[key] for key in names_by_code.keys() - mapped_codes])


def _count_decoded_values(logs: list[Log], role: str) -> pd.Series:
    """Count the trials by the normalised category of `role`."""
    mapping = logs[0].mapping
    codes = mapping.label_codes if role == "label" and mapping.label_codes else mapping.codes
    names = {normalize_code(key): name for key, name in codes.items()}
    counts: Counter[str] = Counter()
    for value, count in _count_values(logs, role).items():
        counts[normalize_code(names.get(normalize_code(value), value))] += count
    return pd.Series(counts, dtype=int)


def _has_evident_categories(logs: list[Log], names: list[str]) -> bool:
    """Return whether none of the more than two `names` can be a stray key, a code or a typo."""
    first_log = logs[0]
    if first_log.format.is_native:
        return len(names) <= MAX_CATEGORIES
    label_counts = _count_decoded_values(logs, "label")
    response_counts = label_counts
    if not first_log.mapping.derives_response:  # otherwise the conversion explains its refusal
        response_counts = _count_decoded_values(logs, "response")
    has_same_names = set(label_counts.index) == set(map(normalize_code, names))
    return has_same_names and share_many_categories(label_counts, response_counts)


def _infer_categories(logs: list[Log]) -> tuple[str, ...]:
    """Return the sorted categories of a new study, from the mapping's codes or the logs' values.

    Raises:
        UserError: There are not two, and the labels and responses do not agree on more.
    """
    first_log = logs[0]
    names = _list_category_names(*logs)
    if len(names) > 2 and _has_evident_categories(logs, names):
        return tuple(names)
    # If a later log has a further value, the conversion names its row.
    for candidate_names in (_list_category_names(first_log), names):
        if len(candidate_names) == 2:
            return tuple(candidate_names)
    label_counts = _count_values(logs, "label")
    name_list = format_list(
        f"{name} ({label_counts[name]} trials)" if label_counts[name] else name for name in names
    )
    reason = " The labels and responses do not clearly agree on them." if label_counts else ""
    category_list = ",".join(names) if 2 < len(names) <= MAX_CATEGORIES else "A,B"
    raise first_log.make_error(
        f"the default is two categories, but this has {len(names)}: {name_list}.{reason} Name the"
        f" 2 to {MAX_CATEGORIES} categories with --categories {quote_argument(category_list)}, or"
        " say what each value means with --codes VALUE=A,VALUE=B (VALUE= for no response) and"
        f" --label-codes.{suggest_rating(first_log, _count_values(logs, 'response'))}"
    )
