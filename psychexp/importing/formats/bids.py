"""BIDS events and behaviour files, which have the subject id in their file name."""

import re

from psychexp.files.tables import TextTable
from psychexp.importing.formats.base import Format, MappingProposal


def _matches_table(table: TextTable) -> bool:
    return bool(re.match(r"sub-.*_(events|beh)\.tsv$", table.path.name))


def _propose_mapping(table: TextTable) -> MappingProposal:
    proposal = {"subject_from_name": "sub-([A-Za-z0-9]+)", "rt_unit": "s"}
    if table.find_column("trial_type") and not table.find_column("label"):
        proposal["label"] = "trial_type"
    return proposal


FORMAT = Format(
    name="bids",
    matches_table=_matches_table,
    propose_mapping=_propose_mapping,
    has_study_wide_subject_ids=True,
)
