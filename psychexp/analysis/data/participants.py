"""Tables of each subject's participant fields and between-subject conditions."""

from collections.abc import Collection, Sequence

import pandas as pd

from psychexp.protocol.columns import escape_condition_name
from psychexp.sessions.header import Header


def tabulate_fields(headers: Sequence[Header], reserved_names: Collection[str]) -> pd.DataFrame:
    """Return subjects × fields as text, with "" where a field is missing.

    A field with one of `reserved_names`, or a name that the trials reserve, gets a prefix.
    """
    fields_by_subject: dict[str, dict[str, str]] = {}
    for header in headers:
        fields = fields_by_subject.setdefault(header.subject, {})
        if header.protocol:
            for name in header.protocol.participant_fields:
                fields.setdefault(name, "")
        fields.update({name: text for name, text in header.participant.items() if text})
    rows = list(fields_by_subject.values())
    table = pd.DataFrame(rows, index=list(fields_by_subject), dtype=object).fillna("")
    conflicts = [
        name for name in table if name in reserved_names or escape_condition_name(name) != name
    ]
    return table.rename(columns={name: f"participant_{name}" for name in conflicts})


def tabulate_groups(trials: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Return subjects × those `conditions` that differ between subjects and never within one."""
    conditions_by_subject = trials[list(conditions)].groupby(trials.subject, sort=False)
    groups = conditions_by_subject.first()
    is_constant = conditions_by_subject.nunique().max() == 1
    return groups.loc[:, is_constant & (groups.nunique() > 1)]
