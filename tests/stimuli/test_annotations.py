"""Tables of labels, eye positions and features, after editing by hand or in a spreadsheet."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import psychexp
from psychexp import UserError
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.stimuli.feature_tables import read_features
from psychexp.stimuli.preparation.annotations import read_eyes, read_labels
from psychexp.stimuli.sets import StimulusSet

IMAGE_NAMES = ["001", "002", "010", "1.10"]


@pytest.fixture
def photo_directory(faces, tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    for name, image in zip(IMAGE_NAMES, faces.pixels, strict=False):
        Image.fromarray(image).save(directory / f"{name}.jpg")
    return directory


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "table.csv"


def test_table_without_leading_zeros_matches_image_names(photo_directory, table_path, tmp_path):
    rows = pd.DataFrame({"file": ["10", "1", "1.1", "2"], "label": list("cadb")})
    rows = rows.assign(left_x=[83, 81, 84, 82], left_y=100, right_x=170, right_y=100)
    rows.to_csv(table_path, index=False)
    stimuli = psychexp.prepare_stimuli(photo_directory, tmp_path / "set", table_path, aligned=True)
    assert stimuli.manifest.set_index("stimulus").label[IMAGE_NAMES].tolist() == list("abcd")
    pupils_by_index = read_eyes(table_path, IMAGE_NAMES)
    assert [pupils[0, 0] for pupils in pupils_by_index.values()] == [81, 82, 83, 84]
    assert read_features(table_path, IMAGE_NAMES)[:, 0].tolist() == [81, 82, 83, 84]
    with pytest.raises(UserError, match="no row for 01, 001"):
        read_eyes(table_path, ["01", "001"])


def test_row_numbers_are_not_used_as_image_names(table_path):
    table_path.write_text(",face,x,y\n1,2,20,7\n2,3,30,8\n3,1,10,9")
    assert read_features(table_path, ["001", "002", "003"])[:, 0].tolist() == [10, 20, 30]


def test_leading_zeros_are_restored_in_manifest(photo_directory, tmp_path):
    original_set = psychexp.prepare_stimuli(photo_directory, tmp_path / "set", aligned=True)
    manifest = pd.read_csv(original_set.folder / "manifest.csv")
    manifest.loc[manifest.file == "002.png", "identity"] = 1
    manifest.to_csv(original_set.folder / "manifest.csv", index=False, float_format="%g")
    reloaded_set = StimulusSet.load(original_set.folder)
    assert reloaded_set.hashes == original_set.hashes
    assert reloaded_set.identities == original_set.identities | {"002": "001"}
    assert reloaded_set.normalize_stimulus_names(["1", "010", "3"]) == ["001", "010", "3"]


@pytest.mark.parametrize("row_stride", [1, 8])
def test_labels_are_case_insensitive(faces, tmp_path, row_stride):
    directory = shutil.copytree(faces.folder, tmp_path / "set")
    manifest = pd.read_csv(directory / "manifest.csv")
    manifest.loc[manifest.index[manifest.label == "male"][::row_stride], "label"] = "Male"
    manifest.to_csv(directory / "manifest.csv", index=False)
    for index, categories in enumerate([None, ("female", "male")]):
        study = psychexp.init(tmp_path / str(index), directory, categories=categories)
        protocol = ProtocolSettings.load(study / "protocol.toml")
        assert protocol.categories == ("female", "male")
        assert protocol.trials.faces == 36
    stimuli = StimulusSet.load(directory, protocol.categories)
    assert stimuli.manifest.label.equals(faces.manifest.label)


def test_missing_photo_warns_and_unreadable_photo_raises(photo_directory, table_path, tmp_path):
    rows = [f"{name},a\n" for name in [*IMAGE_NAMES, "x.pic"]]
    table_path.write_text("file,label\n" + "".join(rows))
    messages = []
    psychexp.prepare_stimuli(
        photo_directory, tmp_path / "set", table_path, say=messages.append, aligned=True
    )
    assert "lacks: x.pic" in messages[0]
    (photo_directory / "x.pic").write_text("a photo in a rare format")
    with pytest.raises(UserError, match=r"names x\.pic, which cannot be read"):
        psychexp.prepare_stimuli(photo_directory, tmp_path / "other", table_path)


def test_labels_table_accepts_column_named_self(table_path, tmp_path):
    table_path.write_text("file,label,self\na,f,yes\nb,m,no\n")
    rows = read_labels(table_path, ["a", "b"], tmp_path, print)
    assert rows["self"].tolist() == ["yes", "no"]


def test_label_and_id_columns_are_excluded_from_features(table_path):
    rng = np.random.default_rng(0)
    names = [f"face{index:02d}" for index in range(20)]
    label_codes = rng.permutation(20) % 2
    labels = np.array(["female", "male"])[label_codes]
    expected = pd.DataFrame({"width": rng.random(20), "glasses": rng.integers(0, 2, 20)})
    rows = expected.assign(
        stimulus=names,
        answer=1 - 2 * label_codes,
        person_id=rng.permutation(20) + 100,
        code=range(20),
    )
    rows = rows.sample(frac=1, random_state=0)
    rows.assign(label=labels[rows.index], sex=label_codes).to_csv(table_path, index=False)
    np.testing.assert_allclose(read_features(table_path, names), expected)

    rows.to_csv(table_path, index=False)
    messages = []
    np.testing.assert_allclose(read_features(table_path, names, labels, messages.append), expected)
    assert "leaves out answer, person_id, code" in messages[0]
