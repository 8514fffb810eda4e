import csv
import json

import pytest

from palm.errors import PalmError
from palm.inference.tables import Destination


@pytest.mark.parametrize(("suffix", "dialect"), [("csv", "excel"), ("tsv", "excel-tab")])
def test_no_cell_is_a_formula(tmp_path, caplog, suffix, dialect):
    marked = ["=1+1", "+47 22", "-x", "@a", " =A1", "\tx", "-1+1"]
    plain = ["-12.5", "a=b", 'one,\t"two"\nthree', "ไทย"]
    path = tmp_path / f"a.{suffix}"
    Destination(path, None).write({"=name": text, "n": -0.5} for text in marked + plain)
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, dialect)
    assert header == ["'=name", "n"]
    assert rows == [[text, "-0.5"] for text in [*(f"'{text}" for text in marked), *plain]]
    assert "formula: 8" in caplog.text


def test_parquet_columns_suit_every_row(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    first = {"id": 2**60, "n": 1, "mixed": 1, "tags": [], "spans": [], "ok": True}
    last = {"id": 1, "n": 0.5, "mixed": "=a", "tags": ["x"], "spans": [{"a": 1}], "late": "z"}
    Destination(tmp_path / "a.parquet", None).write([first, last])
    assert parquet.read_table(tmp_path / "a.parquet").to_pylist() == [
        first | {"mixed": "1", "spans": "[]", "late": None},
        last | {"spans": json.dumps(last["spans"]), "ok": None},
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(PalmError, match="not finite"):
        Destination(tmp_path / name, None).write([{"a": 1.0}, {"a": float("nan")}])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}
