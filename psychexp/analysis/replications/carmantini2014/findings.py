"""The result tables of the experiment, and the tests of the paper's three predictions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from psychexp.analysis.results import Results, TableOutput
from psychexp.seeds import make_rng
from psychexp.stats.association import compute_correlation

CONDITIONS = TableOutput("conditions")
CATEGORIES = TableOutput("categories")
PREDICTIONS = TableOutput("predictions")
IMAGES = TableOutput("images")
CONFUSION = TableOutput("confusion")

PUBLISHED_TAUS = (0.0, 0.97)
# (model, τ) → the paper's accuracy and clusters per training image, on ETH-80.
PUBLISHED_RESULTS = {
    ("sustain", 0.0): (0.60, 0.30),
    ("sustain", 0.97): (0.66, 0.58),
    ("svm", None): (0.60, None),
}
ANIMAL_CATEGORIES = ["cow", "dog", "horse"]
RESAMPLE_COUNT = 2000
_KEY_COLUMNS = ["model", "tau", "without", "vocabulary"]
_SIGNIFICANCE_LEVEL = 0.05


class _PredictionTest(NamedTuple):
    """A row of `PREDICTIONS`. The fields are its columns."""

    prediction: str
    supported: bool
    finding: str
    paper: str  # the paper's finding


def select_published_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table` with no ablation and with the published vocabulary."""
    return table[(table.without == "") & (table.vocabulary == "published")]


def build_results(
    predictions: pd.DataFrame, folds: pd.DataFrame, category_table: pd.DataFrame, seed: int
) -> Results:
    """Return the experiment's tables and summary.

    Args:
        predictions: A row for each condition and image.
        folds: A row for each condition and fold.
        by_category: A row for each published τ and category.
        seed: The seed of the bootstrap and the permutation test.
    """
    groups = predictions.groupby([*_KEY_COLUMNS, "order"], dropna=False, sort=False)
    accuracy_by_order = groups.correct.mean()
    condition_table = _tabulate_conditions(accuracy_by_order, folds)
    zero_tau_rows = category_table[category_table.tau == PUBLISHED_TAUS[0]]
    tests = pd.DataFrame(
        [
            _test_compression(condition_table),
            _test_variability(zero_tau_rows, seed),
            _test_threshold(predictions, seed),
        ]
    )

    results = Results()
    results[CONDITIONS] = condition_table
    results[CATEGORIES] = category_table
    results[PREDICTIONS] = tests
    results[IMAGES] = predictions
    results[CONFUSION] = _tabulate_confusions(predictions)

    is_published = condition_table.paper_accuracy.notna()
    image_count = int(zero_tau_rows.images.sum())
    cornerless_count = int(zero_tau_rows.without_corners.sum())
    results.summary = {
        "conditions": condition_table[is_published].to_dict("records"),
        "further_conditions": condition_table[~is_published].to_dict("records"),
        "predictions": tests.to_dict("records"),
        "images": image_count,
        "images_without_corners": cornerless_count,
        "folds": len(folds) // len(accuracy_by_order),
        "seed": seed,
        "sentence": (
            f"These {image_count} images support {tests.supported.sum()} of the paper's 3"
            " predictions."
        ),
    }
    if cornerless_count:
        results.problems.append(
            f"{cornerless_count} image(s) have no corners, and are described by zeros."
        )
    return results


def _tabulate_conditions(accuracy_by_order: pd.Series, folds: pd.DataFrame) -> pd.DataFrame:
    """Return each condition's accuracy and fold statistics, beside the paper's values."""
    groups = accuracy_by_order.groupby(_KEY_COLUMNS, dropna=False, sort=False)
    table = groups.agg(accuracy="mean", sd_over_orders="std").reset_index()
    aggregations = {"cluster_share": "mean", "train_s": "mean", "test_s": "mean", "c": "median"}
    fold_statistics = folds.groupby(_KEY_COLUMNS, dropna=False).agg(aggregations).reset_index()
    published_values = pd.DataFrame(
        [(*key, "", "published", *values) for key, values in PUBLISHED_RESULTS.items()],
        columns=[*_KEY_COLUMNS, "paper_accuracy", "paper_cluster_share"],
    )
    table = table.merge(fold_statistics, on=_KEY_COLUMNS)
    return table.merge(published_values, how="left", on=_KEY_COLUMNS)


def _tabulate_confusions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the proportion of each prediction by true category, in the paper's conditions."""
    rows = select_published_rows(predictions)
    rows = rows[rows.tau.isin(PUBLISHED_TAUS) | (rows.model == "svm")]
    groups = rows.groupby(["model", "tau", "category"], dropna=False)
    return groups.predicted.value_counts(normalize=True).reset_index(name="share")


def _test_compression(condition_table: pd.DataFrame) -> _PredictionTest:
    """Test whether SUSTAIN recruits less than one cluster per image at both published τ."""
    rows = select_published_rows(condition_table).set_index("tau").loc[list(PUBLISHED_TAUS)]
    low_tau_rate, high_tau_rate = rows.cluster_share
    return _PredictionTest(
        "SUSTAIN needs fewer clusters than images",
        bool((rows.cluster_share < 1).all()),
        f"Clusters for {low_tau_rate:.0%} of images at τ = 0 and {high_tau_rate:.0%} at 0.97.",
        "30% and 58%",
    )


def _test_variability(category_table: pd.DataFrame, seed: int) -> _PredictionTest:
    """Test by permutation whether recruitment increases with a category's variability."""
    variability = category_table.variability.to_numpy()
    recruitment_rates = category_table.cluster_share.to_numpy()
    rho = compute_correlation(variability, recruitment_rates)
    rng = make_rng(seed, "permutations")
    null_rhos = np.array(
        [
            compute_correlation(variability, rng.permutation(recruitment_rates))
            for _ in range(RESAMPLE_COUNT)
        ]
    )
    p = np.mean(~(null_rhos < rho - 1e-12))  # the negation makes p 1 if rho is NaN

    if np.isnan(rho):
        finding = "It takes four categories that differ in clusters to test this."
    else:
        finding = (
            f"Over categories, variability and clusters correlate at {rho:.2f}"
            f" (one-sided p = {p:.3f})."
        )
    is_animal = category_table.category.isin(ANIMAL_CATEGORIES)
    if is_animal.any() and not is_animal.all():
        finding += (
            f" Animals recruit on {recruitment_rates[is_animal].mean():.0%} of images, others on"
            f" {recruitment_rates[~is_animal].mean():.0%}."
        )
    return _PredictionTest(
        "Variable categories need more clusters",
        bool(p < _SIGNIFICANCE_LEVEL),
        finding,
        "More for animals",
    )


def _test_threshold(predictions: pd.DataFrame, seed: int) -> _PredictionTest:
    """Test by a bootstrap over objects whether the higher τ gives the higher accuracy."""
    low_tau, high_tau = PUBLISHED_TAUS
    rows = select_published_rows(predictions)
    accuracy = rows.pivot_table("correct", ["category", "object"], "tau")
    differences = (accuracy[high_tau] - accuracy[low_tau]).to_numpy()
    samples = make_rng(seed, "objects").choice(differences, (RESAMPLE_COUNT, len(differences)))
    low, high = np.quantile(samples.mean(axis=1), [0.025, 0.975])
    finding = (
        f"{100 * differences.mean():+.1f} points (95% interval over objects {100 * low:+.1f} to"
        f" {100 * high:+.1f})."
    )
    return _PredictionTest(
        "A higher threshold gives higher accuracy", bool(low > 0), finding, "+6 points"
    )
