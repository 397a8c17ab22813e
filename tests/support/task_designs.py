"""A small protocol for each kind of task, on generated faces of three families."""

import tomlkit

CATEGORIES = ["alder", "birch", "cedar"]
IMAGE_COUNT = 36

SIDE_FACTOR = {"name": "side", "sets": "rotation_deg", "levels": {"up": 0, "down": 180}}
SAMPLE_SEGMENT = {"kind": "image", "duration_ms": 200}
SAME_DIFFERENT = {"options": ["different", "same"], "answer": "{pair}"}
PAIR_FACTOR = {
    "name": "pair",
    "sets": "adaptor",
    "levels": {"different": "{any}", "same": "{face}"},
}
ARRAY_IMAGES = ["{face}", "{other}", "{other}"]

TASK_SETTINGS = {
    "three categories": {},
    "two of three categories": {"response": {"options": ["cedar", "alder"]}, "faces": 24},
    "go/no-go": {"response": {"kind": "go-no-go", "go": ["alder", "birch"]}, "deadline_ms": 1000},
    "same/different": {
        "response": SAME_DIFFERENT,
        "factors": [SIDE_FACTOR, PAIR_FACTOR],
        "segments": [SAMPLE_SEGMENT],
    },
    "match to sample": {
        "response": {"kind": "choice", "answer": "{face}"},
        "segments": [SAMPLE_SEGMENT | {"image": "{face}"}],
        "envelope": {"images": ARRAY_IMAGES},
    },
    "choice by category": {
        "response": {"kind": "choice", "answer": "{face}"},
        "envelope": {"images": ARRAY_IMAGES},
    },
    "rating": {"response": {"kind": "rating", "maximum": 9}},
    "similarity": {
        "response": {"kind": "rating", "maximum": 9},
        "envelope": {"images": ["{face}", "{any}"]},
    },
}


def write_protocol(path, task_name, repeat_count=4, **sections):
    """Write the protocol of `task_name`, with the factor `side`, and with `sections` replaced."""
    settings = dict(TASK_SETTINGS[task_name])
    trials = {"faces": settings.pop("faces", IMAGE_COUNT), "practice": 0, "repeats": repeat_count}
    if "deadline_ms" in settings:
        trials["deadline_ms"] = settings.pop("deadline_ms")
    values = {
        "name": "test",
        "seed": 0,
        "categories": CATEGORIES,
        "trials": trials,
        "keys": {"confidence": []},
        "factors": [SIDE_FACTOR],
        "text": {"instructions": "Start."},
    }
    path.write_text(tomlkit.dumps(values | settings | sections), encoding="utf-8")
