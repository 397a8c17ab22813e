"""Read labels and responses that are the names of categories, or keys that stand for them."""

import re
from collections.abc import Collection

import pandas as pd

from psychexp.files.numbers import MISSING_VALUE_TEXTS, is_decimal
from psychexp.formatting import format_list
from psychexp.importing.accuracy import read_scores
from psychexp.importing.formats.screens import is_image
from psychexp.importing.log import Log
from psychexp.importing.mapping.column_classification import normalize_codes
from psychexp.importing.mapping.column_mapping import map_unique_values, normalize_code
from psychexp.importing.numeric_fields import split_rating_response
from psychexp.importing.suggestions import quote_argument
from psychexp.protocol.tasks import MAX_CATEGORIES
from psychexp.stimuli.preparation.annotations import extract_image_name

_CORRECT_KEY_PATTERN = re.compile(r"corr|cresp", re.IGNORECASE)


def read_responses(log: Log, is_swapped: pd.Series) -> dict[str, pd.Series]:
    """Return the label and the response of each row, and any confidence that --midpoint implies."""
    mapping = log.mapping
    categories = log.task.options
    if len(categories) > 2:
        _reject_binary_options(log)
    labels = _read_labels(log, categories, is_swapped)
    if mapping.derives_response:
        # The label already accounts for the subject's keys.
        return {"label": labels, "response": derive_responses(log, labels, categories)}
    confidence_column = {}
    if mapping.midpoint is None:
        responses = _decode_categories(log, "response", mapping.codes, categories)
    else:
        responses, rating_magnitudes = split_rating_response(log, categories, mapping.midpoint)
        if not mapping.confidence:
            confidence_column["confidence"] = rating_magnitudes
    responses = _swap_responses(log, responses, is_swapped, categories)
    if mapping.accuracy and not log.get_filled_mask("label").any():
        labels = derive_from_scores(log, responses, categories)
    return {"label": labels, "response": responses, **confidence_column}


def suggest_rating(log: Log, responses: Collection[str]) -> str:
    """Return a sentence that names --rating if most of `responses` contain a number, or ""."""
    number_count = sum(is_decimal(re.split(r"[ =:(]", text)[0] or text) for text in responses)
    if number_count < 3 or number_count < len(responses) / 2:
        return ""
    column = quote_argument(log.mapping.response[0])
    return (
        f" If the response is a rating, give --rating {column}. For a rating that encodes a choice"
        " between two categories, give --midpoint."
    )


def _reject_binary_options(log: Log) -> None:
    """Raise `UserError` for an option that needs the opposite of a category."""
    mapping = log.mapping
    category_count = len(log.task.options)
    if mapping.derives_response:
        raise log.make_error(
            f"the label and the accuracy ({format_list(mapping.accuracy)}) give the response only"
            f" with two categories. With {category_count}, an error does not say which was chosen."
            " Name the response's column with --response."
        )
    if mapping.accuracy and not log.get_filled_mask("label").any():
        raise log.make_error(
            f"the response and the accuracy ({format_list(mapping.accuracy)}) give the label only"
            f" with two categories, and there are {category_count}. Name the label's column with"
            " --label, or give --accuracy none."
        )
    if mapping.swap:
        raise log.make_error(
            f"--swap reverses two keys, and there are {category_count} categories. Give --label and"
            " --accuracy without --codes, so that each subject's keys are inferred, or import each"
            " group with its own --codes and --only."
        )
    if mapping.midpoint is not None:
        raise log.make_error(
            f"--midpoint needs two categories, and there are {category_count}. To keep the response"
            " graded, give --rating."
        )


def _read_labels(log: Log, categories: tuple[str, ...], is_swapped: pd.Series) -> pd.Series:
    """Return each row's true category, or "".

    A label that is logged as the correct key depends on the subject's keys. A category's name or
    code does not.
    """
    mapping = log.mapping
    logged_codes = {normalize_code(cell) for cell in log.get_cells("label").unique()}
    has_response_keys = not logged_codes.isdisjoint(map(normalize_code, mapping.codes))
    if mapping.label_codes or not has_response_keys:
        return _decode_categories(log, "label", mapping.label_codes, categories)
    is_correct_key = bool(mapping.label) and all(map(_CORRECT_KEY_PATTERN.search, mapping.label))
    if is_swapped.any() and not is_correct_key:
        raise log.make_error("with --swap, say what the label's values mean with --label-codes.")
    labels = _decode_categories(log, "label", mapping.codes, categories)
    return swap_categories(labels, is_swapped, categories)


def _decode_categories(
    log: Log, role: str, codes: dict[str, str], categories: tuple[str, ...]
) -> pd.Series:
    """Return the category of each cell of `role`, or "" for a missing value.

    A cell is a key of `codes`, the name of a category, or the path of an image with that name.
    """
    categories_by_name = {normalize_code(category): category for category in categories}
    if "different" in categories_by_name:
        categories_by_name.setdefault("diff", categories_by_name["different"])
    for name in codes.values():
        if name and normalize_code(name) not in categories_by_name:
            raise log.make_error(
                f"{name!r} is not one of the study's categories, {format_list(categories)}."
            )
    categories_by_code = dict.fromkeys(MISSING_VALUE_TEXTS, "") | categories_by_name
    for key, name in codes.items():
        categories_by_code[normalize_code(key)] = categories_by_name.get(normalize_code(name), "")

    def decode_cell(cell: str) -> str | None:
        image_category = categories_by_name.get(normalize_code(strip_image_path(cell)))
        return categories_by_code.get(normalize_code(cell), image_category)

    cells = log.get_cells(role)
    decoded_cells = map_unique_values(cells, decode_cell)
    is_unknown = decoded_cells.isna()
    if is_unknown.any():
        unknown_values = sorted(cells[is_unknown].unique())
        option = "--label-codes" if role == "label" else "--codes"
        remedy = (
            f"Say what each means with {option} VALUE={categories[0]},VALUE={categories[1]}"
            f" (VALUE= for {'neither' if len(categories) == 2 else 'none'})."
        )
        all_values = [*categories, *unknown_values]
        if not codes and len(all_values) <= MAX_CATEGORIES and not is_unknown.all():
            category_list = quote_argument(",".join(all_values))
            remedy += f" If they are further categories, give --categories {category_list}."
        if role == "response":
            remedy += suggest_rating(log, cells.unique())
        source = format_list(getattr(log.mapping, role)) or log.mapping.name_pattern
        raise log.make_error(
            f"the {role} ({source}) has the value(s) {format_list(unknown_values)}, first in row"
            f" {is_unknown.idxmax()}, which are not {' or '.join(categories)}. {remedy}"
        )
    return decoded_cells


def strip_image_path(cell: str) -> str:
    """Return the name of an image button, such as cat for img/cat.png. Other text is unchanged."""
    return extract_image_name(cell) if is_image(cell) else cell


def _swap_responses(
    log: Log, responses: pd.Series, is_swapped: pd.Series, categories: tuple[str, ...]
) -> pd.Series:
    """Apply --swap to `responses`. With --codes, a response logged as a category is unchanged."""
    if log.mapping.codes:
        keys = set(map(normalize_code, log.mapping.codes))
        is_swapped = is_swapped & map_unique_values(log.get_cells("response"), normalize_code).isin(
            keys
        )
    return swap_categories(responses, is_swapped, categories)


def swap_categories(names: pd.Series, mask: pd.Series, categories: tuple[str, ...]) -> pd.Series:
    """Return the category `names` with the opposite category on the rows of `mask`."""
    if not mask.any():
        return names
    opposites = {categories[0]: categories[1], categories[1]: categories[0], "": ""}
    return names.where(~mask, map_unique_values(names, opposites.get))


def derive_from_scores(log: Log, names: pd.Series, categories: tuple[str, ...]) -> pd.Series:
    """Return the labels if the category `names` are the responses, and vice versa.

    The two are equal on a correct trial, and are opposite categories on an error.
    """
    scores = read_scores(log, names != "")
    return swap_categories(names, scores == 0, categories).where(scores.notna(), "")


def derive_responses(log: Log, labels: pd.Series, categories: tuple[str, ...]) -> pd.Series:
    """Return the responses of a log that has only the label and the accuracy."""
    if (labels == "").all():
        raise log.make_error(
            f"the accuracy ({format_list(log.mapping.accuracy)}) gives the response only together"
            " with the true category. Name its column with --label."
        )
    responses = derive_from_scores(log, labels, categories)
    has_rt = ~normalize_codes(log.get_cells("rt")).isin(["", "0", "-1"])
    if has_rt.any():  # a timeout is often scored as an error
        responses = responses.where(has_rt | (responses == labels), "")
    response_count = int((responses != "").sum())
    log.row_counts["with the response derived from label and accuracy"] += response_count
    return responses
