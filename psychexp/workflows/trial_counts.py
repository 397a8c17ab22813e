"""Fit a new protocol's trial counts to the size of its stimulus set."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from psychexp.errors import UserError
from psychexp.protocol.factors import enumerate_cells
from psychexp.protocol.loading import build_protocol
from psychexp.protocol.planning.counterbalancing import FactorRoles
from psychexp.protocol.planning.feasible_counts import find_feasible_counts
from psychexp.protocol.planning.image_resolver import get_image_references
from psychexp.protocol.planning.validation import build_planner
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.stimuli.dimensions import MAX_STRUCTURE_SIZE, is_category_structure
from psychexp.stimuli.names import normalize_names
from psychexp.stimuli.sets import StimulusSet

MAX_UNSAMPLED_IMAGES = 12  # so small a set is not a sample of its categories
TARGET_TRIALS_BETWEEN_BREAKS = 50
_COUNT_SCALES = [0.9**exponent for exponent in range(40)]


class ProtocolDraft(NamedTuple):
    """A TOML document that is being edited, and the directory of its trial tables."""

    document: Any
    directory: Path

    def build(self) -> ProtocolSettings:
        """Validate the document, and return its settings."""
        return build_protocol(self.document.unwrap(), self.directory, "protocol.toml")


def fit_trial_counts(
    stimuli: StimulusSet, draft: ProtocolDraft, say: Callable[[str], object]
) -> None:
    """Edit `[trials]` in `draft` so that `stimuli` can supply it, and report any change.

    Raises:
        UserError: The design remains impossible with these stimuli.
    """
    trial_settings = draft.document.setdefault("trials", {})
    if "noise" in draft.document.get("envelope", {}) and draft.build().has_fixed_display:
        build_planner(draft.build(), stimuli)
        return
    if (
        "phases" in draft.document
        or "frequencies" in trial_settings
        or len(draft.document["categories"]) > 2
    ):
        _scale_counts(stimuli, draft, say)
        return
    protocol = draft.build()
    if not (protocol.schedule.trials_per_cell or protocol.trials.table):
        if stimuli.metadata.repeats > 1:
            changes = _plan_morph_trials(protocol, stimuli, say)
        elif _needs_every_stimulus(protocol, stimuli):
            changes = _plan_whole_set(protocol, stimuli, say)
        else:
            changes = _plan_sampled_set(protocol, stimuli, say)
        trial_settings.update(changes)
    build_planner(draft.build(), stimuli)


def _scale_counts(stimuli: StimulusSet, draft: ProtocolDraft, say: Callable[[str], object]) -> None:
    """Lower every `faces` and `practice` in proportion, to counts that the categories divide."""
    document = draft.document
    category_count = len(document["categories"])
    counts = []  # each with its section, its name, its value and its divisor
    for entry in (document, *document.get("phases", ())):
        trials = entry.get("trials", {})
        options = entry.get("response", document.get("response", {})).get("options", ())
        is_subset = bool(options) and set(options) <= set(document["categories"])
        divisor = len(options) if is_subset else category_count
        weights = trials.get("frequencies", document["trials"].get("frequencies", {}))
        divisor += sum(weight - 1 for weight in weights.values())
        counts += [
            (trials, name, int(trials[name]), divisor)
            for name in ("faces", "practice")
            if name in trials
        ]
    first_error = None
    for scale in _COUNT_SCALES:
        for trials, name, count, divisor in counts:
            multiple = max(round(count * scale / divisor), name == "faces")
            trials[name] = multiple * divisor
        try:
            build_planner(draft.build(), stimuli)
        except UserError as error:
            first_error = first_error or error
            continue
        changes = [
            f"{name} = {trials[name]} (not {count})"
            for trials, name, count, _ in counts
            if trials[name] != count
        ]
        if changes:
            say(
                f"The set has {len(stimuli)} images in {category_count} categories, so the"
                f" protocol has {', '.join(changes)}."
            )
        return
    assert first_error
    raise first_error


def _plan_morph_trials(
    protocol: ProtocolSettings, stimuli: StimulusSet, say: Callable[[str], object]
) -> dict[str, int]:
    """Return settings that repeat every morph equally often in each cell."""
    stimulus_count = len(stimuli)
    pass_count = max(1, TARGET_TRIALS_BETWEEN_BREAKS // stimulus_count)
    cell_count = len(enumerate_cells(FactorRoles(protocol).rotating_factors))
    repeats = math.ceil(stimuli.metadata.repeats / cell_count) * cell_count
    say(f"Each subject sees all {stimulus_count} morphs {repeats} times.")
    return {
        "faces": stimulus_count,
        "practice": 0,
        "repeats": repeats,
        "break_every": stimulus_count * pass_count,
    }


def _plan_whole_set(
    protocol: ProtocolSettings, stimuli: StimulusSet, say: Callable[[str], object]
) -> dict[str, int]:
    """Return the changes that make every stimulus a test stimulus."""
    if (protocol.trials.faces, protocol.trials.practice) == (len(stimuli), 0):
        return {}
    say(f"Each subject sees all {len(stimuli)} images, with none set aside for practice.")
    return {"faces": len(stimuli), "practice": 0}


def _plan_sampled_set(
    protocol: ProtocolSettings, stimuli: StimulusSet, say: Callable[[str], object]
) -> dict[str, int]:
    """Return the changes that lower the counts to what the set can supply."""
    test_count, practice_count = _find_feasible_counts(protocol, stimuli)
    if (test_count, practice_count) == (protocol.trials.faces, protocol.trials.practice):
        return {}
    identity_count = stimuli.manifest.identity.nunique()
    identity_text = f" of {identity_count} identities" if identity_count < len(stimuli) else ""
    test_text = _describe_count(test_count, protocol.trials.faces, "test trials")
    practice_text = _describe_count(practice_count, protocol.trials.practice, "for practice")
    say(
        f"The set has {len(stimuli)} images{identity_text}, so each subject gets {test_text} and"
        f" {practice_text}."
    )
    return {"faces": test_count, "practice": practice_count}


def _describe_count(count: int, requested_count: int, noun: str) -> str:
    if count == requested_count:
        return f"{count} {noun}"
    return f"{count} {noun} (not {requested_count})"


def _needs_every_stimulus(protocol: ProtocolSettings, stimuli: StimulusSet) -> bool:
    """Return whether the set is one category structure, which omitting an image would change."""
    counts = protocol.trials
    is_learned = counts.has_feedback("test") and counts.blocks * counts.repeats > 1
    if is_learned:
        max_size = max(MAX_STRUCTURE_SIZE, counts.faces)
    else:
        max_size = min(MAX_UNSAMPLED_IMAGES, counts.faces)
    if len(stimuli) > max_size and not is_category_structure(stimuli):
        return False
    if _is_feasible(protocol, stimuli, len(stimuli), 0):
        return True
    # Factors may need fewer images, to fill their cells evenly or to reserve an adaptor.
    has_column_factor = any(factor.column for factor in protocol.factors)
    return is_learned and not has_column_factor and not get_image_references(protocol)


def _find_feasible_counts(protocol: ProtocolSettings, stimuli: StimulusSet) -> tuple[int, int]:
    """Return the largest test count that fills the cells evenly, and the practice count."""
    labels = normalize_names(stimuli.manifest.label, protocol.categories)
    test_count, practice_count = find_feasible_counts(
        protocol, labels, stimuli.manifest.identity.tolist()
    )
    has_column_factor = any(factor.column for factor in protocol.factors)
    if protocol.factors and (test_count < protocol.trials.faces or has_column_factor):
        for candidate_count in range(test_count, 1, -2):
            if _is_feasible(protocol, stimuli, candidate_count, practice_count):
                return candidate_count, practice_count
    return test_count, practice_count


def _is_feasible(
    protocol: ProtocolSettings, stimuli: StimulusSet, test_count: int, practice_count: int
) -> bool:
    """Return whether `stimuli` suffices for `test_count` and `practice_count` images."""
    trials = protocol.trials.model_copy(update={"faces": test_count, "practice": practice_count})
    try:
        build_planner(protocol.model_copy(update={"trials": trials}), stimuli)
    except UserError:
        return False
    return True
