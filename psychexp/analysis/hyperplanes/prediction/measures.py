"""The measures that relate a model's distances to one subject's responses."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from psychexp.stats.jackknife import (
    JackknifeScore,
    jackknife_auc,
    jackknife_correlation,
    jackknife_kappa,
)
from psychexp.stats.two_way import Bounds, IndexedScore, MeanEstimate, summarize_scores

# The bounds of each measure. Chance is at their midpoint.
MEASURES = {
    "choice_auc": (0, 1),
    "log_rt_r": (-1, 1),
    "confidence_rho": (-1, 1),
    "error_kappa": (-1, 1),
}


def score_subject(
    distances: np.ndarray,
    centred_distances: np.ndarray,
    trials: Mapping[str, np.ndarray],
    categories: Sequence[str],
    ease: tuple[np.ndarray, np.ndarray] | None = None,
) -> Iterator[JackknifeScore]:
    """Yield the `MEASURES` over all trials, and then within each of `categories`.

    `distances` has each trial's signed distance, and `centred_distances` that distance minus the
    subject's criterion. `trials` has `label`, `positive`, `log_rt`, `confidence`, and `identity`
    as indices from 0. `ease` has the predictors of RT and of confidence; by default both are the
    unsigned centred distance.
    """
    labels = trials["label"]
    is_positive = trials["positive"]
    identity_count = trials["identity"].max() + 1
    is_labelled = (labels != "") & np.isfinite(distances)
    is_subject_error = is_positive != (labels == categories[1])
    is_model_error = (centred_distances > 0) != (labels == categories[1])
    rt_ease, confidence_ease = ease or (np.abs(centred_distances),) * 2
    for is_included in (np.ones(len(labels), bool), *(labels == name for name in categories)):
        identities = trials["identity"][is_included]
        # The ROC needs no criterion, and one that varies between folds would only add noise.
        yield jackknife_auc(
            distances[is_included], is_positive[is_included], identities, identity_count
        )
        log_rts = trials["log_rt"][is_included]
        yield jackknife_correlation(
            rt_ease[is_included], log_rts, identities, identity_count, use_ranks=False
        )
        confidences = trials["confidence"][is_included]
        yield jackknife_correlation(
            confidence_ease[is_included], confidences, identities, identity_count
        )
        is_scored = is_included & is_labelled
        yield jackknife_kappa(
            is_subject_error[is_scored],
            is_model_error[is_scored],
            trials["identity"][is_scored],
            identity_count,
        )


def subtract_scores(first: JackknifeScore, second: JackknifeScore) -> JackknifeScore:
    """Return the paired difference of two scores of one subject."""
    return JackknifeScore(first.value - second.value, first.changes - second.changes)


def summarize_fitted_scores(
    scores: Sequence[IndexedScore], bounds: Bounds | None = None
) -> MeanEstimate:
    """Return `summarize_scores` for models that were cross-validated on the scored responses.

    An identity's responses count once as test data and once as training data, and the jackknife
    sees only the first. Without a signal the two terms are equal, so its variance is doubled.
    """
    scaled_scores = [
        (JackknifeScore(score.value, np.sqrt(2) * score.changes), identities)
        for score, identities in scores
    ]
    return summarize_scores(scaled_scores, bounds)
