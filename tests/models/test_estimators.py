"""The public models conform to scikit-learn's estimator interface."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from psychexp import models

CLASSIFIERS = [getattr(models, name)() for name in models.__all__ if name.endswith("Classifier")]


@pytest.mark.parametrize("estimator", [*CLASSIFIERS, models.Sustain(tau=0.8)], ids=repr)
def test_every_scikit_learn_check_runs_and_passes(estimator, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # otherwise the array API check is skipped
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert "check_classifiers_train" in {result["check_name"] for result in results}
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] != "passed"
    }
    assert not failures
