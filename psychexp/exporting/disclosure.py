"""Select the participant fields and condition columns that an export may disclose."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from psychexp.formatting import format_list
from psychexp.protocol.columns import NOISE_COLUMNS, TRIAL_COLUMN_DEFAULTS, escape_condition_name
from psychexp.sessions.header import Header

DEFAULT_FIELDS = ("age", "sex", "gender", "handedness")


class Disclosure(NamedTuple):
    """The content of an export, beyond the standard columns of the trials."""

    participants: pd.DataFrame  # the exported participant fields, indexed by subject
    conditions: list[str]  # the exported condition columns of the trials
    withheld_conditions: list[str]
    withheld_fields: list[str]  # of the participants, including any that are conditions

    def describe(self) -> Iterator[str]:
        """Yield sentences that list what is exported and what is withheld."""
        yield f"Exported participant fields: {format_list(self.participants, 100) or 'none'}."
        yield f"Exported conditions of the trials: {format_list(self.conditions, 100) or 'none'}."
        withheld_names = dict.fromkeys([*self.withheld_fields, *self.withheld_conditions])
        if withheld_names:
            yield f"Withheld, unless named in --fields: {format_list(withheld_names, 100)}."


def select_disclosure(
    trials: pd.DataFrame,
    headers: Sequence[Header],
    image_columns: Collection[str],
    factors: Collection[str],
    fields: Sequence[str] | None,
) -> Disclosure:
    """Allow a participant's field or an image's column only if `factors` or `fields` name it.

    `fields` defaults to `DEFAULT_FIELDS`, which never describe the people in the images. Nor does
    a name that is also a participant's field. Conditions that vary within a session and do not
    describe the images are always exported. The answers to a protocol's questions are exported
    only if `fields` names them.
    """
    declared_names = _normalize_names(factors)
    allowed_names = declared_names | _normalize_names(DEFAULT_FIELDS if fields is None else fields)
    conditions = [name for name in trials if name not in (*TRIAL_COLUMN_DEFAULTS, *NOISE_COLUMNS)]
    image_conditions = [name for name in conditions if name in (*image_columns, "identity")]
    session_conditions = [
        name
        for name in conditions
        if name not in image_conditions and _is_constant_within_sessions(trials, name)
    ]
    participants = _tabulate_participants(trials, headers, session_conditions)
    allowed_image_names = _normalize_names(fields or ()) - _normalize_names(participants)
    allowed_image_names |= declared_names

    withheld_conditions = [
        name for name in image_conditions if name.casefold() not in allowed_image_names
    ]
    withheld_conditions += [
        name for name in session_conditions if name.casefold() not in allowed_names
    ]
    protocols = (header.protocol for header in headers if header.protocol)
    question_names = [name for protocol in protocols for name in protocol.question_names]
    private_names = _normalize_names(question_names) - _normalize_names(fields or ())
    allowed_field_names = allowed_names - private_names
    withheld_fields = [name for name in participants if name.casefold() not in allowed_field_names]
    return Disclosure(
        participants=participants.drop(columns=withheld_fields),
        conditions=[name for name in conditions if name not in withheld_conditions],
        withheld_conditions=withheld_conditions,
        withheld_fields=withheld_fields,
    )


def _normalize_names(names: Collection[str]) -> set[str]:
    """Return `names` in lower case, each also under its column's name in the trials."""
    return {variant.casefold() for name in names for variant in (name, escape_condition_name(name))}


def _is_constant_within_sessions(trials: pd.DataFrame, column: str) -> bool:
    """Return whether `column` has one value in at least half of the sessions that fill it."""
    filled_rows = trials.loc[trials[column] != "", ["subject", "session", column]]
    value_counts = filled_rows.groupby(["subject", "session"])[column].nunique()
    return value_counts.empty or (value_counts == 1).mean() >= 0.5


def _tabulate_participants(
    trials: pd.DataFrame, headers: Sequence[Header], session_conditions: Sequence[str]
) -> pd.DataFrame:
    """Return the fields of the `headers`, and the conditions that are constant for each subject."""
    fields: dict[str, dict[str, str]] = {subject: {} for subject in trials.subject.unique()}
    for name in session_conditions:
        values = trials.loc[trials[name] != ""].groupby("subject")[name]
        if (values.nunique() == 1).all():
            for subject, value in values.first().items():
                fields[subject][name] = value
    for header in headers:
        fields.get(header.subject, {}).update(header.participant)
    field_table = pd.DataFrame(list(fields.values()), index=list(fields))
    return field_table.fillna("")
