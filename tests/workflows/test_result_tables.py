"""Result tables match calculations that use none of psychexp's code, on one simulated study."""

import html
import re
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import ndtr
from sklearn.decomposition import PCA
from sklearn.metrics import cohen_kappa_score, r2_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from support.fake_lab import PIXELS_ONLY, read_complete_trials, update_settings

import psychexp

pytestmark = pytest.mark.slow

MODELS = ["svm", "rvm", "prototype", "kmeans"]
ERROR_KEYS = ["data_set", "measure", "model"]
# The three psychometric functions of Graf et al. (2006).
CDF_BY_SHAPE = {
    "linear": lambda x, location, spread: stats.uniform.cdf(x, location - spread / 2, spread),
    "weibull": lambda x, location, spread: stats.weibull_min.cdf(x, 1 / spread, scale=location),
    "logistic": lambda x, location, spread: stats.logistic.cdf(x, location, spread / 4),
}


class AnalysedStudy(NamedTuple):
    """The results of a study, and the data from which the expected values are computed."""

    tables: dict
    summary: dict
    trials: pd.DataFrame  # the imported log, with `is_male_response` and `error`
    trial_distances: pd.DataFrame  # `trials` with their distances, one row per trial and model
    stimulus_means: pd.DataFrame  # means of `trials` by stimulus
    mean_distances: pd.DataFrame  # stimuli × models, averaged over subjects


def compute_held_out_evidence(rule, features, is_male, seed):
    """Return the decision value of each stimulus, from `rule` trained on the other nine folds."""
    folds = StratifiedKFold(10, shuffle=True, random_state=seed)
    if rule == "svm":
        svm = SVC(kernel="linear", C=10)
        return cross_val_predict(svm, features, is_male, cv=folds, method="decision_function")
    evidence = np.empty(len(is_male))
    for train, test in folds.split(features, is_male):
        male_mean = features[train][is_male[train]].mean(axis=0)
        female_mean = features[train][~is_male[train]].mean(axis=0)
        midpoint = (male_mean + female_mean) / 2
        evidence[test] = (features[test] - midpoint) @ (male_mean - female_mean)
    return evidence


def simulate_observer(rule, observer_index, manifest, features):
    """Return the trials of an observer who applies `rule`, with noise, to 180 random stimuli."""
    rng = np.random.default_rng([observer_index, len(rule)])
    is_male = manifest.label.to_numpy() == "male"
    evidence = compute_held_out_evidence(rule, features, is_male, observer_index)
    decision_variable = evidence / evidence.std() + rng.normal(0, 0.5, len(is_male))
    rts = 0.4 + np.exp(rng.normal(-abs(decision_variable), 0.3))
    confidence_signal = abs(decision_variable) + rng.normal(0, 0.3, len(is_male))
    trials = manifest[["stimulus", "label"]].assign(
        subject=f"{rule}{observer_index}",
        response=np.where(decision_variable > 0, "male", "female"),
        rt=rts.round(4),
        confidence=1 + np.digitize(confidence_signal, [0.6, 1.2]),
    )
    return trials.sample(180, random_state=rng)


@pytest.fixture(scope="module")
def analysis(generated, tmp_path_factory):
    """Analyse five prototype and five SVM observers, each tested on 180 of 200 stimuli."""
    study = psychexp.init(tmp_path_factory.mktemp("mixed") / "study", generated.folder, seed=1)
    pixels = generated.pixels[:, ::2, ::2].reshape(200, -1).astype(float)
    features = normalize(PCA(199, svd_solver="full").fit_transform(pixels))
    trials = pd.concat(
        simulate_observer(rule, observer_index, generated.manifest, features)
        for rule, observer_index in product(["prototype", "svm"], range(5))
    )
    trials.to_csv(study / "log.csv", index=False)
    psychexp.import_logs(study, study / "log.csv")
    comparison = {"models": ["svm", "prototype"], "repeats": 10, "bootstrap": 200}
    update_settings(study / "analysis.toml", comparison=comparison | PIXELS_ONLY)
    results = psychexp.analyze(study, ["behaviour", "published", "comparison"], report=False)

    trials["is_male_response"] = trials.response == "male"
    trials["error"] = trials.response != trials.label
    distances = results.tables["distances"].merge(trials, on=["subject", "stimulus"])
    assert len(distances) == len(MODELS) * len(trials)
    measures = ["is_male_response", "error", "rt", "confidence"]
    stimulus_means = trials.groupby("stimulus")[measures].mean()
    return AnalysedStudy(
        tables=results.tables,
        summary=results.summary,
        trials=trials,
        trial_distances=distances,
        stimulus_means=stimulus_means.rename(columns={"is_male_response": "p_positive"}),
        mean_distances=distances.pivot_table(index="stimulus", columns="model", values="distance"),
    )


def assert_summarizes_groups(table, groups):
    """Assert that each row of `table` has its group's size, mean, SD and a plausible interval."""
    assert len(table) == len(groups)
    for key, group_values in groups:
        values = group_values.dropna()
        row = table.loc[key]
        expected = [len(values), values.mean(), values.std()]
        assert row[["subjects", "mean", "sd"]].tolist() == pytest.approx(expected), key
        # The interval includes variance between identities, so it is at least the by-subject one.
        if values.nunique() > 1:
            assert row.low < row["mean"] < row.high
            assert row.high - row.low > 2 * 1.9 * stats.sem(values), key


def group_misclassifications(trial_distances, keys):
    """Return whether the hyperplane contradicts each response, grouped by the columns `keys`."""
    is_misclassified = (trial_distances.distance > 0) != trial_distances.is_male_response
    return is_misclassified.groupby([trial_distances[key] for key in keys])


def test_stimulus_tables_are_means_over_subjects(analysis):
    means = analysis.stimulus_means.assign(n_trials=analysis.trials.stimulus.value_counts())
    expected_tables = {"faces": means, "published_faces": means.join(analysis.mean_distances)}
    for name, expected in expected_tables.items():
        actual = analysis.tables[name].set_index("stimulus").loc[expected.index, expected.columns]
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_error_tables_count_misclassified_stimuli(analysis):
    subject_errors = analysis.tables["published_errors_by_subject"]
    training_rows = subject_errors.query("data_set == 'subject' and measure == 'training'")
    actual = training_rows.set_index(["subject", "model"]).error
    expected = group_misclassifications(analysis.trial_distances, ["subject", "model"]).mean()
    assert actual.to_dict() == pytest.approx(expected.to_dict())

    groups = subject_errors.groupby(ERROR_KEYS).error
    summary = analysis.tables["published_errors"].set_index(ERROR_KEYS).sort_index()
    assert_summarizes_groups(summary, groups)
    np.testing.assert_allclose(summary.se, groups.sem().loc[summary.index])


def test_error_tables_have_majority_baseline(analysis):
    subject_errors = analysis.tables["published_errors_by_subject"]
    trials = analysis.trials.assign(is_male_label=analysis.trials.label == "male")
    query_by_target = {
        "is_male_label": "data_set == 'true' and measure != 'test'",
        "is_male_response": "data_set == 'subject' and measure != 'test' and model != 'human'",
    }
    for target_column, query in query_by_target.items():
        rows = subject_errors.query(query)
        p_male = trials.groupby("subject")[target_column].mean()[rows.subject]
        np.testing.assert_allclose(rows.majority_error, np.minimum(p_male, 1 - p_male))
    actual = analysis.tables["published_errors"].set_index(ERROR_KEYS).majority_error
    expected = subject_errors.groupby(ERROR_KEYS).majority_error.mean()
    np.testing.assert_allclose(actual, expected[actual.index])


def test_error_tables_have_within_subject_sd(analysis):
    subject_errors = analysis.tables["published_errors_by_subject"]
    within_sds = subject_errors.set_index([*ERROR_KEYS, "subject"]).within_sd.sort_index()
    expected = group_misclassifications(analysis.trial_distances, ["model", "subject"]).std()
    assert within_sds["subject", "training"].to_dict() == pytest.approx(expected.to_dict())

    expected = analysis.trials.groupby("subject").error.std()
    actual = within_sds["true", "cross_validated", "human"]
    assert actual.to_dict() == pytest.approx(expected.to_dict())

    is_male = analysis.trials.pivot(index="stimulus", columns="subject", values="is_male_response")
    responses = is_male.astype(float)
    for subject in responses:
        differences = responses.drop(columns=subject).sub(responses[subject], axis=0)
        disagreement = differences.abs().mean(axis=1)
        actual = within_sds["subject", "cross_validated", "human", subject]
        assert actual == pytest.approx(disagreement.std())

    # Over folds of 36 stimuli, an error rate has about the variance of a binomial proportion.
    rows = subject_errors.query("measure == 'cross_validated' and model != 'human'")
    binomial_variance = (rows.error * (1 - rows.error) / 36).mean()
    assert (rows.within_sd**2).mean() == pytest.approx(binomial_variance, rel=0.25)

    summary = analysis.tables["published_errors"].set_index(ERROR_KEYS).sort_index()
    expected = within_sds.groupby(ERROR_KEYS).agg(["mean", "sem"])
    np.testing.assert_allclose(summary[["within_sd", "within_sd_se"]], expected.loc[summary.index])


def test_rank_table_is_spearman_over_stimulus_subsamples(analysis):
    table = analysis.tables["published_ranks"].set_index(["model", "measure"])
    assert set(table.index) == set(product(MODELS, ["error", "rt", "confidence"]))
    stimulus_indices = np.tile(np.arange(200), (1000, 1))
    subsamples = np.random.default_rng(0).permuted(stimulus_indices, axis=1)[:, :180]
    for (model, measure), row in table.iterrows():
        distances = analysis.mean_distances[model].abs().to_numpy()
        means = analysis.stimulus_means[measure].round(12).to_numpy()
        distance_ranks = stats.rankdata(distances[subsamples], axis=1)
        mean_ranks = stats.rankdata(means[subsamples], axis=1)
        correlations = stats.pearsonr(distance_ranks, mean_ranks, axis=1).statistic
        # psychexp uses different subsamples, so the two agree only within their sampling error.
        assert row.r == pytest.approx(correlations.mean(), abs=0.2 * correlations.std())
        assert row.sd == pytest.approx(correlations.std(), rel=0.15)
        assert row.faces == 200


@pytest.mark.parametrize("model", MODELS)
def test_psychometric_table_has_maximum_likelihood_fits(analysis, model):
    table = analysis.tables["published_psychometric"].query("model == @model").set_index("shape")
    distances = analysis.mean_distances[model].to_numpy()
    scaled_distances = (distances - distances.min()) / np.ptp(distances)
    p_male = analysis.stimulus_means.p_positive.to_numpy()
    trial_counts = analysis.trials.groupby("stimulus").size().to_numpy()
    male_counts = np.rint(p_male * trial_counts)
    parameter_names = ["location", "spread", "lapse_low", "lapse_high"]
    bounds = [(0.01, 1), (0.02, 3), (0, 0.06), (0, 0.06)]

    def predict_p_male(parameters, shape):
        location, spread, lapse_low, lapse_high = parameters
        cdf = CDF_BY_SHAPE[shape](scaled_distances, location, spread)
        return lapse_low + (1 - lapse_low - lapse_high) * cdf

    def compute_loss(parameters, shape):
        probabilities = predict_p_male(parameters, shape).clip(1e-9, 1 - 1e-9)
        return -stats.binom.logpmf(male_counts, trial_counts, probabilities).sum()

    r2_by_shape = {}
    for shape in CDF_BY_SHAPE:
        parameters = table.loc[shape, parameter_names].to_numpy(float)
        for value, (low, high) in zip(parameters, bounds, strict=True):
            assert low <= value <= high
        reference = optimize.minimize(compute_loss, [0.5, 0.4, 0.02, 0.02], (shape,), bounds=bounds)
        assert compute_loss(parameters, shape) < reference.fun + 0.05, shape
        r2_by_shape[shape] = r2_score(p_male, predict_p_male(parameters, shape))
    assert table.variance_explained.to_dict() == pytest.approx(r2_by_shape, abs=1e-5)
    best_shape = max(r2_by_shape, key=r2_by_shape.get)
    assert table.index[table.best].tolist() == [best_shape]
    summary_r2 = analysis.summary["published"]["variance_explained"][model]
    assert summary_r2 == pytest.approx(r2_by_shape[best_shape], abs=1e-5)


def compute_prediction_scores(trials):
    """Return the scores of one subject under one model, by label subset ("" is all) and measure."""
    scores = {}
    for within in ("", "female", "male"):
        subset = trials[trials.label.str.startswith(within)]
        distances = subset.distance_held_out
        if subset.is_male_response.nunique() == 2:
            scores[within, "choice_auc"] = roc_auc_score(subset.is_male_response, distances)
        scores[within, "log_rt_r"] = stats.pearsonr(distances.abs(), np.log(subset.rt))[0]
        scores[within, "confidence_rho"] = stats.spearmanr(distances.abs(), subset.confidence)[0]
        is_model_error = (distances > 0) != (subset.label == "male")
        scores[within, "error_kappa"] = cohen_kappa_score(subset.error, is_model_error)
    return scores


def test_prediction_scores_match_scipy_and_scikit_learn(analysis):
    expected = {}
    for (subject, model), trials in analysis.trial_distances.groupby(["subject", "model"]):
        for (within, measure), score in compute_prediction_scores(trials).items():
            expected[subject, "responses", model, within, measure] = score
    keys = ["trained_on", "model", "within", "measure"]
    without_ridge = "model not in ('ridge', 'shrunk', 'group')"
    table = analysis.tables["prediction_by_subject"].query(without_ridge)
    scores = table.set_index(["subject", *keys]).value
    actual = scores[scores.index.get_level_values("trained_on") == "responses"]
    assert actual.to_dict() == pytest.approx(expected, abs=1e-4)
    means = analysis.tables["prediction"].query(without_ridge)
    assert_summarizes_groups(means.set_index(keys), scores.groupby(keys))


def fit_meta_d_prime(trials):
    """Return d′ and meta-d′, with the same relative type 1 criterion, c / d′, in both."""
    # Ratings run from 0 (confident "female") to 5 (confident "male").
    ratings = np.where(trials.is_male_response, 2 + trials.confidence, 3 - trials.confidence)
    female_counts = np.bincount(ratings[trials.label == "female"], minlength=6)
    male_counts = np.bincount(ratings[trials.label == "male"], minlength=6)
    padded_counts = np.array([female_counts, male_counts]) + 1 / 6
    p_male = padded_counts[:, 3:].sum(axis=1) / padded_counts.sum(axis=1)
    z_scores = stats.norm.ppf(p_male)
    d_prime = z_scores[1] - z_scores[0]
    criterion = -z_scores.mean()
    count_shape = (2, 2, 3)  # label, response, confidence

    def compute_loss(parameters):
        """Return the negative log-likelihood of meta-d′ and four log gaps between criteria."""
        meta_d_prime = parameters[0]
        lower_offsets, upper_offsets = np.exp(parameters[1:]).reshape(2, 2).cumsum(axis=1)
        offsets = np.r_[-np.inf, -lower_offsets[::-1], 0, upper_offsets, np.inf]
        edges = criterion * meta_d_prime / d_prime + offsets
        label_means = meta_d_prime * np.array([[-0.5], [0.5]])
        p_rating = np.diff(ndtr(edges - label_means)).reshape(count_shape)
        p_confidence = p_rating / p_rating.sum(axis=2, keepdims=True)
        return -(padded_counts.reshape(count_shape) * np.log(p_confidence)).sum()

    bounds = [(0, 5)] + [(-5, 0.7)] * 4
    fit = optimize.minimize(compute_loss, [d_prime, -1, -1, -1, -1], bounds=bounds, tol=1e-12)
    return d_prime, fit.x[0]


def test_m_ratio_is_meta_d_prime_over_d_prime(analysis):
    table = analysis.tables["metacognition"].set_index("subject")
    m_ratios = []
    for subject, trials in analysis.trials.groupby("subject"):
        d_prime, meta_d_prime = fit_meta_d_prime(trials)
        m_ratio = meta_d_prime / d_prime
        signed_confidence = trials.confidence * (2 * trials.is_male_response - 1)
        roc_area = roc_auc_score(trials.label == "male", signed_confidence)
        actual = table.loc[subject, ["roc_area", "d_prime_padded", "meta_d", "m_ratio"]].tolist()
        assert actual == pytest.approx([roc_area, d_prime, meta_d_prime, m_ratio], abs=1e-3)
        m_ratios.append(m_ratio)
    assert analysis.summary["m_ratio_median"] == pytest.approx(np.median(m_ratios), abs=1e-3)


@pytest.mark.parametrize(("true_rule", "other_rule"), [("prototype", "svm"), ("svm", "prototype")])
def test_generating_rule_fits_most_subjects_better(analysis, true_rule, other_rule):
    table = analysis.tables["comparison_by_subject"]
    rows = table[table.subject.str.startswith(true_rule)]
    assert len(rows) == 5
    assert (rows[true_rule] > rows[other_rule]).sum() >= 4


@pytest.mark.usefixtures("placeholder_figures")
def test_methods_text_reports_protocol_settings_and_trial_counts(study):
    update_settings(
        study / "protocol.toml",
        keys={"confidence": list("1234")},
        trials={"faces": 22, "practice": 6, "repeats": 3},
        envelope={"rise_ms": 210, "plateau_ms": 730, "fall_ms": 340, "blank_ms": 890},
    )
    psychexp.simulate(study, "prototype", 5)
    exclude = {"subjects": ["prototype-002"], "rt_max_s": 1.0}
    update_settings(study / "analysis.toml", seed=17, exclude=exclude)
    psychexp.analyze(study, "behaviour")
    report = (study / "results/report.html").read_text(encoding="utf-8")
    methods_text = html.unescape(" ".join(re.findall('<p class="methods">(.*?)</p>', report)))

    trials = pd.DataFrame(read_complete_trials(study)).query("phase == 'test'")
    is_slow = trials.rt > 1.0
    is_listed = ~is_slow & (trials.subject == "prototype-002")
    is_included = ~is_slow & ~is_listed
    assert len(trials) == 5 * 66
    assert is_slow.any()
    for pattern in [
        "5 simulated observers",
        "“female” and “male”",
        r"prototype \(5\)",
        "48 synthetic grey images of 256 × 256",
        "6 practice trials",
        "22 images 3 times",
        "No accuracy feedback",
        r"rose\D*210 ms\W+held\D*730 ms\D*fell\D*340 ms\D*blank\D*890 ms",
        "from 1 to 4",
        "keys were F and J, and their assignment was counterbalanced",
        (
            "“female” for (3 subjects and .* 2|2 subjects and . was assigned to “female” for 3)"
            " subjects"
        ),
        "no response deadline",
        "RT over 1.0 s",
        "d′, criterion and log β",
        "meta-d′",
        f"used {is_included.sum()} trials of 4 subjects",
        "practice, 30 trials",
        f"RT too long, {is_slow.sum()} trial",
        f"analysis.toml, {is_listed.sum()} trials of 1 subject",
        "seed 17",
    ]:
        assert re.search(rf"(?<!\d){pattern}", methods_text), (pattern, methods_text)
    for unexpected_text in ("PsychoPy", "participant", "SUSTAIN", "diffusion", "SVM", "continuum"):
        assert unexpected_text not in methods_text
