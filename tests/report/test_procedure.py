"""The procedure in the methods paragraph."""

import pytest

from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.report.methods.procedure import describe_procedure
from psychexp.sessions.header import Header


def make_header(subject="a", session_number=1, keys=None, **trials):
    fields = {"name": "p", "seed": 0, "categories": ("cat", "dog"), "text": {"instructions": "Go"}}
    return Header(
        subject=subject,
        session=session_number,
        origin="person",
        planned_trials=1,
        keys=("f", "j"),
        protocol=ProtocolSettings(**fields, keys=keys or {}, trials=trials),
    )


@pytest.mark.parametrize(
    ("settings", "expected", "unexpected"),
    [
        ({"deadline_ms": 2500}, "deadline was 2500 ms from the image's onset", "If no response"),
        ({"deadline_ms": 3500}, "If no response had been made", "no response deadline"),
        (
            {"blocks": 3, "faces": 20},
            "3 blocks, each of which presented the same 20 images",
            "no breaks",
        ),
        ({"break_every": 40}, "breaks were given after every 40 test trials", "blocks"),
        ({"break_every": 152}, "no breaks", "after every"),
        ({"sessions": 2}, "design specified 2 sessions", "were recorded"),
        ({"feedback": True, "feedback_ms": 450}, "feedback for 450 ms", "No accuracy feedback"),
        ({"practice": 0}, "no practice", "practice trial"),
        ({"keys": {"counterbalance": False, "confidence": []}}, "the same for all", "Confidence"),
    ],
)
def test_each_setting_is_described(settings, expected, unexpected):
    text = " ".join(describe_procedure([make_header(**settings)]))
    assert expected in text
    assert unexpected not in text


def test_different_procedures_are_described_separately():
    headers = [
        make_header("a", deadline_ms=900),
        make_header("a", 2, deadline_ms=900),
        make_header("b"),
    ]
    _, first_description, second_description = " ".join(describe_procedure(headers)).split(
        "The procedure of "
    )
    assert first_description.startswith("2 sessions")
    assert "900 ms" in first_description
    assert second_description.startswith("1 session")
    assert "no response deadline" in second_description
    assert "1 to 2 sessions were recorded" in second_description


def test_imported_session_has_no_procedure_text():
    header = Header(subject="a", session=1, origin="imported", planned_trials=9)
    assert not list(describe_procedure([header]))
