"""The Confidence Database, in which the column Stimulus is the true category."""

from psychexp.files.tables import TextTable
from psychexp.importing.formats.base import Format, MappingProposal, make_column_matcher


def _propose_mapping(table: TextTable) -> MappingProposal:
    rt_column = table.find_column("RT_dec", "RT_decConf")
    return {
        "subject": "Subj_idx",
        "stimulus": [],
        "label": "Stimulus",
        "rt": [rt_column] if rt_column else [],
        "rt_unit": "s",
    }


FORMAT = Format(
    name="confidence-database",
    matches_table=make_column_matcher("Subj_idx"),
    propose_mapping=_propose_mapping,
)
