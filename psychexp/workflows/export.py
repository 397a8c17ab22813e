"""The `export` command: write a study as a BIDS data set."""

from collections.abc import Callable, Sequence
from pathlib import Path

from psychexp.analysis.data.task_datasets import find_task_trials
from psychexp.analysis.data.trials import get_labelled_trials
from psychexp.exporting import bids
from psychexp.exporting.disclosure import select_disclosure
from psychexp.sessions.header import Header
from psychexp.workflows.study import PathLike, Study


def export_bids(
    study: PathLike,
    out: PathLike,
    photos: bool = False,
    data: str | None = None,
    fields: Sequence[str] | None = None,
    say: Callable[[str], object] = print,
) -> list[str]:
    """Write every trial of one kind of data as a behavioural BIDS data set.

    Args:
        study: The study directory.
        out: A new directory for the data set.
        photos: Include the images, if you may share them.
        data: "people", "simulated" or "pilot". By default people, if there are any. A study with
            both online and other sessions needs "online", "lab", or "people" to pool them. For
            pilots, it needs "online-pilot" or "lab-pilot".
        fields: The participant fields and the columns of the images' manifest to include, besides
            the declared factors. By default the participants' age, sex, gender and handedness,
            unless they are answers to the protocol's questions.
        say: Receives the lists of what is exported and what is withheld.

    Returns:
        Warnings about the data, which should accompany the data set.

    Example:
        >>> import psychexp
        >>> faces = psychexp.generate_stimuli("faces", count=24)
        >>> study = psychexp.init("study", faces.folder)
        The set has 24 images, so each subject gets ...
        >>> sessions = psychexp.simulate(study, "prototype", subjects=4)
        >>> psychexp.export_bids(study, "bids")
        Exported participant fields: none.
        Exported conditions of the trials: none.
        []
    """
    loaded_study = Study(study)
    dataset = loaded_study.collect_sessions(data)
    categories = loaded_study.protocol.categories
    dataset.trials = get_labelled_trials(dataset, categories, loaded_study.optional_stimuli)
    if dataset.kind == "pilot":
        dataset.trials["origin"] = "pilot"
    stimuli = loaded_study.stimuli if photos else loaded_study.optional_stimuli
    disclosure = select_disclosure(
        dataset.trials,
        dataset.headers,
        bids.get_image_levels(stimuli),
        _get_declared_factors(loaded_study, dataset.headers),
        fields,
    )
    task_masks = find_task_trials(dataset, categories)
    bids.write_dataset(
        dataset, task_masks, loaded_study.protocol, stimuli, photos, disclosure, Path(out)
    )
    for sentence in disclosure.describe():
        say(sentence)
    return dataset.warnings


def _get_declared_factors(study: Study, headers: Sequence[Header]) -> set[str]:
    """Return the columns that a session's protocol or analysis.toml declares as factors."""
    names = set(study.analysis.contrasts.declared_columns)
    for protocol in filter(None, (header.protocol for header in headers)):
        names.update(protocol.condition_names)
        names.update(factor.column for factor in protocol.all_factors if factor.column)
    return names
