"""The change in accuracy from each subject's first block with feedback to the last."""

import math

from psychexp.analysis.contrasts.sentences import ALPHA, format_p
from psychexp.analysis.data.curves import LearningCurveData
from psychexp.stats.differences import run_welch_test


def describe_change(learning_data: LearningCurveData) -> tuple[str, str]:
    """Return a claim about the change, and a sentence with its paired t test over subjects."""
    by_subject = learning_data.compute_block_accuracies().groupby("subject")
    endpoints = by_subject.agg(["first", "last"])[by_subject.size() > 1]
    if endpoints.empty:
        return "No subject completed two blocks with feedback.", ""
    first_mean, last_mean = endpoints.mean()
    means = f"{first_mean:.0%} in the first block and {last_mean:.0%} in the last"
    changes = 100 * (endpoints["last"] - endpoints["first"]).to_numpy()
    test = run_welch_test([changes], [1]) if len(changes) > 1 else None
    if test is None or not math.isfinite(test.p):
        return f"Accuracy was {means}.", ""
    statistics = (
        f"The change was {test.difference:z.1f} percentage points, 95% CI [{test.low:z.1f},"
        f" {test.high:z.1f}], t({test.df:.0f}) = {test.t:z.2f}, p {format_p(test.p)}, in a paired"
        " test over subjects."
    ).replace("-", "−")
    if test.p >= ALPHA:
        return f"The evidence for learning was inconclusive: accuracy was {means}.", statistics
    direction = "rose" if test.difference > 0 else "fell"
    claim = (
        f"Accuracy {direction} from {first_mean:.0%} in the first block to {last_mean:.0%} in the"
        " last."
    )
    return claim, statistics
