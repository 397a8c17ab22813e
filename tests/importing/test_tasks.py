"""Logs with more than two categories, ratings, choices, go/no-go and same/different responses."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from support.design_studies import create_study
from support.log_factories import simulate_log
from support.shared_data import require_shared_path

import psychexp
from psychexp.errors import UserError
from psychexp.files.atomic_write import write_table
from psychexp.protocol.tasks import GO_NO_GO_TASK, Task, make_classification_task
from psychexp.sessions.table import load_dataset

CATEGORIES = ("bird", "cat", "dog", "fish")


def simulate_category_log(seed, subject="a", categories=CATEGORIES):
    """Return eight trials of each category. The last of each is confused with the next one."""
    indices = np.tile(np.arange(len(categories)), 8)
    is_error = np.arange(len(indices)) >= 7 * len(categories)
    names = np.array(categories)
    return simulate_log(
        seed,
        len(indices),
        subject=subject,
        image=[f"image{index}.png" for index in range(len(indices))],
        label=names[indices],
        response=names[(indices + is_error) % len(categories)],
    )


def simulate_rating_log(seed, points, subject="a"):
    ratings = np.resize(points, 42)
    log = simulate_log(seed, len(ratings), subject=subject, valence=ratings)
    return log.drop(columns=["label", "response"])


def simulate_choice_log(seed, columns=("left_image", "right_image")):
    """Return a log without responses, the chosen positions from 0, and the chosen images."""
    rng = np.random.default_rng(seed)
    images = np.array([rng.permutation(20)[: len(columns)] for _ in range(24)])
    positions = rng.permutation(np.arange(24) % len(columns))
    log = pd.DataFrame(images, columns=list(columns)).map("img/face{}.png".format)
    log = log.assign(subject="a", rt=rng.integers(400, 1000, 24))
    return log, positions, [f"face{image}" for image in images[np.arange(24), positions]]


def simulate_go_log(seed):
    """Return a log with two misses and one false alarm, and its responses. Cats call for a key."""
    log = simulate_log(seed, 20, subject="a")
    is_go = (log.label == "cat") ^ log.index.isin([0, 2, 3])
    log = log.assign(response=np.where(is_go, "space", ""), rt=log.rt.where(is_go))
    return log, np.where(is_go, "go", "no-go").tolist()


def read_tasks(study_directory):
    return {header.task for header in load_dataset(study_directory / "sessions").headers}


def test_binary_session_has_no_task_and_format_1(workspace):
    workspace.write_log("a.csv", simulate_log(1, subject="a"))
    workspace.import_logs()
    (header,) = load_dataset(workspace.study_directory / "sessions").headers
    assert (header.task, header.format_version) == (None, 1)


@pytest.mark.parametrize("category_count", [3, 16])
def test_categories_are_inferred_if_labels_and_responses_agree(workspace, category_count):
    categories = tuple(f"class_{letter}" for letter in "abcdefghijklmnop"[:category_count])
    log = simulate_category_log(1, categories=categories)
    workspace.write_log("a.csv", log.rename(columns={"label": "true_class", "response": "chosen"}))
    trials = workspace.import_logs()
    assert trials.label.tolist() == log.label.tolist()
    assert trials.response.tolist() == log.response.tolist()
    assert read_tasks(workspace.study_directory) == {make_classification_task(categories)}


@pytest.mark.parametrize(
    ("columns", "value", "row_count"),
    [
        (["response"], "x", 1),
        (["response"], "timeout", 12),
        (["label"], "dgo", 1),
        (["label"], "morph", 12),
        (["label", "response"], "dgo", 1),
        (["label", "response"], "-1", 12),
    ],
)
def test_third_value_in_binary_log_raises_error(workspace, columns, value, row_count):
    log = simulate_log(1, 40, subject="a")
    log.loc[: row_count - 1, columns] = value
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match="--categories"):
        workspace.import_logs()


def test_third_code_in_unlabelled_log_raises_error(workspace):
    log = simulate_log(1, subject="a", response=list("zmx") * 4).drop(columns="label")
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match="--categories"):
        workspace.import_logs(codes={"z": "cat", "m": "dog", "x": "timeout"})


def test_unlabelled_categories_must_be_named(workspace):
    log = simulate_category_log(1).drop(columns="label")
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match="--categories bird,cat,dog,fish"):
        workspace.import_logs()
    assert workspace.import_logs(categories=CATEGORIES).response.tolist() == log.response.tolist()


def write_counterbalanced_logs(workspace, evidence):
    """Write three subjects with different keys, and return the categories that they chose."""
    logs = []
    for seed in range(3):
        log = simulate_category_log(seed, f"s{seed}")
        keys = dict(zip(CATEGORIES, np.roll(list("dfjk"), seed), strict=True))
        columns = {"acc": (log.label == log.response) * 1, "corrAns": log.label.map(keys)}
        logged = log.assign(response=log.response.map(keys), **{evidence: columns[evidence]})
        workspace.write_log(f"{seed}.csv", logged)
        logs.append(log)
    return pd.concat(logs).response.tolist()


@pytest.mark.parametrize("evidence", ["acc", "corrAns"])
def test_counterbalanced_keys_are_inferred_for_each_subject(workspace, evidence):
    expected = write_counterbalanced_logs(workspace, evidence)
    assert workspace.import_logs().response.tolist() == expected


@pytest.mark.parametrize("evidence", ["acc", "corrAns"])
def test_codes_that_contradict_a_subjects_keys_raise_error(workspace, evidence):
    write_counterbalanced_logs(workspace, evidence)
    with pytest.raises(UserError, match=r"subject s1.*without --codes"):
        workspace.import_logs(codes=dict(zip("dfjk", CATEGORIES, strict=True)))


def test_random_key_assignments_are_read_correctly_or_refused(workspace):
    rng = np.random.default_rng(0)
    imported_count = 0
    for _ in range(12):
        names = np.array([*CATEGORIES, "cow"])[: rng.integers(3, 6)]
        labels = np.tile(np.arange(len(names)), 15)
        choices = np.where(rng.random(len(labels)) < 0.5, labels, rng.permutation(labels))
        subjects = np.arange(len(labels)) * 3 // len(labels)
        keys = np.array([rng.permutation(list("dfjkl")[: len(names)]) for _ in range(3)])
        columns = {"label": names[labels], "response": keys[subjects, choices]}
        log = simulate_log(1, len(labels), subject=subjects, acc=labels == choices, **columns)
        workspace.write_log("a.csv", log)
        with suppress(UserError):
            trials = psychexp.import_logs(
                workspace.study_directory, workspace.log_directory, preview=True, say=len
            )
            assert trials.response.tolist() == names[choices].tolist()
            imported_count += 1
    assert imported_count >= 10


def test_accuracy_gives_no_response_with_four_categories(workspace):
    log = simulate_category_log(1)
    workspace.write_log("a.csv", log.assign(acc=log.label == log.pop("response")))
    with pytest.raises(UserError, match=r"only with two categories. With 4"):
        workspace.import_logs(label="label", accuracy="acc")


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "2", "3,25", "NA"], {}, ["1.5", "2", "3.25", ""]),
        (["1 - not at all", "2.0", "very (3)", "4=most"], {}, ["1", "2", "3", "4"]),
        (["-1 (bad)", "0", "+1 good", "−2"], {}, ["-1", "0", "1", "-2"]),
        (["1", "2", "3", "-99"], {"missing": [-99]}, ["1", "2", "3", ""]),
        (["low", "High"], {"codes": {"low": "1", "high": "2"}}, ["1", "2"]),
    ],
)
def test_ratings_are_stored_as_numbers(workspace, cells, options, expected):
    workspace.write_log("a.csv", simulate_rating_log(1, cells))
    trials = workspace.import_logs(rating="valence", **options)
    assert trials.response.tolist() == np.resize(expected, 42).tolist()
    numbers = [float(text) for text in expected if text]
    scale = (np.floor(min(numbers)), np.ceil(max(numbers)))
    assert read_tasks(workspace.study_directory) == {Task(kind="rating", scale=scale)}


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([1, 2, 3, 4, 5, 99], "--missing 99"),
        ([1, 2, 3, 4, 5, 9], "--missing 9"),
        ([0, 20, 55, 70, 100, -1], "--missing -1"),
        ([1, 2, "03. Mai"], "not a number"),
    ],
)
def test_suspicious_rating_raises_error(workspace, points, message):
    workspace.write_log("a.csv", simulate_rating_log(1, points))
    with pytest.raises(UserError, match=message):
        workspace.import_logs(rating="valence")


def test_numeric_response_with_many_values_names_rating_option(workspace):
    workspace.write_log("a.csv", simulate_rating_log(1, range(1, 8)))
    with pytest.raises(UserError, match="--rating valence"):
        workspace.import_logs(response="valence")


@pytest.mark.parametrize("points", [range(1, 6), range(1, 10)])
def test_later_batch_with_another_range_needs_scale(workspace, points):
    workspace.write_log("a.csv", simulate_rating_log(1, range(1, 8)))
    workspace.import_logs(rating="valence")
    workspace.write_log("b.csv", simulate_rating_log(2, points, "b"))
    scale = (1, max(7, *points))
    with pytest.raises(UserError, match=f"--scale 1,{scale[1]}"):
        workspace.import_logs("b.csv")
    assert len(workspace.import_logs("b.csv", scale=scale)) == 84
    assert read_tasks(workspace.study_directory) == {Task(kind="rating", scale=scale)}


def test_short_scale_is_not_widened_to_that_of_a_slider(workspace):
    workspace.write_log("a.csv", simulate_rating_log(1, range(1, 8)))
    workspace.import_logs(rating="valence")
    workspace.write_log("b.csv", simulate_rating_log(2, range(0, 101, 5), "b"))
    with pytest.raises(UserError, match="cannot be pooled"):
        workspace.import_logs("b.csv", scale="0,100")


def test_two_scales_in_one_batch_raise_error(workspace):
    workspace.write_log("a.csv", simulate_rating_log(1, range(1, 8)))
    workspace.write_log("b.csv", simulate_rating_log(2, range(0, 101, 5), "b"))
    with pytest.raises(UserError, match="subject a run from 1 to 7"):
        workspace.import_logs(rating="valence")


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([0, 1], {}),
        ([1, 2], {}),
        (["left", "right"], {}),
        (["ArrowLeft", "ArrowRight"], {}),
        (["f", "j"], {"codes": {"f": "left_image", "j": "2"}}),
    ],
)
def test_chosen_position_is_resolved_to_image(workspace, values, options):
    log, positions, expected = simulate_choice_log(1)
    workspace.write_log("a.csv", log.assign(response=np.array(values)[positions]))
    trials = workspace.import_logs(alternatives="left_image,right_image", **options)
    assert trials.response.tolist() == expected
    displays = (log.left_image + "|" + log.right_image).replace(r"img/|\.png", "", regex=True)
    assert trials.stimulus.tolist() == displays.tolist()


@pytest.mark.parametrize("template", ["{}", "{}.png", "C:\\stimuli\\{}.PNG"])
def test_chosen_name_is_resolved_to_image(workspace, template):
    log, _, expected = simulate_choice_log(1, "abc")
    workspace.write_log("a.csv", log.assign(response=list(map(template.format, expected))))
    assert workspace.import_logs(alternatives=["a", "b", "c"]).response.tolist() == expected


@pytest.mark.parametrize("values", [[1, 2, 2], [0, 1, 3], ["left", "right", "left"], list("fjk")])
def test_undetermined_position_raises_error(workspace, values):
    log, positions, _ = simulate_choice_log(1, ["img1", "img2", "img3"])
    workspace.write_log("a.csv", log.assign(response=np.array(values)[positions]))
    with pytest.raises(UserError, match="--codes VALUE=img1,VALUE=img2"):
        workspace.import_logs(alternatives="img1,img2,img3")


def test_accuracy_gives_the_choice_between_two_images(workspace):
    log, positions, expected = simulate_choice_log(1)
    correct_positions = np.arange(len(log)) // 12
    sides = np.array(["left", "right"])[correct_positions]
    workspace.write_log("a.csv", log.assign(side=sides, acc=positions == correct_positions))
    options = {"alternatives": "left_image,right_image", "label": "side", "accuracy": "acc"}
    assert workspace.import_logs(**options).response.tolist() == expected


def test_go_no_go_log_needs_go_option(workspace):
    log, expected = simulate_go_log(1)
    workspace.write_log("a.csv", log)
    for codes in ({}, {"space": "cat"}, {"space": "cat", "x": "dog"}):
        with pytest.raises(UserError, match="--go cat"):
            workspace.import_logs(codes=codes)
    trials = workspace.import_logs(go="cat")
    assert trials.response.tolist() == expected
    assert trials.label.tolist() == ["go", "no-go"] * 10
    assert trials.category.tolist() == log.label.tolist()
    assert trials.rt.tolist() == pytest.approx(log.rt.tolist(), nan_ok=True)
    assert read_tasks(workspace.study_directory) == {GO_NO_GO_TASK}


def test_code_of_withheld_response_needs_go_option(workspace):
    log, expected = simulate_go_log(1)
    workspace.write_log("a.csv", log.replace({"response": {"": "0"}}))
    with pytest.raises(UserError, match="--go cat"):
        workspace.import_logs(codes={"space": "cat", "0": ""})
    assert workspace.import_logs(go="cat", codes={"0": ""}).response.tolist() == expected


def test_go_no_go_log_with_only_accuracy_needs_go_option(workspace):
    log, expected = simulate_go_log(1)
    is_correct = (log.label == "cat") == (log.pop("response") != "")
    workspace.write_log("a.csv", log.assign(acc=is_correct * 1))
    with pytest.raises(UserError, match="--go cat"):
        workspace.import_logs(partial="rt")
    assert workspace.import_logs(go="cat").response.tolist() == expected


def test_empty_correct_key_is_no_go_label(workspace):
    log, expected = simulate_go_log(1)
    log = log.assign(corrAns=log.pop("label").map({"cat": "space"}))
    workspace.write_log("a.csv", log.assign(rt=log.rt.fillna(1.5)))
    trials = workspace.import_logs(go="space")
    assert trials.label.tolist() == ["go", "no-go"] * 10
    assert trials.response.tolist() == expected
    assert trials.rt[trials.response == "no-go"].isna().all()


def test_psychopy_log_with_only_space_is_recognized_as_go_no_go(workspace):
    log, expected = simulate_go_log(1)
    columns = {"resp.keys": log.pop("response").replace("", "None"), "resp.rt": log.pop("rt")}
    is_correct = (log.label == "cat") == (np.array(expected) == "go")
    workspace.write_log("a.csv", log.assign(**columns, **{"resp.corr": is_correct * 1}))
    with pytest.raises(UserError, match="--go cat"):
        workspace.import_logs()
    with pytest.raises(UserError, match="says the opposite"):
        workspace.import_logs(go="dog")
    assert workspace.import_logs(go="cat").response.tolist() == expected


def write_jspsych_log(workspace, screens):
    """Write a consent screen and instructions, then each of `screens` after a fixation cross."""
    rows = [
        {"trial_type": "html-button-response", "stimulus": "Do you agree?", "response": 0},
        {"trial_type": "html-keyboard-response", "stimulus": "Press space.", "response": "space"},
    ]
    for index, screen in enumerate(screens):
        rt = 400 + 7 * index if screen["response"] != "" else ""
        rows += [{"trial_type": "html-keyboard-response", "stimulus": "+"}, screen | {"rt": rt}]
    log = pd.DataFrame(rows, dtype=object).assign(subject="a", trial_index=range(len(rows)))
    workspace.write_log("a.csv", log.assign(time_elapsed=log.trial_index * 1000))


@pytest.mark.parametrize("plugin", ["image-slider-response", "image-button-response"])
def test_jspsych_ratings_are_found_among_other_screens(workspace, plugin):
    ratings = [str(index % 7) for index in range(20)]
    screens = [
        {"trial_type": plugin, "stimulus": f"face{index}.png", "response": rating, "task": "trust"}
        for index, rating in enumerate(ratings)
    ]
    write_jspsych_log(workspace, [*screens, *(screen | {"task": "age"} for screen in screens)])
    with pytest.raises(UserError, match="several screens take ratings"):
        workspace.import_logs(rating="response")
    write_jspsych_log(workspace, screens)
    assert workspace.import_logs(rating="response").response.tolist() == ratings


def test_jspsych_no_go_screens_without_any_response_are_not_lost(workspace):
    labels = ["go", "go", "go", "nogo"] * 6
    keys = {"go": "space", "nogo": ""}
    screen = {"trial_type": "image-keyboard-response"}
    write_jspsych_log(
        workspace,
        [
            screen | {"stimulus": f"{name}.png", "task": name, "response": keys[name]}
            for name in labels
        ],
    )
    with pytest.raises(UserError, match=r"no no-go trial.*--only"):
        workspace.import_logs(go="go", label="task")
    trials = workspace.import_logs(go="go", only="task=go|nogo")
    assert trials.response.tolist() == ["go", "go", "go", "no-go"] * 6


def test_jspsych_image_buttons_are_alternatives(workspace):
    log, positions, expected = simulate_choice_log(1, "abc")
    buttons = log[list("abc")].map('<img src="{}">'.format).to_numpy().tolist()
    screen = {"trial_type": "html-button-response", "stimulus": "Who is the oldest?"}
    write_jspsych_log(
        workspace,
        [
            screen | {"choices": json.dumps(choices), "response": position}
            for choices, position in zip(buttons, positions, strict=True)
        ],
    )
    assert workspace.import_logs(alternatives="choices").response.tolist() == expected


def simulate_matching_log(seed, names):
    log = simulate_log(seed, subject="a").replace({"cat": "same", "dog": "different"})
    return log.drop(columns="image").assign(first=np.resize(names, 12), second=names[0])


def test_same_different_log_is_no_classification(workspace):
    create_study(workspace.study_directory)
    names = ["a0", "b0"]
    log = simulate_matching_log(1, [f"{name}.png" for name in names])
    workspace.write_log("a.csv", log)
    with pytest.raises(UserError, match="--display first,second"):
        workspace.import_logs(stimulus=["first", "second"])
    trials = workspace.import_logs(display="first,second")
    assert trials.stimulus[1] == f"{names[1]}|{names[0]}"
    assert trials.response.tolist() == log.response.tolist()
    assert read_tasks(workspace.study_directory) == {Task(options=("different", "same"))}


def test_second_task_is_refused_unless_it_replaces_the_first(workspace):
    workspace.write_log("a.csv", simulate_log(1, subject="a", valence=range(12)))
    workspace.import_logs()
    workspace.write_log("b.csv", simulate_rating_log(2, range(12), "b"))
    with pytest.raises(UserError, match=r"ratings from 0 to 11, but subject a.*cat, dog"):
        workspace.import_logs("b.csv", rating="valence")
    workspace.import_logs(rating="valence", replace=True)
    assert read_tasks(workspace.study_directory) == {Task(kind="rating", scale=(0, 11))}


def make_task_log(kind):
    """Return a log of `kind`, and the options that import it."""
    if kind == "choice":
        log, positions, _ = simulate_choice_log(1)
        return log.assign(response=positions), {"alternatives": "left_image,right_image"}
    return {
        "category": (simulate_category_log(1), {}),
        "rating": (simulate_rating_log(1, [-3, -1.5, 0, 1, 3, ""]), {"rating": "valence"}),
        "go-no-go": (simulate_go_log(1)[0], {"go": "cat"}),
        "matching": (simulate_matching_log(1, ["x.png", "y.png"]), {"display": "first,second"}),
    }[kind]


@pytest.mark.parametrize("kind", ["category", "rating", "choice", "go-no-go", "matching"])
def test_saved_mapping_adds_each_session_once(workspace, kind):
    log, options = make_task_log(kind)
    workspace.write_log("a.csv", log)
    first_trials = workspace.import_logs(**options)
    workspace.write_log("b.csv", log.assign(subject="b", rt=log.rt * 1.1))
    for replace in (False, True):
        trials = workspace.import_logs(replace=replace)
        assert trials.response.tolist() == first_trials.response.tolist() * 2
    assert len(read_tasks(workspace.study_directory)) == 1


@pytest.mark.parametrize("kind", ["category", "rating", "choice", "go-no-go", "matching"])
def test_export_is_imported_without_options(workspace, tmp_path, kind):
    log, options = make_task_log(kind)
    workspace.write_log("a.csv", log)
    trials = workspace.import_logs(**options)
    psychexp.export_bids(workspace.study_directory, tmp_path / "bids", say=len)
    write_table(tmp_path / "trials.csv", trials)
    for name in ("bids", "trials.csv"):
        study_directory = tmp_path / f"from-{name}"
        psychexp.import_logs(study_directory, tmp_path / name, say=len)
        pd.testing.assert_frame_equal(load_dataset(study_directory / "sessions").trials, trials)
        assert read_tasks(study_directory) == read_tasks(workspace.study_directory)


def test_scale_is_that_of_a_rating_protocol(workspace):
    create_study(workspace.study_directory, response={"kind": "rating", "maximum": 9})
    workspace.write_log("a.csv", simulate_rating_log(1, range(1, 6)))
    workspace.import_logs(rating="valence")
    assert read_tasks(workspace.study_directory) == {Task(kind="rating", scale=(1, 9))}


def test_go_labels_come_from_the_manifest(workspace):
    create_study(workspace.study_directory)
    log, expected = simulate_go_log(1)
    images = [f"{'ab'[index % 2]}{index // 2}.png" for index in range(20)]
    workspace.write_log("a.csv", log.drop(columns="label").assign(image=images))
    trials = workspace.import_logs(go="a")
    assert (trials.label.tolist(), trials.response.tolist()) == (["go", "no-go"] * 10, expected)


@pytest.mark.slow
def test_cifar10h_gives_the_confusions_of_its_table(tmp_path):
    path = require_shared_path("data/cifar10h/trials.csv")
    psychexp.import_logs(tmp_path / "study", path, stimulus="cifar10_test_test_idx", say=[].append)
    trials = load_dataset(tmp_path / "study/sessions").trials
    table = pd.read_csv(path)
    expected_counts = table.groupby(["true_category", "chosen_category"]).size().to_dict()
    assert trials.groupby(["label", "response"]).size().to_dict() == expected_counts
    assert trials.subject.nunique() == 120
