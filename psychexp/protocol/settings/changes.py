"""Describe how a protocol was edited."""

from typing import Any

from psychexp.files.settings import Settings
from psychexp.protocol.settings.table import TrialTable

_TABLE_ARRAYS = ("segments", "block_segments", "factors", "phases", "questions")


def describe_protocol_changes(old_value: Any, new_value: Any, key_path: str = "") -> list[str]:
    """Describe each setting that differs between two protocols, and that a subject could notice.

    `old_value` and `new_value` are the protocols, or their values at the dotted `key_path`.
    """
    if key_path == "simulated":
        return []
    if isinstance(old_value, TrialTable) and isinstance(new_value, TrialTable):
        is_equal = old_value.model_dump() == new_value.model_dump()
        return [] if is_equal else [f"the table {new_value.file} changed"]
    if _is_table_array(key_path):
        names_before = [_get_entry_name(entry) for entry in old_value]
        names_after = [_get_entry_name(entry) for entry in new_value]
        if names_before != names_after:
            return [f"{key_path} was {names_before}, now {names_after}"]
    old_value = _make_comparable(old_value, key_path)
    new_value = _make_comparable(new_value, key_path)
    if isinstance(old_value, dict) and isinstance(new_value, dict):
        differences = []
        for key in old_value | new_value:
            child_path = f"{key_path}.{key}".lstrip(".")
            differences += describe_protocol_changes(
                old_value.get(key), new_value.get(key), child_path
            )
        return differences
    if old_value == new_value:
        return []
    return [f"{key_path} was {old_value!r:.60}, now {new_value!r:.60}"]


def _is_table_array(key_path: str) -> bool:
    *parent_keys, key = key_path.split(".")
    is_in_protocol = not parent_keys or (parent_keys[0] == "phases" and len(parent_keys) == 2)
    return is_in_protocol and key in _TABLE_ARRAYS


def _get_entry_name(entry: Any) -> str:
    return getattr(entry, "name", None) or entry.kind


def _make_comparable(value: Any, key_path: str) -> Any:
    """Return a dictionary for a value that is compared by key, and otherwise a comparable value."""
    if isinstance(value, Settings):
        return vars(value)
    if _is_table_array(key_path):
        return dict(enumerate(value))
    if key_path.endswith(".levels"):
        return list(value.items())  # their order is significant
    return value
