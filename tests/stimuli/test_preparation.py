"""Preparing, generating and downloading stimulus sets."""

import functools
import http.server
import shutil
import threading

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.ndimage import binary_fill_holes
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from support.shared_data import require_shared_path

import psychexp
from psychexp import UserError
from psychexp.models.space import build_pca_space
from psychexp.stimuli.sets import StimulusSet

pytestmark = pytest.mark.slow


def test_london_faces_are_equated(london):
    background_level = london.metadata.background_level
    assert london.pixels.shape == (102, 256, 256)
    assert (london.pixels[:, 0] == background_level).all()
    areas = london.manifest.area_px.astype(float)
    assert np.ptp(areas) / areas.mean() < 0.01
    for image, area in zip(london.pixels, areas, strict=True):
        is_face = binary_fill_holes(image != background_level)
        assert 0.95 * area < is_face.sum() <= area
        assert abs(image[is_face].mean() - background_level) < 0.25
        assert np.isin(image[is_face], (0, 255)).mean() < 0.01


def test_generated_faces_have_full_rank_and_overlapping_categories(generated, faces):
    space = build_pca_space(generated.pixels)
    assert generated.metadata.synthetic
    assert space.codes.shape == (200, 199)
    accuracies = cross_val_score(SVC(kernel="linear"), space.codes, generated.manifest.label)
    error_rate = 1 - accuracies.mean()
    assert 0.10 <= error_rate <= 0.20
    np.testing.assert_array_equal(faces.pixels, generated.pixels[:48])


def draw_face(gain=1.0):
    """Return sRGB with eyes at (150, 200) and (250, 200), and a cheek at half luminance."""
    luminance = np.full((480, 400), 0.3)
    luminance[240:290, 150:185] = 0.15
    for x in (150, 250):
        cv2.circle(luminance, (x, 200), 8, 0.03, -1)
    return np.rint(255 * (1.055 * (gain * luminance) ** (1 / 2.4) - 0.055)).astype(np.uint8)


@pytest.fixture
def photo_directory(tmp_path):
    """One face in four versions, whose eye positions are in eyes.csv beside the directory."""
    directory = tmp_path / "photos"
    directory.mkdir()
    Image.fromarray(draw_face()).save(directory / "plain.png")
    Image.fromarray(draw_face(0.3)).save(directory / "dark.png")
    rotated_image = Image.fromarray(np.rot90(draw_face()))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated_image.save(directory / "turned.png", exif=exif)
    tilt_affine = cv2.getRotationMatrix2D((200, 200), 15, 0.8)
    tilted_image = cv2.warpAffine(
        draw_face(), tilt_affine, (400, 480), borderMode=cv2.BORDER_REPLICATE
    )
    Image.fromarray(tilted_image).save(directory / "tilted.png")
    pupils = (np.array([[250, 200, 1], [150, 200, 1]]) @ tilt_affine.T).ravel()
    rows = [f"{name}.png,150,200,250,200" for name in ("plain", "dark", "turned")]
    rows += ["tilted," + ",".join(map(str, pupils))]
    (tmp_path / "eyes.csv").write_text("\n".join(["File,Left X,Left Y,Right X,Right Y", *rows]))
    return directory


def test_exposure_rotation_and_tilt_are_normalised_in_linear_light(photo_directory, tmp_path):
    stimuli = psychexp.prepare_stimuli(
        photo_directory, tmp_path / "set", eyes=tmp_path / "eyes.csv"
    )
    reference = stimuli.pixels[1].astype(float)
    assert stimuli.manifest.stimulus[1] == "plain"
    assert reference[160, 100] / reference[160, 156] == pytest.approx(0.5, abs=0.02)
    assert reference[105, 86] < 25
    assert reference[105, 169] < 25
    assert np.abs(stimuli.pixels - reference).mean(axis=(1, 2)).max() < 0.8


def test_equal_rms_option_equates_rms_contrast(faces, tmp_path):
    stimuli = psychexp.prepare_stimuli(faces.folder, tmp_path / "set", equal_rms=True, aligned=True)
    rms_contrasts = stimuli.pixels.std(axis=(1, 2))
    assert np.ptp(rms_contrasts) / rms_contrasts.mean() < 0.01


@pytest.mark.parametrize("encoding", ["linear", "srgb"])
def test_finished_images_keep_their_pixels(faces, tmp_path, encoding):
    stimuli = psychexp.prepare_stimuli(faces.folder, tmp_path / "set", finished=encoding)
    np.testing.assert_array_equal(stimuli.pixels, faces.pixels)
    assert (stimuli.metadata.encoding, stimuli.metadata.background_level) == (encoding, 128)
    assert stimuli.metadata.convert_to_srgb(np.array(128)) == {"linear": 188, "srgb": 128}[encoding]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("plain,a\ndark,b\nturned,a", "no row for tilted"),
        ("plain,a\ndark,b\nturned,a\ntilted,b\nPLAIN.png,b", "listed twice"),
        ("plain,=1+1\ndark,b\nturned,b\ntilted,b", "'=1\\+1' starts with"),
    ],
)
def test_invalid_labels_raise_and_write_nothing(photo_directory, tmp_path, labels, message):
    (tmp_path / "labels.csv").write_text(f"file,label\n{labels}")
    with pytest.raises(UserError, match=message):
        psychexp.prepare_stimuli(photo_directory, tmp_path / "set", tmp_path / "labels.csv")
    assert not (tmp_path / "set").exists()


def test_modified_image_fails_hash_check(faces, tmp_path):
    directory = shutil.copytree(faces.folder, tmp_path / "set")
    shutil.copy(directory / "synthetic-001.png", directory / "synthetic-002.png")
    with pytest.raises(UserError, match=r"synthetic-002\.png differs"):
        _ = StimulusSet.load(directory).pixels


def test_download_verifies_hashes_prepares_set_and_writes_credit(london, tmp_path):
    source_directory = require_shared_path("data/london")

    class Handler(http.server.SimpleHTTPRequestHandler):
        serves_wrong_file = True

        def translate_path(self, path):
            path = path.replace("/inst/neutral_front", "photos").replace("/data-raw/", "")
            if self.serves_wrong_file:
                path = path.replace("001_03", "002_03")
            return str(source_directory / path)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        download_set = functools.partial(
            psychexp.download_stimuli, "london", tmp_path / "set", url, tmp_path
        )
        with pytest.raises(UserError, match="SHA256"):
            download_set()
        Handler.serves_wrong_file = False
        stimuli = download_set()
        server.shutdown()
    assert stimuli.manifest.equals(london.manifest)
    assert "CC BY 4.0" in (stimuli.folder / "CREDIT.txt").read_text()
