import csv
import json
import os
import random

import pytest

from palm.errors import PalmError
from palm.files.folders import write_text, writing_folder
from palm.files.formulas import escape_formulas, unescape_formulas
from palm.inference.tables import Destination


@pytest.mark.parametrize(("suffix", "dialect"), [("csv", "excel"), ("tsv", "excel-tab")])
def test_no_cell_is_a_formula(tmp_path, caplog, suffix, dialect):
    marked = ["=1+1", "+47 22", "-x", "@a", " =A1", "\tx", "-1+1"]
    plain = ["-12.5", "a=b", 'one,\t"two"\nthree', "ไทย"]
    path = tmp_path / f"a.{suffix}"
    Destination(path).write({"=name": text, "n": -0.5} for text in marked + plain)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, dialect)
    assert header == ["'=name", "n"]
    assert rows == [[text, "-0.5"] for text in [*(f"'{text}" for text in marked), *plain]]
    assert "formula: 8" in caplog.text


def test_parquet_columns_suit_every_row(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    first = {"id": 2**60, "n": 1, "mixed": 1, "tags": [], "spans": [], "ok": True}
    last = {"id": 1, "n": 0.5, "mixed": "=a", "tags": ["x"], "spans": [{"a": 1}], "late": "z"}
    Destination(tmp_path / "a.parquet").write([first, last])
    assert parquet.read_table(tmp_path / "a.parquet").to_pylist() == [
        first | {"mixed": "1", "spans": "[]", "late": None},
        last | {"spans": json.dumps(last["spans"]), "ok": None},
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(PalmError, match="not finite"):
        Destination(tmp_path / name, overwrite=True).write([{"a": 1.0}, {"a": float("nan")}])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_whatever_delimiter_a_spreadsheet_expects(tmp_path, suffix, delimiter):
    texts = ["hi;=1+1;", 'a;"=1', "a,=1", "a\n=1", "a\t@SUM(A1)", "a; +cmd|x", "a;-f(1)"]
    Destination(path := tmp_path / f"a.{suffix}").write({"id": 1, "text": t} for t in texts)
    with path.open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_escapes_are_undone_exactly_and_spare_harmless_text():
    draw = random.Random(0)
    for _ in range(20_000):
        text = "".join(draw.choices("'\"=-@;,\t\n (a1", k=draw.randrange(8)))
        assert unescape_formulas(escape_formulas(text)) == text
    for text in ("to do:\n- milk\n- eggs", "[0.5, -0.25]", "hi, @ann", "'tis", "-1,5"):
        assert escape_formulas(text) == text


@pytest.mark.parametrize(("text", "start"), [("café", b"\xef\xbb\xbftext"), ("tea", b"text")])
def test_text_beyond_ascii_gets_a_byte_order_mark(tmp_path, text, start):
    Destination(tmp_path / "a.csv").write([{"text": text}])
    assert (tmp_path / "a.csv").read_bytes() == start + f"\r\n{text}\r\n".encode()


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_no_replacement_widens_a_mode(tmp_path):
    table, text, folder = tmp_path / "a.csv", tmp_path / "a.txt", tmp_path / "model"
    folder.mkdir(0o700)
    for file in (table, text, folder / "palm.json"):
        file.touch(0o600)
    Destination(table).write([{"a": 1}])
    write_text(text, "new")
    with writing_folder(folder) as draft:
        (draft / "palm.json").write_text("new")
    modes = [path.stat().st_mode & 0o777 for path in (table, text, folder / "palm.json", folder)]
    assert modes == [0o600, 0o600, 0o600, 0o700]
    assert table.read_text() == "a\n1\n"
