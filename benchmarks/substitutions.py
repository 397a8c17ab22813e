"""Run a psychexp command with one piece replaced by a library's, or by a simpler design.

python benchmarks/substitutions.py SUBSTITUTION COMMAND [ARGUMENT ...]

Each substitution imports only what it needs, so that its imports count in the command's time.
"""

import csv
import gc
import io
import math
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice


def use_scipy_correlation() -> None:
    import numpy as np

    from psychexp.stats import association

    def compute_ranks(values, inclusion_mask=None):
        from scipy.stats import rankdata

        if inclusion_mask is not None:
            values = np.where(inclusion_mask, values, np.inf)
        return rankdata(values, axis=-1)

    def pearson_correlation(x, y, inclusion_mask=None):
        from scipy.stats import pearsonr

        if inclusion_mask is not None:
            x = x[inclusion_mask].reshape(len(inclusion_mask), -1)
            y = y[inclusion_mask].reshape(len(inclusion_mask), -1)
        return pearsonr(x, y, axis=-1).statistic

    association.compute_ranks = compute_ranks
    association.pearson_correlation = pearson_correlation


def use_clevercsv() -> None:
    from psychexp.files import grids, tables

    def detect_dialect(text):
        import clevercsv

        sample = "".join(islice(io.StringIO(text.lstrip("\n")), grids.SAMPLE_ROWS))
        delimiter = ","
        with suppress(csv.Error):
            dialect = clevercsv.Sniffer().sniff(sample, "\t;|, ")
            if dialect and dialect.delimiter:
                delimiter = dialect.delimiter
        rows = csv.reader(
            io.StringIO(sample), delimiter=delimiter, skipinitialspace=delimiter != "\t"
        )
        width_counts = Counter(len(row) for row in rows if row)
        modal_width = width_counts.most_common(1)[0][0]
        return delimiter, modal_width, max(width_counts)

    tables._detect_dialect = detect_dialect


def use_sklearn_logistic() -> None:
    """Use scikit-learn's default solver, with a warm start from the previous C as ours has."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    from psychexp.models.registry import RULES

    def compute_decision_values(space, train_indices, y, test_indices, grid, seed):
        model = LogisticRegression(warm_start=True)
        distances = []
        for c in grid:
            model.set_params(alpha=1 / c)
            model.fit(space.codes[train_indices], y)
            decision_values = model.decision_function(space.codes[test_indices])
            distances.append(decision_values / np.linalg.norm(model.coef_))
        return np.array(distances)

    RULES["logistic"] = replace(RULES["logistic"], compute_decision_values=compute_decision_values)


def use_c_exp() -> None:
    from numba import njit

    from psychexp.models.sustain import equations

    equations.negative_exp = njit(lambda t: math.exp(-t), forceinline=True)
    equations.negative_exp_float32 = equations.negative_exp
    equations.logarithm = njit(lambda x: math.log(x), forceinline=True)


def use_numpy_link() -> None:
    import numpy as np
    from scipy.special import expit

    from psychexp.stats import link

    def compute_row_sums(x, y, positive_counts, trial_counts, row_offsets, slopes, bias, logits):
        rows = np.repeat(np.arange(len(row_offsets) - 1), np.diff(row_offsets))
        logits[:] = slopes[:, rows, 0] * x + slopes[:, rows, 1] * y + bias[:, rows]
        p = expit(logits)
        r = positive_counts - trial_counts * p
        w = trial_counts * p * (1 - p)
        terms = (w, w * x, w * y, w * x * x, w * x * y, w * y * y, r, r * x, r * y)
        return [np.add.reduceat(term, row_offsets[:-1], axis=1) for term in terms]

    link._compute_row_sums = compute_row_sums
    link._softplus_1d = lambda logits: np.logaddexp(0, logits)


def use_session_writer() -> None:
    """Write imported trials one record at a time, as a running session does."""
    from psychexp.importing import incoming_sessions
    from psychexp.protocol.columns import TRIAL_COLUMN_DEFAULTS
    from psychexp.sessions.writer import SessionWriter

    class RecordTable:
        def __init__(self, trials):
            self.trials = trials.astype(object).where(trials.notna(), None)
            self.condition_names = [name for name in trials if name not in TRIAL_COLUMN_DEFAULTS]

        def write_session(self, directory, header, row_indices):
            rows = self.trials.iloc[row_indices].to_dict("records")
            with SessionWriter.create(directory, header, sync=False) as writer:
                for trial_number, row in enumerate(rows, 1):
                    conditions = {name: row.pop(name) for name in self.condition_names}
                    writer.append("trial", row | {"trial": trial_number, "conditions": conditions})
                writer.append("end", {"how": "completed", "cut_short": None})
            return writer.session.path

    incoming_sessions.BulkSessionWriter = RecordTable


def use_threads_only() -> None:
    from psychexp import parallel

    parallel.can_fork = lambda: False


def use_default_allocator() -> None:
    from psychexp import cli

    cli.tune_allocator = lambda: None


def use_default_garbage_collector() -> None:
    gc.set_threshold(*DEFAULT_GC_THRESHOLDS)
    gc.set_threshold = lambda *thresholds: None
    gc.freeze = lambda: None


DEFAULT_GC_THRESHOLDS = gc.get_threshold()
SUBSTITUTIONS = {
    "none": lambda: None,
    "scipy-correlation": use_scipy_correlation,
    "clevercsv": use_clevercsv,
    "sklearn-logistic": use_sklearn_logistic,
    "c-exp": use_c_exp,
    "numpy-link": use_numpy_link,
    "session-writer": use_session_writer,
    "threads-only": use_threads_only,
    "default-allocator": use_default_allocator,
    "default-gc": use_default_garbage_collector,
}

if __name__ == "__main__":
    from psychexp.cli import GC_THRESHOLD, main

    gc.set_threshold(GC_THRESHOLD)  # `main` does this before its large imports
    SUBSTITUTIONS[sys.argv.pop(1)]()
    main()
