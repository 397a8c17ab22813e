"""The section that an analysis adds to the report, and formatting helpers for its text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from psychexp.analysis.results import Results, TableOutput
from psychexp.report.plotting import Panel

# By the kind of session.
BANNERS = {
    "simulated": "Simulated data: these responses come from simulated observers, not from people.",
    "pilot": "Pilot data: the display and the timing may not have passed the checks.",
}


@dataclass(frozen=True)
class ReportSection:
    """The figures, text and tables of one analysis.

    A panel, table or citation appears only if its output is among the results.
    """

    title: str
    panels: Sequence[Panel] = ()
    text: Callable[[Results], str] = lambda results: ""  # one paragraph on each line
    tables: Mapping[TableOutput, str] = field(default_factory=dict)  # with their captions
    methods: Callable[[Results], Iterable[str]] = lambda results: ()  # sentences for the appendix
    citations: Sequence[tuple[TableOutput, str]] = ()

    def has_content(self, results: Results) -> bool:
        """Return whether `results` has data for any of the section's tables or panels."""
        has_table = any(table in results for table in self.tables)
        return has_table or any(panel.has_data(results) for panel in self.panels)


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, in the plural unless it is 1: "1 trial", "1,200 trials"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_range(values: Iterable[float], format_spec: str = ".0f") -> str:
    """Return "minimum to maximum" of `values`, or one number if both are formatted alike."""
    sorted_values = sorted(values)
    minimum = format(sorted_values[0], format_spec)
    maximum = format(sorted_values[-1], format_spec)
    return minimum if minimum == maximum else f"{minimum} to {maximum}"
