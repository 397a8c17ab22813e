"""The sessions that were run in participants' browsers, as sentences for the methods paragraph."""

from collections.abc import Iterator

import pandas as pd

from psychexp.analysis.data.blocks import SESSION_KEYS
from psychexp.analysis.data.online import DISPLAYS, SESSIONS
from psychexp.analysis.data.task_datasets import list_phase_protocols
from psychexp.analysis.data.trials import TRIALS
from psychexp.analysis.results import Results
from psychexp.formatting import join_with_conjunction
from psychexp.report.section import format_count, format_range
from psychexp.sessions.header import Header
from psychexp.sessions.online import ONLINE_ORIGIN


def describe_online_sample(results: Results) -> Iterator[str]:
    """Yield how many sessions began online and were not finished, and any pooling with others."""
    counts = results.summary.get("online")
    if not counts:
        return
    sessions = _select_online_rows(results[SESSIONS])
    sentence = (
        f"In all, {format_count(sessions.subject.nunique(), 'participant')} began"
        f" {format_count(len(sessions), 'session')} online"
    )
    if unfinished_count := counts["unfinished_sessions"]:
        sentence += f", of which {unfinished_count:,} had not been finished by this analysis"
        if empty_count := int((sessions.trials == 0).sum()):
            sentence += f" ({empty_count:,} with no trial)"
    else:
        sentence += ", and none was left unfinished"
    yield f"{sentence}."
    if lab_count := counts["lab_sessions"]:
        lab_sessions = format_count(lab_count, "lab or imported session")
        yield f"The online data were pooled with {lab_sessions}."


def describe_online_presentation(results: Results, headers: list[Header]) -> Iterator[str]:
    """Yield the displays, timing and interruptions of the online sessions that have a trial."""
    if SESSIONS not in results:
        return
    sessions = _select_online_rows(results[SESSIONS]).query("trials > 0")
    if sessions.empty:
        return
    displays = results[DISPLAYS].merge(sessions[SESSION_KEYS])
    trials = _select_online_rows(results[TRIALS])
    online_headers = [header for header in headers if header.browser]
    yield from _describe_devices(displays, online_headers)
    yield from _describe_sizes(displays)
    yield from _describe_timing(displays, trials)
    yield from _describe_interruptions(displays, trials, results)


def _select_online_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.origin == ONLINE_ORIGIN]


def _describe_devices(displays: pd.DataFrame, headers: list[Header]) -> Iterator[str]:
    """Yield the browsers, the assumed luminance and the input devices."""
    browsers = [
        "an unidentified browser"
        if rows.version.isna().all()
        else f"{name} {format_range(rows.version)}"
        for name, rows in displays.groupby("browser")
    ]
    yield (
        "Online, psychexp presented the images in a web browser on each participant's own device"
        f" ({join_with_conjunction(browsers)})."
    )
    yield (
        "These displays were not calibrated. Pixel values assumed sRGB, with noisy-bit dithering,"
        " so luminance is unknown and contrasts are nominal."
    )
    contrast_percentages = [
        100 * header.protocol.appearance.contrast for header in headers if header.protocol
    ]
    if min(contrast_percentages, default=100) < 100:
        yield (
            f"All stimuli were presented at {format_range(contrast_percentages)}% of their"
            " original contrast."
        )
    if any(protocol.response.device == "mouse" for protocol in list_phase_protocols(headers)):
        yield "On a touch screen, a touch counted as a click."


def _describe_sizes(displays: pd.DataFrame) -> Iterator[str]:
    """Yield the sizes of the windows and images, and any estimate of the visual angle."""
    sentence = (
        f"The browser's window was {format_range(displays.window_width_px)} device pixels wide,"
        f" and the images {format_range(displays.image_width_px)}"
    )
    if (displays.pixel_scale > 1).any():
        scales = format_range(displays.pixel_scale)
        sentence += f", with {scales} device pixels across each pixel of the stimuli"
    yield f"{sentence}."
    session_count = _count_sessions(displays)
    if windowed_count := _count_sessions(displays[~displays.full_screen]):
        yield (
            f"It did not always fill the screen in {windowed_count:,} of"
            f" {format_count(session_count, 'session')}."
        )
    measured_displays = displays.dropna(subset=["width_deg", "distance_cm"])
    if measured_displays.empty:
        yield "Physical size and viewing distance were not measured."
        return
    sentence = "Participants matched a rectangle to the size of a bank card"
    measured_count = _count_sessions(measured_displays)
    if measured_count < session_count:
        sentence += f" in {measured_count:,} of {format_count(session_count, 'session')}"
    sentence += (
        f". At the viewing distance of {format_range(measured_displays.distance_cm)} cm, which was"
        " instructed and not measured, that gives images"
        f" {format_range(measured_displays.width_deg, '.1f')}° wide"
    )
    if measured_displays.face_width_deg.notna().all():
        face_widths_deg = format_range(measured_displays.face_width_deg, ".1f")
        sentence += f" and a median face of {face_widths_deg}°"
    yield f"{sentence}."


def _count_sessions(displays: pd.DataFrame) -> int:
    return len(displays.drop_duplicates(SESSION_KEYS))


def _describe_timing(displays: pd.DataFrame, trials: pd.DataFrame) -> Iterator[str]:
    """Yield what the browsers' timestamps show, and what they cannot show."""
    yield (
        f"The browsers rendered frames at {format_range(displays.refresh_hz, '.1f')} Hz. Onsets"
        " and durations on the screen were not verified."
    )
    drop_counts = trials.dropped_frames.dropna()
    if len(drop_counts):
        yield (
            f"The timestamps of animation frames showed a dropped frame on"
            f" {(drop_counts > 0).sum():,} of {format_count(len(drop_counts), 'trial')}, and may"
            " have missed others."
        )
    yield (
        "In the browser, RT was measured from the time at which the first frame had been rendered"
        " to the timestamp of the input event, and so includes the unknown latencies of the"
        " display and the input device."
    )


def _describe_interruptions(
    displays: pd.DataFrame, trials: pd.DataFrame, results: Results
) -> Iterator[str]:
    """Yield the number of interruptions by reason, and the treatment of the repeated trials."""
    resumes = displays[displays.resumed_after != ""]
    if resumes.empty:
        yield "No online session was resumed after an interruption."
        return
    reason_counts = resumes.resumed_after.value_counts().sort_index()
    reasons = "; ".join(f"{reason}, {count:,}" for reason, count in reason_counts.items())
    yield (
        f"Participants resumed after {format_count(len(resumes), 'interruption')} in"
        f" {format_count(_count_sessions(resumes), 'online session')} ({reasons})."
    )
    is_excluded = results.summary["settings"]["exclude"]["shown_again"]
    treatment = "excluded" if is_excluded else "treated like any other"
    yield (
        f"A trial whose presentation had begun was shown again, and {treatment}"
        f" ({format_count(int(trials.shown_again.sum()), 'trial')})."
    )
