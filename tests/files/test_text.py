"""Decoding of text files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psychexp import UserError
from psychexp.files.text import read_text


def write_and_read(directory, content):
    (directory / "text").write_bytes(content)
    return read_text(directory / "text")


@pytest.mark.parametrize("categories", ["猫狗", "男女", "éè", "מנ", "กข", "жм"])
@pytest.mark.parametrize("row_count", [2, 12])
def test_utf8_is_not_detected_as_another_encoding(tmp_path, categories, row_count):
    text = "subject,stimulus,response,rt\n"
    text += "".join(
        f"s1,img{index}.png,{categories[index % 2]},0.{500 + index}\n" for index in range(row_count)
    )
    assert write_and_read(tmp_path, text.encode()) == text


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_unicode_text_round_trips(tmp_path_factory, text, encoding):
    assert write_and_read(tmp_path_factory.getbasetemp(), f"a{text}".encode(encoding)) == f"a{text}"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_xml_declaration_entities_and_quotes_are_not_interpreted(tmp_path, encoding):
    text = '<?xml version="1.0" encoding="koi8-r"?>\n“männlich” – 5 € &amp; it’s'
    assert write_and_read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize(
    "content",
    [b"PK\3\4\0\0a,b", bytes(range(1, 256)), "a,b\n".encode("utf-16-le"), "男,、".encode("sjis")],
)
def test_binary_files_and_unknown_encodings_are_rejected(tmp_path, content):
    with pytest.raises(UserError, match="not a text file"):
        write_and_read(tmp_path, content)


def test_empty_file_and_trailing_zeros_are_read_without_warning(tmp_path, caplog):
    assert write_and_read(tmp_path, b"") == write_and_read(tmp_path, b"\xef\xbb\xbf") == ""
    assert write_and_read(tmp_path, b"a,b\n\0\0") == "a,b\n"
    assert not caplog.records
