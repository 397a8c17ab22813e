"""The subject fits and the model comparison, repeated on each feature set."""

import pandas as pd

from psychexp.analysis.comparison.study_verdict import compute_study_verdict
from psychexp.analysis.data.inputs import Inputs
from psychexp.analysis.data.selection import find_adaptive_trials
from psychexp.analysis.hyperplanes.prediction.scores import compute_stimulus_correlations
from psychexp.analysis.results import Results, TableOutput
from psychexp.representations import PIXELS

FEATURES = TableOutput("features")
FEATURES_HELD_OUT = TableOutput("features_held_out")


def run(inputs: Inputs, results: Results) -> None:
    """Add each feature set's verdict and held-out correlations to `results`.

    The correlations are skipped if an adaptive schedule selected any stimulus.
    """
    verdict_summaries = {}
    verdict_tables = []
    correlation_rows = []
    for name in [*inputs.settings.features.sets, *inputs.settings.features.tables]:
        representation = PIXELS if name == "pca" else name
        with results.attempt(f"Features: {name}"):
            if not find_adaptive_trials(inputs.trials.included).any():
                correlations = compute_stimulus_correlations(inputs, representation)
                correlation_rows += [(name, *item) for item in correlations.items()]
            verdict = compute_study_verdict(inputs, [representation])
            verdict_summaries[name] = verdict.to_summary()
            table = verdict.to_frame().assign(features=name, sentence=verdict.sentence)
            verdict_tables.append(table)

    results.summary["features"] = verdict_summaries
    if correlation_rows:
        columns = ["features", "model", "spearman"]
        results[FEATURES_HELD_OUT] = pd.DataFrame(correlation_rows, columns=columns)
    if verdict_tables:
        results[FEATURES] = pd.concat(verdict_tables, ignore_index=True)
