"""Reading and writing of tables, numbers and settings."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psychexp import UserError
from psychexp.analysis.settings import AnalysisSettings
from psychexp.files import tables
from psychexp.files.atomic_write import stage_directory, write_table
from psychexp.files.numbers import parse_numbers
from psychexp.files.tables import read_table

COMMA_TEXT = "subject,label,rt\n007,männlich,0.532\nNA,weiblich,1.25\n008,weiblich,0.9\n"
SEMICOLON_TEXT = COMMA_TEXT.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        COMMA_TEXT.encode(),
        COMMA_TEXT.encode("utf-8-sig"),
        COMMA_TEXT.encode("cp1252"),
        COMMA_TEXT.replace(",", "\t").encode("utf-16"),
        COMMA_TEXT.replace("\n", "\r").encode(),
        COMMA_TEXT.replace("\n", "\r\n\r\n").encode(),
        COMMA_TEXT.replace(",", "  ").encode(),
        COMMA_TEXT.replace(",", " , ").replace("rt", "RT").encode(),
        SEMICOLON_TEXT.encode(),
        f"sep=;\n{SEMICOLON_TEXT}".encode(),
        f"Face study, spring;;\n;;\n{SEMICOLON_TEXT};;\n".encode(),
        f"# exported by hand\nFace study\n\n{COMMA_TEXT}".encode(),
        f"```csv\n{COMMA_TEXT}```\n".encode(),
        f"```\n{SEMICOLON_TEXT}```".replace("\n", "\r\n").encode(),
    ],
)
def test_encodings_delimiters_and_preambles_give_the_same_table(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    table = read_table(tmp_path / "t.csv")
    assert table.cells[table.require_column("subject")].tolist() == ["007", "NA", "008"]
    assert table.cells[table.require_column("label")].iloc[0] == "männlich"
    assert table.parse_column(table.require_column("rt")).tolist() == [0.532, 1.25, 0.9]


def test_excel_and_json_cells_are_read_as_text(tmp_path):
    frame = pd.DataFrame({"subject": ["007", "NA"], "rt": [0.5, None]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frame.to_json(tmp_path / "t.json", orient="records")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        assert read_table(path).cells.to_numpy().tolist() == [["007", "0.5"], ["NA", ""]]


CELLS = st.text("ab 7,;\"'é<=", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_quoted_cells_round_trip(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("one", "two", "three"), *rows])
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path).cells.to_numpy().tolist() == [list(row) for row in rows]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234", "0,532"], [1.234, 0.532]),
        (["1,234.5", "987"], [1234.5, 987]),
        (["1.234,5", "987"], [1234.5, 987]),
        (["1 234", "−3", "n/a"], [1234, -3, np.nan]),
        (["1.234", "2.5"], [1.234, 2.5]),
    ],
)
def test_decimal_and_thousands_separators_are_parsed(texts, expected):
    np.testing.assert_array_equal(parse_numbers(pd.Series(texts), "here"), expected)


@pytest.mark.parametrize("text", ["1,234", "1.234", "fast", "inf", "1_0"])
def test_ambiguous_or_invalid_number_is_rejected_with_its_row(text):
    with pytest.raises(UserError, match=f"row 1: '{text}'"):
        parse_numbers(pd.Series(["987", text]), "here")


def test_table_over_row_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    (tmp_path / "t.csv").write_text(COMMA_TEXT, encoding="utf-8")
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_table(tmp_path / "t.csv")


def test_json_over_depth_limit_is_rejected(tmp_path):
    (tmp_path / "t.json").write_text("[" * 100_000)
    with pytest.raises(UserError, match="not valid JSON"):
        read_table(tmp_path / "t.json")


def test_toml_over_depth_limit_is_rejected(tmp_path):
    (tmp_path / "t.toml").write_text("a = " + "[" * 100_000)
    with pytest.raises(UserError, match="nested too deeply"):
        AnalysisSettings.load(tmp_path / "t.toml")


def test_unknown_setting_error_names_the_key(tmp_path):
    (tmp_path / "a.toml").write_text("[exclude]\nrt_minimum = 1", encoding="utf-16")
    with pytest.raises(UserError, match=r"a\.toml: exclude\.rt_minimum is not a known"):
        AnalysisSettings.load(tmp_path / "a.toml")


def test_formulas_are_escaped_when_written(tmp_path):
    write_table(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "-3", "@x"], "b": [-1.5, 2, 3]}))
    assert (tmp_path / "t.csv").read_text() == "'=a,b\n'=1+1,-1.5\n-3,2.0\n'@x,3.0\n"


def test_failed_staging_leaves_target_directory_unchanged(tmp_path):
    target = tmp_path / "out"
    target.mkdir()
    (target / "a").write_text("old")
    with pytest.raises(KeyError), stage_directory(target, ["a"]) as staging_directory:
        (staging_directory / "a").write_text("new")
        raise KeyError
    assert (target / "a").read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def write_workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)
    return path


@pytest.mark.parametrize(
    "other_sheet",
    [
        [["Variable", "Meaning"], ["file", "the photo"], ["label", "its category"]],
        [["Name", "Label"], ["file", "Photo"], ["label", "Category"]],
        [["Code", "Label"], ["f", "female"], ["m", "male"]],
        [["f", "m"], [1, 1]],
    ],
)
def test_the_sheet_with_the_expected_columns_is_read(tmp_path, other_sheet):
    data = [["File", "Label"], ["a.jpg", "f"], ["b.jpg", "m"]]
    expected_columns = ("file", "name", "label")
    path = write_workbook(tmp_path / "t.xlsx", about=other_sheet, data=data)
    assert read_table(path, expected_columns).cells.to_numpy().tolist() == data[1:]
    write_workbook(path, about=other_sheet, day1=data, day2=[[*row, "name"] for row in data])
    with pytest.raises(UserError, match=r"2 sheets contain a table \(day1, day2\)"):
        read_table(path, expected_columns)


@pytest.mark.parametrize("shape", [(30_000, 3), (30, 3000)])
def test_large_table_round_trips_floats_exactly(tmp_path, shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-12, 12, shape)
    values[:, 0] = rng.integers(3, size=len(values))
    frame = pd.DataFrame(values).add_prefix("x")
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    assert (read_table(tmp_path / "a.csv").parse_matrix(list(frame)) == values).all()


@pytest.mark.parametrize(
    ("row", "expected_error"),
    [
        ("1,2,3\n", "row 20002 has 3 cells"),
        ('1,"2', "row 20002: a quote is not closed"),
        ('"1,2\n3,4"', "row 20002: a quote is not closed"),
    ],
)
def test_malformed_row_in_later_batch_is_rejected_with_its_row(tmp_path, row, expected_error):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 20_000 + row)
    with pytest.raises(UserError, match=expected_error):
        read_table(tmp_path / "a.csv")
