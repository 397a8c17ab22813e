"""Logs of desktop programs are built from simulated trials, and must be imported as those."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from support.log_factories import (
    CATEGORY_BY_KEY,
    KEY_BY_CATEGORY,
    assert_imported_as,
    simulate_log,
    simulate_rated_trials,
    to_optional_int,
    write_json_results,
)

from psychexp import UserError
from psychexp.importing.formats import matlab_loading


@pytest.mark.parametrize("seed", range(3))
def test_inquisit_trials_and_ratings_are_imported(workspace, seed):
    expected = simulate_rated_trials(seed)
    rows = [("intro", "welcome", "Press space", 57, 4000)]
    for trial in expected.itertuples():
        block = "pets_practice" if trial.is_practice else "pets"
        rows.append((block, "fixation", "+", 0, 500))
        scan_code = {"z": 44, "m": 50, "": 0}[trial.key]
        latency_ms = to_optional_int(trial.rt_ms) or 2000
        rows.append((block, trial.label, trial.image, scan_code, latency_ms))
        confidence = to_optional_int(trial.confidence)
        if confidence is not None:
            rows.append((block, "confidence", "How sure?", confidence, 900))
    log = pd.DataFrame(
        rows, columns=["blockcode", "trialcode", "stimulusitem1", "response", "latency"]
    )
    log.assign(subject=3).to_csv(
        workspace.log_directory / "pets_raw_3.iqdat", sep="\t", index=False
    )
    assert_imported_as(
        workspace.import_logs(codes={"44": "cat", "50": "dog"}, label="trialcode"), expected
    )


def build_eprime_frame(level, **fields):
    """Return the lines of a frame. An underscore in a field's name becomes a dot."""
    lines = [f"Level: {level}", "*** LogFrame Start ***"]
    lines += [f"{name.replace('_', '.')}: {confidence}" for name, confidence in fields.items()]
    lines.append("*** LogFrame End ***")
    return ["\t" * (level - 1) + line for line in lines]


def build_eprime_log(trials):
    lines = [
        "*** Header Start ***",
        "Experiment: Pets",
        "Subject: 5",
        "Session: 2",
        "*** Header End ***",
    ]
    for is_practice, block in trials.groupby("is_practice", sort=False):
        for trial in block.itertuples():
            lines += build_eprime_frame(4, Procedure="Flash", Mask="a") + build_eprime_frame(
                4, Procedure="Flash", Mask="b"
            )
            lines += build_eprime_frame(
                3,
                Procedure="TrialProc",
                Picture=f"C:\\pets\\{trial.image}",
                Show_RESP=trial.key,
                Show_RT=to_optional_int(trial.rt_ms) or 0,
                Show_CRESP=KEY_BY_CATEGORY[trial.label],
                Conf_RESP=to_optional_int(trial.confidence) or "",
            )
        lines += build_eprime_frame(2, Procedure="PracBlock" if is_practice else "MainBlock")
    return "\r\n".join(lines + build_eprime_frame(1, Experiment="Pets", Subject=5, Session=2))


def test_eprime_trials_inherit_fields_of_block_and_header(workspace):
    (workspace.log_directory / "Pets-5-2.txt").write_bytes(
        build_eprime_log(simulate_rated_trials(1)).encode("utf-16")
    )
    (workspace.log_directory / "Pets-5-2.edat3").write_bytes(b"\0\1")
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert_imported_as(trials, simulate_rated_trials(1))
    assert set(zip(trials.subject, trials.session, strict=True)) == {("5", 2)}


def test_eprime_log_truncated_inside_frame_is_rejected(workspace):
    text = build_eprime_log(simulate_rated_trials(1))
    (workspace.log_directory / "a.txt").write_text(text[: text.rindex("Show.RT") + 10])
    with pytest.raises(UserError, match=r"line \d+: a frame .* not complete"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)


def get_presentation_score(trial):
    if not trial.key:
        return "miss"
    return "hit" if trial.label == trial.response else "incorrect"


@pytest.mark.parametrize(
    ("fixation_code", "is_scored"), [("fix", False), ("99", False), ("99", True)]
)
def test_presentation_trials_and_ratings_are_imported(workspace, fixation_code, is_scored):
    expected = simulate_rated_trials(1).assign(is_practice=False)
    lines = ["Scenario - pets", "Logfile written - 03/04/2031 10:00:00", ""]
    lines += [
        "Subject,Trial,Event Type,Code,Time,TTime,Uncertainty,Duration,Uncertainty,Stim Type",
        "",
    ]
    for trial in expected.itertuples():
        start_ticks = 100_000 * trial.Index
        onset_ticks = start_ticks + 5000
        fixation_prefix, target_prefix, rating_prefix = (
            f"s9,{3 * trial.Index + offset}" for offset in range(3)
        )
        score = get_presentation_score(trial) if is_scored else "other"
        lines.append(f"{fixation_prefix},Picture,{fixation_code},{start_ticks},0,1,5000,2,other")
        lines.append(f"{target_prefix},Picture,{trial.label},{onset_ticks},0,1,9,2,{score}")
        lines.append(f"{target_prefix},Pulse,255,{onset_ticks + 100},100,1")
        if trial.key:
            button = 2 if trial.key == "m" else 1
            for delay_ticks in (trial.rt_ms * 10, 15_000):
                lines.append(
                    f"{target_prefix},Response,{button},{onset_ticks + delay_ticks:.0f},0,1"
                )
        confidence = to_optional_int(trial.confidence)
        if confidence is not None:
            lines.append(f"{rating_prefix},Picture,confidence,{start_ticks + 30_000},0,1,9,2,other")
            lines.append(f"{rating_prefix},Response,{confidence},{start_ticks + 40_000},0,1")
    lines += [
        "",
        "Event Type,Code,Type,Response,RT,RT Uncertainty,Time",
        "",
        "Picture,cat,hit,1,5,1,9",
    ]
    (workspace.log_directory / "s9-pets.log").write_text("\n".join(lines).replace(",", "\t"))
    assert_imported_as(workspace.import_logs(codes={"1": "cat", "2": "dog"}), expected, "stimulus")


def test_presentation_unexpected_code_or_event_type_is_reported(workspace):
    rows = [("Picture", "hello")]
    for trial in simulate_log(1).itertuples():
        rows += [("Picture", trial.label), ("Response", trial.response)]
    log = pd.DataFrame(rows, columns=["Event Type", "Code"])
    workspace.write_log("a.log", log.assign(Subject="a", Time=log.index * 7000, TTime=0))
    with pytest.raises(UserError, match="hello"):
        workspace.import_logs()
    assert_imported_as(
        workspace.import_logs(only="Code=cat|dog"), simulate_log(1, rt=0.7), "stimulus"
    )
    log.loc[1, "Event Type"] = "Picture."
    workspace.write_log("a.log", log.assign(Subject="a", Time=log.index * 7000, TTime=0))
    with pytest.raises(UserError, match=r"row 3: .* unknown event type"):
        workspace.import_logs()


@pytest.mark.parametrize("layout", ["cells", "structs", "vectors", "cell of structs"])
def test_matlab_variable_with_column_names_is_imported(workspace, layout):
    expected = simulate_log(1)
    results = {
        "cells": np.array([expected.columns, *expected.to_numpy()], object),
        "structs": expected.to_records(index=False),
        "vectors": {name: expected[name].to_numpy() for name in expected},
        "cell of structs": np.array(expected.to_dict("records"), object),
    }
    variables = {"results": results[layout], "subject": 4.0, "window": np.eye(3)}
    savemat(workspace.log_directory / "a.mat", variables, do_compression=True)
    trials = workspace.import_logs()
    assert_imported_as(trials, expected)
    assert set(trials.subject) == {"4"}


def test_matlab_matrix_requires_column_numbers(workspace):
    expected = simulate_log(1)
    savemat(
        workspace.log_directory / "a.mat",
        {"m": np.c_[expected.label == "dog", expected.response == "dog", expected.rt]},
    )
    with pytest.raises(UserError, match=r"no column names.*--no-header"):
        workspace.import_logs()
    options = {"label": "1", "response": "2", "rt": "3", "codes": {"0": "cat", "1": "dog"}}
    assert_imported_as(
        workspace.import_logs(header=False, pooled=True, **options), expected, "stimulus"
    )


def test_matlab_limits_are_enforced_before_loading(workspace, monkeypatch):
    path = workspace.log_directory / "a.mat"
    nested_struct = {"x": 1}
    for _ in range(60):
        nested_struct = {"x": nested_struct}
    savemat(path, nested_struct)
    with pytest.raises(UserError, match="levels of nesting"):
        workspace.import_logs()
    savemat(path, {"x": np.empty((3, 5), object).astype(str).astype(object)})
    content = path.read_bytes()
    path.write_bytes(content.replace(struct.pack("=2i", 3, 5), struct.pack("=2i", 10**6, 10**6), 1))
    with pytest.raises(UserError, match="values"):
        workspace.import_logs()
    path.write_bytes(content[:-20])
    with pytest.raises(UserError, match="not a complete MATLAB file"):
        workspace.import_logs()
    compressed_bytes = zlib.compress(bytes(3_000_000))
    path.write_bytes(
        content[:128] + struct.pack("=2I", 15, len(compressed_bytes)) + compressed_bytes
    )
    monkeypatch.setattr(matlab_loading, "MAX_FILE_BYTES", 2_000_000)
    with pytest.raises(UserError, match="2 MB when unpacked"):
        workspace.import_logs()


def test_json_over_size_limit_is_rejected(workspace):
    write_json_results(workspace.log_directory, [{f"c{index}": 1} for index in range(15_000)])
    with pytest.raises(UserError, match="over the limit"):
        workspace.import_logs()


def test_json_over_depth_limit_is_rejected(workspace):
    (workspace.log_directory / "results.txt").write_text('[{"a":' * 100_000)
    with pytest.raises(UserError, match="not valid JSON"):
        workspace.import_logs()


@pytest.mark.parametrize("layout", ["column", "event", "inner loop"])
def test_confidence_on_separate_row_is_joined_to_its_trial(workspace, layout):
    expected = simulate_rated_trials(1)
    rows = []
    for trial in expected.itertuples():
        choice = {
            "image": trial.image,
            "label": trial.label,
            "response": trial.response,
            "rt": trial.rt,
        }
        confidence = to_optional_int(trial.confidence)
        trial_rows = {
            "column": [choice, {"confidence": confidence}],
            "event": [
                choice | {"event": "choice"},
                {"event": "confidence", "response": confidence},
            ],
            "inner loop": [{"confidence": confidence, "image": trial.image}, choice],
        }[layout]
        rows += [row | {"subject": "a"} for row in trial_rows if confidence or "label" in row]
    workspace.write_log("a.csv", pd.DataFrame(rows))
    assert_imported_as(workspace.import_logs(), expected, "phase")


def test_two_ratings_after_one_trial_are_rejected(workspace):
    rows = [*simulate_log(1).to_dict("records"), {"confidence": 1}, {"confidence": 2}]
    workspace.write_log("a.csv", pd.DataFrame(rows).assign(subject="a"))
    with pytest.raises(UserError, match="rows of its own"):
        workspace.import_logs()


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.edat2", b"\0", "E-Prime.*E-DataAid"),
        ("a.psydat", b"\x80", "PsychoPy.*csv"),
        ("a.sav", b"$FL2", "SPSS"),
        ("a.RDS", b"\x1f\x8b", "R data"),
        ("a.zip", b"PK", "archive"),
        ("a.docx", b"PK\3\4", "Word"),
        ("a.csv", b"%PDF-1.7", "PDF"),
        ("a.mat", b"MATLAB 7.3 MAT-file", "7.3.*-v7"),
    ],
)
def test_unsupported_file_error_names_the_file_type(workspace, name, content, expected_error):
    (workspace.log_directory / name).write_bytes(content)
    for entry in (name, ""):
        with pytest.raises(UserError, match=expected_error):
            workspace.import_logs(entry)
    assert (workspace.log_directory / name).read_bytes() == content
    assert not workspace.study_directory.exists()


def test_mat_copy_and_event_log_beside_trial_log_are_skipped(workspace):
    workspace.write_log("a.csv", simulate_log(1, subject="a"))
    savemat(workspace.log_directory / "a.mat", {"m": np.eye(3)})
    (workspace.log_directory / "b.log").write_text("1.5000 \tEXP \tCreated window\n")
    assert_imported_as(workspace.import_logs(), simulate_log(1))
    assert "a.mat" in workspace.output
    assert "b.log" in workspace.output
