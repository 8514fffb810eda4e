"""A long text is tokenised in parts, or only at its beginning, and nothing shows it."""

import random
from unittest.mock import Mock

import pytest
from tokenizers import Tokenizer

from palm.readers.tokenizers import parts, tokenizer
from tests.readers import tiny

PARTS = [*tiny.WORDS, "playing", "é", "\u0301", "\0" * 30, "'ll", "x" * 120, "\ud83d", "!?", "\n"]
PARTS += [" "] * 12 + [" " * 40, "[MASK]", "<mask>", "</s>", "\u200b" * 9]


def test_the_first_ids_are_those_of_the_whole_text(any_tokenizer):
    draw = random.Random(0)
    texts = ["".join(draw.choices(draw.sample(PARTS, 5), k=200)) for _ in range(150)]
    whole = dict(zip(texts, any_tokenizer.ids(texts), strict=True))
    for count in (1, 2, 3, 5, 9):
        assert any_tokenizer.first_ids(texts, count) == {t: ids[:count] for t, ids in whole.items()}


def test_a_text_in_parts_has_the_tokens_and_offsets_of_the_whole(any_tokenizer, monkeypatch):
    draw = random.Random(0)
    texts = ["".join(draw.choices(draw.sample(PARTS, 6), k=60)) for _ in range(60)]
    whole = any_tokenizer.ids_with_offsets(texts)
    for module in (parts, tokenizer):
        monkeypatch.setattr(module, "PART_CHARACTERS", 25)
    assert any_tokenizer.ids_with_offsets(texts) == whole
    assert any_tokenizer.ids(texts) == [ids for ids, _ in whole]


@pytest.mark.parametrize("kind", ["question", "masked"])
def test_the_library_never_holds_all_of_a_long_text(any_tokenizer, kind, monkeypatch):
    text = " ".join(tiny.sentences(5000))[:100_000]
    reader = tiny.bound(any_tokenizer, kind)
    monkeypatch.setattr(any_tokenizer, "backend", spy := Mock(wraps=any_tokenizer.backend))
    spy.normalizer = spy._mock_wraps.normalizer
    row = {"question": "cat", "context": text} if kind == "question" else {"text": text}
    assert tiny.encode(reader, **row).length > 15_000
    given = [call.args[0] for call in spy.method_calls if call[0].startswith("encode")]
    assert max(len("".join(one)) for one in given) < 40_000


def test_only_the_beginning_of_a_long_question_is_tokenised(wordpiece, monkeypatch):
    monkeypatch.setattr(wordpiece, "ids", spy := Mock(wraps=wordpiece.ids))
    reader = tiny.bound(wordpiece, "question", max_question_length=4)
    example = tiny.encode(reader, question="cat " * 900, context="dog")
    assert tiny.pieces(wordpiece, example.windows[0].ids) == "[CLS] cat cat cat cat [SEP] dog [SEP]"
    assert list(example.row.source.notes) == ["questions cut to 4 tokens"]
    assert not any(call.args[0] for call in spy.call_args_list)
    assert example.length == 904


def test_a_cut_row_is_counted_and_measured_only_if_asked(any_tokenizer, monkeypatch):
    text = " ".join(tiny.sentences(500))
    [ids], tokenise, sizes = any_tokenizer.ids([text]), any_tokenizer.ids, []

    def spy(texts):
        sizes.extend(map(len, texts))
        return tokenise(texts)

    monkeypatch.setattr(any_tokenizer, "ids", spy)
    example = tiny.encode(tiny.bound(any_tokenizer, max_length=16), text=text)
    assert example.windows[0].ids[1:-1] == ids[:14]
    assert list(example.row.source.notes) == ["rows cut to 16 tokens"]
    assert len(text) not in sizes
    assert example.length == len(ids) + 2


@pytest.mark.parametrize("counts", [(900, 800), (800, 900), (900, 14), (3, 900), (17, 18)])
def test_a_long_pair_is_cut_as_its_whole_texts_would_be(wordpiece, counts):
    first, second = "cat " * counts[0], "dog " * counts[1]
    reader = tiny.bound(wordpiece, text="a", text_pair="b", max_length=16)
    example = tiny.encode(reader, a=first, b=second)
    peer = Tokenizer.from_str(wordpiece.backend.to_str())
    peer.enable_truncation(16)
    assert example.windows[0].ids == peer.encode(first, second).ids
    assert example.length == sum(counts) + 3


def test_a_tagger_reads_only_the_beginning_of_an_endless_word(wordpiece):
    example = tiny.encode(tiny.bound(wordpiece, "words", max_length=16), tokens=["!" * 5000])
    assert tiny.pieces(wordpiece, example.windows[0].ids[1:-1]) == " ".join("!" * 14)
    assert len(wordpiece.word_pieces(["!" * 5000], 17)["!" * 5000]) == 17
    assert example.length == 5002
