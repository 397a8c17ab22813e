"""Fixtures that all tests share: stimulus sets, studies, an X display and the feature cache."""

import gc
import shutil

import pytest
from hypothesis import HealthCheck, settings
from support.fake_lab import run_x_server
from support.figure_placeholders import use_placeholder_figures
from support.shared_data import require_shared_path
from support.shared_fixtures import build_shared_directory, get_run_directory

import psychexp
from psychexp.stimuli.sets import StimulusSet

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],  # it depends on the machine's load
)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # at the default, collections take 5% of the run


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    """Return a set of 48 generated faces."""
    directory = build_shared_directory(
        tmp_path_factory, "faces", lambda path: psychexp.generate_stimuli(path, count=48)
    )
    return StimulusSet.load(directory)


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """Return the default set of 200 generated faces."""
    directory = build_shared_directory(tmp_path_factory, "generated", psychexp.generate_stimuli)
    return StimulusSet.load(directory)


@pytest.fixture(scope="session")
def london(tmp_path_factory):
    """Return the prepared London photographs, or skip the test if they are unavailable."""
    data_directory = require_shared_path("data/london")

    def prepare_set(path):
        psychexp.prepare_stimuli(data_directory / "photos", path, data_directory / "labels.csv")

    return StimulusSet.load(build_shared_directory(tmp_path_factory, "london", prepare_set))


@pytest.fixture
def study(faces, tmp_path):
    """Return the path of a study without sessions, with 8 practice and 36 test trials planned."""
    return psychexp.init(tmp_path / "study", faces.folder, seed=1)


@pytest.fixture(scope="session")
def _simulated(faces, tmp_path_factory):
    """Return the path of the study that `simulated` copies. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("simulated") / "study"
    study = psychexp.init(directory, faces.folder, seed=1)
    (study / "analysis.toml").write_text(
        '[comparison]\nrepresentations = ["pixels"]\nrepeats = 5\nbootstrap = 300\n'
    )
    psychexp.simulate(study, "prototype", 8)
    return study


@pytest.fixture
def simulated(_simulated, tmp_path):
    """Return the path of a writable study with eight simulated prototype observers."""
    return shutil.copytree(_simulated, tmp_path / "simulated")


@pytest.fixture
def placeholder_figures():
    """Skip rendering the default figures, for tests that read only a report's text and tables."""
    with use_placeholder_figures():
        yield


@pytest.fixture
def few_reliability_splits(monkeypatch):
    """Estimate reliabilities from two random splits, for tests that do not read their values."""
    monkeypatch.setattr("psychexp.analysis.contrasts.reliability.MAX_SPLITS", 2)


@pytest.fixture
def single_mixed_model(monkeypatch):
    """Fit a mixed model to only the first contrast, for tests that do not read those rows."""
    monkeypatch.setattr("psychexp.analysis.contrasts.MAX_MIXED_FITS", 1)


@pytest.fixture(scope="session")
def display():
    """Yield the name of a virtual X display, or skip the test if Xvfb is not installed."""
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with run_x_server() as display_name:
        yield display_name


@pytest.fixture(scope="session", autouse=True)
def _feature_cache(tmp_path_factory):
    """Use one temporary feature cache for all xdist workers, and disable model downloads."""
    run_directory = get_run_directory(tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PSYCHEXP_CACHE", str(run_directory / "cache"))
        # A test that does not supply its models fails immediately, without a network request.
        patch.setattr("psychexp.stimuli.face_detection.networks.BASE_URL", "nowhere://")
        yield


@pytest.fixture
def no_mixed_models(monkeypatch):
    """Fit no mixed model, for tests that do not read those rows."""
    monkeypatch.setattr("psychexp.analysis.contrasts._fit_mixed_models", lambda *arguments: [])
