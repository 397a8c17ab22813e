"""The `selection` condition, which records how each trial's stimulus was selected."""

from psychexp.protocol.trial import Trial

SELECTION = "selection"
# Its levels.
RANDOM = "random"
INFORMATIVE = "informative"
QUEST = "quest"


def set_selection_method(trial: Trial, selection_method: str) -> Trial:
    """Return a copy of `trial` whose `selection` condition is `selection_method`."""
    return trial._replace(conditions={**trial.conditions, SELECTION: selection_method})
