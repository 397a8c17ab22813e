"""Random-effects model selection: each subject uses one model, with unknown model frequencies.

This is the model of Stephan et al. (2009), with a Gibbs sampler.
"""

import numpy as np

CHAIN_COUNT = 16
STEP_COUNT = 400  # of each chain, including the burn-in
BURN_IN_STEPS = 150
_MIN_FREQUENCY = 1e-300  # avoids underflow to 0


def sample_model_frequencies(
    log_evidence: np.ndarray, prior_counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return samples × models from the posterior of the models' frequencies in the population.

    `log_evidence` is subjects × models. `prior_counts` are the parameters of the Dirichlet prior.
    """
    likelihood = np.exp(log_evidence - log_evidence.max(axis=1, keepdims=True))
    subject_count, model_count = likelihood.shape
    frequencies = rng.dirichlet(np.ones(model_count), CHAIN_COUNT)
    chain_offsets = model_count * np.arange(CHAIN_COUNT)[:, None]
    samples = []
    for _ in range(STEP_COUNT):
        # Sample each subject's model in each chain, given the frequencies.
        cumulative = (frequencies[:, None] * likelihood).cumsum(axis=-1)
        thresholds = rng.random((CHAIN_COUNT, subject_count, 1)) * cumulative[..., -1:]
        model_indices = (cumulative < thresholds).sum(axis=-1)
        # Sample the frequencies from their Dirichlet posterior, given the subjects' models.
        flat_indices = (model_indices + chain_offsets).ravel()
        counts = np.bincount(flat_indices, minlength=CHAIN_COUNT * model_count)
        frequencies = rng.gamma(prior_counts + counts.reshape(CHAIN_COUNT, model_count))
        frequencies = frequencies.clip(_MIN_FREQUENCY)
        frequencies /= frequencies.sum(axis=1, keepdims=True)
        samples.append(frequencies)
    return np.concatenate(samples[BURN_IN_STEPS:])
