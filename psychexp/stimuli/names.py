"""Match names and labels despite changes of case and a spreadsheet's number formatting."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal

MAX_CATEGORIES = 16
MAX_CONDITION_LEVELS = (
    8  # the largest number of distinct values in a column that counts as a condition
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:e[+-]?\d{1,3})?", re.IGNORECASE)


def make_name_key(name: str) -> str | Decimal:
    """Return a comparison key that ignores case and number format, so that 001 equals 1."""
    if _NUMBER.fullmatch(name):
        return Decimal(name.replace(",", "."))
    return name.casefold()


def normalize_names(names: Iterable[str], canonical_names: Iterable[str]) -> list[str]:
    """Replace each of `names` with its match in `canonical_names`, if it has exactly one."""
    canonical_names_by_key = defaultdict(set)
    for canonical_name in canonical_names:
        canonical_names_by_key[make_name_key(canonical_name)].add(canonical_name)
    names = list(names)
    replacements = {}
    for name in set(names):
        matches = canonical_names_by_key[make_name_key(name)]
        if len(matches) == 1:
            replacements[name] = min(matches)
    return [replacements.get(name, name) for name in names]


def normalize_case(labels: Iterable[str]) -> list[str]:
    """Replace labels that differ only in case with their most frequent form."""
    labels = list(labels)
    most_frequent: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        most_frequent.setdefault(label.casefold(), label)
    return [most_frequent[label.casefold()] for label in labels]
