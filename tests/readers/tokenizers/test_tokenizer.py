import json

import pytest
import sentencepiece
import tokenizers

from palm.errors import PalmError
from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.readers.tiny import VOCABULARY, bound, encode, pieces, sentences, write_sentencepiece


def from_lines(folder, lines, end="\n", **options):
    (folder / "vocab.txt").write_bytes(end.join(lines).encode())
    return Tokenizer.load(folder, **options)


def split(tokenizer, text):
    return pieces(tokenizer, tokenizer.ids([text])[0])


def test_a_vocabulary_gives_berts_tokens(wordpiece):
    assert split(wordpiece, "Playing CAFÉ,中文 [MASK] ß") == (
        "play ##ing c ##a ##f ##e , 中 文 [MASK] [UNK]"
    )
    assert (wordpiece.pad_id, wordpiece.unk_id, wordpiece.mask_id) == (0, 1, 4)
    assert wordpiece.vocab_size == len(VOCABULARY)


def test_a_vocabulary_may_give_its_ids_and_put_special_tokens_anywhere(tmp_path):
    lines = ["\ufeffcat\t0", "[SEP]\t9", "[CLS]\t3", "[UNK]\t20", "[PAD]\t7", "[MASK]\t1", ""]
    tokenizer = from_lines(tmp_path, lines, end="\r\n")
    reader = bound(tokenizer)
    batch = reader.pad([encode(reader, text=text).windows[0] for text in ("cat dog", "")])
    assert batch["input_ids"].tolist() == [[3, 0, 20, 9], [3, 9, 7, 7]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
    assert not batch["token_type_ids"].any()
    assert tokenizer.vocab_size == 21


def test_only_a_line_feed_ends_a_vocabularys_line(tmp_path):
    tokenizer = from_lines(tmp_path, ["[UNK]", "[CLS]", "[SEP]", "\u2028", "", "\x85", "cat"])
    assert tokenizer.ids(["cat"]) == [[6]]


@pytest.mark.parametrize(
    ("extra", "configured", "argument", "lowered"),
    [
        ([], None, None, True),
        (["[UNUSED1]", "<S>", "ℝ"], None, None, True),
        (["Dog"], None, None, False),
        (["Dog"], True, None, True),
        ([], False, None, False),
        ([], False, True, True),
        ([], True, False, False),
    ],
)
def test_lower_casing(tmp_path, extra, configured, argument, lowered):
    if configured is not None:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": configured}))
    tokenizer = from_lines(tmp_path, VOCABULARY + extra, lowercase=argument)
    assert split(tokenizer, "Cat") == ("cat" if lowered else "[UNK]")


def test_lowercase_applies_to_every_kind(tokenizer_folders):
    for folder in tokenizer_folders.values():
        assert len({*map(tuple, Tokenizer.load(folder, lowercase=True).ids(["CAT", "cat"]))}) == 1


def test_added_tokens_keep_their_ids(tmp_path):
    (tmp_path / "added_tokens.json").write_text(json.dumps({"zebra": len(VOCABULARY)}))
    tokenizer = from_lines(tmp_path, VOCABULARY)
    assert tokenizer.ids(["zebra"]) == [[tokenizer.vocab_size - 1]] == [[len(VOCABULARY)]]


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("added", [[], ["lay"], ["<x>"]])
def test_the_short_cuts_for_words_give_the_librarys_own_tokens(tmp_path, lowercase, added):
    backend = from_lines(tmp_path, VOCABULARY, lowercase=lowercase).backend
    backend.add_tokens(added)
    texts = ["Playing playing CAT cats", "café cat's 42 a<x>b [MASK] MASK", "a" * 101, "İ  cat\ta"]
    wanted = [backend.encode(text, add_special_tokens=False).ids for text in texts]
    assert [Tokenizer(backend).ids([text])[0] for text in texts] == wanted
    assert Tokenizer(backend).ids([*texts, "é" * 300])[:-1] == wanted


def test_an_added_token_may_hold_a_space(tmp_path):
    (tmp_path / "added_tokens.json").write_text(json.dumps({"new york": len(VOCABULARY)}))
    assert from_lines(tmp_path, VOCABULARY).ids(["New York"]) == [[len(VOCABULARY)]]


def test_a_saved_tokenizer_is_restored_from_one_file_or_its_run_folder(any_tokenizer, tmp_path):
    any_tokenizer.save(tmp_path / "model")
    assert [file.name for file in (tmp_path / "model").iterdir()] == ["tokenizer.json"]
    (tmp_path / "model" / "palm.json").write_text("{}")
    for source in (tmp_path, tmp_path / "model", tmp_path / "model" / "tokenizer.json"):
        again = Tokenizer.load(source)
        assert again.ids(sentences(20)) == any_tokenizer.ids(sentences(20))
        for name in ("fingerprint", "pad_id", "unk_id", "mask_id", "pair", "special_ids"):
            assert getattr(again, name) == getattr(any_tokenizer, name)


def test_stored_truncation_and_padding_are_ignored(wordpiece, tmp_path):
    stored = tokenizers.Tokenizer.from_str(wordpiece.backend.to_str())
    stored.enable_truncation(4)
    stored.enable_padding(length=16)
    stored.save(str(tmp_path / "tokenizer.json"))
    assert [len(ids) for ids in Tokenizer.load(tmp_path).ids(["cat " * 9, "cat"])] == [9, 1]


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize("options", [{}, {"byte_fallback": True}, {"add_dummy_prefix": False}])
def test_a_converted_model_gives_sentencepieces_own_ids(tmp_path, kind, options):
    write_sentencepiece(tmp_path, kind, **options)
    file = tmp_path / "sentencepiece.bpe.model"
    texts = [*sentences(100, seed=1), "  ｔhe   cat\u00a0ß ", ""]
    own = sentencepiece.SentencePieceProcessor(str(file))
    shifted = Tokenizer.load(tmp_path)
    assert shifted.ids(texts) == [[i + 1 if i else 3 for i in ids] for ids in own.encode(texts)]
    assert (shifted.pad_id, shifted.unk_id, shifted.mask_id) == (1, 3, len(own) + 1)
    (tmp_path / "config.json").unlink()
    assert Tokenizer.load(file).ids(texts) == own.encode(texts)


def test_listed_words_get_the_space_that_byte_level_models_expect(tokenizer_folders):
    tokenizer = Tokenizer.load(tokenizer_folders["byte-bpe"])
    assert tokenizer.word_pieces(["cat"])["cat"] == tokenizer.ids([" cat"])[0]
    assert tokenizer.ids(["cat"]) != tokenizer.ids([" cat"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.md", b"", "has no tokenizer"),
        ("tokenizer.json", b'{"model": ', "cannot be read as a tokenizer"),
        ("spiece.model", b"", "cannot be read as a tokenizer"),
        ("spiece.model", b"not a model", "cannot be read as a tokenizer"),
        ("vocab.txt", b"\xff\xfe", "cannot be read as a tokenizer"),
        ("vocab.txt", b"[UNK]\n[SEP]\n", r"has no \[CLS\]"),
        ("vocab.txt", b"[UNK]\t0\ncat\tdog\n", "line 2"),
        ("vocab.txt", b"[UNK]\t99999999999\n", "line 1"),
        ("vocab.json", b"{}", "needs merges.txt"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PalmError, match=message):
        Tokenizer.load(tmp_path)


@pytest.mark.parametrize(
    ("file", "name", "whole"),
    [
        ("tokenizer_config.json", "BertJapaneseTokenizer", False),
        ("tokenizer_config.json", "BertJapaneseTokenizer", True),
        ("config.json", "NewTokenizerFast", False),
    ],
)
def test_a_class_whose_rules_are_unknown_is_refused(tmp_path, file, name, whole):
    plain = from_lines(tmp_path, VOCABULARY)
    if whole:
        plain.save(tmp_path)
    (tmp_path / file).write_text(json.dumps({"tokenizer_class": name}))
    with pytest.raises(PalmError, match=f"is a '{name}'"):
        Tokenizer.load(tmp_path)


def test_a_tokenizer_of_its_own_code_is_refused_without_a_class(tmp_path):
    from_lines(tmp_path, VOCABULARY)
    (tmp_path / "tokenizer_config.json").write_text('{"auto_map": ["own.OwnTokenizer", null]}')
    with pytest.raises(PalmError, match="OwnTokenizer"):
        Tokenizer.load(tmp_path)


def test_a_known_class_or_a_file_with_all_the_rules_is_read(tmp_path):
    settings = tmp_path / "tokenizer_config.json"
    settings.write_text('{"tokenizer_class": "DistilBertTokenizerFast"}')
    from_lines(tmp_path, VOCABULARY).save(tmp_path)
    settings.write_text('{"tokenizer_class": "NewTokenizerFast"}')
    assert split(Tokenizer.load(tmp_path), "Playing") == "play ##ing"
