"""A prefix stands before the text in every window, and moves no offset into the text."""

import pytest

import palm
from palm.data.example import NO_OFFSET
from tests.readers import tiny

PREFIX, TEXT = "the cat: ", " ".join(tiny.sentences(12))


@pytest.mark.parametrize("text", ["playing now", "北京 now"])
def test_a_text_has_the_tokens_of_the_joined_string(any_tokenizer, text):
    example = tiny.encode(tiny.bound(any_tokenizer, prefix=PREFIX), text=text)
    assert example.windows[0].ids == any_tokenizer.backend.encode(PREFIX + text).ids
    assert example.text == text


def test_every_window_of_a_long_text_has_it(any_tokenizer):
    reader = palm.Reader(any_tokenizer, prefix=PREFIX, max_length=20)
    reader.bind({"h": palm.Classes()})
    [ids], windows = any_tokenizer.ids([PREFIX.strip()]), tiny.encode(reader, text=TEXT).windows
    assert len(windows) > 2
    assert {(len(w.ids), *w.ids[1 : 1 + len(ids)]) for w in windows} == {(20, *ids)}


def test_words_keep_their_first_tokens_and_offsets(any_tokenizer):
    def words(**keys):
        example = tiny.encode(tiny.bound(any_tokenizer, "words", max_length=24, **keys), text=TEXT)
        firsts = [w.ids[at] for w in example.windows for at in w.word_starts]
        return firsts, example.word_offsets

    assert words(prefix=PREFIX) == words()


def test_a_passages_tokens_keep_their_offsets(any_tokenizer):
    def tokens(**keys):
        reader = tiny.bound(any_tokenizer, "question", max_length=32, **keys)
        windows = tiny.encode(reader, question="cat", context=TEXT).windows
        pairs = (pair for w in windows for pair in zip(w.offsets, w.ids, strict=True))
        return {pair for pair in pairs if pair[0] != NO_OFFSET}

    assert tokens(prefix=PREFIX) == tokens()


@pytest.mark.parametrize(
    ("encoding", "keys", "message"),
    [
        ("masked", {"prefix": "a"}, "`reader.prefix` has no effect"),
        ("text", {"pair_prefix": "a"}, "`reader.pair_prefix` has no effect"),
        ("text", {"prefix": "cat " * 9, "max_length": 8}, "11 special and prefix tokens"),
        ("text", {"prefix": 3}, "must be a text"),
    ],
)
def test_one_that_cannot_work_is_refused(wordpiece, encoding, keys, message):
    with pytest.raises(palm.PalmError, match=message):
        tiny.bound(wordpiece, encoding, **keys)
