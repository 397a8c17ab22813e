"""The stimuli on which the subjects' choices deviate most from the top candidate's prediction."""

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.data.report_images import GALLERY_SIZE, make_thumbnails, may_show_stimuli
from psychexp.analysis.results import ImageOutput, Results, TableOutput

DISPUTED_FACES = TableOutput("disputed_faces")
DISPUTED_IMAGES = ImageOutput("disputed_faces")


def add_disputed_stimuli(
    inputs: Inputs, comparison: ModelComparison, expected_counts: np.ndarray, results: Results
) -> None:
    """Add the stimuli with the largest absolute z-scores, and their images where permitted.

    `expected_counts` has the top candidate's expected count of second-category choices for each
    stimulus of `comparison`.
    """
    table = _tabulate_deviations(inputs, comparison, expected_counts)
    table = table.sort_values("z", key=abs, ascending=False, kind="stable").head(GALLERY_SIZE)
    results[DISPUTED_FACES] = table.reset_index(drop=True)

    stimuli = get_choices(inputs).stimuli
    if may_show_stimuli(stimuli, inputs.settings):
        titles = [
            f"{row.stimulus[:20]}\n{row.p_people:.0%}, not {row.p_model:.0%}"
            for row in table.itertuples()
        ]
        images = stimuli.metadata.convert_to_srgb(make_thumbnails(stimuli)[table.index])
        results.set_images(DISPUTED_IMAGES, dict(zip(titles, images, strict=True)))


def _tabulate_deviations(
    inputs: Inputs, comparison: ModelComparison, expected_counts: np.ndarray
) -> pd.DataFrame:
    """Return the observed and predicted proportions and their z-score, by manifest index."""
    counts = comparison.counts
    positive_counts = np.bincount(counts.stimulus, counts.positive_counts)
    trial_counts = np.bincount(counts.stimulus, counts.trial_counts)
    category_indices = (comparison.labels > 0).astype(int)
    table = pd.DataFrame(
        {
            "stimulus": get_choices(inputs).stimulus_names[comparison.stimulus_indices],
            "label": np.array(inputs.trials.categories)[category_indices],
            "n_trials": trial_counts.astype(int),
            "p_people": positive_counts / trial_counts,
            "p_model": expected_counts / trial_counts,
        },
        index=comparison.stimulus_indices,
    )
    # The arcsine stabilises the variance, so one lapse on an easy stimulus does not rank first.
    angles = np.arcsin(np.sqrt(table[["p_people", "p_model"]]))
    table["z"] = 2 * np.sqrt(trial_counts) * (angles.p_people - angles.p_model)
    return table
