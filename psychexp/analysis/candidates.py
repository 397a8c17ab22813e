"""The candidates of the model comparison: decision rules on image representations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from psychexp.analysis.settings import ATTENTION, AnalysisSettings
from psychexp.models.registry import RULES, select_rules
from psychexp.models.rule import Rule
from psychexp.representations import PIXELS


@dataclass(frozen=True)
class Candidate:
    """A decision rule on a representation. It assigns a held-out value to each stimulus."""

    model: str
    representation: str
    family: str
    fitted_parameters: int = 0  # those that are fitted to the choices, apart from the link's

    def __str__(self) -> str:
        if self.representation == PIXELS:
            return self.model
        return f"{self.model} on {self.representation}"


def get_candidate_rules(
    settings: AnalysisSettings,
    custom_models: Mapping[str, Any] | None = None,
    names: Sequence[str] = (),
) -> list[Rule]:
    """Return the rules in `names`, or by default those of the model comparison.

    The built-in SVM and K-means rules get the hyperparameter grids of `settings.published`.

    `custom_models` maps names to scikit-learn classifiers, whose rules are appended.
    """
    grids = {"svm": settings.published.c_grid, "kmeans": settings.published.k_grid}
    compared_names = [name for name in settings.comparison.models or RULES if name != ATTENTION]
    rules = []
    for rule in select_rules(names or compared_names, custom_models):
        hyperparameters = grids.get(rule.name)
        if hyperparameters and rule is RULES[rule.name]:
            rule = replace(rule, grid=tuple(sorted(set(hyperparameters))))
        rules.append(rule)
    return rules
