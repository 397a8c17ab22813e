"""Each example design runs whole with simulated observers, whose stated effect is recovered."""

import pytest
from support.example_studies import EXAMPLE_NAMES, EXAMPLES_DIRECTORY, create_example_study
from support.fake_lab import update_settings

import psychexp

MAX_PROTOCOL_LINES = 60
SUBJECT_COUNT = 24
# By example: the phase whose results have the effect, its factors and measure, and its stated size.
STATED_EFFECTS = {
    "staircase": (None, {"orientation"}, "threshold", {"inverted"}, 0.1),
    "happy-advantage": (None, {"tone", "group", "label"}, "rt", {"light", "happy"}, -0.1),
    "real-or-generated": (None, {"exposure"}, "d_prime", {"brief"}, -0.6),
    "two-or-three": ("three", {"label"}, "rt", {"medium"}, 0.15),
    "composite": (None, {"alignment"}, "d_prime", {"misaligned"}, 1.2),
    "families": ("before", {"phase_name", "relation"}, "rating", {"after", "same family"}, 1.0),
    "reversal": (None, {"phase_name"}, "rt", {"go-female"}, 0.1),
    "valence": (None, {"orientation"}, "rating", {"inverted"}, -0.5),
}


def test_every_example_is_short_and_states_an_effect():
    assert sorted(STATED_EFFECTS) == EXAMPLE_NAMES
    for name in EXAMPLE_NAMES:
        text = (EXAMPLES_DIRECTORY / name / "protocol.toml").read_text("utf-8")
        assert len(text.splitlines()) <= MAX_PROTOCOL_LINES


@pytest.mark.slow
@pytest.mark.usefixtures("few_reliability_splits", "single_mixed_model")
@pytest.mark.parametrize("name", STATED_EFFECTS)
def test_stated_effect_is_recovered(tmp_path_factory, name):
    directory = tmp_path_factory.getbasetemp() / "examples"
    study = create_example_study(name, directory)
    rule = "exemplar" if name in ("families", "two-or-three") else "svm"
    psychexp.simulate(study, rule, subjects=SUBJECT_COUNT)
    phase_name, factors, measure, levels, size = STATED_EFFECTS[name]
    if name == "reversal":  # the mixed models of its positions take half a minute
        update_settings(study / "analysis.toml", contrasts={"factors": list(factors)})
    results = psychexp.analyze(study, "behaviour", report=False)

    contrasts = (results.phases[phase_name] if phase_name else results).tables["contrasts"]
    row = next(
        row
        for row in contrasts[contrasts.primary & (contrasts.measure == measure)].itertuples()
        if set(row.factor.split(" × ")) == factors and set(row.level.split(" × ")) == levels
    )
    assert row.p < 0.05
    assert row.low <= size <= row.high
