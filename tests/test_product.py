"""The documentation, the public API and the command line, tested as a user would use them."""

import doctest
import inspect
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.doc_runner import read_code_blocks, run_page
from support.fake_lab import (
    PIXELS_ONLY,
    create_virtual_rig_patches,
    update_settings,
    write_readings,
)
from support.shared_data import REPOSITORY_ROOT, require_shared_path

import psychexp
from psychexp import models
from psychexp.analysis.settings import AnalysisSettings
from psychexp.models import estimators
from psychexp.models.sustain import estimator, fitting
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.settings import RigSettings

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if read_code_blocks(page)]
# These commands need a display, a participant's session or the network. Other tests run them.
PARSE_ONLY_PATTERN = (
    r"psychexp (run|serve|check|withdraw|demo|stimuli download)|--data pilot|calibrate study($| --)"
)
FAST_COMPARISON = {"models": ["svm", "prototype"], "repeats": 5, **PIXELS_ONLY}
PUBLIC_PARAMETERS = {
    "analyze": "study only report jobs data models representations",
    "blend_stimuli": "stimuli out steps beyond pairs categories seed",
    "calibrate": "study readings verify from_row levels photometer port say",
    "categorize": "images out taus orders ablate held_out_vocabulary seed jobs",
    "check": "study press_keys screens",
    "demo": "folder",
    "download_stimuli": "name out mirror cache",
    "export_bids": "study out photos data fields say",
    "generate_stimuli": "out count seed recipe",
    "import_logs": "study files preview replace say options",
    "init": "study stimuli protocol categories seed say",
    "morph_stimuli": "study model out against faces steps categories",
    "prepare_stimuli": "photos out labels eyes finished equal_rms background say"
    " aligned size colour identity keep_luminance keep_hair",
    "recover": "study subjects studies only experience seed jobs scheduler models report"
    " representation representations",
    "rename": "session_file subject session fields say",
    "run": "study subject pilot windowed fields allow_changes ask say session",
    "serve": "study pilot host port allow_changes say stop",
    "simulate": "study observer subjects seed experience noise bias lapse representation jobs",
    "status": "study",
    "withdraw": "study subject data confirm say",
}


@pytest.fixture
def docs_directory(faces, tmp_path, monkeypatch):
    """Change to a directory that contains the input files of the documented commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)
    shutil.copytree(faces.folder, "photos")
    faces.manifest[["file", "label"]].to_csv("labels.csv", index=False)
    write_readings(tmp_path / "readings.csv")
    (tmp_path / "logs").mkdir()
    for subject in "12":
        log = {
            "participant": subject,
            "corrAns": list("zmzm"),
            "key.keys": list("zmmm"),
            "key.rt": 0.6,
            "congruency": list("ccii"),
            "alignment": list("amma"),
        }
        pd.DataFrame(log).to_csv(f"logs/{subject}.csv", index=False)
    for row in faces.manifest.head(8).itertuples():
        category_directory = tmp_path / "objects" / row.label
        category_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(faces.folder / row.file, category_directory)
    return tmp_path


def use_fast_comparison(study):
    update_settings(Path(study, "analysis.toml"), comparison=FAST_COMPARISON)


def configure_new_study(arguments):
    """Apply the fast settings to the study that an `init` command has just created."""
    if arguments[0] == "init":
        use_fast_comparison(arguments[1])


def get_fast_arguments(arguments):
    """Return the extra arguments that shorten a documented command."""
    return ["--studies", "1", "--jobs", "1"] if arguments[0] == "recover" else []


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_documented_commands_and_examples_run(page, docs_directory, faces, monkeypatch):
    shell_code = "".join(code for language, code in read_code_blocks(page) if language == "sh")
    if "stimuli prepare" in shell_code:
        monkeypatch.setenv("PSYCHEXP_MODELS", str(require_shared_path("models")))
    if "psychexp init study" not in shell_code:
        psychexp.init("study", faces.folder)
        use_fast_comparison("study")

    namespace = run_page(page, PARSE_ONLY_PATTERN, configure_new_study, get_fast_arguments)

    if page.name == "tutorial-models.md":
        assert namespace["results"].summary["verdict"]["representations"] == ["bands"]
    if page.name == "tutorial-logs.md":
        contrasts = pd.read_csv("animals/results/tables/contrasts.csv")
        d_prime_contrasts = contrasts.query("measure == 'd_prime'")
        true_effect = -0.8
        assert (d_prime_contrasts.level == "blurred").all()
        assert (d_prime_contrasts.low < true_effect).all()
        assert (d_prime_contrasts.high > true_effect).all()


def test_reference_is_up_to_date_and_lists_every_setting():
    text_by_path = runpy.run_path(str(REPOSITORY_ROOT / "docs/reference.py"))["build_pages"]()
    for path, text in text_by_path.items():
        assert path.read_text(encoding="utf-8") == text, "run: python docs/reference.py"
    settings_text = text_by_path[REPOSITORY_ROOT / "docs/reference/settings.md"]
    for settings_class in (ProtocolSettings, RigSettings, AnalysisSettings):
        schema = settings_class.model_json_schema()
        for definition in (schema, *schema.get("$defs", {}).values()):
            for name in definition.get("properties", ()):
                assert re.search(rf"\b{name}\b", settings_text), name


@pytest.mark.parametrize("name", [name for name in psychexp.__all__ if name.islower()])
@pytest.mark.usefixtures("placeholder_figures")
def test_public_function_documents_its_parameters_and_its_example_runs(name, tmp_path, monkeypatch):
    function = getattr(psychexp, name)
    docstring = inspect.getdoc(function)
    args_section = re.search(r"Args:\n(.*)Returns:\n.*Example:", docstring, re.DOTALL)[1]
    documented_parameters = re.findall(r"^    (\w+):", args_section, re.MULTILINE)
    assert documented_parameters == list(inspect.signature(function).parameters)
    if name in ("check", "demo"):
        return  # the window tests and the wheel test run these examples
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("psychexp.experiment.lab.find_spec", lambda name: None)
    replacements, module = create_virtual_rig_patches()
    for attribute, value in replacements.items():
        monkeypatch.setattr(module, attribute, value)
    (example,) = doctest.DocTestFinder().find(function, globs={})
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


def list_anchors(page):
    """Return the anchor of each heading of a Markdown page."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    for page in [
        *PAGES,
        REPOSITORY_ROOT / "CHANGELOG.md",
        *(REPOSITORY_ROOT / "docs/reference").iterdir(),
    ]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
        for relative_path, anchor in links:
            target = page.parent / relative_path if relative_path else page
            assert target.exists(), (page, relative_path)
            if anchor:
                assert anchor in list_anchors(target), (page, relative_path, anchor)


def test_graf2006_page_references_existing_functions_and_tests():
    page_text = (REPOSITORY_ROOT / "docs/graf2006.md").read_text(encoding="utf-8")
    for relative_path, function_name in re.findall(r"`(\S+\.py): (\w+)`", page_text):
        source = (REPOSITORY_ROOT / "psychexp" / relative_path).read_text(encoding="utf-8")
        assert f"def {function_name}(" in source
    test_paths = (REPOSITORY_ROOT / "tests").rglob("*.py")
    test_source = "".join(path.read_text(encoding="utf-8") for path in test_paths)
    test_names = re.findall(r"`(test_\w+)`", page_text)
    missing_tests = [name for name in test_names if f"def {name}(" not in test_source]
    assert not missing_tests


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_custom_classifier_example_selects_and_recovers_its_model(docs_directory):
    namespace = runpy.run_path(str(REPOSITORY_ROOT / "analysis/own_classifier.py"))
    assert "bayes" in namespace["results"].summary["verdict"]["best"]
    recovery = namespace["recovery"].tables["recovery"].set_index("truth")
    assert recovery.contains_truth["bayes"] >= 0.9


def test_sustain_example_recovers_its_parameters():
    namespace = runpy.run_path(str(REPOSITORY_ROOT / "analysis/sustain_recovery.py"))
    expected = namespace["true_parameters"][:4]
    assert namespace["fitted_parameters"][:4] == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("module", [estimators, estimator, fitting])
def test_model_doctests_pass(module):
    failed_count, attempted_count = doctest.testmod(module)
    assert attempted_count > 0
    assert failed_count == 0


def test_public_api_has_expected_names_and_parameters():
    function_names = [name for name in psychexp.__all__ if name != "UserError"]
    actual_parameters = {
        name: " ".join(inspect.signature(getattr(psychexp, name)).parameters)
        for name in function_names
    }
    assert actual_parameters == PUBLIC_PARAMETERS
    prefixes = ["Exemplar", "KMeans", "Logistic", "Prototype", "RVM", "SVM"]
    classifier_names = [f"{prefix}Classifier" for prefix in prefixes]
    sustain_names = ["Sustain", "SustainParameters", "SustainTask", "fit_sustain"]
    assert models.__all__ == classifier_names + sustain_names


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_help_does_not_import_numpy():
    import_log = run_python("-X", "importtime", "-m", "psychexp", "--help").stderr
    assert "numpy" not in import_log


def test_user_error_prints_one_line_and_exits_with_status_1(tmp_path):
    process = run_python("-m", "psychexp", "status", tmp_path)
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "psychexp init" in process.stderr
