import re

import pytest
import tokenizers
from hypothesis import example as always
from hypothesis import given, settings
from hypothesis import strategies as st

from palm.attrs import IGNORE
from palm.data.example import NO_OFFSET
from palm.readers.reader import Reader
from palm.readers.splitting import is_unspaced
from tests.readers.tiny import WORDS, asking, bound, encode, pieces, row

ODD = [*" \t\n\x00\x01\u00a0\u200b\u200d\u0301\ufeff\ufffd\ud800\udfffİßﬁ½中한😀▁Ġ", "[SEP]", "<s>"]
fragments = st.characters(exclude_categories=()) | st.sampled_from(ODD) | st.sampled_from(WORDS)
any_text = st.lists(fragments, max_size=40).map("".join)
any_word = st.lists(fragments, max_size=5).map("".join)
thorough = settings(max_examples=100)


def test_cut_texts_and_pairs_equal_the_librarys_own(any_tokenizer):
    cutting = tokenizers.Tokenizer.from_str(any_tokenizer.backend.to_str())
    texts = [" ".join(WORDS[:count]) for count in range(12)]
    for length in (6, 7, 12, 13):
        cutting.enable_truncation(length)
        single = bound(any_tokenizer, max_length=length)
        paired = bound(any_tokenizer, max_length=length, text_pair="b")
        for a in texts:
            assert encode(single, text=a).windows[0].ids == cutting.encode(a).ids
            for b in texts:
                (window,) = encode(paired, text=a, b=b).windows
                own = cutting.encode(a, b)
                assert (window.ids, window.types) == (own.ids, own.type_ids)


@thorough
@given(st.lists(any_text, max_size=3))
def test_remembered_words_give_the_librarys_ids(wordpiece, texts):
    plain = [re.sub("[\ud800-\udfff]", "\ufffd", text) for text in texts]
    own = [wordpiece.backend.encode(text, add_special_tokens=False).ids for text in plain]
    assert wordpiece.ids(texts) == wordpiece.ids(texts) == own


def test_a_cut_row_is_counted_and_keeps_its_length(wordpiece):
    reader = bound(wordpiece, max_length=5)
    assert not encode(reader, text="a cat sat").row.source.notes
    cut = encode(reader, text="a cat sat on")
    assert cut.row.source.notes == {"rows cut to 5 tokens": [1, 7]}
    assert cut.length == 6


@thorough
@given(words=st.lists(any_word, max_size=30), length=st.integers(3, 24), stride=st.integers(0, 22))
def test_every_word_has_one_first_piece(any_tokenizer, words, length, stride):
    room = length - 2
    reader = bound(any_tokenizer, "words", max_length=length, stride=min(stride, room) or None)
    example = encode(reader, tokens=words)
    assert [example.text[start:end] for start, end in example.word_offsets] == words
    answered = 0
    for window in example.windows:
        assert len(window.types) == len(window.ids) <= length
        assert window.first_word == answered
        assert window.word_starts or not words
        assert window.word_starts == sorted(set(window.word_starts))
        for start in window.word_starts:
            alone = any_tokenizer.word_pieces([words[answered]])[words[answered]][:room]
            tokens = [any_tokenizer.token(piece) for piece in alone]
            start -= tokens[0] == "▁" and len(tokens) > 1 and is_unspaced(tokens[1])
            assert window.ids[:-1][start : start + len(alone)] == alone != []
            answered += 1
    assert answered == len(words)
    assert example.windows


@thorough
@given(any_text)
def test_the_words_of_a_string_keep_their_offsets(any_tokenizer, text):
    example = encode(bound(any_tokenizer, "words", max_length=12), text=text)
    assert example.text == text
    assert [text[start:end] for start, end in example.word_offsets] == example.words
    assert sum(len(window.word_starts) for window in example.windows) == len(example.words)


def test_a_word_is_answered_for_where_it_has_context_on_both_sides(wordpiece):
    example = encode(bound(wordpiece, "words", max_length=6), text="a b c d e f g h")
    assert [pieces(wordpiece, w.ids[1:-1]) for w in example.windows] == [
        "a b c d",
        "c d e f",
        "e f g h",
    ]
    assert [w.word_starts for w in example.windows] == [[1, 2, 3], [2, 3], [2, 3, 4]]
    assert not example.row.source.notes


def test_empty_and_overlong_words(wordpiece):
    example = encode(bound(wordpiece, "words", max_length=5), tokens=["\u200b", "zzzzzz", 7])
    windows = [pieces(wordpiece, window.ids[1:-1]) for window in example.windows]
    assert windows == ["[UNK]", "z ##z ##z", "7"]
    assert list(example.row.source.notes) == ["rows with a word cut to 3 tokens"]


def test_tags_settle_how_a_string_is_split(wordpiece):
    reader = bound(wordpiece, "words", label="tags")
    assert encode(reader, text="to st. louis", tags="O B I").words == ["to", "st.", "louis"]
    assert encode(reader, text="to st. louis").words == ["to", "st", ".", "louis"]


def test_a_sentence_head_that_sees_only_the_first_window_is_named(wordpiece):
    reader = Reader(wordpiece, max_length=4)
    reader.bind({"intent": asking("text"), "slots": asking("words")})
    notes = encode(reader, text="a cat sat").row.source.notes
    assert list(notes) == ["rows cut to 4 tokens for the head 'intent'"]


@thorough
@given(question=any_word, passage=any_text, length=st.integers(8, 30))
@always(question="", passage="\x01cat dog", length=30)
def test_windows_hold_the_whole_passage_at_its_offsets(any_tokenizer, question, passage, length):
    # At the largest stride the windows only abut.
    stride = length - any_tokenizer.pair.size
    reader = bound(any_tokenizer, "question", max_length=length, stride=stride)
    example = encode(reader, question=question, context=passage)
    seen = []
    for window in example.windows:
        assert len(window.offsets) == len(window.ids) <= length
        seen += [
            (i, at) for i, at in zip(window.ids, window.offsets, strict=True) if at != NO_OFFSET
        ]
    assert [token for token, _ in seen] == any_tokenizer.ids([passage])[0]
    assert all(0 <= start <= end <= len(passage) for _, (start, end) in seen)


@thorough
@given(before=any_text, after=any_text)
@always(before="\x01", after="")
@always(before="\x01\x01e\u0301<s>\x7f", after="")
def test_a_word_is_found_at_its_offsets_among_any_characters(any_tokenizer, before, after):
    passage = f"{before} boston {after}"
    ((ids, offsets),) = any_tokenizer.ids_with_offsets([passage])
    first, last = len(before) + 1, len(before) + 7
    within = [i for i, (s, e) in zip(ids, offsets, strict=True) if first <= s < e <= last]
    assert any_tokenizer.text(within).strip() == "boston"
    assert {first, last} <= {edge for offset in offsets for edge in offset}


def test_a_question_stands_before_each_overlapping_window(wordpiece):
    reader = bound(wordpiece, "question", max_length=9, max_question_length=2, stride=3)
    example = encode(reader, question="the cat sat", context="a b c d e f g h")
    assert [pieces(wordpiece, window.ids) for window in example.windows] == [
        f"[CLS] the cat [SEP] {part} [SEP]" for part in ("a b c d", "d e f g", "g h")
    ]
    assert example.windows[2].types == [0, 0, 0, 0, 1, 1, 1]
    assert example.windows[2].offsets == [*[NO_OFFSET] * 4, (12, 13), (14, 15), NO_OFFSET]
    assert list(example.row.source.notes) == ["questions cut to 2 tokens"]


@given(any_text)
def test_masking_is_repeatable_and_loses_nothing(any_tokenizer, text):
    reader = bound(any_tokenizer, "masked", max_length=12)
    example = encode(reader, text=text)
    assert reader.encode([row(text="cat"), row(text=text)])[1].windows == example.windows
    ((ids, offsets),) = any_tokenizer.ids_with_offsets([text])
    shown = [token for window in example.windows for token in window.ids[1:-1]]
    hidden = [token for window in example.windows for token in window.extra["hidden_ids"][1:-1]]
    assert [s if h == IGNORE else h for s, h in zip(shown, hidden, strict=True)] == ids
    assert example.fills == [at for at, h in zip(offsets, hidden, strict=True) if h != IGNORE]
    assert shown.count(any_tokenizer.mask_id) == len(example.fills)
    assert not any_tokenizer.special_ids.intersection(hidden)


def test_the_mask_rate_is_met_in_each_window(wordpiece):
    example = encode(bound(wordpiece, "masked", max_length=22, mask_rate=0.25), text="cat " * 41)
    assert [window.ids.count(wordpiece.mask_id) for window in example.windows] == [5, 5, 1]


def test_masks_in_the_text_are_the_only_ones_to_fill(any_tokenizer):
    mask = any_tokenizer.token(any_tokenizer.mask_id)
    example = encode(bound(any_tokenizer, "masked"), text=f"the {mask} sat on the mat")
    assert example.fills == [(4, 4 + len(mask))]
    assert set(example.windows[0].extra["hidden_ids"]) == {IGNORE}


def test_a_ranked_row_has_its_better_pair_first(wordpiece):
    reader = bound(wordpiece, "pairwise", label="worse")
    example = encode(reader, text_a="a", text_b="cat", worse="dog")
    assert [pieces(wordpiece, window.ids) for window in example.windows] == [
        "[CLS] a [SEP] cat [SEP]",
        "[CLS] a [SEP] dog [SEP]",
    ]
    assert encode(reader, text_a="a", text_b="cat").windows == example.windows[:1]


@pytest.mark.parametrize("encoding", ["text", "words", "question", "masked", "pairwise"])
def test_an_empty_text_gives_one_window(any_tokenizer, encoding):
    reader = bound(any_tokenizer, encoding, label="label")
    for empty in ("", None, []):
        example = encode(reader, text=empty, context="")
        assert len(example.windows) == 1
        assert set(example.windows[0].ids) <= any_tokenizer.special_ids
        assert "rows with an empty 'text'" in example.row.source.notes
