"""The trials that a subject needs for a classification image, from simulated linear observers."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import ndimage

from psychexp.analysis.classification_images import build_feature_space
from psychexp.analysis.results import Results, TableOutput
from psychexp.errors import UnavailableError
from psychexp.parallel import map_in_processes
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial_noise import NoiseSource, TrialNoise
from psychexp.seeds import derive_seed, make_rng
from psychexp.stats.classification_images.estimation import ImageEstimator
from psychexp.stats.classification_images.trials import SubjectTrials
from psychexp.stimuli.sets import StimulusSet

TEMPLATE_RECOVERY = TableOutput("template_recovery")

TARGET_CORRELATION = 0.7
INTERNAL_NOISE_RATIOS = (1, 2)  # of the SD of the internal noise to that of the external
LOCAL_WINDOW_SD = 0.125  # of the local template, as a fraction of the image's width
TRIAL_COUNTS = (25, 50, 100, 200, 400, 800, 1600, 3200, 6400)


@dataclass(frozen=True)
class _TemplateObservers:
    """Observers who compare each image with one template, and have Gaussian internal noise."""

    source: NoiseSource
    image_count: int  # on each trial
    template: np.ndarray  # height × width
    seed: int

    def simulate_trials(self, noise_ratio: float, trial_count: int, index: int) -> SubjectTrials:
        """Return the first `trial_count` trials of the observer with `index`."""
        seeds = (derive_seed(self.seed, "template", index, trial) for trial in range(trial_count))
        noises = (TrialNoise(self.source, seed, self.image_count) for seed in seeds)
        coefficients = np.vstack([noise.sample_coefficients().astype("f4") for noise in noises])
        weights = self.source.basis.project_image(self.template).astype(np.float32)
        values = (coefficients @ weights).reshape(trial_count, self.image_count)
        if self.image_count == 1:
            values = np.hstack([np.zeros_like(values), values])
        # Each alternative has half of the variance of a difference between two.
        noise_sd = noise_ratio * (values[:, 1:] - values[:, :1]).std() / math.sqrt(2)
        values = values + make_rng(self.seed, "internal", index).normal(0, noise_sd, values.shape)
        displays = np.arange(trial_count)
        strata = np.zeros(trial_count, int)
        return SubjectTrials(
            lambda: coefficients, self.image_count, values.argmax(axis=1), displays, strata
        )


def add_template_recovery(
    protocol: ProtocolSettings,
    stimuli: StimulusSet,
    observer_count: int,
    seed: int,
    jobs: int | None,
    results: Results,
) -> None:
    """Add the correlation between the estimate and the template, by the number of trials.

    The number is doubled until the median of `observer_count` reaches `TARGET_CORRELATION`.
    """
    phase = _select_phase(protocol)
    assert phase.envelope.noise
    source = NoiseSource.from_stimuli(phase.envelope.noise, stimuli)
    template, template_text = _make_template(stimuli, protocol.categories, seed)
    whole = _TemplateObservers(source, phase.envelope.image_count, template, seed)
    local = replace(whole, template=_apply_local_window(template))
    space = build_feature_space(source.basis, [whole.simulate_trials(1, 100, 0)])
    estimator = ImageEstimator(source.basis, space, seed, permutation_count=0)
    is_varying = template != 0

    def correlate_estimate(
        observers: _TemplateObservers, noise_ratio: float, trial_count: int, index: int
    ) -> float:
        trials = observers.simulate_trials(noise_ratio, trial_count, index)
        image = estimator.estimate_all([trials])[1].glm.image
        return np.corrcoef(observers.template[is_varying], image[is_varying])[0, 1]

    rows = []
    cases = product({"whole": whole, "local": local}.items(), INTERNAL_NOISE_RATIOS)
    for (name, observers), noise_ratio in cases:
        for trial_count in TRIAL_COUNTS:
            correlate = partial(correlate_estimate, observers, noise_ratio, trial_count)
            label = f"Simulating {trial_count:,} trials"
            correlations = map_in_processes(correlate, range(observer_count), label, jobs)
            low, median, high = np.quantile(correlations, [0.25, 0.5, 0.75])
            rows.append((name, noise_ratio, trial_count, observer_count, median, low, high))
            if median >= TARGET_CORRELATION:
                break
    columns = ["template", "internal_noise", "trials", "observers", "r", "low", "high"]
    table = pd.DataFrame(rows, columns=columns)
    results[TEMPLATE_RECOVERY] = table
    groups = table.groupby(["template", "internal_noise"], sort=False)
    counts = [_describe_trial_count(group) for _, group in groups]
    results.summary["template_recovery"] = (
        f"A simulated observer whose template is {template_text} needs {counts[0]} trials for a"
        f" classification image that correlates {TARGET_CORRELATION} with it, or {counts[1]} with"
        f" twice the internal noise. One who uses only one region of that template needs"
        f" {counts[2]}, or {counts[3]}. People may need several times as many, since their"
        " templates do not come from this set."
    )


def _apply_local_window(template: np.ndarray) -> np.ndarray:
    """Return `template` in a Gaussian window, placed where it has the most energy."""
    sd_px = LOCAL_WINDOW_SD * template.shape[1]
    energy = ndimage.gaussian_filter(template**2, sd_px, mode="constant")
    centre_row, centre_column = np.unravel_index(energy.argmax(), energy.shape)
    rows, columns = np.indices(template.shape)
    distances_px = np.hypot(rows - centre_row, columns - centre_column)
    return template * np.exp(-0.5 * (distances_px / sd_px) ** 2)


def _select_phase(protocol: ProtocolSettings) -> ProtocolSettings:
    """Return the first phase with noise whose responses give a classification image."""
    for phase in protocol.phase_protocols.values():
        is_binary = len(phase.task.options) == 2 and phase.envelope.image_count == 1
        if phase.envelope.noise and (is_binary or phase.task.kind == "choice"):
            return phase
    raise UnavailableError(
        "Classification images need [envelope.noise] in protocol.toml, with a binary response to"
        " one image or a choice among several."
    )


def _make_template(
    stimuli: StimulusSet, categories: tuple[str, ...], seed: int
) -> tuple[np.ndarray, str]:
    """Return the difference between two averages of the set's images, and its description."""
    first, last = categories[0], categories[-1]
    signs = stimuli.get_label_signs((first, last))
    description = f"the difference between the set's averages of {last} and {first}"
    if signs.min() >= 0 or signs.max() <= 0:
        signs = make_rng(seed, "template").permutation(np.resize([-1, 1], len(stimuli)))
        description = "the difference between the averages of two random halves of the set"
    contrasts = stimuli.metadata.level_contrasts
    template = np.zeros(stimuli.pixels.shape[1:])
    for sign in (-1, 1):
        indices = np.flatnonzero(signs == sign)
        for index in indices:
            template += sign * contrasts[stimuli.pixels[index]] / len(indices)
    # The sum leaves rounding error where all images are equal.
    template *= stimuli.pixels.min(axis=0) != stimuli.pixels.max(axis=0)
    if not template.any():
        raise UnavailableError("The observers' template needs a set of images that differ.")
    return template, description


def _describe_trial_count(rows: pd.DataFrame) -> str:
    """Return the trials at which `rows` reach `TARGET_CORRELATION`, interpolated on a log scale."""
    if not rows.r.iloc[-1] >= TARGET_CORRELATION:
        return f"over {rows.trials.iloc[-1]:,}"
    if len(rows) == 1:
        return f"at most {rows.trials.iloc[0]}"
    log_count = np.interp(TARGET_CORRELATION, rows.r.iloc[-2:], np.log(rows.trials.iloc[-2:]))
    return f"about {float(f'{math.exp(log_count):.2g}'):,.0f}"
