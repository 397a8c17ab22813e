"""Column roles are detected from names and values, and an ambiguity raises an error."""

import numpy as np
import pytest
from support.log_factories import CATEGORY_BY_KEY, KEY_BY_CATEGORY, simulate_log

from psychexp.errors import UserError

EXPECTED = simulate_log(1, 24, subject="s1")
ACCURACY = (EXPECTED.label == EXPECTED.response).astype(int)


def assert_imported_correctly(workspace, table, **options):
    """Import `table`, and assert that its labels, responses and RTs are those of `EXPECTED`."""
    workspace.write_log("s1.csv", table)
    trials = workspace.import_logs(**options)
    for name in ("label", "response", "rt"):
        assert trials[name].tolist() == EXPECTED[name].tolist()


@pytest.mark.parametrize("seed", range(12))
def test_roles_are_detected_in_any_column_order_among_unrelated_columns(workspace, seed):
    rng = np.random.default_rng(seed)
    names = {
        "response": rng.choice(["ResponseKey", "thisResponse", "keyPressed", "button", "taste"]),
        "label": rng.choice(["CorrectAns", "correctKey", "trueCategory", "expected_response"]),
        "rt": rng.choice(["RT", "latency", "Time", "keyTime"]),
    }
    table = EXPECTED.assign(
        correct=ACCURACY,
        block=np.repeat([1, 2], 12),
        prevResponse=np.roll(EXPECTED.response, 1),
        prime=rng.permutation(EXPECTED.label),
        iti=rng.uniform(0.5, 1, 24),
    ).rename(columns=names)
    assert_imported_correctly(workspace, table[rng.permutation(table.columns)])


@pytest.mark.parametrize("name", ["ResponseKey", "thisResponse", "antwort"])
def test_response_is_detected_without_accuracy_column(workspace, name):
    assert_imported_correctly(workspace, EXPECTED.rename(columns={"response": name}))


def test_psychopy_correct_key_is_detected_as_label(workspace):
    keys = {
        "CorrectAns": EXPECTED.label.map(KEY_BY_CATEGORY),
        "key.keys": EXPECTED.response.map(KEY_BY_CATEGORY),
    }
    table = EXPECTED[["subject", "image"]].assign(**keys, **{"key.rt": EXPECTED.rt})
    assert_imported_correctly(workspace, table, codes=CATEGORY_BY_KEY)


def test_answer_column_is_label_if_key_press_column_exists(workspace):
    assert_imported_correctly(
        workspace, EXPECTED.rename(columns={"response": "keyPressed", "label": "answer"})
    )


@pytest.mark.parametrize(
    "accuracy", [ACCURACY, ACCURACY.astype(bool), ACCURACY.map({0: "wrong", 1: "correct"})]
)
def test_label_is_derived_from_accuracy_and_response(workspace, accuracy):
    assert_imported_correctly(workspace, EXPECTED.drop(columns="label").assign(Accuracy=accuracy))


def test_accuracy_determines_key_codes_and_detects_later_swap(workspace):
    table = EXPECTED.assign(response=EXPECTED.response.map(KEY_BY_CATEGORY), acc=ACCURACY)
    assert_imported_correctly(workspace, table)
    swapped_keys = table.response.map({"z": "m", "m": "z"})
    workspace.write_log(
        "s2.csv", table.assign(subject="s2", response=swapped_keys, rt=EXPECTED.rt + 0.1)
    )
    with pytest.raises(UserError, match="--swap"):
        workspace.import_logs("s2.csv")


def test_accuracy_that_implies_two_labels_per_image_is_only_suggested(workspace):
    images = ["a.png", "b.png", "c.png"] * 8
    workspace.write_log("s1.csv", EXPECTED.drop(columns="label").assign(acc=ACCURACY, image=images))
    assert set(workspace.import_logs().label) == {""}
    assert "--accuracy acc" in workspace.output


def test_accuracy_column_is_not_detected_as_response(workspace):
    workspace.write_log(
        "s1.csv", EXPECTED.drop(columns=["response", "label"]).assign(ResponseCorrect=ACCURACY)
    )
    with pytest.raises(UserError, match=r"--response.*two values.*ResponseCorrect \(0, 1\)"):
        workspace.import_logs()


def test_column_named_correct_is_ambiguous_with_responses_of_0_and_1(workspace):
    responses = (EXPECTED.response == "dog").astype(int)
    table = EXPECTED.drop(columns="label").assign(response=responses, correct=ACCURACY)
    workspace.write_log("s1.csv", table)
    with pytest.raises(UserError, match=r"--label correct.*--accuracy correct"):
        workspace.import_logs()
    assert_imported_correctly(workspace, table, accuracy="correct", codes={"0": "cat", "1": "dog"})


@pytest.mark.parametrize(
    ("role", "first_name", "second_name"),
    [("response", "key1", "key2"), ("label", "correctA", "correctB"), ("rt", "time", "keyTime")],
)
def test_two_candidates_for_one_role_raise_error(workspace, role, first_name, second_name):
    table = EXPECTED.rename(columns={role: first_name}).assign(
        **{second_name: np.roll(EXPECTED[role], 1)}
    )
    workspace.write_log("s1.csv", table)
    with pytest.raises(UserError, match=f"{first_name}, {second_name}.*--{role}"):
        workspace.import_logs()
    assert_imported_correctly(workspace, table, **{role: first_name})


def test_numeric_column_with_response_levels_is_not_detected_as_label(workspace):
    table = EXPECTED.drop(columns="label").assign(response=1 + ACCURACY, condition=[1, 2] * 12)
    workspace.write_log("s1.csv", table)
    assert set(workspace.import_logs().label) == {""}
    assert "--label condition" in workspace.output


def test_column_constant_within_subject_is_not_detected_as_label(workspace):
    for category in ("cat", "dog"):
        responses = [category] * 90 + ["cat", "dog"] * 5
        table = simulate_log(
            len(category), 100, subject=category, owns=category, response=responses
        )
        workspace.write_log(f"{category}.csv", table.drop(columns=["image", "label"]))
    assert set(workspace.import_logs().label) == {""}


def test_log_with_constant_response_uses_mapping_of_its_layout(workspace):
    for name, table in {"a": EXPECTED.assign(response="cat"), "b": simulate_log(2, 24)}.items():
        workspace.write_log(
            f"{name}.csv", table.assign(subject=name).rename(columns={"response": "myKey"})
        )
    assert workspace.import_logs().groupby("subject").response.nunique().tolist() == [1, 2]


def test_name_pattern_extracts_label_and_conditions(workspace):
    identities = [f"id{index // 2}" for index in range(24)]
    views = ["front", "front", "side"] * 8
    images = [
        f"C:\\x\\{identity}_{label}_{view}.JPG"
        for identity, label, view in zip(identities, EXPECTED.label, views, strict=True)
    ]
    workspace.write_log("s1.csv", EXPECTED.drop(columns="label").assign(image=images))
    workspace.import_logs()
    assert "--name-pattern '{}_{label}*'" in workspace.output
    for invalid_pattern in ("{identity}_{label}", "*{label}*"):
        with pytest.raises(UserError, match="does not fit"):
            workspace.import_logs(name_pattern=invalid_pattern, replace=True)
    trials = workspace.import_logs(name_pattern="{identity}_{label}_{view}", replace=True)
    assert trials.label.tolist() == EXPECTED.label.tolist()
    assert trials.identity.tolist() == identities
    assert trials["view"].tolist() == views


@pytest.mark.parametrize(
    ("name_template", "pattern"),
    [
        ("{label}{index}.png", "{label}*"),
        ("img/{label}/{index}.png", "{label}/*"),
        ("{index}{label}.png", "{}{label}*"),
    ],
)
def test_suggested_name_pattern_extracts_labels(workspace, name_template, pattern):
    images = [
        name_template.format(label=label, index=index) for index, label in enumerate(EXPECTED.label)
    ]
    table = EXPECTED.drop(columns="label").assign(image=images)
    workspace.write_log("s1.csv", table)
    workspace.import_logs()
    assert f"--name-pattern '{pattern}'" in workspace.output
    assert_imported_correctly(workspace, table, name_pattern=pattern, replace=True)


def test_name_pattern_extracts_fixed_width_fields(workspace):
    images = [f"A{label[0].upper()}{index:02}HAS.jpg" for index, label in enumerate(EXPECTED.label)]
    options = {"name_pattern": "A{label:1}{identity:2}*", "label_codes": {"c": "cat", "d": "dog"}}
    assert_imported_correctly(
        workspace, EXPECTED.drop(columns="label").assign(image=images), **options
    )


def test_unused_condition_columns_are_suggested(workspace):
    workspace.write_log(
        "s1.csv", EXPECTED.assign(view=np.repeat(["a", "b"], 12), acc=ACCURACY, trial=range(24))
    )
    workspace.import_logs()
    assert "--replace --keep view." in workspace.output
