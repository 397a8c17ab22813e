"""A study's trials, with their labels, and the subset that is included in the analyses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pandas as pd

from psychexp.analysis.data.scores import parse_ratings
from psychexp.analysis.data.selection import has_selection_column
from psychexp.analysis.data.task_datasets import find_task_trials
from psychexp.analysis.results import TableOutput
from psychexp.analysis.task_types import has_two_options
from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.columns import NOISE_CHECKSUM, escape_condition_name
from psychexp.protocol.selection import SELECTION
from psychexp.protocol.tasks import STIMULUS_CATEGORY, Task
from psychexp.sessions.table import SessionDataset
from psychexp.stimuli.continua import select_continuum_rows
from psychexp.stimuli.sets import StimulusSet

TRIALS = TableOutput("trials")
SUBJECTS = TableOutput("subjects")
EXCLUSIONS = TableOutput("exclusions")
INPUTS = TableOutput("inputs")
SEGMENTS = TableOutput("segments")


@dataclass(frozen=True)
class TrialData:
    """The trial tables of a study, after the exclusion rules have been applied."""

    all_trials: pd.DataFrame  # with the reason in `excluded`, and `manifest_index` or −1
    # With `error` and `subject_index`, with `positive` only if the task has two options, and with
    # `rating` only for ratings. RT outliers are NaN.
    included: pd.DataFrame
    subjects: list[str]  # the included subjects, in the order of `subject_index`
    task: Task
    conditions: Sequence[str]  # the columns that may be factors or covariates
    pooled: bool  # whether one subject id stands for many people
    participants: pd.DataFrame = field(default_factory=pd.DataFrame)  # subjects × fields, as text

    @classmethod
    def from_trials(
        cls,
        trials: pd.DataFrame,
        task: Task,
        stimuli: StimulusSet | None,
        conditions: Sequence[str] = (),
        pooled: bool = False,
    ) -> Self:
        """Build the tables from `trials`, which has the columns `excluded` and `rt_outlier`.

        `conditions` names the columns that may be factors. `pooled` is whether one subject id
        represents many participants.
        """
        stimulus_names = pd.Index(stimuli.manifest.stimulus if stimuli else [])
        all_trials = trials.assign(manifest_index=stimulus_names.get_indexer(trials.stimulus))
        included_trials = mask_rt_outliers(all_trials[all_trials.excluded == ""])
        subject_indices, subjects = pd.factorize(included_trials.subject)
        included_trials = included_trials.assign(
            error=(included_trials.response != included_trials.label)
            .astype(float)
            .where(included_trials.label != ""),
            subject_index=subject_indices,
        )
        if has_two_options(task):
            included_trials["positive"] = included_trials.response == task.options[1]
        if task.kind == "rating":
            included_trials["rating"] = parse_ratings(included_trials.response)
        # The identity groups the stimuli, and the selection method describes the schedule.
        non_factors = ["identity", "subject_index", "manifest_index"]
        if task.kind == "rating":
            non_factors.append("rating")
        if has_selection_column(all_trials):
            non_factors.append(SELECTION)
        conditions = [name for name in conditions if name not in non_factors]
        return cls(all_trials, included_trials, subjects.tolist(), task, conditions, pooled)

    @property
    def categories(self) -> tuple[str, ...]:
        """The task's options. Ratings and choices among images have none."""
        return self.task.options

    @cached_property
    def by_stimulus(self) -> pd.DataFrame:
        """`average_by_stimulus` of the included trials."""
        return average_by_stimulus(self.included)


def find_noisy_trials(trials: pd.DataFrame) -> pd.Series:
    """Return a mask of the `trials` whose target carried noise."""
    return trials.get(NOISE_CHECKSUM, pd.Series("", trials.index)) != ""


def mask_rt_outliers(trials: pd.DataFrame) -> pd.DataFrame:
    """Return `trials` with `rt` set to NaN where `rt_outlier` is true."""
    return trials.assign(rt=trials.rt.mask(trials.rt_outlier))


def average_by_stimulus(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each stimulus's label, trial count and means over subjects of the subjects' means.

    The label is "" unless all trials of the stimulus agree on it.
    """
    trials = trials[trials.stimulus != ""]
    measures = [name for name in ("positive", "error", "rt", "confidence") if name in trials]
    subject_means = trials.groupby(["stimulus", "subject_index"], sort=False)[measures].mean()
    table = subject_means.groupby("stimulus").mean().rename(columns={"positive": "p_positive"})
    groups = trials.groupby("stimulus")
    table.insert(0, "n_trials", groups.size())
    table.insert(0, "label", groups.label.first().where(groups.label.nunique() == 1, ""))
    return table


def add_image_conditions(trials: pd.DataFrame, stimuli: StimulusSet) -> pd.DataFrame:
    """Return `trials` with the set's conditions, wherever they have no logged value."""
    manifest = stimuli.manifest.set_index("stimulus")
    columns = {}
    for name in stimuli.metadata.conditions:
        column = escape_condition_name(name)
        manifest_values = trials.stimulus.map(manifest[name].astype(str)).fillna("")
        logged_values = trials.get(column, manifest_values)
        columns[column] = logged_values.where(logged_values != "", manifest_values).astype(object)
    return trials.assign(**columns)


def get_labelled_trials(
    dataset: SessionDataset, categories: tuple[str, ...], stimuli: StimulusSet | None
) -> pd.DataFrame:
    """Return the trials of `dataset` with the manifest's stimulus names, labels and conditions.

    The manifest gives labels only in classification tasks. Warnings are appended to
    `dataset.warnings`.

    Raises:
        UserError: The sessions used other categories or images, or a condition has no column.
    """
    trials = dataset.trials
    task_masks = find_task_trials(dataset, categories)
    for task, mask in task_masks.items():
        _validate_responses(trials.loc[mask, ["label", "response"]], task, categories)
    if stimuli is None:
        return trials
    if stimuli.identity_notice:
        dataset.warnings.append(stimuli.identity_notice)
    logged_names = trials.stimulus.unique()
    manifest_names = dict(
        zip(logged_names, stimuli.normalize_stimulus_names(logged_names), strict=True)
    )
    trials = trials.assign(stimulus=trials.stimulus.map(manifest_names).astype(object))
    _validate_image_hashes(dataset, stimuli)
    manifest = stimuli.manifest.set_index("stimulus")
    if missing_columns := set(stimuli.metadata.conditions) - set(manifest):
        raise UserError(
            f"{stimuli.folder}: set.toml has the condition {format_list(sorted(missing_columns))},"
            " but manifest.csv has no such column. Add it, or take it out of `conditions`."
        )
    trials = add_image_conditions(trials, stimuli)

    manifest_labels = trials.stimulus.map(manifest.label).fillna("")
    has_manifest_label = pd.Series(False, trials.index)
    for task, mask in task_masks.items():
        if task.is_classification:
            has_manifest_label |= manifest_labels.isin(task.options) & mask
    is_relabelled = has_manifest_label & (trials.label != "") & (manifest_labels != trials.label)
    if is_relabelled.any():
        names = format_list(trials.stimulus[is_relabelled].unique())
        dataset.warnings.append(f"manifest.csv has relabelled {names}; its labels are used.")
    labels = manifest_labels.where(has_manifest_label, trials.label)
    return trials.assign(label=labels.astype(object))


def get_rated_image_conditions(trials: pd.DataFrame, stimuli: StimulusSet) -> dict[str, pd.Series]:
    """Return each trial's label and level on a continuum from the manifest, by column name.

    A column is left out if it does not vary, or if `trials` already have it.
    """
    levels = select_continuum_rows(stimuli).set_index("stimulus").level
    manifest_values = {
        STIMULUS_CATEGORY: stimuli.manifest.set_index("stimulus").label,
        escape_condition_name("level"): levels.map("{:g}".format),
    }
    columns = {}
    for name, values in manifest_values.items():
        column = trials.stimulus.map(values).astype(object).fillna("")
        is_recorded = name in trials and (trials[name] != "").any()
        if column[column != ""].nunique() > 1 and not is_recorded:
            columns[name] = column
    return columns


def _validate_responses(trials: pd.DataFrame, task: Task, categories: tuple[str, ...]) -> None:
    """Raise `UserError` if a label or response is impossible in `task` or the study."""
    values = {*trials.label.unique(), *trials.response.unique()} - {""}
    if task.scale:
        texts = pd.Series(sorted(values), dtype=object)
        invalid_values = set(texts[~parse_ratings(texts).between(*task.scale)])
        allowed_values = "numbers from {:g} to {:g}".format(*task.scale)
    else:
        invalid_values = values - set(task.options or values)
        allowed_values = format_list(task.options, 20)
    if invalid_values and not task.is_classification:
        raise UserError(
            f"The sessions have the response or label {format_list(sorted(invalid_values))}, but"
            f" their task allows only {allowed_values}."
        )
    unknown_categories = invalid_values
    if task.is_classification:
        unknown_categories |= values - set(categories)
    if unknown_categories:
        raise UserError(
            f"The sessions use the category {format_list(sorted(unknown_categories))}, but"
            f" protocol.toml has {format_list(categories)}. Put its `categories` back as they were."
        )


def _validate_image_hashes(dataset: SessionDataset, stimuli: StimulusSet) -> None:
    """Raise `UserError` if an image's hash differs from the one that a session recorded."""
    current_hashes = stimuli.hashes
    # Sessions with the same images share one dictionary of hashes, which is checked once.
    distinct_sessions = {id(summary.header.stimuli): summary for summary in dataset.summaries}
    for summary in distinct_sessions.values():
        recorded_hashes = summary.header.stimuli
        entries = zip(
            stimuli.normalize_stimulus_names(recorded_hashes), recorded_hashes.values(), strict=True
        )
        changed_names = [name for name, digest in entries if current_hashes.get(name) != digest]
        if changed_names:
            raise UserError(
                f"{summary.file_name} was run with other images than those in {stimuli.folder}:"
                f" {format_list(changed_names)}. Restore the images, or move that session to its"
                " own study."
            )
