"""Measure the player's timing beside jsPsych's, in Chromium under Xvfb, which has no vertical sync.

python benchmarks/browser_timing.py [peer] [work] [--blocks 10] [--seed 0]

peer  RT errors and frame counts in alternating blocks, and the player's blank between trials. The
      true times are those of the X server's frame buffer, and of keys injected through XTEST.
work  The time that the player takes to draw one frame of a fade.

It needs Xvfb, Chromium and npm, which installs jsPsych in a temporary directory.
"""

import argparse
import contextlib
import mmap
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import ROOT
from playwright.sync_api import Page

sys.path.insert(0, str(ROOT / "tests"))
from support.fake_lab import XClient, read_complete_trials, run_x_server
from support.web_browser import BrowserParticipant
from support.web_server import enable_collection, run_server
from support.x_browser import create_image_study, open_headed_page

NPM_PACKAGES = [
    "jspsych@8.3.0",
    "@jspsych/plugin-image-keyboard-response@2",
    "@jspsych/plugin-preload@2",
]
SCREEN_PX = (1280, 720)
FRAME_MS = 1000 / 60  # of Chromium's frame timer, where there is no vertical sync
DURATIONS_MS = [17, 33, 50]
BLOCK_TRIAL_COUNT = 24
BLANK_MS = 500
RT_RANGE_MS = (150, 300)
MIN_TARGET_LEVEL = 200  # of every pixel of the images; the background is 128
POLL_INTERVAL_S = 0.0004
ONSET_TIMEOUT_MS = 3000
BOOTSTRAP_COUNT = 1000
WORK_BUDGET_MS = 1000 / 240
_TIME_DRAWING = """async () => {
  const { Stage } = await import("./stage.js");
  const drawSegment = Stage.prototype.drawSegment;
  window.drawTimesMs = [];
  Stage.prototype.drawSegment = function (...parameters) {
    const startMs = performance.now();
    drawSegment.apply(this, parameters);
    drawTimesMs.push(performance.now() - startMs);
  };
}"""


def get_time_ms() -> float:
    return 1000 * time.perf_counter()


class FrameBuffer:
    """Reads one pixel of the target's area from the XWD file that Xvfb draws into."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        header = struct.unpack_from(">25I", self._memory)
        header_bytes = header[0]
        row_bytes = header[12]
        colour_table_bytes = 12 * header[19]
        row = SCREEN_PX[1] // 2 - 80  # above any prompt
        column = SCREEN_PX[0] // 2
        self._offset = header_bytes + colour_table_bytes + row * row_bytes + 4 * column

    def wait_for_target(self, is_visible: bool, deadline_ms: float) -> float:
        """Return when the target's visibility became `is_visible`, or NaN after `deadline_ms`.

        The time is the midpoint of the two polls around the change.
        """
        previous_ms = get_time_ms()
        while previous_ms < deadline_ms:
            time.sleep(POLL_INTERVAL_S)
            level = self._memory[self._offset]
            time_ms = get_time_ms()
            if (level >= MIN_TARGET_LEVEL - 1) == is_visible:
                return (previous_ms + time_ms) / 2
            previous_ms = time_ms
        return np.nan


def respond_to_block(
    frame_buffer: FrameBuffer, client: XClient, rng: np.random.Generator
) -> pd.DataFrame:
    """Answer each trial of a block, and return its true times, which are NaN if it was not seen."""
    rows = []
    for rt_ms in rng.uniform(*RT_RANGE_MS, BLOCK_TRIAL_COUNT):
        onset_ms = frame_buffer.wait_for_target(True, get_time_ms() + ONSET_TIMEOUT_MS)
        offset_ms = frame_buffer.wait_for_target(False, onset_ms + ONSET_TIMEOUT_MS)
        if not np.isnan(onset_ms):
            time.sleep(max(onset_ms + rt_ms - get_time_ms(), 0) / 1000)
        key_ms = get_time_ms()
        client.send_key_event("f", True)
        time.sleep(0.03)
        client.send_key_event("f", False)
        rows.append({"onset_ms": onset_ms, "offset_ms": offset_ms, "key_ms": key_ms})
    return pd.DataFrame(rows)


def run_player_block(
    page: Page, url: str, study: Path, respond: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """Run a new participant's session, and return its true times beside the stored trials."""
    previous_paths = set(study.glob("sessions/*.jsonl"))
    participant = BrowserParticipant(page, f"{url}?PROLIFIC_PID=p{len(previous_paths)}")
    participant.run_until_text("Ready")
    page.wait_for_timeout(4000)  # until Chromium has removed its notice about full screen
    page.keyboard.press("Space")
    times = respond()
    participant.run_until()
    (path,) = set(study.glob("sessions/*.jsonl")) - previous_paths
    trials = pd.read_json(path, lines=True).query("type == 'trial'")
    return times.assign(
        rt_ms=1000 * trials.rt.to_numpy(),
        duration_ms=[float(conditions["duration_ms"]) for conditions in trials.conditions],
    )


def run_jspsych_block(
    page: Page, directory: Path, durations_ms: list[float], respond: Callable[[], pd.DataFrame]
) -> pd.DataFrame:
    """Run trials of `durations_ms`, and return their true times beside jsPsych's RTs."""
    page.goto((directory / "browser_timing.html").as_uri())
    trials = [
        {"stimulus": f"study/stimuli/{index}.png", "stimulus_duration": duration_ms}
        for index, duration_ms in enumerate(durations_ms)
    ]
    page.wait_for_timeout(500)
    page.evaluate("(values) => startTrials(...values)", [trials, BLANK_MS - np.mean(RT_RANGE_MS)])
    times = respond()
    return times.assign(rt_ms=page.evaluate("results"), duration_ms=durations_ms)


@contextlib.contextmanager
def serve_in_process(study: Path) -> Iterator[str]:
    """Yield the URL of `psychexp serve`, whose own process does not delay the polling."""
    command = [sys.executable, "-u", "-m", "psychexp", "serve", str(study), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            words = (word for line in server.stdout for word in line.split())
            url = next(word for word in words if word.startswith("http://"))
            yield url[: url.index("/", len("http://")) + 1]
        finally:
            server.terminate()


def collect_trials(directory: Path, block_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return the trials of `block_count` blocks of each runner."""
    install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(directory)]
    subprocess.run([*install, *NPM_PACKAGES], check=True)
    shutil.copy(Path(__file__).with_suffix(".html"), directory)
    study = create_image_study(
        directory / "study",
        rng.integers(MIN_TARGET_LEVEL, 240, (BLOCK_TRIAL_COUNT, 256, 256), dtype=np.uint8),
        trials={"faces": BLOCK_TRIAL_COUNT},
        envelope={"plateau_ms": 50, "blank_ms": BLANK_MS},
        factors=[{"name": "duration_ms", "sets": "duration_ms", "levels": DURATIONS_MS}],
        text={"instructions": "Ready"},
    )
    enable_collection(study, block_count)
    blocks = []
    with (
        run_x_server(SCREEN_PX, options=["-fbdir", str(directory)]) as display_name,
        serve_in_process(study) as url,
        open_headed_page(display_name) as (page, client),
    ):
        frame_buffer = FrameBuffer(directory / "Xvfb_screen0")

        def respond() -> pd.DataFrame:
            return respond_to_block(frame_buffer, client, rng)

        for block_index in range(block_count):
            player = run_player_block(page, url, study, respond)
            jspsych = run_jspsych_block(page, directory, player.duration_ms.tolist(), respond)
            blocks.append(player.assign(runner="player", block=block_index))
            blocks.append(jspsych.assign(runner="jsPsych", block=block_index))
    return pd.concat(blocks, ignore_index=True)


def compute_statistics(trials: pd.DataFrame) -> pd.Series:
    """Return each runner's statistics, and the comparisons between them."""
    errors_ms = trials.rt_error_ms.groupby(trials.runner)
    by_runner = {
        "mean RT error (ms)": errors_ms.mean(),
        "mean absolute RT error (ms)": trials.rt_error_ms.abs().groupby(trials.runner).mean(),
        "SD of the RT error (ms)": errors_ms.std(),
        "correct frame counts (%)": 100 * trials.is_count_correct.groupby(trials.runner).mean(),
    }
    statistics = {}
    for name, values in by_runner.items():
        statistics |= {f"{name}, {runner}": value for runner, value in values.items()}
        if "RT" in name:
            statistics[f"{name}, ratio"] = values["player"] / values["jsPsych"]
        else:
            statistics[f"{name}, difference"] = values["player"] - values["jsPsych"]
    return pd.Series(statistics)


def print_comparison(trials: pd.DataFrame, rng: np.random.Generator) -> None:
    """Print the statistics, with 95% intervals from a bootstrap over the pairs of blocks."""
    frame_counts = ((trials.offset_ms - trials.onset_ms) / FRAME_MS).round()
    trials = trials.assign(
        rt_error_ms=trials.rt_ms - (trials.key_ms - trials.onset_ms),
        is_count_correct=frame_counts == (trials.duration_ms / FRAME_MS).round(),
    )
    blocks = [block for _, block in trials.groupby("block")]
    samples = pd.DataFrame(
        compute_statistics(pd.concat([blocks[index] for index in indices], ignore_index=True))
        for indices in rng.integers(len(blocks), size=(BOOTSTRAP_COUNT, len(blocks)))
    )
    for name, value in compute_statistics(trials).items():
        low, high = samples[name].quantile([0.025, 0.975])
        print(f"{name}: {value:.2f} [{low:.2f}, {high:.2f}]")
    for runner, rows in trials.groupby("runner"):
        print(f"{runner}: {len(rows)} trials, {rows.onset_ms.isna().sum()} never on the screen")
    player = trials[trials.runner == "player"]
    blanks_ms = (player.groupby("block").onset_ms.shift(-1) - player.offset_ms).dropna()
    correct_count = ((blanks_ms - BLANK_MS).abs() < FRAME_MS / 2).sum()
    print(
        f"player's blank of {BLANK_MS} ms: {blanks_ms.mean():.1f} ± {blanks_ms.std():.1f} ms,"
        f" with the correct frame count in {correct_count} of {len(blanks_ms)}"
    )


def print_frame_work(directory: Path, rng: np.random.Generator) -> None:
    """Print the time of `Stage.drawSegment` in sessions of fades, for each size and colour mode."""
    with run_x_server((1280, 1280)) as display_name, open_headed_page(display_name) as (page, _):
        for size_px, is_colour in product([256, 1024], [False, True]):
            shape = (2, size_px, size_px, 3) if is_colour else (2, size_px, size_px)
            study = create_image_study(
                directory / f"work-{size_px}-{is_colour}",
                rng.integers(60, 200, shape, dtype=np.uint8),
                trials={"faces": 2},
                envelope={"rise_ms": 1500, "plateau_ms": 0, "fall_ms": 1500},
            )
            with run_server(enable_collection(study)) as url:
                participant = BrowserParticipant(page, f"{url}?PROLIFIC_PID=p")
                page.evaluate(_TIME_DRAWING)
                participant.run_until()
            assert len(read_complete_trials(study)) == 2
            times_ms = np.array(page.evaluate("drawTimesMs"))
            print(
                f"{size_px} px, {'colour' if is_colour else 'grey'}: {len(times_ms)} frames,"
                f" median {np.median(times_ms):.1f} ms, 99th percentile"
                f" {np.quantile(times_ms, 0.99):.1f} ms, first {times_ms[0]:.1f} ms,"
                f" {np.mean(times_ms < WORK_BUDGET_MS):.0%} within a frame at 240 Hz"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["peer", "work"])
    parser.add_argument("--blocks", type=int, default=10, help="the number for each runner")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as directory_name:
        if "peer" in options.jobs:
            print_comparison(collect_trials(Path(directory_name), options.blocks, rng), rng)
        if "work" in options.jobs:
            print_frame_work(Path(directory_name), rng)


if __name__ == "__main__":
    main()
