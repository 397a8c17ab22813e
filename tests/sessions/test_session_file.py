"""A session file keeps its complete trials through truncation, and reports other damage."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from psychexp import UserError
from psychexp.sessions.header import Header
from psychexp.sessions.reader import DamagedSessionError, read_session
from psychexp.sessions.table import load_dataset
from psychexp.sessions.writer import SessionWriter

HEADER = Header(subject="é7", session=1, origin="person", planned_trials=4)


@pytest.fixture(scope="module")
def session_file(tmp_path_factory):
    """The path and the original bytes of a session with four trials."""
    with SessionWriter.create(tmp_path_factory.mktemp("session"), HEADER, sync=False) as writer:
        for number in range(4):
            writer.append("trial", {"trial": number, "rt": 0.5 + number, "label": 'a,"crc":"\n'})
    path = writer.session.path
    return path, path.read_bytes()


def read_trial_numbers(path):
    return [trial["trial"] for trial in read_session(path).trials]


def test_file_truncated_at_any_byte_gives_its_complete_trials(session_file):
    path, content = session_file
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        # A record that lacks only its newline is complete.
        record_count = content[: length + 1].count(b"\n")
        assert read_trial_numbers(path) == list(range(max(record_count - 1, 0)))


@given(st.lists(st.tuples(st.integers(1, 95), st.integers(0, 3)), min_size=1, max_size=5))
def test_repeated_truncation_and_resume_preserve_bytes_and_trials(session_file, truncations):
    path, content = session_file
    path.write_bytes(content)
    header_length = content.index(b"\n") + 1
    for removed_count, zero_count in truncations:
        length = max(path.stat().st_size - removed_count, header_length)
        retained_bytes = path.read_bytes()[:length]
        # Zeros stand for blocks that a power failure left unwritten, inside a record.
        if not retained_bytes.endswith(b"}"):
            retained_bytes += b"\0" * zero_count
        path.write_bytes(retained_bytes)
        previous_numbers = read_trial_numbers(path)
        with SessionWriter(read_session(path), sync=False) as writer:
            writer.append("resume", {})
            writer.append("trial", {"trial": len(previous_numbers)})
        assert path.read_bytes().startswith(retained_bytes)
        assert read_trial_numbers(path) == [*previous_numbers, len(previous_numbers)]


@settings(max_examples=400)
@given(st.data())
def test_corruption_is_never_silent(session_file, data):
    path, content = session_file
    start = data.draw(st.integers(0, len(content) - 1))
    end = start + data.draw(st.integers(0, 150))
    replacement = data.draw(st.binary(max_size=3))
    damaged_bytes = content[:start] + replacement + content[end:]
    path.write_bytes(damaged_bytes)
    with contextlib.suppress(DamagedSessionError):
        session = read_session(path)
        assert read_trial_numbers(path) == list(range(len(session.trials)))
        assert all(trial["rt"] == 0.5 + trial["trial"] for trial in session.trials)
        is_truncated = content.startswith(damaged_bytes.rstrip(b"\r\n"))
        assert len(session.trials) == 4 or is_truncated or session.truncated_line_count


@pytest.mark.parametrize("order", [(0, 1, 3, 4), (0, 2, 1, 3, 4), (0, 1, 1, 2, 3, 4), (1, 2, 3, 4)])
def test_missing_reordered_or_repeated_line_is_damage(session_file, order):
    path, content = session_file
    lines = content.splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in order))
    with pytest.raises(DamagedSessionError):
        read_session(path)


def test_zeroed_final_newline_loses_no_trial(session_file):
    path, content = session_file
    path.write_bytes(content[:-1] + b"\0")
    assert read_trial_numbers(path) == [0, 1, 2, 3]


def test_crlf_line_endings_lose_no_trial(session_file):
    path, content = session_file
    path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert read_trial_numbers(path) == [0, 1, 2, 3]


def test_format_1_is_readable():
    trials = load_dataset(Path(__file__).with_name("format-1")).trials
    assert trials[["subject", "response", "rt", "confidence"]].to_numpy().tolist() == [
        ["007", "male", 0.8, 2],
        ["007", "female", 0.6, 3],
    ]


def test_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Header, "format_version", 99)
        with SessionWriter.create(tmp_path, HEADER) as writer:
            pass
    with pytest.raises(UserError, match="newer psychexp"):
        read_session(writer.session.path)
