import numpy as np
import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import models, pre_tokenizers

import palm
from palm.data.row import Row, Source
from palm.datasets.corpus import Corpus, Rules, read_corpora
from palm.readers.reader import Reader
from palm.readers.tokenizers.tokenizer import Tokenizer
from palm.targets import Tags
from tests import tiny

LETTERS = sorted(set("내일서울부산에갑니다ไปกรุงเทพวันนี้OsloRme,toHausür"))
WHOLE = ["서울에", "ไปกรุง", "Oslo", "Rome", "to", "Haustür"]


def tokenizer(kind):
    """Its longest pieces run across the ends of the entities."""
    if kind == "wordpiece":
        tokens = ["[UNK]", *WHOLE, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
        backend = Backend(models.WordPiece({t: i for i, t in enumerate(tokens)}, unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        tokens = ["<unk>", "▁", "a", *(f"▁{word}" for word in WHOLE), *LETTERS]
        backend = Backend(models.Unigram([(t, -1.0) for t in dict.fromkeys(tokens)], 0))
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    return Tokenizer(backend)


def marked(text, *entities):
    spans = [[text.index(one), text.index(one) + len(one), "LOC"] for one in entities]
    return {"text": text, "label": spans}


def read(folder, rows, kind="wordpiece", fits_spans=True, **options):
    file = tiny.write_rows(folder / "train.jsonl", rows)
    files = {"train": file, "dev": file}
    rules = Rules(fits_spans=fits_spans)
    corpus = Corpus(Reader(tokenizer(kind)), {"h": Tags(**options)}, files, rules=rules)
    read_corpora([corpus], {})
    return corpus


def warnings_of(corpus):
    """The warnings, but for that on the dev file being the training file."""
    return [warning for warning in corpus.warnings() if "overlap with the training" not in warning]


def taught(corpus):
    """The entities that a model would give if it answered just what it is trained on."""
    target, dev = corpus.targets["h"], corpus.held_out["dev"]
    marks = np.eye(len(target.labels), dtype=np.float32)
    example, gold = dev.examples[0], dev.golds["h"][0]
    outputs = [{"logits": marks[a["labels"].clip(0)]} for a in target.encode(gold, example)]
    return [span["text"] for span in target.decode(outputs, example)["spans"]]


@pytest.mark.parametrize("kind", ["wordpiece", "sentencepiece"])
@pytest.mark.parametrize(
    ("text", "entities", "unit"),
    [
        ("내일 서울에 갑니다", ["서울"], "parts"),
        ("서울에 갑니다", ["서울"], "parts"),
        ("내일 평양에 갑니다", ["평양"], "parts"),
        ("ไปกรุงเทพวันนี้", ["กรุงเทพ"], "parts"),
        ("to Oslo,Rome", ["Oslo", "Rome"], "parts"),
        ("to Haustür", ["Haus"], "characters"),
        ("to Oslo, Rome.", ["Oslo", "Rome"], None),
    ],
)
def test_spans_are_taught_exactly(tmp_path, kind, text, entities, unit):
    corpus = read(tmp_path, [marked(text, *entities)] * 3, kind)
    assert taught(corpus) == entities
    assert corpus.targets["h"].options().get("unit") == unit
    assert len(warnings_of(corpus)) == bool(unit)


@pytest.mark.parametrize(
    ("kind", "tokens"),
    [("wordpiece", "내 ##일 서 ##울 ##에"), ("sentencepiece", "▁ 내 일 ▁ 서 울 에")],
)
def test_parts_keep_the_spaces_between_words(tmp_path, kind, tokens):
    reader = read(tmp_path, [marked("내일 서울에", "서울")] * 3, kind).reader
    [example] = reader.encode([Row({"text": "내일 서울에"}, Source("new"), 1)])
    assert " ".join(map(reader.tokenizer.token, example.windows[0].ids)) == tokens


def test_a_few_slips_are_counted_and_change_nothing(tmp_path):
    corpus = read(tmp_path, [marked("to Oslo", "Osl")] * 2 + [marked("to Oslo", "Oslo")] * 300)
    assert corpus.targets["h"].unit is None
    assert "widened for training and scored as given: 2" in corpus.train.warnings[0]


@pytest.mark.parametrize("options", [{"fits_spans": False}, {"unit": "words"}])
def test_whole_words_can_be_kept(tmp_path, options):
    assert taught(read(tmp_path, [marked("내일 서울에", "서울")] * 3, **options)) == ["서울에"]


@pytest.mark.parametrize("own_text", [True, False])
@pytest.mark.parametrize(
    ("start", "end"), [(10, 14), (16, 20), (2, 3)], ids=["utf16", "utf8", "words"]
)
def test_offsets_that_count_something_else(tmp_path, start, end, own_text):
    span = {"start": start, "end": end, "label": "LOC"} | ({"text": "Oslo"} if own_text else {})
    corpus = read(tmp_path, [{"text": "🎉🎉🎉 to Oslo or somewhere warmer", "label": [span]}] * 3)
    assert taught(corpus) == ["Oslo"] and corpus.targets["h"].unit is None
    assert ["reads the offsets" in warning for warning in warnings_of(corpus)] == [True]


def test_word_offsets_count_the_listed_words(tmp_path):
    row = {"text": "Rome, Oslo", "tokens": ["Rome", ",", "Oslo"], "label": [[2, 3, "LOC"]]}
    assert taught(read(tmp_path, [row] * 3)) == ["Oslo"]
    row = {"text": "明天去北京", "tokens": ["明天", "去", "北京"], "label": [[0, 1, "DAY"]]}
    assert taught(read(tmp_path, [row] * 3)) == ["明天"]


@pytest.mark.parametrize(
    ("own", "entity", "said"),
    [("Rome", "Rome", "moved to it"), ("Bern", "Oslo", "is not in the row")],
)
def test_a_text_that_no_count_explains(tmp_path, own, entity, said):
    span = {"start": 3, "end": 7, "label": "LOC", "text": own}
    corpus = read(tmp_path, [{"text": "to Oslo or Rome", "label": [span]}])
    assert taught(corpus) == [entity] and said in warnings_of(corpus)[0]


def test_a_saved_model_splits_new_text_as_it_was_trained(tmp_path):
    pairs = [(a, b) for a in ("oslo", "rome", "paris") for b in ("oslo", "rome", "paris") if a != b]
    rows = [marked(f"fly to {a},{b} now", a, b) for a, b in pairs[1:]] * 16
    job = tiny.job(tmp_path, epochs=4, learning_rate=1e-2)
    train = str(tiny.write_rows(tmp_path / "spans.jsonl", rows))
    job["tasks"] = {"places": {"train": train, "heads": {"city": "tag"}}}
    palm.train(job)
    [answer] = palm.load(tmp_path / "run").predict(["fly to oslo,rome now"])
    assert [span["text"] for span in answer["city"]["spans"]] == ["oslo", "rome"]
    palm.train(tmp_path / "run" / "job.yaml", resume=True)
