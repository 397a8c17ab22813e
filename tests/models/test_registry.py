"""The registry of decision rules."""

import subprocess
import sys

from sklearn.naive_bayes import GaussianNB

from psychexp.models.registry import select_rules


def test_builtin_rules_have_families_and_a_custom_classifier_is_a_separate_family():
    expected = {
        **dict.fromkeys(["prototype", "kmeans", "exemplar"], "similarity"),
        **dict.fromkeys(["svm", "rvm", "logistic"], "boundary"),
        "sustain": "clusters",
        "bayes": "bayes",
    }
    rules = select_rules(expected, {"bayes": GaussianNB()})
    assert {rule.name: rule.family for rule in rules} == expected


def test_registry_does_not_import_scikit_learn():
    script = "import sys, psychexp.models.registry; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
