"""Simulated files that are not one regular table, and the auxiliary files in their directories."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

from psychexp import UserError

EXPECTED = simulate_log(1)
MATRIX = np.c_[EXPECTED.label == "dog", EXPECTED.response == "dog", EXPECTED.rt]
CODES = {"0": "cat", "1": "dog"}
NO_HEADER_OPTIONS = {"header": False, "label": "1", "response": "2", "rt": "3", "codes": CODES}


def assert_trials_equal(trials, expected=EXPECTED):
    for name in ("label", "response", "rt"):
        assert trials[name].tolist() == pytest.approx(expected[name].tolist()), name


def write_psychopy(workspace, texts, text_index):
    """Write a log as PsychoPy does: quotes are not escaped, and each cell ends with a comma."""
    rows = [["image", "corrAns", "key.keys", "key.rt", "participant", "psychopyVersion"]]
    for trial in EXPECTED.itertuples():
        keys = [KEY_BY_CATEGORY[trial.label], KEY_BY_CATEGORY[trial.response]]
        rows.append([trial.image, *keys, str(trial.rt), "a", "2026.2.5"])
    lines = []
    for row, text in zip(rows, ["why", *texts], strict=True):
        row.insert(text_index, text)
        cells = [f'"{cell}"' if "," in cell or "\n" in cell else cell for cell in row]
        lines.append(",".join(cells) + ",")
    (workspace.log_directory / "a.csv").write_text("\n".join(lines) + "\n", encoding="utf-8-sig")


@pytest.mark.parametrize("text_index", [0, 1, 4])
@pytest.mark.parametrize(
    "text", ['the "ears", I think', '"fur", "ears", and\n"tail"', '"unclosed', 'well, "ears"']
)
def test_psychopy_unescaped_quotes_do_not_shift_cells(workspace, text, text_index):
    texts = ["fur", "[1, 2]", text] * 4
    write_psychopy(workspace, texts, text_index)
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY, keep=["why"])
    assert_trials_equal(trials)
    assert set(trials.subject) == {"a"}
    assert trials.why.tolist() == texts


def test_psychopy_ambiguous_quotes_are_rejected_with_their_row(workspace):
    write_psychopy(workspace, ["fur", '"ears","tail"', *["fur"] * 10], 4)
    with pytest.raises(UserError, match=r"row 3: .*quotes"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)


def test_psychopy_row_that_was_saved_shifted_is_rejected(workspace):
    write_psychopy(workspace, ["fur"] * 12, 4)
    path = workspace.log_directory / "a.csv"
    path.write_bytes(path.read_bytes().replace(b"fur,a,2026.2.5,", b"ears,I think,a,2026.2.5", 1))
    with pytest.raises(UserError, match=r"row 2: .*shifted"):
        workspace.import_logs(codes=CATEGORY_BY_KEY)


@pytest.mark.parametrize(
    "encodings", [("csv", "json"), ("json", "csv", "json"), ("csv", "reversed csv")]
)
@pytest.mark.parametrize("separator", ["\n", ""])
def test_jatos_results_in_mixed_csv_and_json_are_imported(workspace, encodings, separator):
    results = []
    for seed, encoding in enumerate(encodings):
        log = simulate_log(seed, subject=f"s{seed}", trial_type="image-keyboard-response")
        log = log.assign(rt=log.rt * 1000, time_elapsed=log.index)
        log = log.rename(columns={"image": "stimulus"})
        if encoding == "json":
            results.append(json.dumps(log.to_dict("records")))
        elif encoding == "csv":
            results.append(log.to_csv(index=False))
        else:
            results.append(log.iloc[:, ::-1].to_csv(index=False))
    (workspace.log_directory / "results.txt").write_text(separator.join(results))
    trials = workspace.import_logs()
    for seed in range(len(encodings)):
        assert_trials_equal(trials[trials.subject == f"s{seed}"], simulate_log(seed))


@pytest.mark.parametrize("question_column", ["Question", "Question Key"])
def test_gorilla_questionnaire_beside_the_task_is_skipped(workspace, question_column):
    shared_columns = {"Participant Private ID": 900, "Response Type": "response"}
    task = {"Trial Number": EXPECTED.index, "Response": EXPECTED.response, "ANSWER": EXPECTED.label}
    workspace.write_log(
        "a.csv", pd.DataFrame(shared_columns | task | {"Reaction Time": EXPECTED.rt * 1000})
    )
    answers = {question_column: ["Pet?", "Bitten?", "Allergic?"], "Response": ["yes", "no", "no"]}
    workspace.write_log("b.csv", pd.DataFrame(shared_columns | answers))
    assert_trials_equal(workspace.import_logs())
    assert "b.csv: it is a Gorilla questionnaire" in workspace.output


@pytest.mark.parametrize("options", [{}, {"response": "out.answer"}, {"variable": "out"}])
def test_matlab_trial_struct_is_selected_over_settings_struct(workspace, options):
    trials = dict(zip(("truth", "answer", "latency"), MATRIX.T, strict=True))
    savemat(
        workspace.log_directory / "a.mat",
        {"out": trials, "prefs": {"gap": range(7), "side": range(7)}},
    )
    assert_trials_equal(workspace.import_logs(pooled=True, codes=CODES, **options))


def test_matlab_variable_option_selects_a_matrix(workspace):
    savemat(workspace.log_directory / "a.mat", {"other": MATRIX[:2:-1], "main": MATRIX})
    with pytest.raises(UserError, match=r"other \(9 × 3\), main \(12 × 3\) with --variable"):
        workspace.import_logs(pooled=True, **NO_HEADER_OPTIONS)
    with pytest.raises(UserError, match="--variable mian matches no"):
        workspace.import_logs(pooled=True, variable="mian", **NO_HEADER_OPTIONS)
    assert_trials_equal(workspace.import_logs(pooled=True, variable="main", **NO_HEADER_OPTIONS))


@pytest.mark.parametrize(
    ("name", "text"),
    [("NOTE.txt", "Subject 1 left early today"), ("lamp.txt", "It was off\nWe fixed it\n")],
)
def test_note_beside_logs_without_a_header_is_skipped(workspace, name, text):
    np.savetxt(workspace.log_directory / "notes1.txt", MATRIX, "%g")
    (workspace.log_directory / name).write_text(text)
    assert_trials_equal(workspace.import_logs(pooled=True, **NO_HEADER_OPTIONS))
    assert f"{name}: it is a note" in workspace.output


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_testable_trials_and_subject_id_are_imported(workspace, suffix):
    rows = [["browser", "OS", "id"], ["Firefox", "Linux", "p9"], []]
    rows.append(["rowNo", "type", "stim1", "stim2", "key", "response", "RT"])
    rows.append([1, "form", "", "", "", "Tea", 3000])
    rows.append([2, "practice", "cat99", "mask", "z", "timeout", 2000])
    for trial in EXPECTED.itertuples():
        keys = [KEY_BY_CATEGORY[trial.label], KEY_BY_CATEGORY[trial.response]]
        rows.append([trial.Index + 3, "test", trial.image[:-4], "mask", *keys, trial.rt * 1000])
    rows = [row + [""] * (7 - len(row)) for row in rows]
    write_table = pd.DataFrame.to_csv if suffix == "csv" else pd.DataFrame.to_excel
    write_table(
        pd.DataFrame(rows),
        workspace.log_directory / f"1_300101.{suffix}",
        header=False,
        index=False,
    )
    trials = workspace.import_logs(codes=CATEGORY_BY_KEY)
    assert set(trials.subject) == {"p9"}
    assert trials.loc[0, ["phase", "response"]].tolist() == ["practice", ""]
    assert_trials_equal(trials[1:])
    assert (trials.stimulus[1:] + ".png").tolist() == EXPECTED.image.tolist()


def test_expyriment_file_is_discovered_in_a_directory(workspace):
    table = EXPECTED.assign(subject_id=2).to_csv(index=False)
    (workspace.log_directory / "pets_02.xpd").write_text(
        "#Expyriment 0.10.0, .xpd-file\n#s id: 2\n" + table
    )
    assert_trials_equal(workspace.import_logs())
