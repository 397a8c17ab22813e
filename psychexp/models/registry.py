"""The registry of the built-in decision rules."""

from collections.abc import Iterable, Mapping
from typing import Any

from psychexp.errors import UserError
from psychexp.formatting import format_list
from psychexp.models.classifiers import exemplar, kmeans, logistic, prototype, rvm, svm
from psychexp.models.rule import Rule, make_estimator_rule
from psychexp.models.sustain import continuous

RULES: dict[str, Rule] = {
    module.RULE.name: module.RULE
    for module in (svm, rvm, prototype, kmeans, exemplar, logistic, continuous)
}
MULTICLASS_RULE_NAMES = tuple(name for name, rule in RULES.items() if rule.compute_class_evidence)
PUBLISHED_RULE_NAMES = ("svm", "rvm", "prototype", "kmeans")  # the rules of Graf et al. (2006)


def select_rules(
    names: Iterable[str], custom_estimators: Mapping[str, Any] | None = None
) -> list[Rule]:
    """Return the built-in rules in `names`, followed by a rule for each custom estimator.

    A custom estimator replaces the built-in rule of the same name.

    `custom_estimators` maps names to estimators. Raises `UserError` for an unknown name in `names`.
    """
    custom_estimators = custom_estimators or {}
    builtin_names = [name for name in names if name not in custom_estimators]
    for name in builtin_names:
        if name not in RULES:
            raise UserError(f"There is no model {name!r}. Choose from {format_list(RULES, 20)}.")
    builtin_rules = [RULES[name] for name in builtin_names]
    custom_rules = [
        make_estimator_rule(name, estimator) for name, estimator in custom_estimators.items()
    ]
    return builtin_rules + custom_rules
