import gzip
import io
import sys
from decimal import Decimal
from types import SimpleNamespace

import pytest

from palm.data.row import Source
from palm.errors import PalmError
from palm.readers.formats import detect_format, read_rows
from palm.readers.formats.options import MAX_ROW

ATIS = {"train": 4478, "dev": 500, "test": 893}
PUBLIC = {
    "atis/intent/{}.tsv": ("tsv", ATIS),
    "atis/slot/{}.tsv": ("tsv", ATIS),
    "atis/joint/{}.jsonl": ("jsonl", ATIS),
    "sst2/{}.tsv": ("tsv", {"train": 6920, "dev": 872}),
    "rte/{}.tsv": ("tsv", {"train": 2490, "dev": 277}),
    "stsb/{}.tsv": ("tsv", {"train": 5749, "dev": 1500}),
    "chnsenticorp/{}.tsv": ("tsv", {"train": 4000, "dev": 1200}),
    "msra_ner/{}.tsv": ("tsv", {"train": 4636, "dev": 2318}),
    "goemotions/{}.tsv": ("tsv", {"train": 10000, "dev": 5426}),
    "wnut17/{}.conll": ("conll", {"wnut17train": 3394, "emerging.dev": 1009}),
    "squad/{}.json": ("squad", {"train": 5247, "dev": 1070}),
    "squad2/{}.json": ("squad", {"train": 2146, "dev": 585}),
    "cmrc2018/cmrc2018_{}.json": ("squad", {"trial": 1002, "dev": 3219}),
    "ud_english_ewt/en_ewt-ud-{}.conllu": ("conllu", {"dev": 2001, "test": 2077}),
}


@pytest.mark.parametrize("pattern", PUBLIC)
def test_public_files_give_their_published_counts_whatever_their_name(public_data, read, pattern):
    format, counts = PUBLIC[pattern]
    for split, count in counts.items():
        path = public_data / pattern.format(split)
        rows = list(read_rows(Source(str(path))))
        assert (detect_format(path), len(rows)) == (format, count)
        assert read("unnamed", path.read_bytes()) == rows
        if format == "tsv":
            cells = [
                [c if isinstance(c, str) else "\x02".join(c) for c in r.values()] for r in rows
            ]
            assert cells == [line.split("\t") for line in path.read_text("utf-8").split("\n")[1:-1]]


@pytest.mark.parametrize(
    ("name", "encoding"), [("chnsenticorp/dev.tsv", "gb18030"), ("rte/dev.tsv", "cp1252")]
)
def test_public_files_read_the_same_in_a_code_page(public_data, read, name, encoding):
    content = (public_data / name).read_text("utf-8").encode(encoding, "ignore")
    rows = read("a.tsv", content)
    assert rows.noted(encoding) == 1
    assert rows == read("a.tsv", content.decode(encoding))


@pytest.mark.parametrize(
    "lines",
    [
        ["well, yes", "oh, no", "so, then"],
        ["[MASK] is here", "{curly} too"],
        ["good film", "bad film"],
        ['"Quoted," she said', "text"],
        ["review", "it twice"],
        ["PAR1 is a receptor"],
        ["a fine film", "", "Text", "more, and more"],
    ],
)
def test_prose_is_plain_text(read, lines):
    assert read("a.txt", "\n".join(lines), keep_blank=True) == [{"text": line} for line in lines]


def test_gzip_is_known_by_content_and_damage_is_named(read):
    packed = gzip.compress(b"label,text\na,b\n") + gzip.compress(b"c,d\n")
    assert [row["text"] for row in read("a.csv", packed)] == ["b", "d"]
    with pytest.raises(PalmError, match="unfinished gzip"):
        read("a.csv.gz", packed[:-5])


@pytest.mark.parametrize(
    ("start", "row"),
    [
        (b"id\ttext\n", b'1\ta "b"\n'),
        (b"", b'{"text": "a"}\n'),
        (b"[", b'{"text": "a"},'),
        (b"", b"a O\n\n"),
    ],
)
def test_standard_input_is_read_only_as_far_as_it_is_needed(monkeypatch, start, row):
    pipe = io.BytesIO(start + row * 1_000_000)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe))
    rows = read_rows(Source("-"))
    assert next(rows) == next(rows)
    assert pipe.tell() < 1_500_000


def test_parquet_gives_plain_values(read):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    file = io.BytesIO()
    columns = {"tokens": [["a"], None], "score": [Decimal("1.5"), None], "raw": [b"x", b"y"]}
    parquet.write_table(pyarrow.table(columns), file)
    rows = [
        {"tokens": ["a"], "score": 1.5, "raw": "x"},
        {"tokens": None, "score": None, "raw": "y"},
    ]
    assert read("a", file.getvalue()) == read("a.gz", gzip.compress(file.getvalue())) == rows
    with pytest.raises(PalmError, match="cannot be read as Parquet"):
        read("a.parquet", file.getvalue()[:-9])


@pytest.mark.parametrize(
    ("name", "start", "unit"),
    [("a.tsv", "text\n", "a"), ("a.json", '[{"a": "', "a"), ("a.conll", "", "a" * 999 + " O\n")],
)
def test_a_row_is_limited_in_size(read, name, start, unit):
    with pytest.raises(PalmError, match="limit of 4,000,000 characters"):
        read(name, start + unit * (MAX_ROW // len(unit) + 1))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "is empty"),
        (b"\n \n", {}, "no rows"),
        (b"PK\x03\x04\x14\x00", {}, r"\.xlsx.*CSV UTF-8"),
        (bytes(range(256)) * 4, {}, "not a text file"),
        (b"<!DOCTYPE html>\n<html>", {}, "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
        (b"text\na", {"format": "tvs"}, "Did you mean 'tsv'"),
        (b"text\na", {"format": "jsonl", "delimiter": ","}, "reader.delimiter` has no effect"),
        (b"text\na", {"delimiter": "::"}, "one character"),
        (b"text\na", {"header_line": 9}, "reader.header_line"),
    ],
)
def test_bad_files_and_options_are_named(read, content, options, message):
    with pytest.raises(PalmError, match=message):
        read("a.tsv", content, **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "train.tsv").touch()
    with pytest.raises(PalmError, match=r"does not exist\. Did you mean 'train\.tsv'"):
        detect_format(tmp_path / "trian.tsv")
    with pytest.raises(PalmError, match="is a folder"):
        detect_format(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_encoding_may_show_only_after_much_ascii(read, encoding):
    last = "Le café était très bon, mais nous avions déjà vu ce film à Noël, et où ça? " * 3
    rows = read("a.txt", ("plain\n" * 30_000 + last).encode(encoding))
    assert (rows[-1]["text"], rows.noted("not UTF-8")) == (last, encoding != "utf-8")


def test_standard_input_may_be_gzip_and_stays_open(monkeypatch):
    pipe = io.BytesIO(gzip.compress(b"label,text\na,b\n"))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe))
    assert list(read_rows(Source("-"))) == [{"label": "a", "text": "b"}] and not pipe.closed
