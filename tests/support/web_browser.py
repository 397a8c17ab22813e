"""A participant in a real browser, who does whatever the screen asks for."""

import contextlib
import shutil
import time
import zlib

import pytest

from support.fake_lab import PROCESS_TIMEOUT_S

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update"]
POLL_INTERVAL_MS = 40
# Keeps the latest trial where the participant can read it, without changing any request.
_OBSERVE_STEPS = """
const parseJson = Response.prototype.json;
Response.prototype.json = async function () {
  const answer = await parseJson.call(this);
  if (answer.step?.kind === "trial") window.latestTrial = { ...answer.step, bitmaps: [] };
  if (answer.step?.kind === "question") window.latestQuestion = answer.step;
  if (answer.completion) window.completion = answer.completion;
  return answer;
};
"""
_READ_SCREEN = """() => {
  const has = (selector) => document.querySelector(selector) !== null;
  const page = document.getElementById("page");
  if (!page) return { kind: "waiting" };
  const text = page.innerText;
  if (!document.getElementById("stage").hidden) {
    const controls = document.querySelector("#controls .clickable");
    return { kind: "trial", trial: window.latestTrial, has_controls: controls !== null };
  }
  if (has("form")) return { kind: "question", text, question: window.latestQuestion };
  if (has(".card")) return { kind: "card", text };
  if (has("button")) return { kind: "button", text };
  if (has(".code + [role=alert]")) return { kind: "key", text };
  return { kind: window.completion && text ? "end" : "waiting", text };
}"""


def find_chromium():
    """Return the path of Chromium, or skip the test."""
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs chromium on PATH")
    return path


@contextlib.contextmanager
def launch_chromium(**options):
    from playwright.sync_api import sync_playwright

    path = find_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS, **options)
        try:
            yield browser
        finally:
            browser.close()


def choose_input(inputs, trial_number):
    """Return one of `inputs`, as a fixed function of the trial's number."""
    return inputs[zlib.crc32(b"%d" % trial_number) % len(inputs)]


class BrowserParticipant:
    """Operates a Playwright `page`, and lists the errors that the page reports."""

    def __init__(self, page, url, has_touch=False):
        self.page = page
        self.errors = []
        self._has_touch = has_touch
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.add_init_script(_OBSERVE_STEPS)
        page.goto(url)

    def read_screen(self):
        """Return a dictionary with the screen's `kind`, and its `text` or its `trial`."""
        return self.page.evaluate(_READ_SCREEN)

    def run_until(self, is_done=lambda screen: screen["kind"] == "end"):
        """Act on each screen, and return the first for which `is_done` is true."""
        deadline_s = time.monotonic() + PROCESS_TIMEOUT_S
        while not is_done(screen := self.read_screen()):
            assert not self.errors
            assert time.monotonic() < deadline_s, screen
            self.act_on_screen(screen)
            self.page.wait_for_timeout(POLL_INTERVAL_MS)
        return screen

    def run_until_text(self, text):
        return self.run_until(lambda screen: text in screen.get("text", ""))

    def run_until_trial(self, number):
        """Answer the trials before `number`, and return as soon as that one is loaded."""
        return self.run_until(
            lambda screen: screen["kind"] == "trial" and screen["trial"]["trial_number"] >= number
        )

    def act_on_screen(self, screen):
        page = self.page
        if screen["kind"] == "button":
            self._press_element("button")
        elif screen["kind"] == "key":
            page.keyboard.press(_get_playwright_key(page.inner_text(".code").split()[-1]))
        elif screen["kind"] == "card":
            page.fill("input", "324")
            self._press_element("button")
        elif screen["kind"] == "question":
            self._answer_question(screen["question"])
        elif screen["kind"] == "trial":
            self._answer_trial(screen["trial"], screen["has_controls"])

    def _answer_question(self, question):
        keyboard = self.page.keyboard
        if question["choices"]:
            keyboard.press("Space")
        else:
            keyboard.press("ControlOrMeta+a")
            keyboard.insert_text("30")
        keyboard.press("Enter")

    def _answer_trial(self, trial, has_controls):
        """Give the inputs once. Those that come too early are repeated at the next poll."""
        number = trial["trial_number"]
        if has_controls:
            self._press_element("#controls .clickable", number)
        for name in ("response", "confidence"):
            inputs = trial["rules"][f"{name}_inputs"]
            controls = trial[f"{name}_controls"]
            if inputs and not (controls and controls["is_clickable"]):
                self.page.keyboard.press(_get_playwright_key(choose_input(inputs, number)))

    def _press_element(self, selector, trial_number=None):
        """Click or tap the first element that matches, or the one for `trial_number`."""
        centres = self.page.eval_on_selector_all(
            selector,
            """(elements) => elements.map((element, index) => {
              if (!index) element.scrollIntoView({ block: "nearest" });
              const { left, top, width, height } = element.getBoundingClientRect();
              return [left + width / 2, top + height / 2];
            })""",
        )
        if centres:
            centre = centres[0] if trial_number is None else choose_input(centres, trial_number)
            press = self.page.touchscreen.tap if self._has_touch else self.page.mouse.click
            press(*centre)


def _get_playwright_key(name):
    """Return Playwright's name for a key that the protocol or the screen calls `name`."""
    name = name.lower()
    if name in ("left", "right", "up", "down"):
        return f"Arrow{name.title()}"
    return name if len(name) == 1 else name.title()
