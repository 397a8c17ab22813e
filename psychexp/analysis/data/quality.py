"""Warnings about data quality, which a reader must see before trusting a result."""

from collections.abc import Iterator, Sequence

import pandas as pd

from psychexp.analysis.data.exclusions import (
    RT_OUTLIER_MEDIAN_RATIO,
    RT_OUTLIER_S,
    SESSION_REASONS,
    ExclusionReason,
    code_responses,
)
from psychexp.analysis.data.inputs import Inputs, has_group_specific_labels
from psychexp.analysis.data.scores import compute_chance_rates
from psychexp.analysis.data.selection import (
    find_adaptive_trials,
    list_adaptive_warnings,
    select_random_trials,
)
from psychexp.analysis.data.trials import find_noisy_trials
from psychexp.analysis.task_types import get_d_prime_name, has_two_options
from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.protocol.tasks import Task, split_display
from psychexp.protocol.trial_noise import AVERAGE_IMAGE, remove_field_numbers
from psychexp.sessions.header import Header
from psychexp.sessions.online import ONLINE_ORIGIN

_ACCURACY_TOLERANCE = 1e-9
MIN_PLAUSIBLE_RT_S = 0.1
MIN_UNREPORTED_COMPLETENESS = 0.95  # a few missed deadlines need no warning


def list_warnings(inputs: Inputs, sessions: pd.DataFrame, subjects: pd.DataFrame) -> Iterator[str]:
    """Yield every warning. `sessions` and `subjects` come from `apply_exclusions`."""
    trials = inputs.trials.included
    task = inputs.trials.task
    included_subjects = subjects[~subjects.excluded]
    yield from list_session_warnings(sessions)
    for reason, excluded_subjects in subjects[subjects.excluded].groupby("reason"):
        if reason not in SESSION_REASONS:
            yield f"Excluded ({reason}): {format_list(excluded_subjects.subject)}."
    yield from list_adaptive_warnings(trials)
    yield from _check_response_times(trials, inputs.trials.all_trials)
    if has_two_options(task):
        yield from _check_sensitivity(sessions, included_subjects, get_d_prime_name(task))
    elif task.kind != "rating":
        yield from _check_accuracy(trials, task)
    yield from _check_subjects(trials, included_subjects, task)
    yield from _check_dropped_frames(trials)
    yield from _check_stimulus_coverage(inputs)
    if task.is_classification:
        yield from _check_label_consistency(inputs)
        yield from _check_target_noise(trials)
    yield from _check_headers(inputs.headers)


def list_session_warnings(sessions: pd.DataFrame) -> list[str]:
    """Return a warning and a remedy for each session rule that has excluded any `sessions`."""
    warnings = []
    below_chance = sessions[sessions.reason == ExclusionReason.BELOW_CHANCE]
    if len(below_chance):
        remedy = "The keys were probably confused: check the instructions and manifest.csv."
        if (below_chance.origin == "imported").any():
            remedy = (
                "If the keys were the other way round, import the logs again with --replace, and"
                " --swap ID, --swap session=N or other --codes."
            )
        warnings.append(
            f"Excluded ({ExclusionReason.BELOW_CHANCE} beyond doubt):"
            f" {_format_sessions(below_chance, sessions)}. {remedy} To keep them as they are, set"
            " below_chance = false under [exclude] in analysis.toml."
        )
    constant = sessions[sessions.reason == ExclusionReason.CONSTANT_RESPONSE]
    if len(constant):
        warnings.append(
            f"Excluded ({ExclusionReason.CONSTANT_RESPONSE}):"
            f" {_format_sessions(constant, sessions)}. Check that the keys work, or the import's"
            " --response and --codes. To keep them, set one_answer = false under [exclude] in"
            " analysis.toml."
        )
    return warnings


def require_reliable_majority(sessions: pd.DataFrame) -> None:
    """Raise `UserError` if the session rules exclude most sessions or most subjects.

    The few that remain are then as likely to be the ones with reversed keys.
    """
    is_excluded = sessions.reason != ""
    is_subject_excluded = is_excluded.groupby(sessions.subject).all()
    if is_excluded.mean() > 0.5 or is_subject_excluded.mean() > 0.5:
        raise UserError(
            f"{is_excluded.sum()} of {len(sessions)} session(s) cannot be used, so there is no"
            f" result and no verdict. {' '.join(list_session_warnings(sessions))}"
        )


def _format_sessions(selected_sessions: pd.DataFrame, all_sessions: pd.DataFrame) -> str:
    """List the subjects of `selected_sessions`, with session numbers if they have others."""
    has_all_selected = selected_sessions.subject.value_counts().eq(
        all_sessions.subject.value_counts()
    )
    names = (
        row.subject if has_all_selected[row.subject] else f"{row.subject} (session {row.session})"
        for row in selected_sessions.itertuples()
    )
    return format_list(dict.fromkeys(names), 40)


def _check_response_times(included_trials: pd.DataFrame, all_trials: pd.DataFrame) -> Iterator[str]:
    """Warn of outlying and implausibly short RTs. Only `all_trials` has the outliers' values."""
    outliers = all_trials.loc[included_trials.index[included_trials.rt_outlier]]
    if len(outliers):
        yield (
            f"{len(outliers)} RT(s) of up to {outliers.rt.max():,.0f} s are excluded from the RT"
            f" statistics, as over {RT_OUTLIER_S} s and {RT_OUTLIER_MEDIAN_RATIO} times the"
            " subject's median. Their choices count. Subjects:"
            f" {format_list(outliers.subject.unique())}."
        )
    fast_trials = included_trials[included_trials.rt < MIN_PLAUSIBLE_RT_S]
    if len(fast_trials):
        yield (
            f"{len(fast_trials)} included trial(s) have an RT under {MIN_PLAUSIBLE_RT_S} s, too"
            " fast to be a response to the image; rt_min_s in analysis.toml leaves them out."
            f" Subjects: {format_list(fast_trials.subject.value_counts().index)}."
        )


def _check_sensitivity(
    sessions: pd.DataFrame, included_subjects: pd.DataFrame, d_prime_name: str
) -> Iterator[str]:
    """Warn of a group below chance, or else of included sessions with a negative d′."""
    d_prime = included_subjects.d_prime
    if len(d_prime) > 2 and d_prime.mean() + 2 * d_prime.sem() < 0:
        yield (
            f"The group as a whole is below chance (mean {d_prime_name} ="
            f" {d_prime.mean():.2f}). If that is unexpected, check the labels and the response"
            " codes."
        )
        return
    is_included = (sessions.reason == "") & sessions.subject.isin(included_subjects.subject)
    is_constant = sessions.p_positive.isin([0, 1])
    negative_sessions = sessions[is_included & ~is_constant & (sessions.d_prime < 0)]
    if len(negative_sessions):
        names = _format_sessions(negative_sessions, sessions)
        yield f"Negative d′ but included, as it may be guessing: {names}."


def _check_accuracy(trials: pd.DataFrame, task: Task) -> Iterator[str]:
    """Warn of a group below chance, or else of included subjects below chance."""
    trials = select_random_trials(trials[trials.label != ""])
    excess_accuracy = 1 - trials.error - compute_chance_rates(trials, task)
    means = excess_accuracy.groupby(trials.subject, sort=False).mean()
    if len(means) > 2 and means.mean() + 2 * means.sem() < 0:
        yield (
            f"The group as a whole is below chance ({1 - trials.error.mean():.0%} correct). If that"
            " is unexpected, check the labels and the response codes."
        )
    elif (is_below_chance := means < -_ACCURACY_TOLERANCE).any():
        names = format_list(means.index[is_below_chance], 40)
        yield f"Below chance but included, as it may be guessing: {names}."


def _check_subjects(trials: pd.DataFrame, subjects: pd.DataFrame, task: Task) -> Iterator[str]:
    """Warn of included `subjects` with one response, missing trials or one category."""
    response_counts = code_responses(trials, task).groupby(trials.subject).nunique()
    is_constant = subjects.subject.map(response_counts) == 1
    is_incomplete = subjects.completeness < MIN_UNREPORTED_COMPLETENESS
    checks = [
        (is_constant, "Always gave the same response"),
        (is_incomplete, "Answered fewer trials than planned or than the others, but included"),
    ]
    if has_two_options(task):
        has_one_category = subjects.accuracy.notna() & subjects.d_prime.isna()
        checks.append((has_one_category, "No d′, as only one category was shown"))
    for is_flagged, message in checks:
        if is_flagged.any():
            yield f"{message}: {format_list(subjects.subject[is_flagged])}."


def _check_dropped_frames(trials: pd.DataFrame) -> Iterator[str]:
    if trial_count := int((trials.dropped_frames > 0).sum()):
        longest_interval_ms = 1000 * trials.longest_interval.max()
        # A browser does not detect every dropped frame.
        qualifier = "At least " if (trials.origin == ONLINE_ORIGIN).any() else ""
        yield (
            f"{qualifier}{trial_count} included trial(s) dropped frames; the longest interval was"
            f" {longest_interval_ms:.0f} ms."
        )


def _check_target_noise(trials: pd.DataFrame) -> Iterator[str]:
    """Warn that models of the stimuli do not see the noise that subjects saw."""
    if trial_count := find_noisy_trials(trials).sum():
        yield (
            f"{trial_count} trial(s) showed an image in noise. The model comparison and the"
            " subjects' hyperplanes use the images without their noise."
        )


def _check_stimulus_coverage(inputs: Inputs) -> Iterator[str]:
    """Warn of trials whose stimulus is not in the set, and of stimuli without a response."""
    trials = inputs.trials.included
    if inputs.stimuli is None or not (trials.stimulus != "").any():
        return
    displays = trials.stimulus.unique()
    set_names = set(inputs.stimuli.manifest.stimulus)
    known_names = {*set_names, AVERAGE_IMAGE}
    unknown_displays = [
        name
        for name in displays
        if not known_names >= set(remove_field_numbers(split_display(name)))
    ]
    unknown_names = trials.stimulus[trials.stimulus.isin(unknown_displays)]
    if len(unknown_names):
        yield (
            f"{len(unknown_names)} trial(s) name no image of the set"
            f" ({format_list(unknown_names.unique(), 3)}), and count only in the behavioural"
            " results."
        )
    # Other designs may use only a part of the set on purpose.
    has_phases = any(header.protocol and header.protocol.phases for header in inputs.headers)
    if has_phases or not inputs.trials.task.is_classification:
        return
    stimulus_count = len(inputs.stimuli)
    unanswered_count = len(set_names - set(displays))
    if 0 < unanswered_count < stimulus_count and not find_adaptive_trials(trials).any():
        yield f"{unanswered_count} of {stimulus_count} images have no usable response."


def _check_label_consistency(inputs: Inputs) -> Iterator[str]:
    """Warn if most stimuli have one label for some subjects and the other label for the rest."""
    trials = inputs.trials.included
    labelled_trials = trials[(trials.stimulus != "") & (trials.label != "")]
    assignments = labelled_trials.drop_duplicates(["subject_index", "stimulus", "label"])
    has_both_labels = assignments.groupby("stimulus").label.nunique() > 1
    if not has_both_labels.mean() > 0.5:
        return
    varies_within_subject = assignments.duplicated(["subject_index", "stimulus"]).any()
    if not (varies_within_subject or has_group_specific_labels(inputs)):
        yield (
            "Stimuli have opposite labels for different subjects. Import with --swap if their keys"
            " differed."
        )


def _check_headers(headers: Sequence[Header]) -> Iterator[str]:
    """Warn of unmeasured displays, and of sessions with different protocols or observers."""
    srgb_subjects = [
        header.subject for header in headers if header.rig and header.rig.is_srgb_assumed
    ]
    if srgb_subjects:
        yield (
            "The display was not measured but assumed to follow sRGB, so luminance and contrast"
            f" are approximate. Subjects: {format_list(dict.fromkeys(srgb_subjects))}."
        )
    protocols = [header.protocol for header in headers if header.protocol]
    differences = {
        change
        for protocol in protocols
        for change in describe_protocol_changes(protocols[0], protocol)
    }
    if differences:
        yield f"The protocol differs between sessions: {format_list(sorted(differences), 3)}."
    simulated_effects = [
        header.protocol.simulated for header in headers if header.protocol and header.observer
    ]
    if any(effects != simulated_effects[0] for effects in simulated_effects):
        yield "Simulated observers with different simulated effects are pooled."
    rules = {header.observer.candidate_name for header in headers if header.observer}
    if len(rules) > 1:
        yield f"Simulated observers with different rules are pooled: {format_list(sorted(rules))}."
