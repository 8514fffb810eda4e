"""Tiny tokenizers of the three kinds, and plain targets that keep these tests self-contained."""

import json
import random
import string

import numpy as np
import sentencepiece
from tokenizers import ByteLevelBPETokenizer

from palm.attrs import BATCH, IGNORE, TOKENS, Attr
from palm.data.row import Row, Source
from palm.readers.reader import Reader
from palm.targets.target import Target

WORDS = "the a cat dog sat on mat ran to new york from boston fly play 中 文 北 京".split()  # noqa: SIM905
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##ing"),
    *dict.fromkeys([*WORDS, *string.ascii_lowercase, *string.digits, *".,!?'-"]),
    *(f"##{character}" for character in string.ascii_lowercase + string.digits),
]


def sentences(count, seed=0):
    draw = random.Random(seed)
    words = [*WORDS, "playing", "Cats", "café", "42", "quiz!", "(jive)", "New-York"]
    return [" ".join(draw.choices(words, k=draw.randint(1, 12))) for _ in range(count)]


def write_word_pieces(folder):
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")


def write_byte_pairs(folder):
    trained = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(sentences(200), 330, special_tokens=specials, show_progress=False)
    trained.save_model(str(folder))


def write_sentencepiece(folder, model_type="unigram", **options):
    with (folder / "sentencepiece.bpe.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences(200)),
            model_writer=file,
            vocab_size=320 if options.get("byte_fallback") else 64,
            hard_vocab_limit=False,
            model_type=model_type,
            num_threads=1,
            minloglevel=2,
            **options,
        )
    (folder / "config.json").write_text(json.dumps({"model_type": "xlm-roberta"}))


WRITERS = {
    "wordpiece": write_word_pieces,
    "byte-bpe": write_byte_pairs,
    "sentencepiece": write_sentencepiece,
}


class Number(Target):
    """The row's label is a number, for its first window."""

    label_attrs = {"value": Attr((BATCH,), "float32")}
    output_attrs = {}

    def gold(self, example):
        value = example.row.value(self.label)
        return None if value in (None, "") else float(value)

    def encode(self, gold, example):
        return [{"value": np.float32(gold)}]

    def decode(self, outputs, example):
        return {}

    def score(self, golds, predictions):
        return {}


class WordNumbers(Number):
    encoding = "words"
    label_attrs = {"tags": Attr((BATCH, TOKENS), "int64")}

    def gold(self, example):
        return example.row.value(self.label)

    def encode(self, gold, example):
        encoded = []
        for window in example.windows:
            tags = np.full(len(window.ids), IGNORE)
            tags[window.word_starts] = gold[window.first_word :][: len(window.word_starts)]
            encoded.append({"tags": tags})
        return encoded


class Unlabelled(Number):
    label_attrs = {}

    def gold(self, example):
        return True

    def encode(self, gold, example):
        return [{}]


def asking(encoding, label=None, **attributes):
    """A target that does nothing but ask for an encoding."""
    target = Unlabelled(label)
    vars(target).update(encoding=encoding, **attributes)
    return target


def bound(tokenizer, encoding="text", label=None, **options):
    reader = Reader(tokenizer, **options)
    reader.bind({"head": asking(encoding, label)})
    return reader


def row(**values):
    return Row(values, Source("data.jsonl"), 7)


def encode(reader, **values):
    return reader.encode([row(**values)])[0]


def pieces(tokenizer, ids):
    return " ".join(map(tokenizer.token, ids))
