"""Trial tables: their columns, their plans, and their errors."""

import re
from collections import Counter

import pytest
from support.design_studies import create_study, run_session

from psychexp.errors import UserError
from psychexp.protocol.settings.changes import describe_protocol_changes
from psychexp.sessions.header import parse_header
from psychexp.workflows.study import Study

SAME_DIFFERENT = {
    "response": {"options": ["same", "different"]},
    "segments": [{"kind": "image", "image": "{prime}", "duration_ms": "{soa}"}],
    "envelope": {"x": "{x}"},
}
CLEAN_TABLE = """stimulus,prime,soa,x,answer,mood,practice
a0,a0,50,-0.5,same,calm,
a1,b1,100.5,0.5,different,calm,
b2,none,200,0,different,tense,
c3,c3,50,0,same,tense,yes
"""
UNTIDY_TABLE = """My trials;;;;;;

Image;PRIME;SOA;X;corrAns;mood;Practice
images\\A0.png;a0.PNG;50,0;-0,5;Same;calm;0
;;;;;;
a1 ;faces/b1.jpg;100,5;0,5;j;Calm;FALSE
B2;None;200;0;DIFFERENT;tense;no
c3;c3;50;0;f;tense;TRUE
"""
EXPECTED_TEST_TRIALS = {
    ("a0", "a0", 50, -0.5, "same", "calm"),
    ("a1", "b1", 100.5, 0.5, "different", "calm"),
    ("b2", "none", 200, 0, "different", "tense"),
}


def describe_trial(trial):
    prime, target, _ = trial.segments
    return (
        trial.stimulus,
        prime.image,
        prime.duration_ms,
        target.x,
        trial.label,
        trial.conditions["mood"],
    )


@pytest.mark.parametrize("table", [CLEAN_TABLE, UNTIDY_TABLE])
def test_columns_fill_segments_and_give_answers_and_conditions(tmp_path, table):
    study = create_study(
        tmp_path, table=table, trials={"repeats": 5, "blocks": 2}, **SAME_DIFFERENT
    )
    _, (practice_trial, *trials) = run_session(study)
    assert (practice_trial.phase, practice_trial.stimulus) == ("practice", "c3")
    assert Counter(map(describe_trial, trials)) == dict.fromkeys(EXPECTED_TEST_TRIALS, 10)
    rounds = {
        tuple(trial.stimulus for trial in trials[start : start + 3]) for start in range(0, 30, 3)
    }
    assert len(rounds) > 1
    assert all(len(set(names)) == 3 for names in rounds)


def test_session_stores_its_table_and_notices_an_edit(tmp_path):
    study = create_study(tmp_path, table=CLEAN_TABLE, **SAME_DIFFERENT)
    store, _ = run_session(study)
    stored_protocol = parse_header(store.header.to_record(), tmp_path).protocol
    (study / "table.csv").write_text("\n" + CLEAN_TABLE.replace(",", "\t"))
    assert describe_protocol_changes(stored_protocol, Study(study).protocol) == []
    (study / "table.csv").write_text(CLEAN_TABLE.replace("200", "250"))
    changes = describe_protocol_changes(stored_protocol, Study(study).protocol)
    assert changes == ["the table table.csv changed"]


def test_rows_are_crossed_with_a_factor_and_can_keep_their_order(tmp_path):
    factor = {"name": "turn", "sets": "rotation_deg", "levels": [0, 180], "blocked": True}
    study = create_study(
        tmp_path, table="stimulus\nc1\na2\n", factors=[factor], trials={"shuffle": False}
    )
    _, trials = run_session(study)
    shown = [(trial.stimulus, trial.label, trial.segments[0].look.rotation_deg) for trial in trials]
    assert shown == [("c1", "c", 0), ("a2", "a", 0), ("c1", "c", 180), ("a2", "a", 180)]


def test_phase_column_divides_the_rows(tmp_path):
    table = "phase,image,other\npairs,a0,b0\nNames,c0,\n"
    pairs = {"name": "pairs", "response": {"kind": "rating"}}
    pairs["envelope"] = {"images": ["{image}", "{other}"]}
    phases = [pairs, {"name": "names"}, {"name": "again", "based_on": "pairs"}]
    store, _ = run_session(create_study(tmp_path, table=table, phases=phases))
    shown = [(trial["conditions"]["phase_name"], trial["stimulus"]) for trial in store.trials]
    assert shown == [("pairs", "a0|b0"), ("names", "c0"), ("again", "a0|b0")]


def test_target_durations_are_listed_by_condition(tmp_path):
    table = "stimulus,shown\na0,17\na1,500\nb0,17\n"
    protocol = Study(
        create_study(tmp_path, table=table, envelope={"plateau_ms": "{shown}"})
    ).protocol
    variants = [
        (conditions, target.duration_s) for conditions, target in protocol.list_target_variants()
    ]
    assert variants == [({"shown": "17"}, 0.017), ({"shown": "500"}, 0.5)]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("a1,b1", "a1,b99", "row 3: protocol.toml asks for the image 'b99'"),
        ("b2,none", "z2,none", "row 4: protocol.toml asks for the image 'z2'"),
        ("100.5", "", "column 'soa', row 3: fill in a number"),
        ("100.5", "soon", "row 3"),
        ("100.5", "0.1", "row 3: the other image must last at least 4 ms"),
        (",0.5,", ",500,", "row 3: the face: x = '500'"),
        ("different,calm", "other,calm", "row 3: the answer must be one of same, different"),
        ("yes", "maybe", "column 'practice', row 5"),
        ("prime,", "first,", "there is no column 'prime'"),
        ("answer", "Antwort", 'add answer = "{Antwort}"'),
        ("mood", "soa", "two columns are called 'soa'"),
    ],
)
def test_wrong_cell_is_named(tmp_path, old_text, new_text, message):
    study = create_study(tmp_path, table=CLEAN_TABLE.replace(old_text, new_text), **SAME_DIFFERENT)
    with pytest.raises(UserError, match=re.escape(message)):
        Study(study).make_planner()


@pytest.mark.parametrize(
    ("table", "sections", "message"),
    [
        ("stimulus,answer\na0,b\n", {}, "manifest.csv labels a0 as 'a', but the answer is b"),
        ("stimulus\na0\n", {"trials": {"faces": 4}}, "remove faces"),
        ("stimulus\na0\n", {"trials": {"table": "../table.csv"}}, "unsafe in a file name"),
        ("phase,stimulus\nx,a0\nz,a1\n", {"phases": [{"name": "x"}]}, "row 3: expected one of x"),
        ("stimulus\n" + "a0\n" * 20_001, {}, "limited to 20,000 rows"),
    ],
    ids=["relabelled", "count", "path", "phase", "size"],
)
def test_table_that_contradicts_the_study_is_refused(tmp_path, table, sections, message):
    with pytest.raises(UserError, match=re.escape(message)):
        Study(create_study(tmp_path, table=table, **sections)).make_planner()
