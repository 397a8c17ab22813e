"""The tables and warnings of a study that has online sessions."""

from collections.abc import Sequence

import pandas as pd

from psychexp.analysis.results import Results, TableOutput
from psychexp.sessions.online import ONLINE_ORIGIN, SessionStart, get_origin, parse_user_agent
from psychexp.sessions.table import SessionSummary

SESSIONS = TableOutput("sessions")
DISPLAYS = TableOutput("displays")


def add_online_results(summaries: Sequence[SessionSummary], results: Results) -> None:
    """Add the sessions, the displays and their counts to `results`, if any session is online."""
    online_summaries = [summary for summary in summaries if summary.online]
    if not online_summaries:
        return
    results[SESSIONS] = pd.DataFrame(map(_describe_session, summaries))
    results[DISPLAYS] = pd.DataFrame(
        _describe_display(summary, start)
        for summary in summaries
        if summary.online
        for start in summary.online.starts
    )
    unfinished_count = sum(not summary.is_finished for summary in online_summaries)
    results.summary["online"] = {
        "sessions": len(online_summaries),
        "unfinished_sessions": unfinished_count,
        "lab_sessions": len(summaries) - len(online_summaries),
    }
    if unfinished_count:
        results.problems.append(
            f"{unfinished_count} of {len(online_summaries)} online session(s) are in progress or"
            " abandoned (see sessions.csv). min_completeness in analysis.toml decides which of"
            " those subjects are included."
        )


def find_online_dropouts(
    sessions: pd.DataFrame, subjects: pd.DataFrame, min_completeness: float
) -> pd.Series:
    """Return a mask of the online `sessions` whose subject is below `min_completeness`."""
    incomplete_subjects = subjects.subject[subjects.completeness < min_completeness]
    return (sessions.origin == ONLINE_ORIGIN) & sessions.subject.isin(incomplete_subjects)


def _describe_session(summary: SessionSummary) -> dict[str, object]:
    return {
        "subject": summary.header.subject,
        "session": summary.header.session,
        "origin": get_origin(summary.header),
        "trials": summary.trial_count,
        "finished": summary.is_finished,
        "interruptions": summary.online.interruption_count if summary.online else None,
    }


def _describe_display(summary: SessionSummary, start: SessionStart) -> dict[str, object]:
    """Return a row of `DISPLAYS`, which has neither the page id nor the user-agent string."""
    browser = start.browser
    browser_name, browser_version = parse_user_agent(browser.user_agent)
    return {
        "subject": summary.header.subject,
        "session": summary.header.session,
        "resumed_after": start.stop_reason,
        "browser": browser_name,
        "version": browser_version,
        "refresh_hz": browser.refresh_hz,
        "timer_step_ms": browser.timer_step_ms,
        "full_screen": browser.is_full_screen,
        "window_width_px": browser.window_px[0],
        "window_height_px": browser.window_px[1],
        "pixel_scale": browser.pixel_scale,
        "image_width_px": browser.image_px[0] * browser.pixel_scale,
        "width_deg": browser.width_deg,
        "face_width_deg": browser.face_width_deg,
        "distance_cm": browser.distance_cm,
    }
