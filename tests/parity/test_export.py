"""Exported folders, loaded by transformers and sentence-transformers, against palm's answers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import palm
from palm.inference.manifest import Manifest
from palm.model.storage import load_model, save_model
from palm.targets.protocols import GivesScores, offers
from tests import tiny
from tests.export.bundles import altered, scramble
from tests.readers.tiny import WRITERS, sentences

pytestmark = pytest.mark.parity

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24, "vocab_size": 340, "max_position_embeddings": 70}
DISTIL = {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24, "vocab_size": 340}
ERNIE = {"hidden_act": "relu", "use_task_id": True}
LOOSE = {"norm_eps": 1e-3}
MODERN = {"local_attention": 8, "global_attn_every_n_layers": 2, "pad_token_id": 1}
# The family, its settings, its tokenizer, the pooling, and whether `intent` is a classifier there.
ENCODERS = {
    "bert": ("bert", SIZES | {"hidden_act": "gelu_new"}, "wordpiece", "mean", False),
    "bert-pooler": ("bert", SIZES, "sentencepiece", "pooler", True),
    "ernie": ("ernie", SIZES | ERNIE, "wordpiece", "first", False),
    "roberta": ("roberta", SIZES | {"type_vocab_size": 1}, "byte-bpe", "pooler", True),
    "xlm-r": ("xlm-roberta", SIZES | {"layer_norm_eps": 1e-3}, "sentencepiece", "mean", False),
    "distilbert": ("distilbert", DISTIL, "wordpiece", "mean", False),
    "mpnet": ("mpnet", SIZES, "byte-bpe", "pooler", True),
    "modernbert": ("modernbert", SIZES | MODERN, "byte-bpe", "first", True),
    "modernbert-mean": ("modernbert", SIZES | MODERN | LOOSE, "wordpiece", "mean", False),
}  # fmt: skip
SHORT = ["The cat, playing... ran to (New-York)!", "fly  to 北京 now", "a"]
TEXTS = [*SHORT, " ".join(sentences(30))]
PAIRS = list(zip(TEXTS, [" ".join(sentences(40, 1)), *SHORT], strict=True))


def write_encoder(folder, family, settings, tokenizer):
    import torch
    import transformers

    torch.set_num_threads(1)
    folder.mkdir()
    WRITERS[tokenizer](folder)
    palm.Tokenizer.load(folder).save(folder)
    config = transformers.AutoConfig.for_model(family, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)


def job_of(folder, family, pooling):
    rows = [
        row | {"topics": [row["intent"], row["mood"]], "other": "a", "text_b_neg": "trip"}
        | {"question": "in", "context": "in", "answers": [{"text": "in", "answer_start": 0}]}
        for row in tiny.rows(20)
    ]  # fmt: skip
    text, pair = {"text": "text", "max_length": 24}, {"text": "text", "text_pair": "other"}
    activation = "relu" if family == "distilbert" else "tanh"
    tasks = {
        "words": (
            {"text": "text", "max_length": 60},
            {
                "joint": {"type": "classify", "label": "intent"},
                "slots": {"type": "tag", "label": "slots"},
            },
        ),
        "text": (
            text,
            {
                "intent": {"type": "classify", "label": "intent", "abstain": {"below": 0.6}},
                "deep": {"type": "classify", "label": "mood", "activation": activation},
                "topics": {"type": "multilabel", "label": "topics", "activation": "gelu"},
                "stars": {"type": "regress", "label": "stars"},
                "near": {"type": "embed", "label": "intent"},
            },
        ),
        "again": (text, {"shared": {"type": "classify", "share": "intent", "label": "intent"}}),
        "pairs": (
            pair | {"max_length": 31, "truncate": True},
            {"same": {"type": "match", "label": "mood", "likeness": False}},
        ),
        "ranks": (
            pair | {"max_length": 32, "truncate": True, "bi_encoder": False},
            {"better": {"type": "match", "pairwise": True}},
        ),
        "questions": ({"max_length": 64}, {"answer": {"type": "span"}}),
        "masks": (text, {"fill": {"type": "mlm"}}),
    }
    train = str(tiny.write_rows(folder / "rows.jsonl", rows))
    private = {"words": 1, "pairs": 2, "masks": 3}
    return {
        "backbone": {"pretrained": str(folder / "encoder"), "pooling": pooling},
        "output": str(folder / "run"),
        "trainer": {"steps": 0},
        "tasks": {
            name: {"train": train, "reader": reader, "heads": heads}
            | {"private_layers": private.get(name, 0)}
            for name, (reader, heads) in tasks.items()
        },
    }


class Exported:
    def __init__(self, folder, name):
        family, settings, tokenizer, pooling, self.classifies = ENCODERS[name]
        write_encoder(folder / "encoder", family, settings, tokenizer)
        palm.train(job_of(folder, family, pooling))
        self.model, self.codecs = load_model(Manifest.open(folder / "run"))
        scramble(self.model)
        for codec in self.codecs.values():
            for target in codec.targets.values():
                if offers(target, GivesScores):
                    target.calibration = {**target.calibration, "temperature": 0.7, "bias": 0.4}
        save_model(folder / "model", self.model, self.codecs)
        self.family, self.out, self.palm = family, folder / "out", palm.load(folder / "model")
        report = palm.export_model(folder / "model", self.out, format="transformers")
        self.folders = report["folders"]

    def ours(self, head, rows):
        [task] = [name for name, codec in self.codecs.items() if head in codec.targets]
        return [answer[head] for answer in self.palm.predict(rows, task)]

    def load(self, head):
        import transformers

        kind = getattr(transformers, self.folders[head]["loader"])
        model, faults = kind.from_pretrained(self.out / head, output_loading_info=True)
        assert not any(faults.values()), faults
        return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(
            self.out / head
        )

    def theirs(self, head, texts):
        """The card's code reads the first and the last of `TEXTS`, which are long."""
        import torch

        if texts is not TEXTS:
            return self.cut(head, texts)
        read = self.from_card(head)["read"]
        return torch.stack([read(TEXTS[0]), *self.cut(head, TEXTS[1:-1]), read(TEXTS[-1])])

    def cut(self, head, texts):
        from sentence_transformers import SentenceTransformer

        if self.folders[head]["loader"] == "SentenceTransformer":
            return SentenceTransformer(str(self.out / head)).encode(texts, convert_to_tensor=True)
        model, tokenizer = self.load(head)
        return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt")).logits

    def from_card(self, head):
        """What the card's code defines."""
        card, names = (self.out / head / "README.md").read_text("utf-8"), {}
        code = card.split("```python\n")[1].split("```")[0]
        exec(code.replace("path/to/folder", (self.out / head).as_posix()), names)
        return names

    def config(self, head):
        return json.loads((self.out / head / "config.json").read_text())


@pytest.fixture(scope="module", params=ENCODERS)
def exported(request, tmp_path_factory):
    return Exported(tmp_path_factory.mktemp(request.param), request.param)


def assert_close(ours, theirs):
    assert np.ptp(ours) > 1e-3
    assert_allclose(np.asarray(theirs), ours, rtol=0, atol=1e-4)


def test_a_classifier_is_one_there_wherever_it_can_be(exported):
    loaders = {head: one["loader"] for head, one in exported.folders.items()}
    assert (loaders["intent"] == "AutoModelForSequenceClassification") == exported.classifies
    assert (loaders["deep"] == "SentenceTransformer") == (exported.family == "modernbert")


@pytest.mark.parametrize("head", ["intent", "deep", "shared", "joint"])
def test_labels_and_scores(exported, head):
    texts = SHORT if head == "joint" else TEXTS
    scores, labels = exported.theirs(head, texts).softmax(-1), exported.config(head)["id2label"]
    ours = exported.ours(head, texts)
    assert [labels[str(int(at))] for at in scores.argmax(-1)] == [one["label"] for one in ours]
    assert_close([one["score"] for one in ours], scores.max(-1).values)
    if head == "intent":
        least = exported.config(head)["palm"]["abstain_below"]
        assert (scores.max(-1).values < least).tolist() == [one["abstain"] for one in ours]


def test_label_sets_values_and_vectors(exported):
    ours, scores = exported.ours("topics", TEXTS), exported.theirs("topics", TEXTS).sigmoid()
    assert_close([list(one["scores"].values()) for one in ours], scores)
    values = [[one["value"]] for one in exported.ours("stars", TEXTS)]
    assert_close(values, exported.theirs("stars", TEXTS))
    vectors = [one["vector"] for one in exported.ours("near", TEXTS)]
    assert_close(vectors, exported.theirs("near", TEXTS))


@pytest.mark.parametrize("at_least_one", [False, True])
def test_the_stated_rules_choose_palms_labels(exported, tmp_path, at_least_one):
    """The thresholds lie among the scores, so that some texts clear one and some clear none."""
    ours = exported.ours("topics", TEXTS)
    labels, scores = list(ours[0]["scores"]), np.array([[*o["scores"].values()] for o in ours])
    moving = int(np.argmax(np.ptp(scores, axis=0)))
    ranked = np.sort(scores[:, moving])
    widest = int(np.argmax(np.diff(ranked)))
    thresholds = dict.fromkeys(labels, 1.0) | {labels[moving]: ranked[widest : widest + 2].mean()}

    def set_rules(manifest):
        fitted = manifest["tasks"]["text"]["heads"]["topics"]["calibration"]
        fitted |= {"thresholds": thresholds, "at_least_one": at_least_one}

    model = altered(exported.out.parent / "model", tmp_path / "model", set_rules)
    palm.export_model(model, tmp_path / "out", format="transformers", heads=["topics"])
    rules = json.loads((tmp_path / "out" / "config.json").read_text())["palm"]
    theirs = exported.theirs("topics", TEXTS).sigmoid().numpy()
    cleared = theirs >= np.array([rules["thresholds"][label] for label in labels])
    assert set(cleared.any(axis=1)) == {False, True}
    if rules["at_least_one"]:
        cleared |= ~cleared.any(axis=1, keepdims=True) & (theirs == theirs.max(1, keepdims=True))
    answers = palm.load(model).predict(TEXTS, "text")
    assert cleared.tolist() == [[n in one["topics"]["labels"] for n in labels] for one in answers]


def test_pairs(exported):
    rows = [{"text": first, "text_pair": second} for first, second in PAIRS]
    scores = [list(one["scores"].values()) for one in exported.ours("same", rows)]
    assert_close(scores, exported.theirs("same", PAIRS).softmax(-1))
    scores = [[one["score"]] for one in exported.ours("better", rows)]
    assert_close(scores, exported.theirs("better", PAIRS).sigmoid())


def raw_outputs(exported, task, head, row):
    reader = exported.codecs[task].reader
    [example] = reader.encode([palm.Row(row, palm.Source("rows"), 1)])
    [window] = example.windows
    return example, window, exported.model.predict(reader.pad([window]), [head])[head]


def test_a_words_tag_is_at_its_first_token(exported):
    model, tokenizer = exported.load("slots")
    example, window, ours = raw_outputs(exported, "words", "slots", {"text": SHORT[0]})
    inputs = tokenizer(example.words, is_split_into_words=True, return_tensors="pt")
    firsts = [inputs.word_ids().index(word) for word in range(len(example.words))]
    assert_close(ours["logits"][0, window.word_starts] / 0.7, model(**inputs).logits[0, firsts])
    assert list(model.config.id2label.values()) == ["B-city", "I-city", "O"]


def test_the_cards_pipeline_tags_each_word_by_its_first_token(exported):
    if "##" not in "".join(exported.load("slots")[1].get_vocab()):
        pytest.skip("The pipeline knows the words of WordPiece alone.")
    text = "the playing cats ran to unknowable places"
    example, window, ours = raw_outputs(exported, "words", "slots", {"text": text})
    assert len(window.ids) > len(example.words) + 2
    best = ours["logits"][0, window.word_starts].argmax(-1)
    tagged = [span for span, tag in zip(example.word_offsets, best, strict=True) if tag != 2]

    def characters(spans):
        return {at for start, end in spans for at in range(start, end) if text[at] != " "}

    found = exported.from_card("slots")["find"](text)
    assert characters((one["start"], one["end"]) for one in found) == characters(tagged)


def test_answers(exported):
    model, tokenizer = exported.load("answer")
    _, _, ours = raw_outputs(
        exported, "questions", "answer", {"question": "a cat?", "context": SHORT[0]}
    )
    theirs = model(**tokenizer("a cat?", SHORT[0], return_tensors="pt"))
    for key in ("start_logits", "end_logits"):
        assert_close(ours[key] / 0.7, theirs[key])


def test_fills(exported):
    from transformers import pipeline

    model, tokenizer = exported.load("fill")
    text = f"the {tokenizer.mask_token} sat"
    [ours] = exported.ours("fill", [text])[0]["fills"]
    theirs = pipeline("fill-mask", model, tokenizer=tokenizer)(text)
    assert [one["token"] for one in theirs] == [one["id"] for one in ours["candidates"]]
    assert_close([one["score"] for one in ours["candidates"]], [one["score"] for one in theirs])


def test_every_cards_code_runs(exported, capsys):
    for head in exported.folders:
        exported.from_card(head)
        assert "tensor(" in capsys.readouterr().out
