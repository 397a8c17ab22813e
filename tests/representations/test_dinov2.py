"""The DINOv2 forward pass, its feature cache, and the download of its weights."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtr
from support.shared_data import load_oracle

import psychexp
from psychexp.representations import dinov2
from psychexp.representations.images import Images
from psychexp.representations.transformer import compute_tokens, gelu

pytestmark = pytest.mark.slow

FILE_CONTENT = b"some weights"


@pytest.fixture(scope="module")
def weights():
    return dinov2.load_weights()


def test_forward_pass_matches_transformers_library(weights):
    reference = load_oracle("dinov2")
    assert reference["sha256"] == dinov2.WEIGHTS.sha256
    for case in reference["cases"]:
        y, x, channel = np.mgrid[: case["size"], : case["size"], :3]
        image = np.sin(0.05 * (channel + 1) * x) * np.cos(0.08 * y + channel)
        tokens = compute_tokens(weights, image)
        assert tokens[0] == pytest.approx(case["class_token"], abs=1e-3)
        assert tokens[1:].mean(axis=0) == pytest.approx(case["mean_patch_token"], abs=1e-3)


def test_gelu_matches_exact_formula():
    x = np.linspace(-30, 30, 5001, dtype=np.float32)
    assert gelu(x) == pytest.approx(x * ndtr(x.astype(float)), abs=2e-6)


def test_embedding_depends_on_colour_and_on_edges_of_wide_image(weights):
    image = np.random.default_rng(0).integers(0, 256, (20, 70, 3), np.uint8)
    edited_image = image.copy()
    edited_image[:, :5] = 255
    reference_features = dinov2.embed_image(weights, image).whole
    for variant in (image[..., ::-1], edited_image):
        assert np.abs(dinov2.embed_image(weights, variant).whole - reference_features).max() > 0.05


def test_default_analysis_includes_dinov2(tmp_path):
    stimuli = psychexp.generate_stimuli(tmp_path / "faces", count=12)
    study = psychexp.init(tmp_path / "study", stimuli.folder, seed=0)
    psychexp.simulate(study, "prototype", 3, noise=0.2)
    trials = psychexp.analyze(study, "sustain", report=False).tables["sustain_trials"]
    p_model = trials.pivot(index=["subject", "trial"], columns="representation", values="p_model")
    assert p_model.dinov2.between(0, 1).all()
    assert not np.allclose(p_model.dinov2, p_model.pixels)


def test_embedding_is_recomputed_only_without_valid_cache_entry(tmp_path, monkeypatch):
    embedded_images = []

    def embed_image(weights, image):
        embedded_images.append(image)
        return dinov2.Embedding(image[0, :, 0].astype(np.float32), np.zeros((25, 1)))

    monkeypatch.setattr(dinov2, "load_weights", dict)
    monkeypatch.setattr(dinov2, "embed_image", embed_image)
    monkeypatch.setenv("PSYCHEXP_CACHE", str(tmp_path))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)

    def count_computed_embeddings(indices):
        embedded_images.clear()
        features = dinov2.compute_dinov2_features(
            Images(pixels[indices], np.arange(len(indices))), 0
        )
        assert (features == pixels[indices, 0]).all()
        return len(embedded_images)

    assert count_computed_embeddings([0, 1, 2, 0]) == 3
    assert count_computed_embeddings([3, 2, 1, 0]) == 1
    first_entry, second_entry, *_ = tmp_path.glob("features/*/*")
    first_entry.write_bytes(first_entry.read_bytes()[:-4] + b"oops")
    second_entry.write_bytes(b"")
    assert count_computed_embeddings([0, 1, 2, 3]) == 2
    assert count_computed_embeddings([0, 1, 2, 3]) == 0
    monkeypatch.setenv("PSYCHEXP_CACHE", str(first_entry / "below a file"))
    assert count_computed_embeddings([0, 1]) == count_computed_embeddings([0, 1]) == 2


@pytest.fixture
def hub(tmp_path):
    """A mock hub on localhost. `run_fetch` fetches a small file from it in a subprocess."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", str(len(server.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

        def log_message(self, *arguments):
            pass

    def run_fetch(**overrides):
        checksum = hashlib.sha256(FILE_CONTENT).hexdigest()
        script = f"""
from psychexp.errors import UnavailableError
from psychexp.representations.weights import HubFile
file = HubFile("lab/net", "a" * 40, "w", {len(FILE_CONTENT)}, "{checksum}")
try:
    print(file.fetch())
except UnavailableError as error:
    print(error)
"""
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "PSYCHEXP_"))
        }
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        environment |= {"HF_HOME": str(tmp_path / "hub")} | overrides
        server.requests = []
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=environment, text=True).strip()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status = 200
        server.content = FILE_CONTENT
        server.run_fetch = run_fetch
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_weights_are_cached_and_corrupt_download_is_replaced(hub):
    hub.content = FILE_CONTENT.upper()
    assert "wrong checksum" in hub.run_fetch()
    hub.content = FILE_CONTENT
    assert Path(hub.run_fetch()).read_bytes() == FILE_CONTENT
    assert Path(hub.run_fetch()).read_bytes() == FILE_CONTENT
    assert not hub.requests


def test_local_model_directory_has_priority_and_is_searched_by_checksum(hub, tmp_path):
    directory = tmp_path / "models" / "net"
    directory.mkdir(parents=True)
    (directory.parent / "w").write_bytes(FILE_CONTENT.upper())
    message = hub.run_fetch(PSYCHEXP_MODELS=str(directory.parent), HF_HUB_OFFLINE="1")
    assert "No file in" in message
    assert "set PSYCHEXP_MODELS" in message
    assert not hub.requests
    (directory / "renamed").write_bytes(FILE_CONTENT)
    assert hub.run_fetch(PSYCHEXP_MODELS=str(directory.parent)) == str(directory / "renamed")
    assert not hub.requests


def test_unavailable_hub_gets_single_request(hub):
    hub.status = 503
    assert "set PSYCHEXP_MODELS" in hub.run_fetch()
    assert sum("lab/net" in path for path in hub.requests) == 1
