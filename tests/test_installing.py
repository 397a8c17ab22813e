"""Installation on each platform, with the lowest dependency versions, from a wheel and from git."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support.fake_lab import update_settings
from support.shared_data import REPOSITORY_ROOT
from support.web_browser import BrowserParticipant, launch_chromium

pytestmark = pytest.mark.slow

LATEST_PYTHON = "3.15"
LAB_PYTHON = "3.11"
INTEL_MAC_PYTHON = "3.13"
INTEL_MAC = "x86_64-apple-darwin"
PLATFORMS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-manylinux_2_28", INTEL_MAC]
# As sitecustomize.py, this makes any connection or DNS lookup exit the process.
BLOCK_NETWORK_SCRIPT = """
import sys

def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"Unexpected network access: {event}")

sys.addaudithook(reject_network_access)
"""
SMALL_STUDY_SCRIPT = """
import importlib, pkgutil, psychexp

for module in pkgutil.walk_packages(psychexp.__path__, "psychexp."):
    if module.name != "psychexp.__main__":
        importlib.import_module(module.name)
psychexp.generate_stimuli("faces", 32)
psychexp.init("study", "faces", "inversion")
psychexp.simulate("study", "svm", 4)
psychexp.export_bids("study", "bids")
psychexp.import_logs("reimported", "bids")
results = psychexp.analyze("study", "behaviour")
assert "mixed" in set(results.tables["contrasts"].method), results.omitted
"""


@pytest.fixture
def environment_directory():
    """Yield a path for a virtual environment, to which uv can hard-link from its cache.

    `tmp_path` may be on a tmpfs, where uv would have to copy every file.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        yield Path(directory, "env")


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its standard output."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_uv(*arguments, **options):
    return run_command(sys.executable, "-m", "uv", *arguments, **options)


def create_environment(directory, python_version, *install_arguments):
    """Create a virtual environment, install into it, and return its directory of executables."""
    run_uv("venv", "--no-project", "--python", python_version, directory, cwd=directory.parent)
    run_uv("pip", "install", "--python", directory, *install_arguments, cwd=directory.parent)
    return directory / ("Scripts" if os.name == "nt" else "bin")


def copy_compilation_caches(source_directory, target_directory):
    """Copy the cached kernels of the subpackages that both directories have.

    Numba ignores a cached kernel whose source file has another hash, and compiles it again.
    """
    for cache_directory in source_directory.glob("**/__pycache__"):
        target = target_directory / cache_directory.relative_to(source_directory)
        if target.parent.exists():
            with suppress(shutil.Error):  # another process renamed a temporary file
                shutil.copytree(cache_directory, target, dirs_exist_ok=True)


def read_package_files(directory):
    """Return the content of each file in `directory` by relative path, except for bytecode."""
    paths = (path for path in directory.rglob("*.*") if "__pycache__" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def assert_dependencies_have_wheels(platform, python_version, extra):
    """Resolve the dependencies as pip would, then assert that each pinned version has a wheel."""
    target = ["--python-platform", platform, "--python-version", python_version, "--no-header"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"}
    project = REPOSITORY_ROOT / "pyproject.toml"
    pins = run_uv("pip", "compile", project, "--extra", extra, *target, env=environment)
    assert ("psychopy-lib==" in pins) == (extra == "lab")
    # The first resolution has cached the index pages and the metadata of these versions.
    wheel_options = ["--only-binary", ":all:", "--offline"]
    run_uv("pip", "compile", "-", *wheel_options, *target, env=environment, input=pins)


def test_resolved_dependencies_have_wheels_on_every_platform():
    cases = [(platform, LAB_PYTHON, "lab") for platform in PLATFORMS]
    for platform in PLATFORMS:
        python_version = INTEL_MAC_PYTHON if platform == INTEL_MAC else LATEST_PYTHON
        cases.append((platform, python_version, "cluster"))
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(assert_dependencies_have_wheels, *case) for case in cases]
        for future in futures:
            future.result()


def test_lowest_dependency_versions_run_a_small_study(environment_directory, tmp_path, monkeypatch):
    # Otherwise this Numba would overwrite the cached kernels of the window tests' version.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    install_arguments = ["--resolution", "lowest-direct", "-e", REPOSITORY_ROOT]
    bin_directory = create_environment(environment_directory, LAB_PYTHON, *install_arguments)
    assert "numpy==2.0.0" in run_uv("pip", "freeze", "--python", bin_directory.parent)
    run_command(bin_directory / "python", "-c", SMALL_STUDY_SCRIPT, cwd=tmp_path)
    executable = bin_directory / "psychexp"
    output = run_command(executable, "analyze", "reimported", "--no-report", cwd=tmp_path)
    assert "4 subject(s)" in output


def create_offline_variables(directory):
    """Return environment variables with no display, no network and an empty cache."""
    hook_directory = directory / "network-hook"
    hook_directory.mkdir()
    (hook_directory / "sitecustomize.py").write_text(BLOCK_NETWORK_SCRIPT)
    variables = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    variables["PSYCHEXP_CACHE"] = str(directory / "cache")
    variables["PYTHONPATH"] = str(hook_directory)
    return variables


def is_clean_git_checkout():
    return (REPOSITORY_ROOT / ".git").exists() and not run_command(
        "git", "status", "--porcelain", cwd=REPOSITORY_ROOT
    )


def run_first_trial_in_browser(executable, study, variables):
    """Pilot `study` through the command, and return what that prints after Ctrl+C."""
    command = [executable, "serve", study, "--pilot", "--port", "0"]
    options = {"cwd": study, "env": variables, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            with launch_chromium() as browser:
                BrowserParticipant(browser.new_page(), url).run_until_trial(2)
        finally:
            server.send_signal(signal.SIGINT)
        return server.stdout.read()


@pytest.mark.browser
def test_demo_and_server_run_offline_from_a_wheel_that_equals_the_git_install(
    environment_directory, tmp_path
):
    run_uv("build", REPOSITORY_ROOT, "--out-dir", tmp_path)
    bin_directory = create_environment(
        environment_directory, LATEST_PYTHON, *tmp_path.glob("*.whl")
    )
    (wheel_package,) = environment_directory.glob("[Ll]ib/**/site-packages/psychexp")
    copy_compilation_caches(REPOSITORY_ROOT / "psychexp", wheel_package)
    variables = create_offline_variables(tmp_path)
    output = run_command(bin_directory / "psychexp", "demo", cwd=tmp_path, env=variables)
    assert re.search(r"simulated.*55 subject.*best explained by.*prototype", output, re.DOTALL)
    assert (tmp_path / "demo-study/results/report.html").exists()
    assert "dinov2" not in output.lower()

    # The example reanalyses the same study, and reads only the number of subjects.
    update_settings(tmp_path / "demo-study/analysis.toml", parts=["behaviour"])
    script = "import doctest, psychexp; doctest.run_docstring_examples(psychexp.demo, {})"
    failures = run_command(bin_directory / "python", "-c", script, cwd=tmp_path, env=variables)
    assert not failures

    study = tmp_path / "demo-study"
    output = run_first_trial_in_browser(bin_directory / "psychexp", study, variables)
    assert "--data pilot" in output
    (session_path,) = study.glob("sessions/pilot-*")
    assert '"type":"trial"' in session_path.read_text("utf-8")

    # The git install has the same files as the wheel, so it is not run.
    if is_clean_git_checkout():
        run_uv(
            "pip",
            "install",
            "--no-deps",
            "--target",
            tmp_path / "git",
            f"git+{REPOSITORY_ROOT.as_uri()}",
        )
        assert read_package_files(tmp_path / "git/psychexp") == read_package_files(wheel_package)

    # Without PsychoPy, `run` suggests an install command, whose requirement must resolve.
    command = [bin_directory / "psychexp", "run", "demo-study", "--subject", "1"]
    error_message = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    (requirement,) = re.findall(r'uv pip install --python lab-env "(.*)"', error_message)
    pins = run_uv("pip", "compile", "-", "--python-version", LAB_PYTHON, input=requirement)
    assert "psychopy-lib==" in pins
