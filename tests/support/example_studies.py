"""Studies from the protocols in examples/, whole or shortened."""

import re
import runpy
import tomllib

import pandas as pd
import tomlkit

import psychexp
from support.shared_data import REPOSITORY_ROOT

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
EXAMPLE_NAMES = sorted(path.parent.name for path in EXAMPLES_DIRECTORY.glob("*/protocol.toml"))
SHORT_ROW_COUNT = 4
_SHORT_ENVELOPE = {"rise_ms": 0, "plateau_ms": 100, "fall_ms": 0, "blank_ms": 50}


def create_example_study(name, directory):
    """Return a new study of the example `name`. Examples in one `directory` share their sets."""
    protocol_path = EXAMPLES_DIRECTORY / name / "protocol.toml"
    set_name = re.search(r"make_stimuli.py (\S+)", protocol_path.read_text("utf-8"))[1]
    set_directory = directory / "sets" / set_name
    if not set_directory.exists():
        script = runpy.run_path(str(EXAMPLES_DIRECTORY / "make_stimuli.py"))
        script["make_stimuli"](set_name, set_directory)
    return psychexp.init(directory / name, set_directory, protocol_path, seed=1, say=len)


def shorten_study(study):
    """Leave a few brief trials in each phase, without changing the kind of design."""
    path = study / "protocol.toml"
    values = tomllib.loads(path.read_text("utf-8"))
    values.pop("simulated", None)
    values["envelope"] |= _SHORT_ENVELOPE
    for segment in values.get("segments", ()):
        segment.update(duration_ms=50, jitter_ms=0)
    for factor in values.get("factors", ()):
        if factor.get("sets") == "duration_ms":
            factor["levels"] = dict(zip(factor["levels"], (100, 50), strict=True))
    if "schedule" in values:
        values["schedule"]["trials_per_track"] = 2
    values.setdefault("trials", {})["feedback_ms"] = 50
    for section in (values, *values.get("phases", ())):
        trials = section.get("trials", {})
        option_count = len(section.get("response", {}).get("options", ()))
        short_counts = {"faces": 2 * option_count or 4, "practice": 0, "blocks": 1, "repeats": 1}
        trials.update({key: count for key, count in short_counts.items() if key in trials})
    path.write_text(tomlkit.dumps(values), "utf-8")
    for table_path in study.glob("*.csv"):
        rows = pd.read_csv(table_path, dtype=str).sample(frac=1, random_state=0)
        phases = rows.get("phase", pd.Series("", rows.index))
        rows.groupby(phases).head(SHORT_ROW_COUNT).to_csv(table_path, index=False)
