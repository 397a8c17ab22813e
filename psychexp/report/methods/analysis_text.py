"""The exclusions and the analyses, as sentences for the methods."""

from collections import Counter
from collections.abc import Iterator, Sequence

from psychexp.analysis.data.exclusions import RT_OUTLIER_MEDIAN_RATIO, RT_OUTLIER_S
from psychexp.analysis.data.timing import BRIEF_SEGMENT_S, MAX_OVERRUN
from psychexp.analysis.data.trials import EXCLUSIONS, SUBJECTS, TRIALS
from psychexp.analysis.results import Results
from psychexp.analysis.settings import ExclusionSettings
from psychexp.analysis.task_types import SameDifferentTask, get_d_prime_name, has_two_options
from psychexp.formatting import join_with_conjunction
from psychexp.protocol.tasks import Task
from psychexp.report.section import ReportSection, format_count


def describe_exclusions(results: Results) -> Iterator[str]:
    """Yield the exclusion rules, what they removed, and the analyst's reasons."""
    yield from _describe_exclusion_rules(results)
    yield _describe_sample_size(results)
    rules = ExclusionSettings(**results.summary["settings"]["exclude"])
    reason_counts = Counter(reason.strip().rstrip(".") for reason in rules.reasons.values())
    if reason_counts:
        reasons = [
            f"“{reason}” ({format_count(count, 'subject')})"
            for reason, count in reason_counts.items()
        ]
        yield f"The analyst gave these reasons: {join_with_conjunction(reasons)}."
    yield from _describe_partial_exclusions(results)


def describe_analyses(sections: Sequence[ReportSection], results: Results) -> Iterator[list[str]]:
    """Yield the sentences on the measures, and then those of each section, without repetition."""
    if has_two_options(results.task):
        yield list(_describe_detection_measures(results))
    if "pair" in results.summary:
        yield [results.summary["pair"]["sentence"]]
    previous_sentences: set[str] = set()
    for section in sections:
        sentences = dict.fromkeys(section.methods(results))
        yield [sentence for sentence in sentences if sentence not in previous_sentences]
        previous_sentences.update(sentences)


def describe_software(results: Results) -> str:
    """Return a sentence with the version and the seed."""
    version = results.summary["versions"]["psychexp"]
    return (
        f"The analysis was run in psychexp {version} with random seed"
        f" {results.summary['settings']['seed']}."
    )


def _describe_exclusion_rules(results: Results) -> Iterator[str]:
    """Yield the rules that were enabled, whether or not they excluded anything."""
    rules = ExclusionSettings(**results.summary["settings"]["exclude"])
    has_frame_counts = results[TRIALS].dropped_frames.notna().any()
    for unit, clauses in (
        ("Trials", _list_trial_rules(rules, results.task, has_frame_counts)),
        ("Sessions", _list_session_rules(rules, results.task)),
        ("Subjects", _list_subject_rules(rules, results.task)),
    ):
        if clauses:
            yield f"{unit} were excluded if they {join_with_conjunction(clauses, 'or')}."


def _list_trial_rules(rules: ExclusionSettings, task: Task, has_frame_counts: bool) -> list[str]:
    """Return a clause for each active rule that excludes trials."""
    is_go_no_go = task.kind == "go-no-go"
    clauses = (
        ["were practice trials"] if is_go_no_go else ["were practice trials", "had no response"]
    )
    if rules.shown_again:
        clauses.append("were shown again after an interruption")
    if rules.two_keys and not is_go_no_go:
        clauses.append(f"had {'both' if has_two_options(task) else 'two'} keys pressed at once")
    if rules.rt_min_s:
        clauses.append(f"had an RT under {rules.rt_min_s} s")
    if rules.rt_max_s:
        clauses.append(f"had an RT over {rules.rt_max_s} s")
    if rules.mistimed and has_frame_counts:
        clauses.append(
            "had a dropped frame in an image that was planned to last under"
            f" {1000 * BRIEF_SEGMENT_S:g} ms or that overran by more than {MAX_OVERRUN:.0%}"
        )
    if rules.max_dropped_frames is not None:
        clauses.append(f"dropped more than {format_count(rules.max_dropped_frames, 'frame')}")
    return clauses


def _list_session_rules(rules: ExclusionSettings, task: Task) -> list[str]:
    clauses = []
    if rules.below_chance and has_two_options(task):
        clauses.append("were reliably below chance in a way that is consistent with reversed keys")
    elif rules.below_chance and task.kind != "rating":
        scope = ", overall or on one pair of categories" if task.options else ""
        clauses.append(f"were reliably below chance (unlike the group{scope})")
    if rules.one_answer:
        clauses.append("had the same response throughout")
    return clauses


def _list_subject_rules(rules: ExclusionSettings, task: Task) -> list[str]:
    """Return a clause for each active rule that excludes subjects."""
    clauses = []
    if rules.min_completeness:
        clauses.append(f"answered under {100 * rules.min_completeness:g}% of their trials")
    if rules.min_accuracy and task.kind != "rating":
        clauses.append(f"were under {100 * rules.min_accuracy:g}% correct")
    if rules.subjects:
        clauses.append("were listed by the analyst")
    return clauses


def _describe_sample_size(results: Results) -> str:
    """Return the numbers of trials and subjects that were included, and that each rule excluded."""
    exclusions = []
    for row in results[EXCLUSIONS].query("trials > 0 or subjects > 0").itertuples():
        text = f"{row.rule}, {format_count(row.trials, 'trial')}"
        if row.subjects:
            text += f" of {format_count(row.subjects, 'subject')}"
        exclusions.append(text)
    trials = format_count(results.summary["n_trials"], "trial")
    subjects = format_count(results.summary["n_subjects"], "subject")
    sentence = f"The analysis used {trials} of {subjects}"
    if exclusions:
        sentence += f" (excluded: {'; '.join(exclusions)})"
    return f"{sentence}."


def _describe_partial_exclusions(results: Results) -> Iterator[str]:
    """Yield the trials that enter only some measures: RT outliers and adaptive trials."""
    trials = results[TRIALS].query("excluded == ''")
    if results.summary["settings"]["exclude"]["rt_outliers"] and trials.rt.notna().any():
        yield (
            f"RTs over both {RT_OUTLIER_S} s and {RT_OUTLIER_MEDIAN_RATIO} times the subject's"
            " median were excluded from the RT statistics"
            f" ({format_count(int(trials.rt_outlier.sum()), 'RT')})."
        )
    if adaptive_count := results.summary["n_chosen"]:
        yield (
            f"The {format_count(adaptive_count, 'trial')} with adaptively selected images"
            " contributed only to fitted models and regressions, and to no mean of accuracy,"
            " sensitivity, bias, RT or confidence. Subjects could be excluded for low accuracy"
            " only on the random trials, at p < .01."
        )


def _describe_detection_measures(results: Results) -> Iterator[str]:
    """Yield sentences on how d′, criterion and log β were computed, and on corrected rates."""
    subjects = results[SUBJECTS]
    task = results.task
    if subjects.d_prime.notna().any() and isinstance(task, SameDifferentTask):
        yield (
            "Each subject's d′ was computed by the differencing and the independent-observation"
            f" model (Macmillan & Creelman, 2005), with “{task.options[1]}” as the signal. The"
            f" figures and tests use the {get_d_prime_name(task)}. The criterion is"
            " −(z(H) + z(F))/2."
        )
    elif subjects.d_prime.notna().any():
        yield (
            "Each subject's d′, criterion and log β were computed from the hit and false-alarm"
            f" rates, with “{results.summary['categories'][1]}” as the signal and log β above 0"
            " favouring it."
        )
    if task.kind == "go-no-go":
        yield "RT was that of the correct go trials."
    if corrected_count := int(subjects.rate_corrected.eq(True).sum()):
        yield (
            f"For {format_count(corrected_count, 'subject')}, a rate of 0 or 1 was replaced by"
            " 1/(2N) or 1 − 1/(2N)."
        )
