"""Token ids equal transformers' in every family, from every kind of tokenizer file."""

import shutil

import pytest
from huggingface_hub import hf_hub_download

from palm.data.example import NO_OFFSET
from palm.hub import locate
from palm.readers.splitting import is_unspaced
from palm.readers.tokenizers.tokenizer import Tokenizer
from tests.readers.tiny import bound, encode

pytestmark = pytest.mark.parity

TEXTS = [
    "Show me flights from Boston to St. Louis on 3/14, please!",
    "She didn't say \"naïve café\"; he's unaffable... ÅNGSTRÖM İstanbul Straße",
    "北京欢迎你，2008年！東京タワー 서울에서 สวัสดี مرحبا नमस्ते Привет",
    "  two  spaces,\ta tab,\na line\r\nand a no\u00a0break\u3000space ",
    "zero\u200bwidth e\u0301 ﬁne ½ ｆｕｌｌ 😀👩‍👩‍👧 \x00\x07\ufffd end",
    "a [MASK] or a <mask>, [SEP] and</s>then [UNK] <pad>",
    "x" * 120 + " https://example.org/a?b=c#d @user #tag",
    "one",
    " ",
    "",
]
SOURCES = [
    ("google-bert/bert-base-uncased", None),
    ("google-bert/bert-base-uncased", ["vocab.txt"]),
    ("google-bert/bert-base-cased", ["vocab.txt"]),
    ("google-bert/bert-base-multilingual-cased", None),
    ("google-bert/bert-base-multilingual-cased", ["vocab.txt"]),
    ("sentence-transformers/all-MiniLM-L6-v2", None),
    ("dslim/bert-base-NER", None),
    ("distilbert/distilbert-base-cased-distilled-squad", None),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", None),
    ("FacebookAI/roberta-base", None),
    ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
    ("FacebookAI/xlm-roberta-base", None),
    ("FacebookAI/xlm-roberta-base", ["sentencepiece.bpe.model", "config.json"]),
]


@pytest.fixture(scope="module", params=SOURCES, ids=lambda s: f"{s[0]}:{(s[1] or ['hub'])[0]}")
def both(request, tmp_path_factory):
    from transformers import AutoTokenizer

    model, files = request.param
    folder = source = locate(model, weights=False)
    if files:
        source = tmp_path_factory.mktemp("tokenizer")
        for file in files:
            shutil.copy(hf_hub_download(model, file), source)
    theirs = AutoTokenizer.from_pretrained(folder)
    for_words = theirs
    if model == "FacebookAI/roberta-base":
        for_words = AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    return Tokenizer.load(source), theirs, for_words


def test_special_tokens(both):
    ours, theirs, _ = both
    assert (ours.pad_id, ours.unk_id, ours.mask_id, ours.vocab_size) == (
        theirs.pad_token_id,
        theirs.unk_token_id,
        theirs.mask_token_id,
        len(theirs),
    )


@pytest.mark.parametrize("length", [16, 512])
def test_texts(both, length):
    ours, theirs, _ = both
    reader = bound(ours, max_length=length)
    expected = theirs(TEXTS, truncation=True, max_length=length)["input_ids"]
    assert [encode(reader, text=text).windows[0].ids for text in TEXTS] == expected


@pytest.mark.parametrize("length", [23, 24, 512])
def test_padded_pairs(both, length):
    ours, theirs, _ = both
    reader = bound(ours, max_length=length, text_pair="b")
    pairs = [(a, b) for a in TEXTS for b in TEXTS]
    batch = reader.pad([encode(reader, text=a, b=b).windows[0] for a, b in pairs])
    expected = theirs(
        *map(list, zip(*pairs, strict=True)),
        truncation="longest_first",
        max_length=length,
        padding=True,
        return_token_type_ids=True,
    )
    assert {name: array.tolist() for name, array in batch.items()} == dict(expected)


def test_words(both):
    ours, _, theirs = both
    reader = bound(ours, "words", max_length=512)
    for words in (text.split() for text in TEXTS if text.strip()):
        expected = theirs(words, is_split_into_words=True)
        (window,) = encode(reader, tokens=words).windows
        owners = expected.word_ids()
        # transformers loses a word that has no tokens, where palm gives it the unknown one.
        kept = [word for word in range(len(words)) if word in owners]
        lost = [start for word, start in enumerate(window.word_starts) if word not in kept]
        assert all(window.ids[start] == ours.unk_id for start in lost)
        assert [i for at, i in enumerate(window.ids) if at not in lost] == expected["input_ids"]
        starts = [s - sum(at < s for at in lost) for s in window.word_starts if s not in lost]
        tokens = expected.tokens()
        firsts = [owners.index(word) for word in kept]
        assert starts == [at + (tokens[at] == "▁" and is_unspaced(tokens[at + 1])) for at in firsts]


def test_a_passages_offsets(both):
    ours, theirs, _ = both
    reader = bound(ours, "question")
    for passage in TEXTS[:5]:
        (window,) = encode(reader, question="Where to?", context=passage).windows
        expected = theirs("Where to?", passage, return_offsets_mapping=True)
        assert window.ids == expected["input_ids"]
        sides = zip(expected["offset_mapping"], expected.sequence_ids(), strict=True)
        assert [passage[slice(*at)] for at in window.offsets if at != NO_OFFSET] == [
            passage[slice(*at)].strip() for at, side in sides if side == 1
        ]


def test_real_sentences(both, public_data):
    ours, theirs, _ = both
    files = ("rte/dev.tsv", "goemotions/dev.tsv", "chnsenticorp/dev.tsv")
    texts = [t for f in files for t in (public_data / f).read_text("utf-8").split("\n")[:500]]
    assert ours.ids(texts) == theirs(texts, add_special_tokens=False)["input_ids"]
