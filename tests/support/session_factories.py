"""Headers of small sessions that need no images."""

import numpy as np

from psychexp.experiment.enrollment import make_header
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.settings.schema import ProtocolSettings

LABELS = {f"face{index}": "ab"[index % 2] for index in range(12)}


def build_header(stimulus_count, labels=LABELS, **sections):
    """Return the header of a session without practice, whose protocol has these `sections`."""
    values = {"name": "t", "seed": 0, "categories": ["a", "b"], "text": {"instructions": "Hello"}}
    values["trials"] = {"faces": stimulus_count, "practice": 0} | sections.pop("trials", {})
    protocol = ProtocolSettings.build(values | sections, "test")
    plan = Planner(protocol, labels).plan_first_session("1", np.random.default_rng(0))
    return make_header("1", 1, 0, protocol, plan, origin="person")
