"""Chromium in a window that covers a virtual X screen, and studies whose pixels are known."""

import contextlib
import os
import shutil

import pandas as pd

from psychexp.stimuli.metadata import StimulusSetMetadata
from psychexp.stimuli.sets import write_set
from support.design_studies import create_study
from support.fake_lab import XClient
from support.web_browser import OFFLINE_FLAGS, find_chromium


def create_image_study(directory, images, **sections):
    """Return a study of two categories that alternate in the sRGB `images`, named "0", "1", …"""
    create_study(directory, "ab", **sections)
    shutil.rmtree(directory / "stimuli")
    names = [str(index) for index in range(len(images))]
    labels = ["ab"[index % 2] for index in range(len(images))]
    rows = pd.DataFrame({"stimulus": names, "label": labels, "identity": names})
    metadata = StimulusSetMetadata(encoding="srgb", colour=images.ndim == 4, synthetic=True)
    write_set(directory / "stimuli", images, rows, metadata)
    return directory


@contextlib.contextmanager
def open_headed_page(display_name, pixel_ratio=1):
    """Yield a Playwright page that covers the X screen, and an `XClient` whose keys reach it."""
    from playwright.sync_api import sync_playwright

    path = find_chromium()
    client = XClient(display_name)
    screen = client.display.screen()
    width = round(screen.width_in_pixels / pixel_ratio)
    height = round(screen.height_in_pixels / pixel_ratio)
    flags = [
        *OFFLINE_FLAGS,
        "--kiosk",
        "--window-position=0,0",
        f"--window-size={width},{height}",
        f"--force-device-scale-factor={pixel_ratio}",
    ]
    # Without a window manager, keys go to the window under the pointer.
    client.move_pointer(screen.width_in_pixels - 20, screen.height_in_pixels - 20)
    with contextlib.closing(client.display), sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            "",  # a temporary profile
            executable_path=path,
            headless=False,
            no_viewport=True,
            args=flags,
            env=os.environ | {"DISPLAY": display_name},
        )
        with contextlib.closing(context):
            yield context.pages[0], client
