"""Simulated inputs that several benchmarks use."""

import numpy as np
import pandas as pd

IMAGE_COUNT = 2000
ERROR_RATE = 0.2


def simulate_log(trial_count: int, subject_count: int, seed: int = 0) -> pd.DataFrame:
    """Return a log of cat and dog judgements, with RTs that hardly ever repeat."""
    rng = np.random.default_rng(seed)
    categories = np.array(["cat", "dog"])
    image_indices = rng.integers(IMAGE_COUNT, size=trial_count)
    is_error = rng.random(trial_count) < ERROR_RATE
    subject_indices = np.arange(trial_count) * subject_count // trial_count
    return pd.DataFrame(
        {
            "subject": [f"s{index}" for index in subject_indices],
            "stimulus": [f"image{index:04}" for index in image_indices],
            "label": categories[image_indices % 2],
            "response": categories[(image_indices + is_error) % 2],
            "rt": rng.lognormal(-0.4, 0.4, trial_count).round(6),
        }
    )
