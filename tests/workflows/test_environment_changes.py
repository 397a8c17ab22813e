"""Cache keys change with their inputs."""

import shutil
from importlib import metadata

import pandas as pd

from psychexp.files.cache import get_code_version
from psychexp.representations.spaces import Spaces
from psychexp.stimuli.sets import StimulusSet


def test_cache_key_depends_on_the_landmarks(faces, tmp_path):
    directory = shutil.copytree(faces.folder, tmp_path / "set")
    original_digest = Spaces(StimulusSet.load(directory)).digest
    landmarks = pd.read_csv(directory / "landmarks.csv")
    modified_landmarks = landmarks.assign(x5=landmarks.x5[::-1].to_numpy())
    modified_landmarks.to_csv(directory / "landmarks.csv", index=False)
    assert Spaces(StimulusSet.load(directory)).digest != original_digest


def test_cache_key_depends_on_the_scikit_learn_version(monkeypatch):
    original_key = get_code_version.__wrapped__()
    get_version = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda name: "99" if name == "scikit-learn" else get_version(name)
    )
    assert get_code_version.__wrapped__() != original_key
