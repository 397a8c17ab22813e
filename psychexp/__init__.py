"""Categorisation studies, from photographs to a report.

Each command is a function here. They load on first use, which keeps `psychexp --help` quick.
"""

from importlib import import_module
from typing import Any

_LAZY_IMPORTS = {
    "UserError": "errors",
    "analyze": "workflows.analyze",
    "blend_stimuli": "workflows.blend",
    "calibrate": "workflows.calibrate",
    "categorize": "workflows.categorize",
    "check": "workflows.check",
    "demo": "workflows.demo",
    "download_stimuli": "workflows.stimuli",
    "export_bids": "workflows.export",
    "generate_stimuli": "workflows.stimuli",
    "import_logs": "workflows.import_logs",
    "init": "workflows.init",
    "morph_stimuli": "workflows.morph",
    "prepare_stimuli": "workflows.stimuli",
    "recover": "workflows.recover",
    "rename": "workflows.rename",
    "run": "workflows.run",
    "serve": "workflows.online.serve",
    "simulate": "workflows.simulate",
    "status": "workflows.status",
    "withdraw": "workflows.withdraw",
}
__all__ = sorted(_LAZY_IMPORTS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"psychexp has no {name!r}")
    module = import_module(f"psychexp.{_LAZY_IMPORTS[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
