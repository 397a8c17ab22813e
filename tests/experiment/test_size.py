"""The size of the images on the screen."""

import re

import numpy as np
import pytest
from support.stimulus_factories import make_colour_set, make_finished_set

import psychexp
from psychexp.errors import UserError
from psychexp.experiment.image_size import compute_displayed_size
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.settings.sections import AppearanceSettings
from psychexp.rendering.settings import RigSettings
from psychexp.report.methods.paragraph import get_face_width_deg
from psychexp.sessions.header import RigMetadata

RIG_SETTINGS = RigSettings(width_cm=40, distance_cm=60)


def compute_size(stimuli, **appearance):
    return compute_displayed_size(
        AppearanceSettings(**appearance), stimuli, RIG_SETTINGS, 1600, (1600, 900)
    )


@pytest.fixture
def bars(tmp_path):
    """The median bar is half as wide as its image, on a slightly uneven background."""
    images = np.random.default_rng(0).integers(127, 130, (5, 100, 80), dtype=np.uint8)
    for index, width_px in enumerate([20, 38, 40, 44, 70]):
        left_px = index + 2
        images[index, 10:90, left_px : left_px + width_px] = 60
    return make_finished_set(tmp_path / "bars", images)


def test_image_or_face_width_can_be_set_in_degrees(bars):
    eight_degrees_px = 2 * 60 * np.tan(np.radians(4)) * 1600 / 40
    size_by_face = compute_size(bars, face_width_deg=8)
    size_by_image = compute_size(bars, width_deg=8)
    assert size_by_face.image_px[0] == pytest.approx(2 * eight_degrees_px, abs=1)
    assert size_by_image.image_px[0] == pytest.approx(eight_degrees_px, abs=0.5)
    assert size_by_face.face_width_deg == pytest.approx(8, abs=0.02)
    assert size_by_image.face_width_deg == pytest.approx(4, abs=0.02)
    reported_deg = get_face_width_deg(RigMetadata(width_deg=size_by_face.width_deg), bars)
    assert reported_deg == pytest.approx(8, abs=0.02)


@pytest.mark.parametrize("size_px", [64, 300])
def test_masked_face_width_equals_oval_width(tmp_path, size_px):
    oval_fraction = 2 * np.sqrt(0.42 * 0.76 / np.pi)
    stimuli = make_colour_set(tmp_path, size_px, 4)
    assert stimuli.face_width_fraction == pytest.approx(oval_fraction, abs=0.02)


def test_face_width_equals_image_width_without_background(tmp_path):
    images = np.random.default_rng(0).integers(20, 230, (4, 30, 40), dtype=np.uint8)
    stimuli = make_finished_set(tmp_path / "set", images)
    assert compute_size(stimuli, face_width_deg=6) == compute_size(stimuli, width_deg=6)


@pytest.mark.parametrize("setting", ["width_px", "width_deg", "face_width_deg"])
def test_error_for_oversized_image_names_largest_valid_size(bars, setting):
    with pytest.raises(UserError, match="do not fit") as error:
        compute_size(bars, **{setting: 1000 if setting == "width_px" else 40})
    limit = float(re.search(rf"Set {setting} to ([\d.]+)", str(error.value))[1])
    assert 885 < compute_size(bars, **{setting: limit}).image_px[1] <= 900


def test_new_protocol_accepts_one_uncommented_size_setting(tmp_path, faces):
    path = psychexp.init(tmp_path / "study", faces.folder, "quick") / "protocol.toml"
    default_protocol = ProtocolSettings.load(path)
    assert "face_width" not in default_protocol.model_dump_json() + repr(default_protocol)
    text = path.read_text("utf-8").replace("# face_w", "face_w")
    path.write_text(text, "utf-8")
    assert ProtocolSettings.load(path).model_dump()["appearance"]["face_width_deg"] == 5
    path.write_text(text.replace("# width_deg", "width_deg"), "utf-8")
    with pytest.raises(UserError, match="width_deg and face_width_deg each set the size"):
        ProtocolSettings.load(path)
