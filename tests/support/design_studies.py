"""Studies of any design on small images, and sessions of them without a rig."""

import numpy as np
import pandas as pd
import tomlkit

from psychexp.experiment.controller import SessionController, start_schedule
from psychexp.experiment.enrollment import make_header
from psychexp.experiment.virtual import run_without_rig
from psychexp.observers.observer import Response
from psychexp.sessions.store import MemoryStore
from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import write_set
from psychexp.workflows.study import Study
from support.fake_lab import read_complete_trials

BRIEF_ENVELOPE = {"rise_ms": 0, "plateau_ms": 300, "fall_ms": 0, "blank_ms": 100}


def create_study(directory, categories="abc", image_count=12, table=None, **sections):
    """Return a study with `image_count` noise images of each category: a0, a1 and so on."""
    names = [f"{category}{index}" for category in categories for index in range(image_count)]
    labels = np.repeat(list(categories), image_count)
    rows = pd.DataFrame({"stimulus": names, "label": labels, "identity": names})
    pixels = np.random.default_rng(0).integers(60, 200, (len(names), 16, 16), dtype=np.uint8)
    write_set(directory / "stimuli", pixels, rows, StimulusSetMetadata(synthetic=True))
    (directory / "sessions").mkdir()
    values = {"name": "test", "seed": 0, "categories": list(categories)}
    values |= {"envelope": {}, "keys": {"confidence": []}, "text": {"instructions": "{keys}"}}
    values["trials"] = {"faces": 2 * len(categories), "practice": 0}
    if table is not None:
        (directory / "table.csv").write_text(table, encoding="utf-8")
        values["trials"] = {"table": "table.csv"}
    values["envelope"] |= BRIEF_ENVELOPE
    for name, section in sections.items():
        values[name] = values.get(name, {}) | section if isinstance(section, dict) else section
    (directory / "protocol.toml").write_text(tomlkit.dumps(values), encoding="utf-8")
    return directory


def create_mixed_study(directory, block_count=1, question_count=2):
    """Return a study with consent, questions, a debriefing and a phase of each response kind."""
    trials = {"blocks": block_count}
    slider = {"slider": True, "minimum": 0, "maximum": 100}
    phases = [
        {"name": "category", "confidence": slider, "trials": trials | {"feedback": True}},
        {"name": "rating", "response": {"kind": "rating"}, "trials": trials},
        {"name": "go", "response": {"kind": "go-no-go"}, "trials": trials | {"deadline_ms": 400}},
        {
            "name": "choice",
            "response": {"kind": "choice", "device": "mouse"},
            "envelope": {"images": ["{face}", "{any}", "{any}"]},
            "trials": trials,
        },
    ]
    questions = [
        {"name": f"{when}{index}", "text": "Anything?", "when": when}
        for when in ("before", "after")
        for index in range(question_count)
    ]
    return create_study(
        directory,
        phases=phases,
        counterbalanced_phases=["rating", "go"],
        consent={"text": "Do you agree?"},
        questions=questions,
        text={"debriefing": "Thank you."},
    )


def read_outcomes(study):
    """Return what was shown and answered in the study's session, without any timing."""
    fields = ("trial", "stimulus", "label", "conditions", "response", "confidence", "name", "value")
    records = read_complete_trials(study, ("trial", "answer"))
    return [[record.get(field) for field in fields] for record in records]


class ScriptedObserver:
    """Gives the response at the index that `choose(trial)` returns."""

    def __init__(self, choose):
        self.choose = choose
        self.trials = []

    def respond(self, trial):
        self.trials.append(trial)
        return Response(self.choose(trial), 0.25, 1)


def plan_subjects(directory, subject_count):
    """Return the first plan of each of `subject_count` subjects."""
    planner = Study(directory).make_planner()
    rngs = map(np.random.default_rng, range(subject_count))
    return [planner.plan_first_session(str(index + 1), rng) for index, rng in enumerate(rngs)]


def run_session(directory, choose=lambda trial: 0):
    """Return the store of one subject's whole session, and the trials that were presented."""
    study = Study(directory)
    (plan,) = plan_subjects(directory, 1)
    store = MemoryStore(make_header("1", 1, 0, study.protocol, plan, origin="simulated"))
    controller = SessionController(store, start_schedule(store.header, study.stimuli))
    observer = ScriptedObserver(choose)
    run_without_rig(controller, observer, dict.fromkeys(study.protocol.question_names, "x"))
    return store, observer.trials
