"""Simulated studies with conditions, from a probit model that shares no code with psychexp."""

import numpy as np
import pandas as pd


def simulate_view_study(
    rng,
    subject_count=20,
    stimulus_count=40,
    effect=0.0,
    shares_stimuli=False,
    subject_slope_sd=0.0,
    stimulus_slope_sd=0.0,
):
    """Return trials with the within-subject factor `view`.

    `effect` is d′ in view b minus d′ in view a, and the slope SDs are those of that effect. Each
    stimulus occurs in both views if `shares_stimuli`, and otherwise in one.
    """
    indices = np.indices((subject_count, stimulus_count, 2)).reshape(3, -1)
    _, stimulus, view = indices
    is_presented = shares_stimuli | (stimulus // 2 % 2 == view)
    subject, stimulus, view = indices[:, is_presented]
    trial_count = len(subject)
    label_code = stimulus % 2 - 0.5
    view_code = view - 0.5
    sensitivity_z, subject_slope_z, bias_z = rng.normal(size=(3, subject_count))[:, subject]
    stimulus_z, stimulus_slope_z = rng.normal(size=(2, stimulus_count))[:, stimulus]

    view_effect = effect + subject_slope_sd * subject_slope_z
    d_prime = 1.6 + 0.4 * sensitivity_z + view_code * view_effect
    evidence = label_code * d_prime + 0.3 * bias_z + 0.5 * stimulus_z
    evidence += view_code * stimulus_slope_sd / 2 * stimulus_slope_z
    is_positive = evidence + rng.normal(size=trial_count) > 0
    categories = np.array(["cat", "dog"])
    return pd.DataFrame(
        {
            "subject": np.char.add("s", subject.astype(str)),
            "stimulus": np.char.add("i", stimulus.astype(str)),
            "label": categories[stimulus % 2],
            "response": categories[is_positive.astype(int)],
            "rt": (0.6 + 0.05 * view + rng.exponential(0.1, trial_count)).round(3),
            "view": np.array(["a", "b"])[view],
        }
    )
