"""Which columns of the trials are factors or covariates, and the levels of each factor."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.data.inputs import Inputs, cache_by_inputs
from psychexp.analysis.data.restated_labels import explain_restated_label
from psychexp.analysis.data.stimulus_units import find_stimulus_units
from psychexp.analysis.settings import LABEL, ContrastSettings
from psychexp.errors import UserError
from psychexp.files.text import make_natural_sort_key
from psychexp.formatting import format_list
from psychexp.protocol.columns import escape_condition_name
from psychexp.protocol.participant_fields import is_age_field, parse_age_years
from psychexp.protocol.tasks import PHASE_NAME, Task
from psychexp.stimuli.names import MAX_CONDITION_LEVELS, make_name_key

MAX_FACTORS = 12
MIN_SUBJECTS = 2  # in a cell, to estimate its variance
MAX_MISCODED_FRACTION = 0.05  # of a subject's trials at another level of a between-subject factor
MAX_NUMERIC_FIELD_LEVELS = 4  # a numeric participant field with more is a covariate
MIN_NUMERIC_FRACTION = 0.9  # of a covariate's filled values
INTERACTION_SEPARATOR = " × "
# An import prefixes the names that other tables use. These are free here.
_UNPREFIXED_NAMES = {f"condition_{name}": name for name in ("condition", "level")}
_RESERVED_NAMES = {"accuracy", "criterion", "d_prime", "log_beta", "p_positive", "n_trials"}
_RESERVED_NAMES |= {"hits", "misses", "false_alarms", "correct_rejections", "rate_corrected"}
_RESERVED_NAMES |= {"bias_toward", "threshold", "log_rt", "median_rt"}


class CodedFactor(NamedTuple):
    """A factor as it is tested, with only the levels that two or more subjects have."""

    levels: list[str]
    codes: np.ndarray  # each trial's index in `levels`, or −1
    is_between: bool


@dataclass(frozen=True)
class ContrastDesign:
    """The included trials, with each column classified as a factor or a covariate."""

    trials: pd.DataFrame  # the included trials, with a categorical column for each of `factors`
    task: Task
    factors: list[str]
    # Analysed in one model. Each remaining factor is tested by adding only it to that model.
    main_factors: list[str]
    planned_factors: list[str]
    participant_factors: list[str]  # participant fields that the settings do not declare
    covariates: dict[str, np.ndarray]  # each trial's value, or NaN
    untested: dict[str, str]  # column → the reason why it is not a factor
    label_columns: list[str]  # the untested columns that only restate the label
    level_aliases: dict[str, dict[str, str]]  # factor → another spelling of a level → that level
    stimulus_units: dict[str, np.ndarray]  # each trial's code in each unit, the preferred first
    layouts: dict[Hashable, Any] = field(default_factory=dict)  # the cache of `get_layout`

    @cached_property
    def subject_codes(self) -> np.ndarray:
        return self.trials.subject_index.to_numpy()

    @cached_property
    def testable(self) -> dict[str, CodedFactor]:
        """The factors, and the true category, that have two or more testable levels."""
        columns = {name: self.trials[name].array for name in self.factors}
        labels = self.trials.label
        if self.task.options:
            columns[LABEL] = pd.Categorical(labels.where(labels != ""), self.task.options)
        factors = {
            name: _make_factor(column, self.subject_codes) for name, column in columns.items()
        }
        return {name: factor for name, factor in factors.items() if len(factor.levels) > 1}


def _make_factor(column: pd.Categorical, subject_codes: np.ndarray) -> CodedFactor:
    """Return the codes of the testable levels of `column`.

    A subject who has two levels of a between-subject factor gets neither.
    """
    codes = column.codes.astype(int)
    counts = np.zeros((subject_codes.max() + 1, len(column.categories) + 1))
    np.add.at(counts, (subject_codes, codes), 1)
    counts = counts[:, :-1]  # the last column has the trials without a level
    is_between = not _varies_within_subjects(counts)
    if is_between:
        is_ambiguous = (counts > 0).sum(axis=1) > 1
        counts[is_ambiguous] = 0
        codes[is_ambiguous[subject_codes]] = -1
    is_testable = (counts > 0).sum(axis=0) >= MIN_SUBJECTS
    new_codes = np.append(np.where(is_testable, is_testable.cumsum() - 1, -1), -1)
    return CodedFactor(column.categories[is_testable].tolist(), new_codes[codes], is_between)


def _varies_within_subjects(counts: np.ndarray) -> bool:
    """Return whether pairing uses more subjects than the smallest group with one level has.

    `counts` is subjects × levels.
    """
    counts = counts[counts.any(axis=1)]
    has_level = counts > MAX_MISCODED_FRACTION * counts.sum(axis=1, keepdims=True)
    if not has_level[has_level.sum(axis=1) == 1].any(axis=0).all():
        has_level = counts > 0  # a level that is rare for every subject is not miscoded
    has_one_level = has_level.sum(axis=1) == 1
    smallest_group = has_level[has_one_level].sum(axis=0).min()
    return bool((~has_one_level).sum() >= max(smallest_group, 1))


@cache_by_inputs
def get_design(inputs: Inputs) -> ContrastDesign:
    """Classify the conditions and participant fields, as `[contrasts]` in analysis.toml directs.

    Raises `UserError` if a column in `contrasts.covariates` is not numeric.
    """
    trials = inputs.trials
    settings = inputs.settings.contrasts
    columns = {
        _UNPREFIXED_NAMES.get(name, name): trials.all_trials[name] for name in trials.conditions
    }
    for name, field_values in trials.participants.items():
        columns[name] = trials.all_trials.subject.map(field_values)
    candidates = [name for name in columns if name != settings.continuum]
    columns |= {name: trials.all_trials[name] for name in ("block", "session")}
    _require_known_columns(settings, columns)
    declared_factors = [name for name in settings.declared_factors if name != LABEL]
    if settings.factors is not None:
        candidates = []
    candidates = list(dict.fromkeys([*declared_factors, *settings.covariates, *candidates]))

    table = trials.included.copy(deep=False)
    factors: list[str] = []
    covariates = {}
    untested_reasons = {}
    label_columns = []
    level_aliases = {}
    can_restate_label = bool(trials.task.options) and (
        not trials.task.is_binary_classification or PHASE_NAME in trials.conditions
    )
    for name in candidates:
        values = columns[name].loc[table.index].astype(str)
        configured_levels = settings.levels.get(name, {})
        aliases = _find_level_aliases(values, configured_levels)
        column = _order_levels(values.replace(aliases), columns[name], configured_levels, name)
        level_count = len(column.categories)
        numbers = _parse_covariate(name, column)
        if name in settings.covariates and numbers is None and level_count > 1:
            raise UserError(
                f"analysis.toml: contrasts.covariates names {name}, but its values are not numbers."
            )
        is_numeric_field = name in trials.participants and level_count > MAX_NUMERIC_FIELD_LEVELS
        is_implicit_covariate = name not in declared_factors and (
            is_numeric_field or is_age_field(name)
        )
        is_covariate = (
            name in settings.covariates
            or level_count > MAX_CONDITION_LEVELS
            or is_implicit_covariate
        )
        if numbers is not None and is_covariate:
            covariates[name] = numbers
        elif not 2 <= level_count <= MAX_CONDITION_LEVELS:
            untested_reasons[name] = (
                f"A factor needs 2 to {MAX_CONDITION_LEVELS} levels, and it has {level_count}."
            )
        elif name in _RESERVED_NAMES:
            untested_reasons[name] = "It has the name of a measure. Rename the column to test it."
        elif can_restate_label and (reason := explain_restated_label(table, column)):
            untested_reasons[name] = reason
            label_columns.append(name)
        elif len(factors) == MAX_FACTORS:
            untested_reasons[name] = f"Choose up to {MAX_FACTORS} `factors` under [contrasts]."
        else:
            factors.append(name)
            table[name] = column
            level_aliases[name] = aliases

    participant_factors = [
        name for name in factors if name in trials.participants and name not in declared_factors
    ]
    condition_factors = [name for name in factors if name not in participant_factors]
    planned_factors = settings.factors if settings.factors is not None else inputs.protocol_factors
    return ContrastDesign(
        trials=table,
        task=trials.task,
        factors=factors,
        main_factors=_select_main_factors(inputs, table, condition_factors),
        planned_factors=[] if settings.planned else list(planned_factors),
        participant_factors=participant_factors,
        covariates=covariates,
        untested=untested_reasons,
        label_columns=label_columns,
        level_aliases=level_aliases,
        stimulus_units=find_stimulus_units(inputs),
    )


def _require_known_columns(settings: ContrastSettings, columns: Collection[str]) -> None:
    """Raise `UserError` if `settings` names a factor or covariate that is not in `columns`."""
    names = {*settings.declared_factors, *settings.levels, *settings.covariates}
    unknown_names = names - {*columns, LABEL}
    if unknown_names:
        raise UserError(
            f"analysis.toml: [contrasts] names {format_list(sorted(unknown_names))}, but the trials"
            f" have only {format_list([*columns, LABEL], 20)}. To add a column of a log, import it"
            " again with --keep and --replace."
        )


def _select_main_factors(inputs: Inputs, trials: pd.DataFrame, factors: list[str]) -> list[str]:
    """Return the declared factors, and the logged ones that were varied with them.

    A column that only describes the images or the participants is left out if anything is
    declared, so that adding one cannot change a planned result.
    """
    declared_factors = {*inputs.settings.contrasts.declared_factors, *inputs.protocol_factors}
    image_columns = inputs.stimuli.metadata.conditions if inputs.stimuli else ()
    image_factors = {*image_columns, *map(escape_condition_name, image_columns)}
    logged_factors = [name for name in factors if name not in declared_factors | image_factors]
    main_factors = [name for name in factors if name in declared_factors]
    if main_factors:
        logged_factors = [
            name
            for name in logged_factors
            if trials.groupby("subject_index")[name].nunique().median() > 1
        ]
    return [*main_factors, *logged_factors] or factors


def _parse_covariate(name: str, column: pd.Categorical) -> np.ndarray | None:
    """Return each trial's number, or None unless nearly all values are numbers, and they vary."""
    texts = pd.Series(column.categories, dtype=object)
    if is_age_field(name):
        numbers = texts.map(parse_age_years).to_numpy(float)
    else:
        numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
    is_number = np.isfinite(numbers)
    if is_number.sum() < 2:
        return None
    if is_number[column.codes[column.codes >= 0]].mean() < MIN_NUMERIC_FRACTION:
        return None
    return np.append(np.where(is_number, numbers, np.nan), np.nan)[column.codes]


def _find_level_aliases(values: pd.Series, configured_levels: Mapping[str, str]) -> dict[str, str]:
    """Map the spellings of a level to the most frequent: `Upright` to `upright`, 1.0 to 1.

    A spelling in `configured_levels` takes precedence, and is never an alias.
    """
    levels_by_key: dict[object, str] = {}
    aliases = {}
    for text in [*configured_levels, *values.value_counts().index]:
        key = (
            text.casefold() if "," in text else make_name_key(text)
        )  # a comma may separate thousands
        level = levels_by_key.setdefault(key, text)
        if text != level and text not in configured_levels:
            aliases[text] = level
    return aliases


def _order_levels(
    values: pd.Series, all_values: pd.Series, configured_levels: Mapping[str, str], name: str
) -> pd.Categorical:
    """Return `values` under their display names, with the `configured_levels` first."""
    logged_levels = set(map(str, all_values.unique()))
    missing_levels = set(configured_levels) - logged_levels
    if missing_levels and logged_levels != {""}:
        raise UserError(
            f"analysis.toml: contrasts.levels.{name} names {format_list(sorted(missing_levels))},"
            f" but the levels are {format_list(sorted(logged_levels), 20)}."
        )
    present_levels = sorted(set(values.unique()) - {""}, key=make_natural_sort_key)
    numbers = pd.to_numeric(pd.Series(present_levels, dtype=object), errors="coerce")
    if numbers.notna().all():
        present_levels = [present_levels[index] for index in np.argsort(numbers.to_numpy(float))]
    ordered_levels = [
        *(level for level in configured_levels if level in present_levels),
        *present_levels,
    ]
    display_names = {level: configured_levels.get(level, level) for level in ordered_levels}
    distinct_names = list(dict.fromkeys(display_names.values()))
    return pd.Categorical(values.map(display_names), distinct_names)
