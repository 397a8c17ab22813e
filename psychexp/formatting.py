"""Lists as text, for messages and reports."""

from collections.abc import Iterable


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join up to `max_count` of `items` with commas, and count the remainder."""
    texts = [str(item) for item in items]
    remainder = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder


def join_with_conjunction(items: Iterable[str], conjunction: str = "and") -> str:
    """Join the distinct `items` as "a, b and c"."""
    *leading_items, last_item = dict.fromkeys(items)
    return f"{', '.join(leading_items)} {conjunction} {last_item}" if leading_items else last_item
