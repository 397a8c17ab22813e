"""Learning curves, and errors and blocks to criterion, for each condition."""

import pandas as pd

from psychexp.analysis.data.blocks import find_logged_column, get_protocol_criterion
from psychexp.analysis.data.curves import LearningCurveData, get_learning_data
from psychexp.analysis.data.design import get_design
from psychexp.analysis.data.inputs import Inputs, cache_by_inputs
from psychexp.analysis.learning.change import describe_change
from psychexp.analysis.learning.to_criterion import GroupCounts, compare_groups, summarize_groups
from psychexp.analysis.learning.transfer import TRANSFER, add_transfer, describe_transfer
from psychexp.analysis.results import Results, TableOutput
from psychexp.analysis.summary import LearningSummary
from psychexp.formatting import format_list, join_with_conjunction
from psychexp.protocol.tasks import PHASE_NAME
from psychexp.stats.censoring import CensoredCounts
from psychexp.stats.summaries import summarize_over_subjects

LEARNING_CURVES = TableOutput("learning_curves")
LEARNING_CURVES_BY_SUBJECT = TableOutput("learning_curves_by_subject")
CRITERION = TableOutput("criterion")
CRITERION_BY_SUBJECT = TableOutput("criterion_by_subject")
CRITERION_DIFFERENCES = TableOutput("criterion_differences")

SINGLE_GROUP = "all"  # the factor and level in a study without a between-subject factor
MEASURES = ["errors", "blocks"]
INFERRED_CRITERION = "the block at which the log ended on an accuracy criterion"

FactorLevels = dict[str, pd.Series]  # factor → each included trial's level


def run(inputs: Inputs, results: Results) -> None:
    """Add the curves and the counts to criterion, if the study has feedback and blocks."""
    learning_data = get_learning_data(inputs)
    if learning_data is None:
        return
    between_factors, within_factors = get_learning_factors(inputs)
    _add_curves(learning_data, between_factors | within_factors, results)

    blocks = _select_blocks_to_criterion(learning_data)
    totals = _count_to_criterion(learning_data, blocks, results)
    members = _assign_groups(totals, between_factors, inputs.trials.included.subject)
    results[CRITERION_BY_SUBJECT] = members[["subject", "factor", "level", *totals]]
    counts = _collect_counts(blocks, members)
    results[CRITERION] = summarize_groups(counts)
    results[CRITERION_DIFFERENCES] = compare_groups(counts)
    add_transfer(inputs, learning_data, results)
    _add_summary(inputs, learning_data, totals, results)


@cache_by_inputs
def get_learning_factors(inputs: Inputs) -> tuple[FactorLevels, FactorLevels]:
    """Return the between-subject factors and the within-subject factors.

    Without a between-subject factor, all subjects form `SINGLE_GROUP`.
    """
    design = get_design(inputs)
    trials = design.trials
    time_factors = [
        "block",
        "session",
        PHASE_NAME,
        find_logged_column(inputs.trials.included, "block"),
    ]
    between_factors = {}
    within_factors = {}
    for name in design.factors:
        if name in time_factors or name in design.participant_factors:
            continue
        if trials[name].groupby(trials.subject_index).nunique().max() == 1:
            between_factors[name] = trials[name]
        else:
            within_factors[name] = trials[name]
    if not between_factors:
        between_factors[SINGLE_GROUP] = pd.Series(SINGLE_GROUP, trials.index, "category")
    return between_factors, within_factors


def _add_curves(learning_data: LearningCurveData, factors: FactorLevels, results: Results) -> None:
    """Add each subject's learning curve at each level of `factors`, and the mean curves."""
    curves = pd.concat(
        learning_data.compute_curves(levels).astype({"level": str}).assign(factor=name)
        for name, levels in factors.items()
    )
    curves = curves.rename(columns={"period": "block"})
    keys = ["factor", "level", "block"]
    results[LEARNING_CURVES_BY_SUBJECT] = curves[["subject", *keys, "error", "carried"]]
    means = summarize_over_subjects(curves, keys, "error")
    means.insert(4, "carried", curves.groupby(keys, sort=False).carried.sum().to_numpy())
    results[LEARNING_CURVES] = means.assign(low=means.low.clip(0), high=means.high.clip(upper=1))


def _select_blocks_to_criterion(learning_data: LearningCurveData) -> pd.DataFrame:
    """Return each subject's blocks up to and including the first that met the criterion."""
    blocks = learning_data.blocks
    prior_successes = blocks.groupby("subject").meets_criterion.cumsum() - blocks.meets_criterion
    return blocks[prior_successes == 0]


def _count_to_criterion(
    learning_data: LearningCurveData, blocks: pd.DataFrame, results: Results
) -> pd.DataFrame:
    """Return each subject's totals of `blocks`. A dropout gets NaN, and a warning in `results`."""
    totals = blocks.groupby("subject").agg(
        reached=("meets_criterion", "any"), errors=("errors", "sum"), blocks=("block", "size")
    )
    periods = pd.concat([learning_data.blocks, learning_data.skipped_periods])
    last_period = periods.groupby("subject").period.max()
    is_short = last_period < last_period.max()
    if is_short.any():
        message = (
            "Stopped early without ending on the criterion:"
            f" {format_list(totals.index[is_short])}. The later blocks of the learning curves lack"
            " them, and the means to criterion treat them as censored unless they had met it."
        )
        if (learning_data.trials.origin == "imported").any():
            message += (
                " If the study had another criterion, give it under [learning] in analysis.toml."
            )
        results.problems.append(message)
    totals[MEASURES] = totals[MEASURES].astype(float).mask(is_short & ~totals.reached, axis=0)
    return totals


def _assign_groups(
    totals: pd.DataFrame, factors: FactorLevels, trial_subjects: pd.Series
) -> pd.DataFrame:
    """Return `totals` with a row for each subject and factor, sorted by level within factors."""
    tables = []
    for name, levels in factors.items():
        table = totals.assign(factor=name, level=levels.groupby(trial_subjects).first())
        table = table.dropna(subset="level").sort_values("level", kind="stable")
        tables.append(table.astype({"level": str}).reset_index())
    return pd.concat(tables)


def _collect_counts(blocks: pd.DataFrame, members: pd.DataFrame) -> GroupCounts:
    """Return the counts in each block for the groups in `members`, from `_assign_groups`."""
    blocks = blocks.assign(position=blocks.groupby("subject").cumcount(), blocks=1)
    counts = {}
    for measure in MEASURES:
        scores_by_block = blocks.pivot(index="subject", columns="position", values=measure)
        for (factor, level), group in members.groupby(["factor", "level"], sort=False):
            values = scores_by_block.loc[group.subject].to_numpy(float)
            counts[factor, level, measure] = CensoredCounts(values, group.reached.to_numpy())
    return counts


def _add_summary(
    inputs: Inputs, learning_data: LearningCurveData, totals: pd.DataFrame, results: Results
) -> None:
    """Add the summary's `learning`, and a warning if the criterion was inferred."""
    protocol_criteria = [get_protocol_criterion(header) for header in inputs.headers]
    criteria = [criterion or inputs.settings.learning.criterion for criterion in protocol_criteria]
    descriptions = sorted({criterion.describe() for criterion in criteria})
    summary: LearningSummary = {
        "criteria": [INFERRED_CRITERION] if learning_data.is_inferred else descriptions,
        "stated": any(protocol_criteria),
        "inferred": learning_data.is_inferred,
        "subjects": len(totals),
        "reached": int(totals.reached.sum()),
        "carried": learning_data.skipped_periods.subject.nunique(),
        "change": describe_change(learning_data),
        "sentence": "",
    }
    summary["sentence"] = _describe_learning(summary, results[CRITERION])
    if TRANSFER in results:
        summary["transfer"] = describe_transfer(learning_data, results[TRANSFER])
        summary["sentence"] += f" {summary['transfer']}"
    results.summary["learning"] = summary
    if learning_data.is_inferred:
        results.problems.append(
            f"The logs end on a learning criterion other than {descriptions[0]}, so a subject"
            " counts as having met it where their log ends on it. To use the study's exact"
            " criterion, give it under [learning] in analysis.toml."
        )


def _describe_learning(summary: LearningSummary, means: pd.DataFrame) -> str:
    """Return sentences on how many met the criterion, and on each group's errors in `means`."""
    criterion = f"of {join_with_conjunction(summary['criteria'], 'or')}"
    if summary["inferred"]:
        criterion = "that was inferred from where the logs end"
    sentences = [
        f"{summary['reached']} of {summary['subjects']} subjects met the criterion {criterion}."
    ]
    for factor, rows in means[means.measure == "errors"].groupby("factor", sort=False):
        estimates = []
        unestimated_groups = []
        for row in rows.sort_values("mean", kind="stable").itertuples():
            group = "" if factor == SINGLE_GROUP else f" for {factor} {row.level}"
            reached_text = f"{row.reached} of {row.subjects} met it"
            if pd.isna(row.mean):
                unestimated_groups.append(f"{group} ({reached_text})".strip())
            elif row.reached < row.subjects:
                estimates.append(f"at least {row.mean:.1f}{group} ({reached_text})")
            else:
                estimates.append(f"{row.mean:.1f}{group}")
        if estimates:
            sentences.append(f"Mean errors to criterion were {join_with_conjunction(estimates)}.")
        if unestimated_groups:
            groups = join_with_conjunction(unestimated_groups, "or")
            sentences.append(f"Too few met it to estimate errors to criterion {groups}.")
    return " ".join(sentences)
