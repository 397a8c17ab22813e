"""Observers that are built from a rule, and the sessions that they produce."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from support.fake_lab import update_settings

import psychexp
from psychexp import parallel
from psychexp.experiment.loop import RigPresenter
from psychexp.models.registry import RULES
from psychexp.observers.experience import FeedbackLearner
from psychexp.observers.observer import DecisionNoise, DecisionStage
from psychexp.observers.simulated import RuleObserver, build_training_data
from psychexp.protocol.trial import Trial
from psychexp.representations.spaces import Spaces


@pytest.mark.slow
def test_noise_and_bias_are_recovered_from_session_files(generated, tmp_path):
    def estimate_d_prime_and_criterion(name, noise, bias):
        study = psychexp.init(tmp_path / name, generated.folder)
        psychexp.simulate(study, "prototype", 30, noise=noise, bias=bias, lapse=0)
        summary = psychexp.analyze(study, "behaviour", report=False).summary
        return np.array([summary["d_prime"]["mean"], summary["criterion"]["mean"]])

    noiseless = estimate_d_prime_and_criterion("noiseless", noise=0, bias=0)
    noisy = estimate_d_prime_and_criterion("noisy", noise=2, bias=1)
    assert noisy == pytest.approx((noiseless - [0, 1]) / np.sqrt(5), abs=0.1)


def test_seed_determines_every_byte_of_session_files(faces, tmp_path):
    def simulate_sessions(name, seed):
        study = psychexp.init(tmp_path / name, faces.folder, seed=0)
        paths = psychexp.simulate(study, KNeighborsClassifier(3), 2, seed)
        return [path.read_bytes() for path in paths]

    contents = simulate_sessions("a", seed=3)
    assert simulate_sessions("b", seed=3) == contents
    assert simulate_sessions("c", seed=4) != contents


def test_sessions_do_not_depend_on_workers(faces, tmp_path, monkeypatch):
    def simulate_sessions(name, jobs):
        study = psychexp.init(tmp_path / name, faces.folder, "masked", seed=0)
        paths = psychexp.simulate(study, "prototype", 4, jobs=jobs)
        assert sorted((study / "sessions").iterdir()) == paths
        return [path.read_bytes() for path in paths]

    contents = simulate_sessions("serial", jobs=1)
    monkeypatch.setattr(parallel, "MIN_FORKED_WORK_S", 0)
    assert simulate_sessions("parallel", jobs=2) == contents


def test_failed_simulation_adds_no_session(faces, tmp_path, monkeypatch):
    run_session = RigPresenter.run

    def fail_on_second_subject(presenter):
        if presenter.controller.header.subject == "guess-002":
            raise OSError("disk full")
        run_session(presenter)

    monkeypatch.setattr(RigPresenter, "run", fail_on_second_subject)
    study = psychexp.init(tmp_path / "study", faces.folder, seed=0)
    with pytest.raises(OSError, match="disk full"):
        psychexp.simulate(study, "guess", 2, jobs=1)
    assert not list((study / "sessions").iterdir())


@pytest.mark.parametrize("rule", ["sustain", "exemplar"])
@pytest.mark.slow
def test_observers_learn_from_feedback(faces, tmp_path, rule):
    study = psychexp.init(tmp_path / "study", faces.folder, "category-learning", seed=0)
    representations = ["pixels", "whitened", "gabor"]
    update_settings(study / "analysis.toml", comparison={"representations": representations})
    psychexp.simulate(study, rule, 6)
    results = psychexp.analyze(study, ["behaviour", "sustain"], report=False)
    assert results.summary["sustain"]["teacher"] == "feedback"
    assert not results.summary["sustain"]["pretrained"]
    curves = results.tables["sustain_learning"].pivot_table("mean", "period", "curve")
    assert (curves.loc[8] > curves.loc[1] + 0.1).all()


@pytest.mark.parametrize("confidence_level_count", [1, 3, 6])
def test_sequential_responses_equal_vectorized_responses(confidence_level_count):
    stage = DecisionStage(noise=0.8, bias=0.3, lapse=0.2)
    evidence = np.linspace(-3, 3, 200)
    noise = DecisionNoise.sample(200, np.random.default_rng(0))
    rows = {str(index): index for index in range(200)}
    observer = RuleObserver(evidence.item, rows, stage, noise, confidence_level_count)
    sequential = [observer.respond(Trial("test", 1, name, "", ())) for name in rows]
    vectorized_responses = stage.respond(evidence, np.random.default_rng(0), confidence_level_count)
    np.testing.assert_allclose(sequential, np.transpose(vectorized_responses))
    assert set(vectorized_responses.confidence) == set(range(1, confidence_level_count + 1))


@pytest.mark.parametrize(("rule", "min_correlation"), [("prototype", 0.999999), ("sustain", 0.9)])
def test_learner_trains_on_presented_stimuli_when_they_differ_from_plan(
    faces, rule, min_correlation
):
    data = build_training_data(Spaces(faces), ("female", "male"), "pixels")
    rng = np.random.default_rng(0)
    planned_indices = rng.permutation(48)
    presented_indices = np.concatenate(
        [planned_indices[:11], rng.permutation(planned_indices[11:])]
    )
    off_plan = FeedbackLearner(RULES[rule], data.space, data.labels, planned_indices, rng)
    on_plan = FeedbackLearner(RULES[rule], data.space, data.labels, presented_indices, rng)
    actual = [off_plan.observe_stimulus(index) for index in presented_indices]
    expected = [on_plan.observe_stimulus(index) for index in presented_indices]
    assert np.corrcoef(actual, expected)[0, 1] > min_correlation
