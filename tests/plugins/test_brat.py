import pytest

import palm
from tests import tiny
from tests.plugins.examples import Brat


@pytest.fixture
def read(tmp_path):
    def read(files, name=""):
        folder = tmp_path / "brat"
        for file, content in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        source = palm.Source(str(folder / name))
        return list(Brat(tiny.reader(tmp_path).tokenizer).rows(source)), source.warnings()

    return read


def spans(row):
    return [(e["label"], row["text"][e["start"] : e["end"]]) for e in row["entities"]]


def test_a_folder_gives_a_row_for_each_document(read):
    files = {
        "a.txt": "去北京\r\nthen New York",
        "a.ann": "\ufeffT1\tCity 1 3\t北京\r\nT2\tCity 10 18\tNew York\r\n",
        "b.txt": "nothing here",
        "b.ann": "",
        "more/c.txt": "not annotated yet",
        "annotation.conf": "[entities]",
    }
    (first, second, third), warnings = read(files)
    assert spans(first) == [("City", "北京"), ("City", "New York")]
    assert second["entities"] == []
    assert third == {"name": "c", "text": "not annotated yet"}
    assert warnings == []
    assert read(files, "a.ann")[0] == read(files, "a.txt")[0] == [first]


def test_what_tags_cannot_hold_is_counted(read):
    notes = "T1\tPlace 0 5;16 23\tNorth America\nR1\tNear Arg1:T1 Arg2:T1\n#1\tNote T1\tunsure\n"
    (row,), (pieces, others) = read({"a.txt": "North and South America", "a.ann": notes})
    assert spans(row) == [("Place", "North"), ("Place", "America")]
    assert "several pieces" in pieces
    assert "left out: 2 (first at document 1)" in others


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "to Oslo", "a.ann": "\nT1\tCity 2 6\tOslo"}, r"a.ann, line 2: .*' Osl', not"),
        ({"a.txt": "to Oslo", "a.ann": "T1 City 3 7 Oslo"}, "a.ann, line 1: write an entity as"),
        ({"a.ann": "T1\tCity 3 7\tOslo"}, "a.txt cannot be read"),
        ({"a.txt": "Malmö".encode("latin-1")}, "a.txt cannot be read as UTF-8"),
        ({"a.csv": "text"}, "is neither a brat"),
    ],
)
def test_mistakes_name_their_place(read, files, message):
    with pytest.raises(palm.PalmError, match=message):
        read(files)
