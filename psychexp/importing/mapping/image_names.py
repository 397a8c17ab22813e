"""Parse labels, identities and conditions from image names with a --name-pattern.

In a pattern, `{name}` is a field, `{name:2}` a field of fixed width, `{}` a field that is
discarded, and `*` a wildcard. Any other character is a literal.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from psychexp.stimuli.preparation.annotations import extract_image_name

MAX_WILDCARD_COUNT = 4
_TOKEN_PATTERN = re.compile(
    r"\{(?P<field>[^{}:]*)(?::(?P<width>[1-9]\d?))?\}|(?P<wildcard>\*+)|(?P<literal>.)", re.DOTALL
)
_LETTERS_OR_DIGITS_PATTERN = r"[^\W\d_]++|\d++"


def get_field_names(pattern: str | None) -> list[str]:
    """Return the names of the fields of `pattern`, in order."""
    return [token["field"] for token in _TOKEN_PATTERN.finditer(pattern or "") if token["field"]]


def validate_pattern(pattern: str) -> None:
    """Raise `ValueError` unless `pattern` has distinct fields, paired braces and few wildcards."""
    field_names = get_field_names(pattern)
    tokens = list(_TOKEN_PATTERN.finditer(pattern))
    has_duplicates = len(set(field_names)) < len(field_names)
    has_unpaired_brace = any(token["literal"] in ("{", "}") for token in tokens)
    if not field_names or has_duplicates or has_unpaired_brace:
        raise ValueError(
            "name each field once, in braces, as in '{identity}_{label}_{view}';"
            f" got {pattern!r}"
        )
    wildcard_count = sum(bool(token["wildcard"]) for token in tokens)
    if wildcard_count > MAX_WILDCARD_COUNT:
        raise ValueError(
            f"use * at most {MAX_WILDCARD_COUNT} times, and {{}} for a field to discard;"
            f" got {pattern!r}"
        )


def extract_image_source(cell: str) -> str:
    """Return the `src` of the first HTML image tag in `cell`, or `cell` if it has none."""
    match = re.search(r"""<img[^>]*src=["']([^"']+)""", cell)
    return match[1] if match else cell


def parse_image_name(pattern: str, reference: str) -> tuple[str, ...] | None:
    """Return the values of the fields of `pattern` in `reference`, a path or an HTML image tag.

    The result is None if the name does not match, or if it matches in more than one way.
    """
    components = _normalize_path(extract_image_source(reference)).split("/")
    component_count = _normalize_path(pattern).count("/") + 1
    name = "/".join(components[-component_count:])
    lazy_match = _compile_pattern(pattern, "[^/]*?").fullmatch(name)
    greedy_match = _compile_pattern(pattern, "[^/]*").fullmatch(name)
    if lazy_match and greedy_match and lazy_match.groups() == greedy_match.groups():
        return lazy_match.groups()
    return None


def find_binary_label_patterns(references: Iterable[str]) -> Iterator[tuple[str, set[str]]]:
    """Yield each pattern whose `{label}` splits `references` in two, with the label's values."""
    references = list(references)
    prefixes = ["", "{}"]
    for delimiter in "_- .":
        prefixes += [f"{{}}{delimiter}" * field_count for field_count in range(1, 6)]
    patterns = ["{label}/*", *(prefix + "{label}*" for prefix in prefixes), "{label}/*/*"]
    for pattern in patterns:
        labels = _parse_labels(pattern, references)
        if len({label.casefold() for label in labels}) == 2:
            yield pattern, labels


def _parse_labels(pattern: str, references: list[str]) -> set[str]:
    """Return the values of the first field, or an empty set unless all `references` match."""
    labels = set()
    for reference in references:
        field_values = parse_image_name(pattern, reference)
        if field_values is None:
            return set()
        labels.add(field_values[0])
    return labels


@cache
def _compile_pattern(pattern: str, wildcard_regex: str) -> re.Pattern[str]:
    """Translate `pattern` to a regular expression with one group for each named field."""
    tokens = list(_TOKEN_PATTERN.finditer(_normalize_path(pattern)))
    literals = {token["literal"] for token in tokens if token["literal"]}
    delimiters = {literal for literal in literals if not literal.isalnum()} | {"/"}
    regex = ""
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=True):
        if token["wildcard"]:
            regex += wildcard_regex
        elif token["literal"]:
            regex += re.escape(token["literal"])
        else:
            regex += _translate_field(token, next_token, delimiters)
    return re.compile(regex, re.IGNORECASE)


def _translate_field(
    token: re.Match[str], next_token: re.Match[str] | None, delimiters: set[str]
) -> str:
    """Return the regular expression of a field. It captures only if the field has a name."""
    if token["width"]:
        regex = f"[^/]{{{token['width']}}}"
    elif next_token and not next_token["literal"] and not next_token["width"]:
        # Without a delimiter, the field ends at the boundary between letters and digits.
        regex = _LETTERS_OR_DIGITS_PATTERN
    else:
        regex = f"[^{re.escape(''.join(delimiters))}]+"
    return f"({regex})" if token["field"] else f"(?:{regex})"


def _normalize_path(reference: str) -> str:
    """Return `reference` with forward slashes and without its image suffix."""
    directory_names = re.split(r"[/\\]+", reference)[:-1]
    return "/".join([*directory_names, extract_image_name(reference)])
