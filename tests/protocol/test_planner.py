"""The balance of stimuli, keys and identities in plans without factors."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psychexp import UserError
from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.planning.feasible_counts import find_feasible_counts
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.sections import TrialSettings

GRAF_PROTOCOL = ProtocolSettings.load(get_builtin_directory("protocols") / "graf2006.toml")


def make_labels(female_count, male_count):
    labels = ["female"] * female_count + ["male"] * male_count
    return {str(index): label for index, label in enumerate(labels)}


def build_protocol(test_count, practice_count):
    trials = TrialSettings(faces=test_count, practice=practice_count)
    return GRAF_PROTOCOL.model_copy(update={"trials": trials})


def plan_subjects(planner: Planner, subject_count):
    return [
        planner.plan_first_session(f"s{index}", np.random.default_rng(index))
        for index in range(subject_count)
    ]


def count_test_presentations(plans):
    return Counter(stimulus for plan in plans for stimulus in plan.get_stimulus_names("test"))


def test_the_papers_design_is_balanced():
    plans = plan_subjects(Planner(GRAF_PROTOCOL, make_labels(100, 100)), 55)
    for plan in plans:
        assert len({trial.stimulus for trial in plan.trials}) == 160
        assert Counter((trial.phase, trial.label) for trial in plan.trials) == {
            ("practice", "female"): 4,
            ("practice", "male"): 4,
            ("test", "female"): 76,
            ("test", "male"): 76,
        }
    assert set(count_test_presentations(plans).values()) == {41, 42}
    assert sorted(Counter(plan.keys for plan in plans).values()) == [27, 28]


@given(st.integers(2, 150), st.integers(2, 150))
def test_fitted_counts_can_always_be_planned(female_count, male_count):
    labels = make_labels(female_count, male_count)
    test_count, practice_count = find_feasible_counts(GRAF_PROTOCOL, list(labels.values()))
    planner = Planner(build_protocol(test_count, practice_count), labels)
    plan = planner.plan_first_session("1", np.random.default_rng(0))
    assert len({trial.stimulus for trial in plan.trials}) == test_count + practice_count


@given(
    st.lists(st.tuples(st.sampled_from(["female", "male", ""]), st.integers(0, 12)), max_size=60)
)
def test_fitted_counts_give_disjoint_practice_and_test_identities(images):
    images = [("female", 0), ("male", 1), ("", 2), ("", 3), *images]
    labels = {str(index): label for index, (label, _) in enumerate(images)}
    identities = {str(index): str(identity) for index, (_, identity) in enumerate(images)}
    counts = find_feasible_counts(GRAF_PROTOCOL, list(labels.values()), list(identities.values()))
    planner = Planner(build_protocol(*counts), labels, identities=identities)
    for seed in range(4):
        plan = planner.plan_first_session("1", np.random.default_rng(seed))
        test_stimuli = plan.get_stimulus_names("test")
        practice_stimuli = plan.get_stimulus_names("practice")
        assert (len(test_stimuli), len(practice_stimuli)) == counts
        test_identities = {identities[name] for name in test_stimuli}
        assert test_identities.isdisjoint(identities[name] for name in practice_stimuli)


def test_presentations_are_balanced_with_several_images_per_identity():
    labels = make_labels(100, 100)
    identities = {name: str(int(name) // 5) for name in labels}
    plans = plan_subjects(Planner(GRAF_PROTOCOL, labels, identities=identities), 55)
    counts = count_test_presentations(plans)
    assert len(counts) == 200
    assert max(counts.values()) - min(counts.values()) <= 2


def test_too_few_identities_for_practice_are_refused():
    labels = make_labels(8, 8)
    planner = Planner(build_protocol(8, 2), labels, identities=labels)
    with pytest.raises(UserError, match="2 identities cannot give 8 test faces"):
        planner.plan_first_session("1", np.random.default_rng(0))
