"""Match the logged stimuli to the study's stimulus set."""

import pandas as pd

from psychexp.importing.log import Log
from psychexp.importing.mapping.column_mapping import map_unique_values
from psychexp.importing.stimulus_names import list_images, read_stimulus_names, rename_images
from psychexp.protocol.tasks import split_display
from psychexp.stimuli.sets import StimulusSet


def match_manifest(log: Log, trials: pd.DataFrame, stimuli: StimulusSet) -> None:
    """Rename the images of `trials` as in the manifest, in place, and check their labels."""
    manifest_labels = _get_labels(stimuli)
    names = _match_names(trials.stimulus, stimuli)
    image_roles = ["stimulus", "label", "response"] if log.task.kind == "choice" else ["stimulus"]
    for role in image_roles:
        trials[role] = map_unique_values(trials[role], lambda cell: rename_images(cell, names))
    is_known = map_unique_values(
        trials.stimulus, lambda cell: all(name in manifest_labels for name in split_display(cell))
    )
    log.row_counts["with no image in the study's set"] += int((~is_known).sum())
    if not log.task.is_classification:
        return
    expected_labels = trials.stimulus.map(manifest_labels)
    has_both_labels = (expected_labels.fillna("") != "") & (trials.label != "")
    has_conflict = has_both_labels & (expected_labels != trials.label)
    if has_conflict.any():
        row = has_conflict.idxmax()
        raise log.make_error(
            f"row {row} labels {trials.stimulus[row]} as {trials.label[row]}, but manifest.csv "
            f"says {expected_labels[row]}. Check --codes and --label-codes, or give --label none "
            "to use the manifest's."
        )


def copy_manifest_labels(log: Log, stimuli: StimulusSet) -> None:
    """Give each row of `log` the label that its image has in the manifest."""
    logged_names = read_stimulus_names(log)
    names = logged_names.map(_match_names(logged_names, stimuli))
    log.set_cells("label", names.map(_get_labels(stimuli)).fillna(""))


def _get_labels(stimuli: StimulusSet) -> dict[str, str]:
    return dict(zip(stimuli.manifest.stimulus, stimuli.manifest.label, strict=True))


def _match_names(displays: pd.Series, stimuli: StimulusSet) -> dict[str, str]:
    """Return the manifest's name for each image of `displays`, or else its logged name."""
    logged_names = list_images(displays)
    known_names = set(stimuli.manifest.stimulus)
    normalized_names = stimuli.normalize_stimulus_names(
        name.rpartition("/")[2] for name in logged_names
    )
    return {
        logged_name: name if name in known_names else logged_name
        for logged_name, name in zip(logged_names, normalized_names, strict=True)
    }
