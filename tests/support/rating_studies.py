"""Simulated rating studies, which share no code with psychexp."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class RatingDesign:
    """The size of a simulated study, and the SDs of its latent effects."""

    stimulus_count: int = 40
    rater_count: int = 15
    repeat_count: int = 1
    stimulus_sd: float = 1.0
    rater_sd: float = 0.6
    private_sd: float = 0.7
    noise_sd: float = 0.7
    log_gain_sd: float = 0.0  # of the range that a rater uses
    log_acuity_sd: float = 0.0  # of a rater's sensitivity to the shared value
    missing_fraction: float = 0.0  # of the cells; a fifth as many single ratings are also missing
    point_count: int = 0  # of a bounded discrete scale; 0 gives unbounded real numbers


def simulate_rating_array(rng, design):
    """Return stimuli × raters × repeats of ratings, with none missing."""
    shape = (design.stimulus_count, design.rater_count, design.repeat_count)
    acuity = np.exp(rng.normal(0, design.log_acuity_sd, (1, shape[1], 1)))
    values = rng.normal(0, design.stimulus_sd, (shape[0], 1, 1)) * acuity
    values = values + rng.normal(0, design.private_sd, (*shape[:2], 1))
    values = values + rng.normal(0, design.noise_sd, shape)
    values *= np.exp(rng.normal(0, design.log_gain_sd, (1, shape[1], 1)))
    values += rng.normal(0, design.rater_sd, (1, shape[1], 1))
    if design.point_count:
        # The mean lies below the middle of the scale, so there is a floor effect.
        values = np.clip(np.round(design.point_count * (0.4 + values / 6)), 1, design.point_count)
    return values


def simulate_ratings(rng, design):
    """Return a row for each rating, with `subject`, `stimulus`, `block` and `rating`."""
    values = simulate_rating_array(rng, design)
    is_kept = rng.random((*values.shape[:2], 1)) >= design.missing_fraction
    is_kept = is_kept & (rng.random(values.shape) >= design.missing_fraction / 5)
    stimuli, raters, repeats = is_kept.nonzero()
    columns = {
        "subject": np.char.mod("s%03d", raters),
        "stimulus": np.char.mod("%03d", stimuli),
        "block": repeats + 1,
        "rating": values[is_kept],
    }
    return pd.DataFrame(columns)


def simulate_choices(
    rng, log_worths, subject_count=20, trial_count=40, display_size=2, taste_sd=0.0, first_bias=0.0
):
    """Return trials in which subjects choose among random images by Luce's rule.

    Each subject's log worths deviate by `taste_sd`. `first_bias` is added at the first position.
    """
    image_count = len(log_worths)
    subjects = np.arange(subject_count).repeat(trial_count)
    displays = rng.random((len(subjects), image_count)).argsort(axis=1)[:, :display_size]
    tastes = log_worths + rng.normal(0, taste_sd, (subject_count, image_count))
    utilities = tastes[subjects[:, None], displays] + rng.gumbel(size=displays.shape)
    utilities[:, 0] += first_bias
    names = np.char.mod("%03d", displays)
    columns = {
        "subject": np.char.mod("s%03d", subjects),
        "stimulus": ["|".join(row) for row in names],
        "response": names[np.arange(len(names)), utilities.argmax(axis=1)],
    }
    return pd.DataFrame(columns)


def describe_section(section, results):
    """Build each figure of a report section, and return the section's text and methods."""
    for panel in section.panels:
        assert panel.has_data(results)
        assert panel.draw(results).axes[0].has_data()
    return " ".join([section.text(results), *section.methods(results)])
