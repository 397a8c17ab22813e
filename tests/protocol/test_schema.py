"""The validation of protocol.toml, and the settings files that `init` writes."""

import pytest

import psychexp
from psychexp import UserError
from psychexp.analysis.settings import AnalysisSettings
from psychexp.files.settings import get_builtin_directory
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.rendering.settings import RigSettings

GRAF_PROTOCOL = ProtocolSettings.load(get_builtin_directory("protocols") / "graf2006.toml")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"keys": {"categories": ["1", "J"]}}, "keys must be distinct"),
        ({"text": {"instructions": "{os}"}}, "is not one of"),
        ({"categories": ["=1+1", "b"]}, "formula"),
        ({"trials": {"face": 3}}, "trials.face is not a known"),
        ({"segments": [{"kind": "cross"}]}, "'cross'.*'fixation'"),
        ({"segments": [{"kind": "fixation", "duration_ms": 0.5}]}, "in milliseconds"),
        ({"segments": [{"kind": "face"}] * 2}, "one face"),
        ({"schedule": {"kind": "fix"}}, "'fix'.*'fixed'"),
    ],
)
def test_invalid_setting_is_refused_with_its_cause(overrides, message):
    with pytest.raises(UserError, match=message):
        ProtocolSettings.build(GRAF_PROTOCOL.model_dump() | overrides, "protocol.toml")


@pytest.mark.parametrize("name", ["graf2006", "quick", "category-learning"])
def test_init_writes_commented_defaults(faces, tmp_path, name):
    study = psychexp.init(tmp_path / "study", faces.folder, name)
    assert ProtocolSettings.load(study / "protocol.toml").name == name
    assert "# raised cosine" in (study / "protocol.toml").read_text(encoding="utf-8")
    assert RigSettings.load(study / "rig.toml") == RigSettings()
    settings = AnalysisSettings.load(study / "analysis.toml")
    assert settings == AnalysisSettings(parts=settings.parts)  # which depend on the protocol
    with pytest.raises(UserError, match="not empty"):
        psychexp.init(study, faces.folder)
