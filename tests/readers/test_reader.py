import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from palm.attrs import IGNORE
from palm.data.row import Source
from palm.errors import PalmError
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.readers.tiny import asking, bound, encode, pieces, row, sentences


@pytest.mark.parametrize(
    ("encoding", "values", "columns"),
    [
        ("text", {"id": 1, "Text A": "a", "text_b": "b"}, ("Text A", None)),
        ("text", {"id": 1, "anything": "a", "label": "x"}, ("anything", None)),
        ("words", {"text": "a", "tokens": ["a"], "label": ["O"]}, ("tokens", None)),
        ("words", {"text": "a", "tokens": ["a"], "label": [[0, 1, "x"]]}, ("text", None)),
        ("question", {"context": "a", "question": "b"}, ("question", "context")),
        ("pairwise", {"query": "a", "passage": "b", "label": "c"}, ("query", "passage")),
    ],
)
def test_the_obvious_columns_are_taken_and_saved(wordpiece, encoding, values, columns):
    reader = bound(wordpiece, encoding, label="label")
    reader.resolve(row(**values))
    assert (reader.text, reader.text_pair) == columns
    again = bound(wordpiece, encoding, label="label", **json.loads(json.dumps(reader.options())))
    assert (again.text, again.text_pair) == columns
    assert again.max_length == (384 if encoding == "question" else 128)


def test_a_head_that_compares_texts_needs_a_second_one(wordpiece):
    reader = Reader(wordpiece)
    reader.bind({"same": asking("text", paired=True)})
    with pytest.raises(PalmError, match=r"second text.*columns are: text_a, b.*reader\.text_pair"):
        reader.resolve(row(text_a="a", b="b"))
    reader.resolve(row(text_a="a", text_b="b"))
    assert reader.text_pair == "text_b"


def test_unclear_or_missing_columns_are_listed(wordpiece):
    with pytest.raises(PalmError, match=r"line 7.*columns are: title, story.*reader\.text"):
        encode(bound(wordpiece), title="a", story="b")
    with pytest.raises(PalmError, match=r"line 7.*no column 'tokns'.*Did you mean 'tokens'"):
        bound(wordpiece, text="tokns").resolve(row(text="a", tokens=["a"]))


def test_text_and_text_pair_stand_in_for_the_readers_columns(wordpiece):
    reader = bound(wordpiece, text="premise", text_pair="claim")
    own = encode(reader, premise="a", claim="b", text="c")
    assert encode(reader, text="a", text_pair="b").windows == own.windows
    assert reader.accepts(row(Premise="a", text_pair="b"))
    assert not reader.accepts(row(text="a"))
    assert not bound(wordpiece, text="query", text_pair="text").accepts(row(text="a"))


def test_encoding_leaves_the_reader_as_it_was(wordpiece):
    reader = bound(wordpiece)
    assert encode(reader, sentence="a").windows == encode(reader, text_a="a").windows
    assert reader.text is None


@pytest.mark.parametrize(
    ("cell", "text"), [(["new", "york", 7], "new york 7"), (0, "0"), (1.5, "1.5"), (True, "true")]
)
def test_lists_and_numbers_are_read_as_their_text(wordpiece, cell, text):
    example = encode(bound(wordpiece), text=cell)
    assert example.text == text
    assert pieces(wordpiece, example.windows[0].ids) == pieces(
        wordpiece, wordpiece.backend.encode(text).ids
    )


@pytest.mark.parametrize("cell", [{"en": "a"}, ["a", None], [["a"]], b"a"])
def test_other_values_are_refused_with_their_line(wordpiece, cell):
    with pytest.raises(PalmError, match="line 7: 'text' must hold a text or a list of words"):
        encode(bound(wordpiece), text=cell)


@pytest.mark.parametrize(
    ("encoding", "options", "message"),
    [
        ("text", {"stride": 127}, "would be skipped"),
        ("text", {"mask_rate": 0.15}, "mask_rate` has no effect"),
        ("words", {"text_pair": "b"}, "text_pair` has no effect"),
        ("words", {"max_question_length": 64}, "max_question_length` has no effect"),
        ("masked", {"stride": 8}, "stride` has no effect"),
        ("masked", {"mask_rate": 0}, "above 0"),
        ("text", {"max_length": 2}, "at least 3"),
        ("text", {"max_length": 0}, "whole number"),
        ("text", {"max_length": 4, "text_pair": "b"}, "at least 5"),
        ("question", {"max_length": 4}, "at least 5"),
        ("question", {"max_length": 32, "max_question_length": 29}, "below 29"),
        ("words", {"max_length": 32, "stride": 31}, "would be skipped"),
        ("word", {}, "Did you mean 'words'"),
    ],
)
def test_options_that_cannot_work_are_refused(wordpiece, encoding, options, message):
    with pytest.raises(PalmError, match=message):
        bound(wordpiece, encoding, **options)


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ("text", "masked", "'b' needs a task of its own"),
        ("pairwise", "text", "'a' needs a task of its own"),
        ("words", "question", "'a' and 'b' cannot share a task"),
    ],
)
def test_heads_that_cannot_share_an_input(wordpiece, one, other, message):
    with pytest.raises(PalmError, match=message):
        Reader(wordpiece).bind({"a": asking(one), "b": asking(other)})


def test_pad_gives_what_the_reader_declares(wordpiece):
    reader = bound(wordpiece, "masked")
    batch = reader.pad([encode(reader, text=text).windows[0] for text in ("a b c", "d")])
    assert {name: str(array.dtype) for name, array in batch.items()} == dict.fromkeys(
        reader.outputs, "int64"
    )
    assert batch["hidden_ids"][1].tolist() == [IGNORE, *wordpiece.ids(["d"])[0], *[IGNORE] * 3]


def test_file_options_reach_the_file(wordpiece, tmp_path):
    (tmp_path / "rows.csv").write_text("a cat|x\na dog|y\n")
    reader = bound(wordpiece, delimiter="|", columns=["text", "label"])
    assert next(reader.rows(Source(str(tmp_path / "rows.csv")))) == {"text": "a cat", "label": "x"}


def test_threads_share_a_reader(any_tokenizer, monkeypatch):
    monkeypatch.setattr("palm.readers.tokenizers.tokenizer._MEMO_BYTES", 1000)
    any_tokenizer = Tokenizer(any_tokenizer.backend)
    reader = bound(any_tokenizer, "words", max_length=8)

    def windows(text):
        return encode(reader, text=text).windows

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(windows, sentences(200))) == list(map(windows, sentences(200)))


@pytest.mark.parametrize(
    ("encoding", "values", "counted"),
    [
        ("text", {"text": "ขอบคุณ มาก cat"}, True),
        ("text", {"text": "ขอบคุณ cat"}, False),
        ("text", {"text": ""}, False),
        ("words", {"tokens": ["ขอบคุณ", "มาก", "cat"]}, True),
        ("question", {"question": "cat", "context": "ขอบคุณ มาก"}, True),
        ("question", {"question": "cat", "context": "ขอบคุณ"}, False),
    ],
)
def test_a_row_that_is_mostly_unknown_is_counted(wordpiece, encoding, values, counted):
    notes = encode(bound(wordpiece, encoding), **values).row.source.notes
    assert any("not in the backbone's vocabulary" in note for note in notes) == counted
