"""Detect the response, label, accuracy and RT columns that have no standard name.

If several columns could have a role, a `UserError` asks the user to choose.
"""

from collections.abc import Collection
from itertools import permutations, product
from typing import Any

import pandas as pd

from psychexp.errors import UserError
from psychexp.files.tables import TextTable
from psychexp.formatting import format_list
from psychexp.importing.mapping.column_classification import (
    CORRECT_CODES,
    ERROR_CODES,
    find_accuracy_columns,
    find_rt_like_columns,
    get_binary_levels,
    get_categorical_columns,
    get_levels,
    has_functional_dependency,
    has_word,
    is_ambiguous_answer_name,
    is_auxiliary_name,
    is_correct_response_name,
    is_label_name,
    is_response_name,
    is_response_time_name,
    normalize_codes,
    share_many_categories,
)
from psychexp.importing.mapping.column_mapping import (
    ROLES,
    ColumnMapping,
    match_columns,
    normalize_code,
)

# Two unrelated columns often share these values.
_GENERIC_VALUES = {"left", "right", "up", "down", "true", "false", "yes", "no"}


class ColumnRoleDetector:
    """Complete a mapping from a sample of the trials of all logs that have one layout.

    Args:
        table: The sampled rows, indexed by (log index, row number).
        mapping: The mapping so far.
        specified_options: The options that the user specified, which are never changed.
        is_generic_format: Whether no known program wrote the logs.
    """

    def __init__(
        self,
        table: TextTable,
        mapping: ColumnMapping,
        specified_options: Collection[str],
        is_generic_format: bool,
    ) -> None:
        self._table = table
        self._mapping = mapping
        self._specified_options = specified_options
        self._is_generic_format = is_generic_format
        self._categorical_columns = get_categorical_columns(table.cells)
        self._accuracy_columns = find_accuracy_columns(self._categorical_columns)
        self._binary_columns = self._find_binary_columns()
        self._detected_options: dict[str, Any] = {}

    def detect_options(self) -> dict[str, Any]:
        """Return the options to add to the mapping."""
        self._reject_misleading_names()
        is_category_task = self._mapping.response_kind == "category"
        if is_category_task:
            self._detect_multi_category_roles()
        elif self._mapping.go and self._is_unassigned("label"):
            self._assign_role("label", self._find_go_label_candidates())
        if self._is_unassigned("response"):
            self._assign_role("response", self._find_response_candidates())
        derives_response = not self._get_columns("response") and self._derive_response()
        if not self._get_columns("response"):
            return self._detected_options
        is_plain_response = self._mapping.midpoint is None and not self._mapping.first_press
        if is_category_task and is_plain_response and not derives_response:
            if self._is_unassigned("label") and not self._mapping.accuracy:
                self._assign_role("label", self._find_label_candidates())
            if self._is_unassigned("accuracy"):
                self._detect_accuracy()
        if self._is_unassigned("rt") and self._is_generic_format:
            rt_like_columns = find_rt_like_columns(self._table)
            self._assign_role("rt", list(filter(is_response_time_name, rt_like_columns)))
        return self._detected_options

    def _detect_multi_category_roles(self) -> None:
        """Assign the label and the response to the only two columns that share over two levels."""
        cells = self._table.cells
        columns_by_role = {}
        for role, is_role_name in (("label", is_label_name), ("response", is_response_name)):
            names = [name for name in cells if is_role_name(name) and not is_auxiliary_name(name)]
            columns_by_role[role] = names if self._is_unassigned(role) else self._get_columns(role)
        pairs = [
            {"label": label, "response": response}
            for label, response in product(*columns_by_role.values())
            if label != response
            and share_many_categories(
                self._decode(normalize_codes(cells[label])).value_counts(),
                self._decode(normalize_codes(cells[response])).value_counts(),
            )
        ]
        for role in filter(self._is_unassigned, columns_by_role):
            candidates = list(dict.fromkeys(pair[role] for pair in pairs))
            if len(candidates) > 1:
                raise self._make_ambiguity_error(role, candidates)
            if candidates:
                self._detected_options[role] = candidates

    def _find_go_label_candidates(self) -> list[str]:
        """Return the columns, except the response, that contain every value of --go."""
        go_codes = set(map(normalize_code, self._mapping.go))
        return [
            name
            for name, codes in self._categorical_columns.items()
            if go_codes < get_levels(codes)
            and name not in self._accuracy_columns
            and not is_response_name(name)
        ]

    def _make_ambiguity_error(self, role: str, candidates: list[str]) -> UserError:
        alternative = "" if role == "response" else f", or give --{role} none"
        return UserError(
            f"{self._table.path}: the {role} could be in {format_list(candidates)}. Name it with"
            f" --{role}{alternative}."
        )

    def _find_binary_columns(self) -> list[str]:
        """Return the two-level columns that vary within a subject, except auxiliary ones.

        The subject's own sex can have the values of a response, but it never changes.
        """
        cells = self._table.cells
        subject_columns = match_columns(self._table, self._mapping.subject or "")
        subject_keys = [cells.index.get_level_values(0), *(cells[name] for name in subject_columns)]
        return [
            name
            for name, codes in self._categorical_columns.items()
            if get_binary_levels(codes)
            and not is_auxiliary_name(name)
            and codes.where(codes != "").groupby(subject_keys).nunique().max() > 1
        ]

    def _get_patterns(self, role: str) -> Collection[str]:
        """Return the detected column names of `role`, or else the patterns of the mapping."""
        return self._detected_options.get(role, getattr(self._mapping, role))

    def _get_columns(self, role: str) -> list[str]:
        patterns = self._get_patterns(role)
        return [name for pattern in patterns for name in match_columns(self._table, pattern)]

    def _is_unassigned(self, role: str) -> bool:
        return role not in self._specified_options and not self._get_patterns(role)

    def _get_codes(self, role: str) -> pd.Series:
        """Return each row's normalised value of `role`, from the first column that has one."""
        codes = pd.Series("", self._table.cells.index, object)
        for name in self._get_columns(role):
            codes = codes.where(codes != "", normalize_codes(self._table.cells[name]))
        return codes

    def _get_unassigned_columns(self) -> list[str]:
        """Return the binary columns that have no role yet."""
        assigned_columns = {name for role in (*ROLES, "keep") for name in self._get_columns(role)}
        assigned_columns.update([self._mapping.subject or "", self._mapping.session or ""])
        assigned_columns.update(self._accuracy_columns)
        return [name for name in self._binary_columns if name not in assigned_columns]

    def _assign_role(self, role: str, candidates: list[str]) -> None:
        """Assign `role` to the only one of `candidates`, or raise `UserError` if there are several.

        Columns that are recodings of the first count as one with it.
        """
        if not candidates:
            return
        first_name, *other_names = candidates
        if role != "rt":
            first_codes = self._categorical_columns[first_name]
            other_names = [
                name
                for name in other_names
                if not _is_recoding(self._categorical_columns[name], first_codes)
            ]
        if other_names:
            raise self._make_ambiguity_error(role, [first_name, *other_names])
        self._detected_options[role] = [first_name]

    def _reject_misleading_names(self) -> None:
        """Unassign or replace a column whose standard name does not describe its values."""
        for role in {"response", "label"} - set(self._specified_options):
            if any(name in self._accuracy_columns for name in self._get_columns(role)):
                self._detected_options[role] = []
        response_columns = self._get_columns("response")
        if "response" in self._specified_options or len(response_columns) != 1:
            return
        response_codes = self._categorical_columns.get(response_columns[0])
        if response_codes is None:
            return
        alternatives = [
            name
            for name in filter(is_response_name, self._get_unassigned_columns())
            if self._has_same_levels(name, response_codes)
            and not self._categorical_columns[name].equals(response_codes)
        ]
        if alternatives and is_ambiguous_answer_name(response_columns[0]):
            # Without another label column, "answer" is the correct response.
            if not self._is_unassigned("label"):
                alternatives = response_columns + alternatives
            self._assign_role("response", alternatives)

    def _derive_response(self) -> bool:
        """Map the accuracy as the response if there is a label. Return whether that was done."""
        if self._get_patterns("response"):
            return False  # the named column is absent, which is reported later
        accuracy_columns = list(self._mapping.accuracy)
        if self._is_unassigned("accuracy"):
            # An unrecognised response column may distinguish timeouts from errors, so the user is
            # asked to name it.
            has_response_column = any(
                is_response_name(name)
                for name in self._categorical_columns
                if name not in self._accuracy_columns
            )
            if "response" in self._specified_options or not has_response_column:
                accuracy_columns = [
                    name for name in self._accuracy_columns if not is_auxiliary_name(name)
                ]
        if len(accuracy_columns) != 1:
            return False
        if self._is_unassigned("label"):
            self._assign_role("label", list(filter(is_label_name, self._get_unassigned_columns())))
        if not self._get_columns("label") and not self._mapping.has_label_field:
            return False
        self._detected_options["accuracy"] = accuracy_columns
        self._detected_options["response"] = accuracy_columns
        return True

    def _decode(self, codes: pd.Series) -> pd.Series:
        """Return `codes` with the keys of --codes and --label-codes replaced by categories."""
        categories = self._mapping.label_codes | self._mapping.codes
        return codes.replace(
            {normalize_code(key): normalize_code(category) for key, category in categories.items()}
        )

    def _has_same_levels(self, name: str, other_codes: pd.Series) -> bool:
        """Return whether the column `name` and `other_codes` have the same two decoded levels."""
        levels = get_binary_levels(self._decode(self._categorical_columns[name]))
        return bool(levels) and levels == get_binary_levels(self._decode(other_codes))

    def _has_category_names(self, name: str) -> bool:
        """Return whether a column's levels are words, which do not match another's by chance."""
        return all(
            len(level) > 1 and not level[-1].isdigit() and level not in _GENERIC_VALUES
            for level in get_binary_levels(self._categorical_columns[name])
        )

    def _compare_codes(self, codes: pd.Series, other_codes: pd.Series) -> pd.Series:
        """Return whether two columns are equal when decoded, on the rows that both fill."""
        is_equal = self._decode(codes) == self._decode(other_codes)
        return is_equal[(codes != "") & (other_codes != "")]

    def _find_consistent_accuracy(self, codes: pd.Series, other_codes: pd.Series) -> list[str]:
        """Return the accuracy columns that are "correct" exactly where two columns are equal."""
        is_equal = self._compare_codes(codes, other_codes)
        if is_equal.nunique() < 2:
            return []
        return [
            name
            for name in self._accuracy_columns
            if self._categorical_columns[name][is_equal.index].isin(CORRECT_CODES).equals(is_equal)
        ]

    def _find_response_candidates(self) -> list[str]:
        """Return the possible response columns, by the strongest evidence that there is.

        The order is: consistency with an accuracy column, the column's name, the column's values.
        """
        codes_by_name = self._categorical_columns
        unassigned_columns = self._get_unassigned_columns()
        name_matches = list(filter(is_response_name, unassigned_columns))
        unambiguous_matches = [name for name in name_matches if not is_ambiguous_answer_name(name)]
        name_matches = unambiguous_matches or name_matches
        non_labels = [name for name in unassigned_columns if not is_label_name(name)]
        if self._get_columns("label"):
            label_series = [self._get_codes("label")]
        else:
            label_series = [
                codes_by_name[name] for name in filter(is_label_name, unassigned_columns)
            ]

        for names in (name_matches, non_labels):
            accuracy_matches = [
                name
                for name in names
                if any(
                    self._find_consistent_accuracy(codes_by_name[name], labels)
                    for labels in label_series
                )
            ]
            if accuracy_matches:
                return accuracy_matches

        level_matches = [
            name
            for name in non_labels
            if any(self._has_same_levels(name, labels) for labels in label_series)
        ]
        if name_matches:
            return [name for name in name_matches if name in level_matches] or name_matches
        is_only_pair = len(non_labels) == len(label_series) == 1
        if is_only_pair and level_matches and self._has_category_names(level_matches[0]):
            accuracy = self._compare_codes(codes_by_name[level_matches[0]], label_series[0]).mean()
            # A response is above chance, and is not a copy of the label.
            if 0.5 < accuracy < 1:
                return level_matches
        return []

    def _find_label_candidates(self) -> list[str]:
        """Return the possible label columns, by the strongest evidence that there is."""
        codes_by_name = self._categorical_columns
        responses = self._get_codes("response")
        candidates = [
            name
            for name in self._get_unassigned_columns()
            if not is_response_name(name) or is_ambiguous_answer_name(name)
        ]
        accuracy_matches = [
            name
            for name in candidates
            if self._find_consistent_accuracy(codes_by_name[name], responses)
        ]
        if accuracy_matches:
            return sorted(accuracy_matches, key=lambda name: not self._has_category_names(name))

        level_matches = [name for name in candidates if self._has_same_levels(name, responses)]
        if name_matches := list(filter(is_correct_response_name, level_matches)):
            return name_matches
        if plausible_labels := self._filter_plausible_labels(level_matches, responses):
            if len(plausible_labels) > 1 or self._is_evident_label(plausible_labels[0], responses):
                return plausible_labels
            return []

        # The remaining columns have other levels than the response, so either an accuracy column
        # or the user has to pair their levels with the keys.
        remaining_columns = [name for name in candidates if name not in level_matches]
        inferable_columns = [
            name for name in remaining_columns if self._infer_codes(codes_by_name[name], responses)
        ]
        if inferable_columns or self._mapping.codes:
            return inferable_columns
        return list(filter(is_correct_response_name, remaining_columns))

    def _filter_plausible_labels(self, names: list[str], responses: pd.Series) -> list[str]:
        """Return the columns of `names` that are constant for each stimulus and resemble labels."""
        stimuli = self._get_codes("stimulus")
        plausible_labels = []
        for name in names:
            codes = self._categorical_columns[name]
            # A column that never differs from the response is a copy of it.
            has_errors = self._compare_codes(codes, responses).mean() < 1
            if not has_errors or not has_functional_dependency(stimuli, codes):
                continue
            if self._has_category_names(name) or _may_name_label(name):
                plausible_labels.append(name)
        return plausible_labels

    def _is_evident_label(self, name: str, responses: pd.Series) -> bool:
        """Return whether a column is named like a label, or matches `responses` above chance."""
        if _may_name_label(name):
            return True
        accuracy = self._compare_codes(self._categorical_columns[name], responses).mean()
        response_count = (responses != "").sum()
        min_accuracy = 0.5 + 1.5 / response_count**0.5  # three standard errors above chance
        return bool(accuracy > min_accuracy)

    def _infer_codes(self, labels: pd.Series, responses: pd.Series) -> dict[str, str]:
        """Return the label of each key under which an accuracy column is true on every trial."""
        keys = sorted(get_levels(responses))
        categories = get_levels(labels)
        if self._mapping.codes or self._mapping.swap or len(keys) != 2 or len(categories) != 2:
            return {}
        for ordered_categories in permutations(categories):
            codes = dict(zip(keys, ordered_categories, strict=True))
            if self._find_consistent_accuracy(labels, responses.replace(codes)):
                return codes
        return {}

    def _detect_accuracy(self) -> None:
        """Use an accuracy column to infer the meaning of the keys, or else to supply the label."""
        if self._get_columns("label"):
            self._detect_codes()
        elif "label" not in self._specified_options:
            candidates = self._get_response_accuracy_columns()
            self._assign_role("accuracy", list(filter(self._implies_labels, candidates)))

    def _detect_codes(self) -> None:
        """Set `codes` and `accuracy` if the responses are keys and the labels are categories."""
        responses = self._get_codes("response")
        labels = self._get_codes("label")
        if not get_levels(labels).isdisjoint(get_levels(responses)):
            return
        codes = self._infer_codes(labels, responses)
        if not codes:
            return
        label_cells = self._table.cells[self._get_columns("label")[0]]
        logged_names = {normalize_code(cell): cell for cell in label_cells.unique()}
        self._detected_options["codes"] = {
            key: logged_names.get(category, category) for key, category in codes.items()
        }
        accuracy_columns = self._find_consistent_accuracy(labels, responses.replace(codes))
        self._detected_options["accuracy"] = accuracy_columns[:1]

    def _get_response_accuracy_columns(self) -> list[str]:
        """Return the accuracy columns that may score the response, and not another component."""
        response_column, *other_columns = self._get_columns("response")
        if other_columns:
            return []
        component = response_column.rpartition(".")[0]
        accuracy_column = self._table.find_column(
            f"{component}.corr",
            f"{component}.ACC",
            response_column.replace("response_", "correct_"),
        )
        if accuracy_column in self._accuracy_columns:
            return [accuracy_column]
        return [
            name
            for name in self._accuracy_columns
            if "." not in name and not is_auxiliary_name(name)
        ]

    def _implies_labels(self, name: str) -> bool:
        """Return whether an accuracy column and the response give two labels, one per stimulus."""
        response_codes = self._get_codes("response")
        responses = self._decode(response_codes)
        scores = self._categorical_columns[name]
        keys = sorted(get_binary_levels(responses))
        is_scored = responses.isin(keys) & scores.isin(CORRECT_CODES | ERROR_CODES)
        is_correct = scores[is_scored].isin(CORRECT_CODES)
        if is_correct.nunique() < 2:
            return False
        # With responses of 0 and 1, a column called `correct` may be the correct response.
        is_unambiguous = has_word(name, "acc.*|is") or "." in name or not self._is_generic_format
        if not is_unambiguous and get_levels(scores) == get_levels(response_codes):
            raise UserError(
                f"{self._table.path}: {name} could contain the correct response, or whether the"
                f" response was correct. Give --label {name} for the first, or --accuracy {name}"
                " for the second."
            )
        implied_labels = ((responses[is_scored] == keys[0]) == is_correct).astype(str)
        if implied_labels.nunique() != 2:
            return False
        stimuli = self._get_codes("stimulus")[is_scored]
        return bool(self._mapping.swap) or has_functional_dependency(stimuli, implied_labels)


def _may_name_label(name: str) -> bool:
    return is_label_name(name) or is_ambiguous_answer_name(name)


def _is_recoding(codes: pd.Series, other_codes: pd.Series) -> bool:
    """Return whether two columns correspond one to one. Swapping equal levels is no recoding."""
    if get_levels(codes) == get_levels(other_codes):
        return bool(codes.equals(other_codes))
    if not has_functional_dependency(codes, other_codes):
        return False
    return has_functional_dependency(other_codes, codes)
