"""The types of task that the analyses distinguish."""

from enum import StrEnum
from typing import Literal

from psychexp.protocol.tasks import Task

SameDifferentModel = Literal["differencing", "independent"]
_MODEL_NAMES = {"differencing": "differencing", "independent": "independent-observation"}


class SameDifferentTask(Task):
    """A task whose `options` mean same and different, in that order."""

    model: SameDifferentModel  # of the column `d_prime`, and of the tests


class TaskType(StrEnum):
    """What an analysis can declare that it supports. Each value describes the responses."""

    BINARY = "classifications into two categories"
    MULTI_CATEGORY = "classifications into three or more categories"
    GO_NO_GO = "go/no-go decisions"
    SAME_DIFFERENT = "same/different judgements"
    OTHER_OPTIONS = "choices among options other than the images' categories"
    RATING = "ratings"
    CHOICE = "choices among the displayed images"


ALL_TASKS = frozenset(TaskType)
BINARY_TASKS = frozenset({TaskType.BINARY})
CLASSIFICATION_TASKS = BINARY_TASKS | {TaskType.MULTI_CATEGORY}
OPTION_TASKS = ALL_TASKS - {TaskType.RATING, TaskType.CHOICE}  # those with `Task.options`
_TYPES_BY_KIND = {
    "go-no-go": TaskType.GO_NO_GO,
    "rating": TaskType.RATING,
    "choice": TaskType.CHOICE,
    "category": TaskType.OTHER_OPTIONS,
}


def get_task_type(task: Task) -> TaskType:
    """Return the type of `task`."""
    if isinstance(task, SameDifferentTask):
        return TaskType.SAME_DIFFERENT
    if task.is_classification:
        return TaskType.BINARY if len(task.options) == 2 else TaskType.MULTI_CATEGORY
    return _TYPES_BY_KIND[task.kind]


def has_two_options(task: Task) -> bool:
    """Return whether each response of `task` is positive or negative, as signal detection needs."""
    return len(task.options) == 2


def get_d_prime_name(task: Task) -> str:
    """Return the name of the task's d′ in text. For same/different it includes the model."""
    if isinstance(task, SameDifferentTask):
        return f"{_MODEL_NAMES[task.model]} d′"
    return "d′"
