"""Online and lab sessions whose trials come from simulated observers."""

from psychexp.files.text import compute_sha256
from psychexp.sessions.header import BrowserMetadata, RigMetadata
from psychexp.sessions.reader import read_session
from psychexp.sessions.recruitment import Registration
from psychexp.sessions.writer import SessionWriter
from psychexp.workflows.study import Study

PAGE_ID = "page-5f1c0de7"
USER_AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.7871.4"
    " Safari/537.36"
)
START_TIME = "2026-03-02T10:00:00+00:00"


def make_browser(**fields):
    """Return the metadata of a full-screen browser at 60 Hz, with `fields` replaced."""
    defaults = {
        "page_id": PAGE_ID,
        "user_agent": USER_AGENT,
        "window_px": (1920, 1080),
        "pixel_ratio": 1,
        "pixel_scale": 1,
        "is_full_screen": True,
        "refresh_hz": 60,
        "timer_step_ms": 0.1,
        "image_px": (256, 256),
    }
    return BrowserMetadata(**defaults | fields)


def get_recruitment_id(subject):
    """Return the recruitment id with which `convert_to_online` registers `subject`."""
    return f"5E{compute_sha256(subject.encode())[:22]}"


def convert_to_online(
    path, subject, trial_count=None, resumes=None, browser=None, pilot=False, **trial_fields
):
    """Replace the simulated session at `path` by a registered online one, and return its path.

    Args:
        path: A file in a study's sessions directory.
        subject: The new subject id.
        trial_count: The number of trials after which it is abandoned. By default it is finished.
        resumes: The stop reason and the next browser, by the number of the trial that is repeated.
        browser: The browser at the start.
        pilot: Whether it is a pilot, which has no recruitment id.
        **trial_fields: Values that replace those of every trial.
    """
    session = read_session(path)
    with _create_session(session, subject, pilot, browser=browser or make_browser()) as writer:
        for question in writer.header.questions:
            if question.when == "before":
                writer.append("answer", {"name": question.name, "value": "30"})
        for trial in session.trials[:trial_count]:
            resume = (resumes or {}).get(trial["trial"])
            if resume:
                _append_interruption(writer, trial, *resume)
            _append_trial(writer, trial | trial_fields | {"shown_again": bool(resume)})
        if trial_count is None:
            writer.append("end", {"how": "completed", "cut_short": None, "ended": START_TIME})
    registration = Registration(
        subject=subject,
        token_sha256=compute_sha256(f"token of {subject}".encode()),
        recruitment_id="" if pilot else get_recruitment_id(subject),
    )
    Study(path.parents[1]).get_registry(writer.header.kind).write_registration(registration)
    return writer.session.path


def convert_to_lab(path, subject, pilot=False):
    """Replace the simulated session at `path` by one that was run on a rig, and return its path."""
    session = read_session(path)
    rig = RigMetadata(refresh_hz=120, resolution_px=(1280, 1024))
    software = {"psychopy-lib": "2025.1"}
    with _create_session(session, subject, pilot, rig=rig, software=software) as writer:
        for trial in session.trials:
            _append_trial(writer, trial)
    return writer.session.path


def _create_session(session, subject, pilot, **fields):
    """Delete the file of the simulated `session`, and return a writer of a person's instead."""
    header = session.header.replace_fields(
        subject=subject, origin="person", pilot=pilot, observer=None, started=START_TIME, **fields
    )
    session.path.unlink()
    return SessionWriter.create(session.path.parent, header, sync=False)


def _append_trial(writer, trial):
    fields = {name: value for name, value in trial.items() if name not in ("seq", "type")}
    writer.append("trial", fields | {"subject": writer.header.subject})


def _append_interruption(writer, trial, reason, browser):
    cut_short = {"trial": trial["trial"], "stimulus": trial["stimulus"]}
    writer.append("end", {"how": reason, "cut_short": cut_short})
    metadata = {"started": START_TIME, "browser": browser.model_dump(mode="json")}
    writer.append("resume", {"after": reason, "cut_short": cut_short} | metadata)
