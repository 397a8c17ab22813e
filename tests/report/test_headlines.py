"""The headline states the effect of a simulated study, and claims none in a null study."""

import re
import tomllib
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import tomlkit

import psychexp
from psychexp.errors import UserError
from psychexp.files.settings import get_builtin_directory

pytestmark = pytest.mark.usefixtures("few_reliability_splits", "no_mixed_models")

FAST_COMPARISON = {"representations": ["pixels"], "models": ["svm", "prototype"], "repeats": 10}
RISE = r"Accuracy rose from \d\d% in the first block to \d+% in the last"
NO_RISE = "The evidence for learning was inconclusive"
HIGH_ACCURACY = r"Mean accuracy was [6-9]\d%"
CHANCE_D_PRIME = r"Mean accuracy was \d\d%, and mean .*d′ was −?0\.[0-2]"
NO_MODEL = "No model"


class Case(NamedTuple):
    question: str
    effect_pattern: str
    null_pattern: str
    subject_count: int = 6
    observer: str = "prototype"


CASES = {
    "adaptation": Case(
        "contrast",
        "The threshold was higher for adaptor “male” than for “female”",
        "The evidence for a difference in the threshold .* was inconclusive",
    ),
    "category-learning": Case("learning", RISE, NO_RISE),
    "go-no-go": Case("description", r".* mean d′ was [1-3]\.", CHANCE_D_PRIME, 3),
    "graf2006": Case("comparison", "The choices are best explained by .*prototype", NO_MODEL, 30),
    "informative": Case("comparison", ".*prototype", NO_MODEL),
    "inversion": Case(
        "contrast",
        r"Sensitivity \(d′\) was lower for orientation “inverted” than for “upright”",
        "The evidence for a difference in sensitivity .* was inconclusive",
        16,
    ),
    "masked": Case(
        "contrast",
        "There was an effect of duration_ms on sensitivity",
        "The evidence for an effect of duration_ms .* was inconclusive",
        16,
    ),
    "matching": Case("description", HIGH_ACCURACY, CHANCE_D_PRIME, 3),
    "multi-category": Case(
        "description", HIGH_ACCURACY, r"Mean accuracy was [234]\d%, where chance is 33%", 3
    ),
    "quick": Case("comparison", ".*prototype", NO_MODEL, 30),
    "rating": Case("description", r".* was 0\.[2-9]\d+ \(95% CI 0\.", r".* \(95% CI (−|0\.000)"),
    "reverse-correlation": Case(
        "classification_image", r".* predicted [6-9]\d\.\d%", r".* \(95% interval 4\d\.\d%", 2
    ),
    "shepard": Case(
        "learning", r"[56] of 6 .* were \d\.\d for type I\b", "0 of 6 ", observer="sustain"
    ),
    "threshold": Case(
        "threshold", r"The mean threshold was 0\.[3-6]", "No threshold could be estimated", 3
    ),
    "transfer": Case("learning", RISE, NO_RISE),
}


def update_toml(path, **sections):
    document = tomlkit.parse(path.read_text())
    for name, values in sections.items():
        document[name].update(values)
    path.write_text(tomlkit.dumps(document))


def test_every_built_in_protocol_has_a_case():
    assert set(CASES) == {path.stem for path in get_builtin_directory("protocols").glob("*.toml")}


def set_effects_to_zero(protocol_path):
    """State an effect of 0, so that observers perform equally well in every condition."""
    document = tomlkit.parse(protocol_path.read_text())
    for effects_by_level in document["simulated"].values():
        for effects in effects_by_level.values():
            effects.update(dict.fromkeys(effects, 0))
    protocol_path.write_text(tomlkit.dumps(document))


@pytest.fixture
def simulate_headline(faces, tmp_path):
    """Return a function that simulates and analyses a new study of a built-in protocol."""

    def simulate_study(protocol, has_effect, seed):
        case = CASES[protocol]
        stimuli = None if protocol == "shepard" else faces.folder
        if protocol == "multi-category":
            stimuli = psychexp.generate_stimuli(
                tmp_path / f"set-{seed}", 24, recipe="families"
            ).folder
        study = psychexp.init(tmp_path / f"study-{seed}", stimuli, protocol, seed=3)
        settings_path = study / "analysis.toml"
        parts = tomllib.loads(settings_path.read_text())["parts"]
        assert ("comparison" in parts) == (case.question == "comparison")
        update_toml(
            settings_path, comparison=FAST_COMPARISON, classification_images={"permutations": 0}
        )

        observer = case.observer
        if not has_effect and case.question == "contrast":
            set_effects_to_zero(study / "protocol.toml")
        elif not has_effect:
            observer = "guess"
        psychexp.simulate(study, observer, case.subject_count, seed)
        only = {"comparison": ["comparison"], "learning": ["behaviour"]}.get(case.question)
        answer = psychexp.analyze(study, only, report=False).summary["answer"]
        assert answer["question"] == case.question
        return answer["sentence"]

    return simulate_study


@pytest.mark.slow
@pytest.mark.parametrize("protocol", CASES)
def test_headline_states_the_simulated_effect(protocol, simulate_headline):
    headline = simulate_headline(protocol, has_effect=True, seed=0)
    assert re.match(CASES[protocol].effect_pattern, headline), headline


@pytest.mark.slow
@pytest.mark.parametrize("protocol", CASES)
def test_headline_claims_no_effect_in_null_study(protocol, simulate_headline):
    # A valid test rejects in 5% of null studies, so a claim must recur in a second study to fail.
    headlines = (simulate_headline(protocol, has_effect=False, seed=seed) for seed in (0, 1))
    assert any(re.match(CASES[protocol].null_pattern, headline) for headline in headlines)


@pytest.fixture(scope="module")
def composite_study(tmp_path_factory):
    """Return an imported 2 × 2 study with a crossover interaction, and no main effect."""
    rng = np.random.default_rng(0)
    levels = [range(12), ["aligned", "misaligned"], ["congruent", "incongruent"], range(40)]
    log = pd.MultiIndex.from_product(levels, names=["subject", "alignment", "congruency", "item"])
    log = log.to_frame(index=False)
    is_easy = (log.alignment == "aligned") == (log.congruency == "congruent")
    is_correct = rng.random(len(log)) < np.where(is_easy, 0.88, 0.7)
    is_male = log["item"] % 2 == 1
    log["label"] = np.where(is_male, "male", "female")
    log["response"] = np.where(is_male == is_correct, "male", "female")
    directory = tmp_path_factory.mktemp("composite")
    log.drop(columns="item").to_csv(directory / "log.csv", index=False)
    study = psychexp.init(directory / "study", categories=["female", "male"])
    psychexp.import_logs(study, directory / "log.csv", keep=["alignment", "congruency"])
    return study


def analyze_with_settings(study, settings, report=False):
    (study / "analysis.toml").write_text(settings)
    return psychexp.analyze(study, "behaviour", report=report)


def test_no_test_is_selected_without_a_question(composite_study):
    answer = analyze_with_settings(composite_study, "").summary["answer"]
    assert answer["question"] == "description"
    assert re.match(HIGH_ACCURACY, answer["sentence"])
    assert "planned" in answer["details"][0]


def test_every_effect_of_the_named_factors_is_stated(composite_study):
    settings = '[contrasts]\nfactors = ["alignment", "congruency"]'
    assert analyze_with_settings(composite_study, settings).summary["answer"]["sentence"] == (
        "There was evidence for the alignment × congruency interaction on sensitivity (d′). The"
        " evidence for an effect of alignment and an effect of congruency on sensitivity (d′) was"
        " inconclusive."
    )


def test_untestable_first_contrast_is_not_replaced_by_the_second(composite_study):
    plans = '{ effect = "alignment", measure = "rt" }, { effect = "congruency" }'
    results = analyze_with_settings(composite_study, f"[contrasts]\nplanned = [{plans}]")
    assert (
        results.summary["answer"]["sentence"] == "The first planned contrast could not be tested."
    )


def test_unanswerable_question_is_reported(composite_study):
    results = analyze_with_settings(composite_study, '[report]\nquestion = "threshold"')
    assert "(threshold) could not be answered" in results.summary["answer"]["details"][0]


def test_reason_needs_an_excluded_subject(composite_study):
    with pytest.raises(UserError, match="reasons names 3, but subjects does not"):
        analyze_with_settings(composite_study, '[exclude]\nreasons = { 3 = "asleep" }')


@pytest.mark.slow
def test_report_leads_with_the_planned_contrast_and_exports_its_panels(composite_study):
    settings = """
    exclude = { subjects = ["3"], reasons = { 3 = "fell <b>asleep</b>" } }
    contrasts.planned = [{ effect = "congruency", at = { alignment = "aligned" }, name = "main" }]
    """
    results = analyze_with_settings(composite_study, settings, report=True)
    report = (composite_study / "results/report.html").read_text()
    first_screen = report[: report.index("<main>")]
    assert "was lower for congruency “incongruent”" in first_screen
    assert "figures/answer.pdf" in first_screen
    assert "after excluding 1 subject" in first_screen
    assert "fell &lt;b&gt;asleep&lt;/b&gt;” (1 subject)" in report
    headings = ["Participants", "Stimuli", "Apparatus", "Procedure", "Exclusions", "Analysis"]
    assert re.findall("<h3>(.*?)</h3>", report[report.index('id="methods"') :])[:6] == headings
    assert report.count("<figure>") <= 8
    assert max(len(text.split()) for text in re.findall("<p\\b.*?</p>", report)) <= 250

    panel_stem = composite_study / "results/figures/panels/answer-2"
    marks = pd.read_csv(panel_stem.with_suffix(".csv"))
    contrast = results.tables["contrasts"].query("primary and planned").iloc[0]
    assert sorted(marks.x) == pytest.approx([contrast.low, contrast.difference, contrast.high])
    width_pt = re.search(rb"MediaBox \[ ?0 0 ([\d.]+)", panel_stem.with_suffix(".pdf").read_bytes())
    assert float(width_pt[1]) / 72 * 25.4 == pytest.approx(85, abs=0.5)
