"""Sessions in headed Chromium, with pixels read from the X server and keys sent through it."""

import shutil
import subprocess
import time

import numpy as np
import pytest
from support.design_studies import create_study
from support.fake_lab import PROCESS_TIMEOUT_S, SCREEN_PX, read_complete_trials, run_x_server
from support.web_browser import BrowserParticipant
from support.web_server import enable_collection, run_server
from support.x_browser import create_image_study, open_headed_page

from psychexp.experiment.stimulus_images import create_renderer
from psychexp.workflows.study import Study

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb"),
]

PIXEL_RATIO = 1.25
IMAGE_PX = 128
MARGIN_PX = 100  # of background around the image
RISE_MS = 20_000
# From the first drawn frame, gives animation frames only when the test calls `showFrame`.
_HOLD_FRAMES = """() => {
  const requestFrame = requestAnimationFrame;
  const prototype = CanvasRenderingContext2D.prototype;
  const putImageData = prototype.putImageData;
  let latestMs;
  window.requestAnimationFrame = (callback) => requestFrame((timeMs) => {
    latestMs = timeMs;
    callback(timeMs);
  });
  prototype.putImageData = function (...parameters) {
    putImageData.apply(this, parameters);
    window.requestAnimationFrame = (callback) => {
      window.showFrame = (elapsedMs) => new Promise((resolve) => {
        requestFrame(() => resolve(callback(latestMs + elapsedMs)));
      });
    };
  };
}"""


@pytest.fixture(scope="module")
def headed_browser():
    """Yield a page and an `XClient` on an X server whose keyboard layout a test may change."""
    with run_x_server() as display_name, open_headed_page(display_name, PIXEL_RATIO) as browser:
        yield browser


def wait_for_value(read_value, is_expected):
    """Return the first result of `read_value` for which `is_expected` is true."""
    deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
    while not is_expected(value := read_value()):
        assert time.monotonic() < deadline_s, value
        time.sleep(0.03)
    return value


def crop_image(screen_pixels, expected, margin_px):
    """Return the pixels at the screen's centre, aligned with `expected`, and with a margin.

    At a fractional pixel ratio, the page knows the window's size only to within a pixel.
    """
    size_px = len(expected) + 2 * margin_px
    top_px = (len(screen_pixels) - size_px) // 2
    left_px = (screen_pixels.shape[1] - size_px) // 2
    crops = [
        screen_pixels[top_px + row :, left_px + column :][:size_px, :size_px].astype(int)
        for row in (0, -1, 1)
        for column in (0, -1, 1)
    ]
    image = slice(margin_px, size_px - margin_px)
    return min(crops, key=lambda crop: np.abs(crop[image, image] - expected).sum())


def compute_srgb_luminance(codes):
    """Return the relative luminance of `codes` above 10, by IEC 61966-2-1."""
    return ((codes / 255 + 0.055) / 1.055) ** 2.4


def test_fade_matches_python_renderer(headed_browser, tmp_path):
    page, client = headed_browser
    image = np.random.default_rng(0).integers(0, 256, (IMAGE_PX, IMAGE_PX), dtype=np.uint8)
    image[: IMAGE_PX // 2] = 140  # at contrast 0.02, this is a quarter of a code
    images = np.stack([image, image])
    images[1, -1, -1] ^= 1  # two categories cannot share one image
    envelope = {"rise_ms": RISE_MS}
    directory = create_image_study(tmp_path, images, trials={"faces": 2}, envelope=envelope)
    study = Study(enable_collection(directory))
    renderer = create_renderer(study.stimuli, study.protocol.appearance)

    with run_server(directory) as url:
        participant = BrowserParticipant(page, f"{url}?PROLIFIC_PID=a")
        page.evaluate(_HOLD_FRAMES)
        participant.run_until_trial(1)
        wait_for_value(lambda: page.evaluate("'showFrame' in window"), bool)
    (header,) = read_complete_trials(directory, ("header",))
    _, _, stimulus, *_ = header["plan"][0]
    bitmap = renderer.prepare_bitmap(images[int(stimulus)], renderer.contrasts)
    half_frame_ms = 500 / header["browser"]["refresh_hz"]

    def read_frame(contrast):
        """Show the frame with `contrast`, and return it once it and its margin are as expected."""
        elapsed_ms = RISE_MS * np.arccos(1 - 2 * contrast) / np.pi
        page.evaluate("(timeMs) => showFrame(timeMs)", elapsed_ms - half_frame_ms)
        expected = np.atleast_3d(renderer.render_frame(bitmap, contrast))

        def read_image():
            pixels = crop_image(client.read_pixels(*SCREEN_PX), expected, MARGIN_PX)
            image_pixels = pixels[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX].copy()
            pixels[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX] = 128
            return np.abs(image_pixels - expected).max(), np.unique(pixels).tolist(), image_pixels

        return wait_for_value(read_image, lambda result: result[0] <= 1 and result[1] == [128])[2]

    for contrast in (0.25, 0.7, 1):
        read_frame(contrast)
    # This frame follows a very different one, and so cannot be mistaken for its predecessor.
    luminance = compute_srgb_luminance(read_frame(0.02)[: IMAGE_PX // 2]).mean()
    background = compute_srgb_luminance(128)
    contrast = (luminance - background) / (compute_srgb_luminance(140) - background)
    assert contrast == pytest.approx(0.02, rel=0.08)
    page.evaluate("(timeMs) => showFrame(timeMs)", 2 * RISE_MS)  # clears the canvas
    wait_for_value(lambda: np.unique(client.read_pixels()).tolist(), lambda codes: codes == [128])


def tap_keycode(client, keycode):
    """Press and release the key at a physical position, whatever its character."""
    from Xlib import X
    from Xlib.ext import xtest

    for event_type in (X.KeyPress, X.KeyRelease):
        xtest.fake_input(client.display, event_type, keycode)
    client.display.sync()


@pytest.mark.skipif(not shutil.which("setxkbmap"), reason="needs setxkbmap")
def test_french_layout_stores_keys_by_their_labels(headed_browser, tmp_path):
    page, client = headed_browser
    # X keycodes. On AZERTY, M is right of N, and A is left of Q. The digits need Shift.
    keycodes = {"a": 24, "q": 38, "m": 47, "1": 10, "2": 11, "3": 12}
    keys = {"categories": ["m", "q", "a"], "counterbalance": False, "confidence": ["1", "2", "3"]}
    study = create_study(tmp_path, keys=keys, trials={"faces": 3}, envelope={"plateau_ms": 100})
    tap_keycode(client, 50)  # Shift: the XTEST keyboard's first key resets the layout
    subprocess.run(["setxkbmap", "-display", client.display.get_display_name(), "fr"], check=True)
    responses = [("a", "3"), ("m", "1"), ("q", "2")]

    with run_server(enable_collection(study)) as url:
        participant = BrowserParticipant(page, f"{url}?PROLIFIC_PID=a")
        participant.run_until(lambda screen: screen["kind"] == "key")
        for _ in keycodes:
            request = page.inner_text(".code")
            tap_keycode(client, keycodes[request[-1].lower()])
            page.get_by_text(request).wait_for(state="detached")
        participant.run_until_trial(1)
        for key, confidence_key in responses:
            prompt = wait_for_value(lambda: page.inner_text("#prompt"), lambda text: "M:" in text)
            assert prompt.index("A:") < prompt.index("Q:") < prompt.index("M:")
            tap_keycode(client, keycodes[key])
            wait_for_value(lambda: page.inner_text("#prompt"), lambda text: "sure" in text)
            tap_keycode(client, keycodes[confidence_key])
        participant.run_until_text("Thank you")

    trials = read_complete_trials(study)
    outcomes = [(trial["key"], trial["response"], trial["confidence"]) for trial in trials]
    assert outcomes == [("a", "c", 3), ("m", "a", 1), ("q", "b", 2)]
    (header,) = read_complete_trials(study, ("header",))
    assert header["browser"]["keys"]["a"] == ["a", "KeyQ"]
    assert header["browser"]["keys"]["1"] == ["&", "Digit1"]
