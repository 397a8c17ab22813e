"""`import_logs` on real and minimal logs, and round trips through a BIDS export."""

import pandas as pd
import pytest
from scipy.stats import norm
from support.bids_validation import assert_valid_bids
from support.shared_data import require_shared_path

import psychexp
from psychexp import UserError
from psychexp.sessions.table import load_dataset

KEYS = {"z": "cat", "m": "dog"}


@pytest.fixture
def import_text(tmp_path):
    """Return a function that imports a log's text into a new study, and returns all its trials."""

    def write_and_import(text, name="log.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        psychexp.import_logs(tmp_path / "study", tmp_path / name, **options)
        return load_dataset(tmp_path / "study/sessions").trials

    psychexp.init(tmp_path / "study", categories=["cat", "dog"])
    return write_and_import


def import_real_log(tmp_path, name, **options):
    psychexp.import_logs(tmp_path / "real", require_shared_path(f"data/logs/{name}"), **options)
    return load_dataset(tmp_path / "real/sessions").trials


@pytest.mark.slow
@pytest.mark.usefixtures("placeholder_figures")
def test_confidence_database_log_gives_reference_d_prime(tmp_path):
    assert len(import_real_log(tmp_path, "confidence_db_wierzchon2014.csv")) == 59_520
    subjects = psychexp.analyze(tmp_path / "real").tables["subjects"]
    actual = subjects.set_index("subject").d_prime
    log = pd.read_csv(
        require_shared_path("data/logs/confidence_db_wierzchon2014.csv"), dtype={"Subj_idx": str}
    )
    cells = (log.Response == 2).groupby([log.Subj_idx, log.Stimulus])
    min_rates = 0.5 / cells.size()
    z_scores = cells.mean().clip(min_rates, 1 - min_rates).map(norm.ppf).unstack()
    expected = z_scores[2] - z_scores[1]
    assert len(actual) == 155
    assert (actual - expected).abs().max(skipna=False) < 1e-10


def test_psychopy_log_with_several_loops_needs_stimulus_option(tmp_path):
    with pytest.raises(UserError, match=r"more than one stimulus.*--stimulus"):
        import_real_log(tmp_path, "psychopy_builder_blocks.csv")
    options = {"stimulus": "face_images_1", "practice": "trial_resp.keys", "codes": KEYS}
    trials = import_real_log(tmp_path, "psychopy_builder_blocks.csv", **options)
    counts = trials.groupby(["phase", "response"]).size().to_dict()
    assert counts == {
        ("practice", "cat"): 8,
        ("practice", "dog"): 22,
        ("test", "cat"): 133,
        ("test", "dog"): 107,
    }
    assert trials.loc[0, ["stimulus", "rt"]].tolist() == ["5n", 1.4415139000002455]


def test_psychopy_log_with_three_keys_needs_codes_and_subject_id(tmp_path):
    with pytest.raises(UserError, match="two categories, but this has 3"):
        import_real_log(tmp_path, "psychopy_builder_stroop.csv")
    options = {"codes": {"left": "red", "down": "other", "right": "other"}}
    with pytest.raises(UserError, match="no subject id"):
        import_real_log(tmp_path, "psychopy_builder_stroop.csv", **options)
    trials = import_real_log(
        tmp_path, "psychopy_builder_stroop.csv", subject_from_name="_([a-z]+)$", **options
    )
    assert (trials.label == trials.response).tolist() == [0, 1, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("name", "trial_count", "first_rt_s"),
    [("jspsych_image_keyboard.csv", 16, 0.943), ("jspsych_timeline.json", 6, 10.54)],
)
def test_jspsych_log_is_imported(tmp_path, name, trial_count, first_rt_s):
    trials = import_real_log(tmp_path, name, pooled=True, codes={"y": "yes", "n": "no"})
    assert len(trials) == trial_count
    assert trials.rt.dropna().iloc[0] == first_rt_s
    assert trials.stimulus[0] == "happy_face_1"


def test_eprime_export_is_filtered_by_procedure(tmp_path):
    options = {
        "stimulus": "none",
        "codes": {"3": "low", "7": "high"},
        "only": "Procedure[Block]=Crave*",
    }
    trials = import_real_log(tmp_path, "eprime_export_cuetask.txt", **options)
    assert trials.response.value_counts().to_dict() == {"high": 3, "low": 3, "": 2}
    assert set(trials.subject) == {"PILOT"}
    assert 9.469 in set(trials.rt)


def test_opensesame_keys_are_swapped_and_unused_columns_are_not_stored(import_text, tmp_path):
    rows = [
        f"{subject},C:\\\\Users\\\\me\\\\a.PNG,{key},{key},512,{practice},secret"
        for subject, key in [(1, "z"), (2, "m")]
        for practice in ("yes", "no")
    ]
    header = "subject_nr,image,correct_response,response,response_time,practice,name"
    trials = import_text("\n".join([header, *rows]), codes=KEYS, swap="even")
    actual = set(zip(trials.stimulus, trials.label, trials.response, trials.rt, strict=True))
    assert actual == {("a", "cat", "cat", 0.512)}
    assert trials.phase.tolist() == ["practice", "test"] * 2
    for path in (tmp_path / "study").rglob("*.*"):
        if path.is_file():
            assert b"secret" not in path.read_bytes()


def test_headerless_signed_rating_gives_response_and_confidence(import_text):
    trials = import_text(
        "s1;cat;-3\ns1;dog;2\ns1;dog;0\nTotal;;-1\n",
        header=False,
        subject="1",
        label="2",
        response="3",
        midpoint=0,
    )
    assert trials.response.tolist() == ["cat", "dog", ""]
    assert trials.confidence[:2].tolist() == [3, 2]


def test_saved_mapping_is_reused_and_no_session_is_duplicated(import_text):
    text = "who,key,ms,sure,size\n{0},z,500,low,big\n{0},M,610,high,small\n"
    options = {
        "subject": "who",
        "response": "key",
        "rt": "ms",
        "codes": KEYS,
        "keep": "size",
    }
    import_text(text.format("007"), confidence="sure", confidence_order=["low", "high"], **options)
    import_text(text.format("007"))
    import_text(text.format("007").replace(",", ";"), "saved-again.csv")
    trials = import_text(text.format("NA"), "next.csv")
    assert trials.subject.tolist() == ["007", "007", "NA", "NA"]
    last_trial = trials.loc[3, ["response", "rt", "confidence", "size"]]
    assert last_trial.tolist() == ["dog", 0.61, 2, "small"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,cat,35", "--rt-unit"),
        ("a,z,0.5", "--codes"),
        ("a,cat,0.5\na,cat,1,532\na,dog,0.6", "row 3: there are more cells"),
        ('a,"cat,0.5\na,dog,0.6\na,"cat,0.7\na,dog,0.8', "quote is not closed"),
        ("a,cat,quick", "row 2: 'quick'"),
        ("=1+1,cat,0.5", "'=1\\+1'"),
        ("../x,cat,0.5", "'../x'"),
        ("<b>x</b>,cat,0.5", "'<b>x</b>'"),
        ("a,cat,0.5\nA,dog,0.5", "only in case"),
    ],
)
def test_failed_import_reports_cause_and_writes_nothing(import_text, tmp_path, row, message):
    paths_before = sorted((tmp_path / "study").rglob("*"))
    with pytest.raises(UserError, match=message):
        import_text(f"subject,response,rt\n{row}\n")
    assert sorted((tmp_path / "study").rglob("*")) == paths_before


def test_condition_text_is_escaped_in_tables_and_report(import_text, tmp_path):
    rows = [
        f"s,{label},{label},{note}"
        for label in ("cat", "dog")
        for note in ("=1+1", "<b>x</b>", "$\\x$")
    ]
    import_text("\n".join(["subject,label,response,note", *rows]), keep="note")
    assert len(psychexp.analyze(tmp_path / "study").tables["conditions_by_subject"]) == 3
    assert ",'=1+1," in (tmp_path / "study/results/tables/trials.csv").read_text()
    report = (tmp_path / "study/results/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in report
    assert "<b>x" not in report


def test_saved_mapping_does_not_suppress_columns_of_another_layout(import_text):
    import_text("response\nz\nm\n", pooled=True, codes=KEYS, swap="response=z")
    trials = import_text(
        "subject,response,confidence,block\n3,cat,2,Practice\n3,z,1,main\n", "b.csv"
    )
    rows = trials.query("subject == '3'")[["phase", "response", "confidence"]]
    assert rows.to_numpy().tolist() == [["practice", "cat", 2], ["test", "dog", 1]]


def test_subject_sd_duplicate_image_names_and_missing_value_code_are_parsed(import_text):
    rows = [f"SD,img/{name}/1.png,{name},{rating}" for name in ("cat", "dog") for rating in (1, 3)]
    text = "\n".join(["subject,image,response,confidence", *rows, "SD,img/cat/2.png,cat,-99"])
    with pytest.raises(UserError, match="--missing -99"):
        import_text(text)
    trials = import_text(text, missing=[-99])
    assert trials.stimulus.tolist() == ["cat/1", "cat/1", "dog/1", "dog/1", "2"]
    assert trials.confidence.mean() == 2


def test_psychopy_directory_with_auxiliary_files_incomplete_and_withdrawn_subjects(tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    for subject, keys, pair_count in [("1", "zm", 10), ("2", "mz", 10), ("3", "zm", 1)]:
        log = {
            "category": ["cat", "dog"] * pair_count,
            "k.keys": list(keys) * pair_count,
            "k.corr": 1,
        }
        log |= {"face": "upright", "participant": subject, "psychopyVersion": "2026"}
        pd.DataFrame(log).to_csv(logs / f"{subject}.csv", index=False)
    (logs / "1trials.csv").write_text("category,k.keys_raw,order\ncat,'z',0\n")
    (logs / "4.csv").touch()
    (logs / "5.csv").write_text("go.keys,participant,psychopyVersion\nspace,5,2026\n")
    study = tmp_path / "study"
    messages = []
    for swap, message in [
        (None, "subject 2, k.corr says the opposite"),
        ("02", "matches no|opposite"),
    ]:
        with pytest.raises(UserError, match=message):
            psychexp.import_logs(study, logs, codes=KEYS, swap=swap)
    psychexp.import_logs(study, logs, codes=KEYS, swap="2", say=messages.append)
    assert sum(line.startswith("Skipped") for line in messages) == 3
    psychexp.import_logs(study, logs, keep="face", replace=True)
    tables = psychexp.analyze(study, report=False).tables
    assert tables["subjects"].reason.tolist() == ["", "", "incomplete"]
    assert set(tables["conditions"].level) == {"upright"}
    psychexp.withdraw(study, "2")
    psychexp.import_logs(study, logs)
    assert set(load_dataset(study / "sessions").trials.subject) == {"1", "3"}


@pytest.mark.parametrize("photos", [False, True])
@pytest.mark.slow
def test_bids_export_is_valid_and_round_trips(simulated, tmp_path, photos):
    psychexp.export_bids(simulated, tmp_path / "bids", photos)
    assert bool(list((tmp_path / "bids").rglob("*.png"))) == photos
    assert_valid_bids(tmp_path / "bids")
    psychexp.import_logs(tmp_path / "back", tmp_path / "bids")
    original_dataset = load_dataset(simulated / "sessions")
    reimported_dataset = load_dataset(tmp_path / "back/sessions")
    assert reimported_dataset.kind == "simulated"
    pd.testing.assert_frame_equal(original_dataset.trials, reimported_dataset.trials)


def test_imported_sessions_round_trip_through_bids(import_text, tmp_path):
    rows = [
        f"{subject},{day},cat,{key},0.{day},big"
        for subject in ("a-1", "a_1")
        for day in (1, 2)
        for key in ("cat", "")
    ]
    trials = import_text("\n".join(["subject,session,label,response,rt,size", *rows]), keep="size")
    assert len(trials) == 8
    # A column that is constant within sessions could describe the participants.
    psychexp.export_bids(tmp_path / "study", tmp_path / "bids", fields=["size"])
    assert_valid_bids(tmp_path / "bids")
    psychexp.import_logs(tmp_path / "back", tmp_path / "bids", codes={"cat": "cat", "dog": "dog"})
    pd.testing.assert_frame_equal(trials, load_dataset(tmp_path / "back/sessions").trials)
