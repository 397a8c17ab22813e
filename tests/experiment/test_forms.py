"""Questions, and the resumption of sessions that have forms and phases."""

import shutil

import pytest
from support.design_studies import create_mixed_study, read_outcomes
from support.fake_lab import create_virtual_rig_patches

import psychexp
from psychexp.protocol.settings.forms import Question
from psychexp.sessions.reader import read_session
from psychexp.workflows.study import Study

AGE = {"type": "integer", "minimum": 18, "maximum": 99}
HAND = {"choices": ["left", "right"]}


@pytest.mark.parametrize(
    ("question_settings", "typed_text", "expected"),
    [
        (AGE, " 31 ", "31"),
        (AGE, "３１", "31"),
        (AGE, "17", None),
        (AGE, "31.5", None),
        (AGE, "", None),
        (AGE | {"required": False}, "", ""),
        ({"type": "number"}, "1,5", "1.5"),
        ({"type": "number"}, "1,500", None),
        ({"type": "number"}, "nan", None),
        (HAND, "2", "right"),
        (HAND, "LEFT", "left"),
        (HAND, "3", None),
        ({"choices": [0, 1, 2]}, "1", "1"),
        ({}, "=1+1 שלום", "=1+1 שלום"),
        ({}, "x" * 301, None),
    ],
)
def test_answer_is_checked(question_settings, typed_text, expected):
    question = Question.build({"name": "q", "text": "?"} | question_settings, "test")
    assert question.parse_answer(typed_text) == expected


def run_virtual_session(study, monkeypatch):
    replacements, module = create_virtual_rig_patches()
    monkeypatch.setattr("time.sleep", lambda duration_s: None)
    for name, replacement in replacements.items():
        monkeypatch.setattr(module, name, replacement)
    return psychexp.run(study, "1", session=1, say=len)


@pytest.mark.slow
def test_session_cut_after_any_record_resumes_to_the_same_outcomes(tmp_path, monkeypatch):
    study = create_mixed_study(tmp_path / "study")
    path = run_virtual_session(study, monkeypatch)
    expected_outcomes = read_outcomes(study)
    lines = shutil.copyfile(path, tmp_path / "whole.jsonl").read_bytes().splitlines(keepends=True)
    assert len(expected_outcomes) == 4 * 6 + 4 == len(lines) - 2
    for line_count in range(1, len(lines)):
        torn_line = lines[line_count][:25] if line_count % 2 else b""
        path.write_bytes(b"".join(lines[:line_count]) + torn_line)
        assert not read_session(path).is_finished
        run_virtual_session(study, monkeypatch)
        session = read_session(path)
        assert session.is_finished
        assert read_outcomes(study) == expected_outcomes
        if line_count < 3:  # no trial can have been shown before the last question
            assert not any(trial["shown_again"] for trial in session.trials)


def test_answers_are_participant_fields(tmp_path, monkeypatch):
    study = create_mixed_study(tmp_path / "study", question_count=1)
    run_virtual_session(study, monkeypatch)
    (header,) = Study(study).collect_sessions().headers
    assert header.participant == {"before0": "answer to before0", "after0": "answer to after0"}
