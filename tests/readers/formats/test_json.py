import json

import pytest

from palm.errors import PalmError
from palm.files import decoding

ROWS = [{"text": 'a "b"\u2028é', "label": 1}, {"text": ["x", "😀"], "label": None, "n": 12345.5}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
FORMS = {
    "lines": "\n".join(LINES),
    "windows": "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
    "comment": "// exported\n" + "\n".join(LINES),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "commented array": "// exported\n" + json.dumps(ROWS),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "data": ROWS, "after": [1]}),
}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(read, name, form):
    assert read(name, FORMS[form]) == ROWS


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_rows_do_not_depend_on_where_blocks_end(read, monkeypatch, size):
    monkeypatch.setattr(decoding, "CHUNK", size)
    for form in ("array", "indented array", "indented objects", "wrapped"):
        assert read("a.json", FORMS[form], format="json") == ROWS


def test_what_pythons_json_writes_is_read(read):
    rows = [{"text": 'a": NaN, \\ud83d', "n": float("nan")}, {"text": "cut \ud83d", "n": 10**30}]
    assert read("a.json", json.dumps(rows)) == [
        {"text": 'a": NaN, \\ud83d', "n": None},
        {"text": "cut \ufffd", "n": 10**30},
    ]


def test_strings_are_texts_and_lists_take_their_names_from_columns(read):
    assert read("a.json", '["a", "b"]') == [{"text": "a"}, {"text": "b"}]
    assert read("a.jsonl", '["a", 1]\n["b", 2]', columns=["t", "n"])[1] == {"t": "b", "n": 2}


def test_half_an_emoji_is_replaced_and_counted(read):
    rows = read("a.jsonl", '{"text": "cut \\ud83d"}\n{"text": "\\ud83d\\ude00"}')
    assert (rows, rows.noted("surrogate")) == ([{"text": "cut \ufffd"}, {"text": "😀"}], 1)


def test_squad_gives_a_row_a_question_with_answers_as_written(read):
    wrong = [{"text": "cat", "answer_start": -1}]
    questions = [
        {"id": "a", "question": "Who?", "answers": wrong},
        {"id": "b", "question": "Why?", "answers": wrong, "is_impossible": True},
        {"id": "c", "question": "How?"},
    ]
    rows = read("a", json.dumps({"data": [{"paragraphs": [{"qas": questions, "context": "C"}]}]}))
    assert rows == [
        {"id": "a", "question": "Who?", "context": "C", "answers": wrong},
        {"id": "b", "question": "Why?", "context": "C", "answers": []},
        {"id": "c", "question": "How?", "context": "C"},
    ]
    assert "question 3: x" in str(rows[2].error("x"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": True}', "line 2: .*true, false and null"),
        ("{'a': 1}\n{'a': 2}", "line 1: .*double quotes"),
        ('{"a": 1}\n{"a": 1, "a": 2}', "line 2: the key 'a' is given twice"),
        ('[\n{"a": 1},\n{"a": 2}\n{"a": 3}]', "line 4: .*expect ','"),
        ('[\n{"a": 1},\n]', "line 3: .*commas"),
        ('[\n{"a": 1},\n{"a":', "line 3: .*cut off"),
        ('{"a": 1}\n7', "line 2: a row is an object"),
        ('{"text": {"0": "a"}, "label": {"0": 1}}', 'orient="records"'),
        ('{"data": [{"paragraphs": [{"qas": [{"question": "?"}]}]}]}', "no 'context'"),
        ("[]", "has no rows"),
    ],
)
def test_mistakes_name_the_line_and_the_fix(read, content, message):
    with pytest.raises(PalmError, match=message):
        read("a.json", content)


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_nesting_is_limited(read, format):
    def nested(levels):
        return '{"a": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert len(read("a", nested(32), format=format)) == 1
    for levels in (34, 100_000):
        with pytest.raises(PalmError, match="limit of 32 levels"):
            read("a", nested(levels), format=format)


def test_a_squad_article_may_be_longer_than_a_row(read):
    paragraph = {"context": "a" * 100_000, "qas": [{"question": "?"}]}
    assert len(read("a.json", json.dumps({"data": [{"paragraphs": [paragraph] * 50}]}))) == 50
