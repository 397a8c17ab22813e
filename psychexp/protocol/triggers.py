"""The trigger codes that mark the onset of a trial's target."""

from psychexp.protocol.tasks import Task

_BINARY_CODES = (1, 2)
_UNLABELLED_CODE = 3
_FIRST_MULTICLASS_CODE = 201


def list_target_codes(task: Task) -> tuple[int, ...]:
    """Return the code of each of the task's options as the correct answer."""
    option_count = len(task.options)
    if option_count == 2:
        return _BINARY_CODES
    return tuple(range(_FIRST_MULTICLASS_CODE, _FIRST_MULTICLASS_CODE + option_count))


def get_target_code(task: Task, label: str) -> int:
    """Return the code of a target whose correct answer is `label`."""
    codes = dict(zip(task.options, list_target_codes(task), strict=True))
    return codes.get(label, _UNLABELLED_CODE)
