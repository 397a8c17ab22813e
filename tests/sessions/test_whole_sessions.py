"""The bulk writer's files, and the digests of imported sessions."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

import psychexp
from psychexp.sessions import bulk_writer
from psychexp.sessions.header import Header
from psychexp.sessions.reader import read_session
from psychexp.sessions.writer import SessionWriter

TEXTS = ["", "a", 'say "hi"', "it's", "back\\slash", "two\nlines", "männlich 顔", "%s {}", "\u2028"]
NUMBERS = [np.nan, 0.0, -0.0, 1.0, 0.1 + 0.2, 1e-7, 1e22]


@pytest.mark.parametrize("seed", range(6))
def test_bulk_writer_and_session_writer_give_same_bytes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    trial_count = [1, 40, 2 * bulk_writer.TRIALS_PER_CHUNK + 1][seed % 3]
    condition_names = ['the "side"', "größe"][: seed // 2]
    choices = {"phase": ["test", "practice"], "stimulus": TEXTS, "rt": NUMBERS}
    choices |= {"feedback": [True, False]} | dict.fromkeys(condition_names, TEXTS)
    trials = pd.DataFrame(
        {name: rng.choice(values, 2 * trial_count) for name, values in choices.items()}
    )
    row_indices = rng.permutation(2 * trial_count)[:trial_count]
    header = Header(subject="é 1", session=3, origin="imported", planned_trials=trial_count)

    with SessionWriter.create(tmp_path / "reference", header, sync=False) as writer:
        for number, row in enumerate(trials.iloc[row_indices].to_dict("records"), 1):
            conditions = {name: row.pop(name) for name in condition_names}
            fields = {
                name: None if pd.isna(value) or value == "" else value
                for name, value in row.items()
            }
            numbering = {"session": 3, "trial": number, "block": int(row["phase"] == "test")}
            record = {"subject": "é 1", **fields, **numbering}
            if conditions:
                record["conditions"] = conditions
            writer.append("trial", record)
        writer.append("end", {"how": "completed", "cut_short": None})

    path = bulk_writer.BulkSessionWriter(trials).write_session(tmp_path, header, row_indices)
    assert path.read_bytes() == writer.session.path.read_bytes()
    expected_records = [json.loads(line) for line in path.read_bytes().splitlines()[1:-1]]
    for record in expected_records:
        del record["crc"]
    assert read_session(path).trials == expected_records


def compute_digest(table):
    """Return the digest as released versions defined it, since studies have stored it."""
    rows = sorted(map(repr, table.round(4).to_numpy().tolist()))
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def test_import_digests_match_stored_definition(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "subject": rng.choice(["b", "a", "c"], 300),
            "session": rng.choice([2, 1], 300),
            "stimulus": rng.choice(["it's", 'a"b', "é", "f1", "f10"], 300),
            "label": rng.choice(["x", "y"], 300),
            "response": rng.choice(["x", "y", ""], 300),
            "rt": rng.choice([0.5, 0.55, 1, 0.123456, 0.77775, 2.5], 300),
        }
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    trials = psychexp.import_logs(
        tmp_path / "study", tmp_path / "log.csv", say=len, allow=["two-labels"]
    )

    headers = [read_session(path).header for path in (tmp_path / "study/sessions").iterdir()]
    assert len(headers) == 6
    for header in headers:
        is_session = (trials.subject == header.subject) & (trials.session == header.logged_session)
        rows = trials[is_session]
        assert header.digest == compute_digest(rows[["stimulus", "label", "response", "rt"]])
        initial_rts = rows[["rt"]].head(8)
        expected_digest = compute_digest(initial_rts) if initial_rts.rt.nunique() > 2 else None
        assert header.opening == expected_digest
