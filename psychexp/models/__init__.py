"""Decision rules that operate on NumPy arrays.

The scikit-learn classes load on first use, because the analysis runs without scikit-learn.
"""

from importlib import import_module
from typing import Any

_LAZY_IMPORTS = {
    "SVMClassifier": "estimators",
    "RVMClassifier": "estimators",
    "PrototypeClassifier": "estimators",
    "KMeansClassifier": "estimators",
    "ExemplarClassifier": "estimators",
    "LogisticClassifier": "estimators",
    "Sustain": "sustain.estimator",
    "SustainParameters": "sustain.equations",
    "SustainTask": "sustain.fitting",
    "fit_sustain": "sustain.fitting",
}
__all__ = sorted(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    """Import the public `name` from its module."""
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_LAZY_IMPORTS[name]}")
    return getattr(module, name)
