import pytest

from palm.data.row import Source
from palm.errors import PalmError
from palm.readers.formats import read_rows


def rows_of(path, text, **keys):
    path.write_text(text)
    return list(read_rows(Source(str(path)), **keys))


@pytest.mark.parametrize("first", ['{"a": 1} is a mapping', '["a", "b"] is a list', '{"a": 1}'])
def test_text_that_begins_like_json_is_told_how_to_be_read(tmp_path, first):
    text = f"{first}\nhello there\n"
    with pytest.raises(PalmError, match="--reader format=text"):
        rows_of(tmp_path / "notes.txt", text)
    assert len(rows_of(tmp_path / "notes.txt", text, format="text")) == 2


@pytest.mark.parametrize(("name", "sound"), [("rows.jsonl", 1), ("rows.txt", 5)])
def test_what_is_surely_json_gets_no_such_advice(tmp_path, name, sound):
    with pytest.raises(PalmError, match=f"line {sound + 1}") as raised:
        rows_of(tmp_path / name, '{"a": 1}\n' * sound + "hello there\n")
    assert "format=text" not in str(raised.value)
