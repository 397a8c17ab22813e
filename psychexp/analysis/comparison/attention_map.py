"""The attention model's weights, and the regions on which split halves agree."""

import numpy as np
import pandas as pd

from psychexp.analysis.comparison.model_comparison import ModelComparison
from psychexp.analysis.data.inputs import Inputs, get_choices
from psychexp.analysis.data.report_images import (
    IMAGES_WITHHELD_REASON,
    find_anonymous_blends,
    make_thumbnails,
    may_show_stimuli,
)
from psychexp.analysis.results import ImageOutput, Results, TableOutput
from psychexp.models.attention import AttentionRegression
from psychexp.representations.windows import GRID_SIZE
from psychexp.seeds import make_rng

ATTENTION_WEIGHTS = TableOutput("attention_weights")
ATTENTION_MAP = ImageOutput("attention_map")
TITLE = "The map of attention"


def tabulate_weights(regression: AttentionRegression, rng: np.random.Generator) -> pd.DataFrame:
    """Return a row for each region. It `is_reliable` if the halves agree in every split."""
    weights, agreement = regression.estimate_weights(rng)
    rows, columns = np.divmod(np.arange(len(weights)), GRID_SIZE)
    table = pd.DataFrame({"row": rows + 1, "column": columns + 1, "weight": weights})
    return table.assign(agreement=agreement, is_reliable=agreement == 1)


def add_attention_map(
    inputs: Inputs, comparison: ModelComparison, regression: AttentionRegression, results: Results
) -> None:
    """Add the weights to `results`, and the average image if any region is reliable."""
    table = tabulate_weights(regression, make_rng(inputs.settings.seed, "attention halves"))
    results[ATTENTION_WEIGHTS] = table
    if not table.is_reliable.any():
        results.omitted[TITLE] = "No region replicates across split halves of the identities."
        return
    stimuli = get_choices(inputs).stimuli
    equal_weights = np.ones((1, len(comparison.identities)))
    is_anonymous = find_anonymous_blends(equal_weights, comparison.identities)[0]
    if not (is_anonymous or may_show_stimuli(stimuli, inputs.settings)):
        results.omitted[TITLE] = IMAGES_WITHHELD_REASON
        return
    thumbnails = make_thumbnails(stimuli, grey=True)[comparison.stimulus_indices]
    average = thumbnails.mean(axis=0).round().astype(np.uint8)
    results.set_images(ATTENTION_MAP, {"average": stimuli.metadata.convert_to_srgb(average)})
