"""Heads on a whole text read all its windows, in training and wherever the model goes."""

import random

import numpy as np
import pytest

import palm
from palm.heads.head import Start
from palm.model.model import Model, to_tensors
from palm.runtime import paddle
from tests import tiny
from tests.export.bundles import altered
from tests.training.rig import assert_close, record

STARS = {"good": 5, "bad": 1}


def planted(count, seed=0, words=(30, 60)):
    """One word among fillers gives every label."""
    draw, rows = random.Random(seed), []
    for at in range(count):
        mood, tokens = list(STARS)[at % 2], draw.choices(tiny.FILLERS, k=draw.randint(*words))
        tokens.insert(draw.randrange(len(tokens) + 1), mood)
        labels = {"mood": mood, "moods": [mood], "stars": STARS[mood] + at % 3 / 10}
        tags = ["B-mood" if token == mood else "O" for token in tokens]
        other = " ".join(draw.choices(tiny.FILLERS + tiny.PLACES, k=draw.randint(*words)))
        rows.append({"text": " ".join(tokens), "other": other, "tags": tags, **labels})
    return rows


def task_of(folder, heads, rows, **reader):
    return palm.Task("t", tiny.reader(folder, **{"text": "text", **reader}), heads, train=rows)


def examples_of(reader, rows):
    return reader.encode([palm.Row(row, palm.Source("rows"), 1) for row in rows])


def by_hand(values, kind):
    """A text's output from its windows', written apart from palm's pooling."""
    if kind in ("classify", "multilabel"):
        return values.max(axis=0)
    pooled = values.max(axis=0).clip(min=0) + values.min(axis=0).clip(max=0)
    return pooled / pooled.norm() if kind.startswith("embed") else pooled


HEADS = {
    "classify": lambda: palm.Classify("mood", dropout=0.0, class_weights={"good": 3}),
    "multilabel": lambda: palm.MultiLabel("moods", dropout=0.0),
    "regress": lambda: palm.Regress("stars", dropout=0.0),
    "embed": lambda: palm.Embed("mood"),
    "embed pairs": palm.Embed,
}


@pytest.mark.parametrize(
    ("kind", "static"), [*((kind, False) for kind in HEADS), ("classify", True)]
)
def test_gradients_are_those_of_one_graph_over_all_windows(tmp_path, kind, static):
    rows = [*planted(5), *planted(3, 1, words=(2, 5))]
    pair = {"text_pair": "other"} if kind == "embed pairs" else {}
    rows = [{"text": row["text"], "other": row["other"]} for row in rows] if pair else rows
    task = task_of(tmp_path, {"h": HEADS[kind]()}, rows, max_length=12, **pair)
    trainer = palm.Trainer(tiny.backbone(), task, steps=1, static=static)
    batches = task.corpus.train.batches(np.arange(8), limit=8, seed=0, epoch=0)
    update, ours = trainer.learner.gradients(task, batches, 1)

    model, reader, (name,) = trainer.model, task.corpus.reader, task.heads["h"].target.output_attrs
    texts = [one.windows[text] for one in examples_of(reader, rows) for text in one.texts]
    assert min(map(len, texts)) == 1 < max(map(len, texts))
    outputs = [model(to_tensors(reader.pad(text)), ["h"])["h"][name] for text in texts]
    pooled = paddle.stack([by_hand(values, kind) for values in outputs])
    loss = task.heads["h"].loss({name: pooled}, to_tensors(batches[0].labels["h"]))
    (loss.sum / loss.count).backward()
    assert update.loss == pytest.approx(float(loss.sum / loss.count), abs=1e-5)
    theirs = {n: p.grad.numpy() for n, p in model.named_parameters() if p.grad is not None}
    assert_close({n: gradient.numpy() for n, gradient in ours.items()}, theirs, 2e-5)


def test_no_pass_grows_with_the_longest_text(tmp_path, monkeypatch):
    sizes, features = [], Model.features

    def spy(self, inputs, *others):
        sizes.append(int(inputs["attention_mask"].sum()))
        return features(self, inputs, *others)

    monkeypatch.setattr(Model, "features", spy)
    rows = [*planted(7), *planted(1, words=(9000, 9000))]
    record(task_of(tmp_path, {"h": palm.Embed("mood")}, rows, max_length=128))
    assert sum(sizes) > 9000
    assert max(sizes) <= 32 * 128  # The batch in which a head is initialised.


def test_short_texts_train_as_if_long_ones_were_cut(tmp_path):
    def weights(**reader):
        task = task_of(tmp_path, {"h": palm.Classify("mood")}, tiny.rows(30), **reader)
        return record(task, tiny.backbone(dropout=0.1), steps=4).weights[-1]

    np.testing.assert_equal(weights(), weights(truncate=True))


@pytest.mark.parametrize("kind", ["classify", "multilabel", "regress"])
def test_one_telling_word_is_found_with_no_settings(tmp_path, kind):
    head = palm.Classify("mood") if kind == "classify" else HEADS[kind]()
    task = task_of(tmp_path, {"h": head}, planted(40, words=(150, 200)))
    trainer = palm.Trainer(tiny.backbone(), task, head_start="fitted", learning_rate=1e-3)
    assert (task.corpus.reader.max_length, trainer.recipe.starts["h"]) == (18, Start.WINDOW_PROBE)
    list(trainer.updates())
    trainer.save(tmp_path / "model")
    scores = palm.load(tmp_path / "model").evaluate(planted(30, 1, words=(300, 400)))["h"]
    assert scores[task.heads["h"].target.metric] > 0.9


class OwnOutput(palm.Classify):
    def forward(self, inputs):
        return super().forward(inputs) | {"own": self.output(inputs["pooled"])}

    def loss(self, outputs, labels):
        return palm.cross_entropy(outputs["own"], labels["labels"])


def test_a_plug_in_whose_loss_reads_another_output_trains_and_is_warned(tmp_path, caplog):
    task = task_of(tmp_path, {"own": OwnOutput("mood")}, planted(8), max_length=12)
    assert record(task, steps=2).gradients[1]["heads.own.output.weight"].any()
    assert caplog.text.count("learns only from the first window") == 1


def spread(count, words):
    """All over a text, some fillers are commoner in one class."""
    draw, odds = random.Random(0), {"good": [9, 1], "bad": [1, 9]}
    moods = [list(STARS)[at % 2] for at in range(count)]
    texts = (draw.choices(["good", "bad", "to"], [*odds[mood], 30], k=words) for mood in moods)
    return [{"text": " ".join(t), "mood": mood} for t, mood in zip(texts, moods, strict=True)]


@pytest.mark.parametrize(
    ("words", "positions", "wanted"),
    [
        (5, 512, {"max_length": 128, "window": 18}),
        (40, 512, {"max_length": 128, "window": 42}),
        (200, 512, {"max_length": 256}),
        (900, 200, {"max_length": 200}),
        (900, 2048, {"max_length": 512}),
        (900, 64, {"max_length": 64}),
    ],
)
def test_lengths_follow_the_rows_and_the_encoder(tmp_path, words, positions, wanted):
    for keys in ({}, wanted):  # A run's own job, which has them written out, repeats it.
        task = task_of(tmp_path, {"h": palm.Classify("mood")}, spread(24, words), **keys)
        palm.Trainer(tiny.backbone(max_positions=positions), task)
        assert task.corpus.reader.options() == {"text": "text", **wanted}


def test_defaults_count_windows(tmp_path):
    def chosen(head, words):
        task = task_of(tmp_path, {"h": head}, planted(25, words=(words, words)), max_length=16)
        settings = palm.Trainer(tiny.backbone(), task).settings
        return settings.epochs, settings.batch_size

    assert chosen(palm.Tag("tags"), 10) == (40, 8)
    assert chosen(palm.Tag("tags"), 34) == (20, 2)
    assert chosen(palm.Embed("mood"), 10) == (20, 8)
    assert chosen(palm.Embed("mood"), 46) == (10, 8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on short texts alone."""
    folder = tmp_path_factory.mktemp("long")
    job = tiny.job(folder, epochs=12)
    rows = tiny.write_rows(folder / "short.jsonl", planted(60, words=(10, 16)))
    heads = {
        "mood": {"type": "classify", "label": "mood"},
        "stars": {"type": "regress", "label": "stars"},
    }
    joint = {
        "joint": {"type": "classify", "label": "mood"},
        "tags": {"type": "tag", "label": "tags"},
    }
    job["tasks"] = {
        "whole": {"train": rows, "reader": {"text": "text"}, "heads": heads},
        "words": {"train": rows, "reader": {"text": "text", "max_length": 20}, "heads": joint},
    }
    palm.train(job)
    return folder / "run"


LONG = [f"{'i want to please the trip now ' * 60}{mood}" for mood in STARS]


def test_a_model_of_short_texts_reads_a_long_one_to_its_end(run, caplog):
    good, bad = palm.load(run).predict(LONG)
    assert [one[head]["label"] for head in ("mood", "joint") for one in (good, bad)] == [*STARS] * 2
    assert good["stars"]["value"] > bad["stars"]["value"] + 2
    assert "cut" not in caplog.text


def test_a_row_that_is_too_long_to_hold_is_pooled_too(run, monkeypatch):
    held = palm.load(run).predict(LONG, "words")
    monkeypatch.setattr("palm.inference.passes._MOST_VALUES_HELD", 1)
    monkeypatch.setattr("palm.inference.passes._WINDOWS_IN_BLOCK", 4)
    for ours, theirs in zip(palm.load(run).predict(LONG, "words"), held, strict=True):
        assert ours["joint"] == pytest.approx(theirs["joint"])


@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_bundle_reads_it_alike(run, tmp_path, format):
    palm.export_model(run, tmp_path / "bundle", format=format, heads=["mood"])
    wanted = palm.load(run).predict(LONG, heads="mood")
    for ours, theirs in zip(palm.load(tmp_path / "bundle").predict(LONG), wanted, strict=True):
        assert ours["mood"] == pytest.approx(theirs["mood"], abs=1e-4)


def as_version_2(manifest):
    manifest["format_version"] = 2
    del manifest["tasks"]["whole"]["reader"]["options"]["window"]


def test_an_older_model_goes_on_cutting_until_it_is_trained_further(run, tmp_path, caplog):
    old = altered(run / "model", tmp_path / "old", as_version_2)
    job = tiny.job(tmp_path, steps=1) | {"backbone": {}}
    kept = {"heads": {"mood": {"type": "classify", "label": "mood"}}}
    rows = tiny.write_rows(tmp_path / "more.jsonl", planted(8, 3, words=(5, 9)))
    tasks = {"whole": kept | {"train": rows}}
    palm.train(job | {"extend": {"model": str(old)}, "tasks": tasks})
    for folder, cut in ((old, {"mood", "stars", "joint"}), (tmp_path / "run", {"stars", "joint"})):
        good, bad = palm.load(folder).predict(LONG)
        assert {head for head in ("mood", "stars", "joint") if good[head] == bad[head]} == cut
    assert "rows cut to 128 tokens" in caplog.text


def test_a_teacher_labels_a_long_text_by_all_its_windows(run, tmp_path):
    rows = [{"text": text} for text in LONG]
    reader, head = tiny.reader(tmp_path, text="text", max_length=40), palm.Classify("mood")
    task = palm.Task("t", reader, {"mood": head}, unlabelled=rows)
    teacher = palm.Distillation("mood", model=str(run), head="mood")
    trainer = palm.Trainer(tiny.backbone(), task, steps=1, callbacks=[teacher])
    first, *later = trainer.batches(task, np.arange(2), 0)
    taught = first.labels["mood"]["teacher"].argmax(axis=1)
    assert [task.heads["mood"].target.labels[at] for at in taught] == list(STARS)
    assert later
    assert not any(batch.labelled for batch in later)


@pytest.mark.parametrize("counts", [(3, 50), (50, 3), (40, 25)])
def test_every_token_of_a_long_pair_is_in_a_window(tmp_path, counts):
    words = [f"w{at}" for at in range(sum(counts))]
    (tmp_path / "vocab.txt").write_text("\n".join([*tiny.VOCABULARY[:5], *words]))
    tokenizer = palm.Tokenizer.load(tmp_path / "vocab.txt")
    reader = palm.Reader(tokenizer, text="a", text_pair="b", max_length=16)
    reader.bind({"h": palm.Classes()})
    texts = words[: counts[0]], words[counts[0] :]
    [example] = examples_of(reader, [dict(zip("ab", map(" ".join, texts), strict=True))])
    sides = [tokenizer.text(w.ids[1:-1]).split(" [SEP] ") for w in example.windows]
    assert {len(window.ids) for window in example.windows} == {16}
    for text, parts in zip(texts, zip(*sides, strict=True), strict=True):
        assert list(dict.fromkeys(" ".join(parts).split())) == text
        assert len(set(parts)) == 1 or len(text) > 3


@pytest.mark.parametrize(
    ("head", "keys", "message"),
    [
        ("classify", {"truncate": True, "stride": 4}, "`reader.stride` has no effect beside"),
        ("classify", {"window": 8, "stride": 7}, "holds at most 6 tokens"),
        ("classify", {"window": 2}, "`reader.window` is 2, which leaves no room"),
        ("classify", {"window": 60, "max_length": 50}, "`reader.window` is 60, over"),
        ("tag", {"truncate": True}, "`reader.truncate` has no effect"),
        ("tag", {"window": 8}, "`reader.window` has no effect"),
    ],
)
def test_a_key_that_cannot_work_is_refused(tmp_path, head, keys, message):
    heads = {"h": palm.Classify("mood") if head == "classify" else palm.Tag("tags")}
    with pytest.raises(palm.PalmError, match=message):
        palm.Trainer(tiny.backbone(), task_of(tmp_path, heads, planted(4), **keys))


def test_an_older_head_whose_labels_are_renamed_goes_on_cutting(run, tmp_path):
    old = altered(run / "model", tmp_path / "old", as_version_2)
    tasks = {"whole": {"heads": {"mood": {"type": "classify", "rename": {"good": "fine"}}}}}
    palm.train({"extend": str(old), "output": tmp_path / "run", "tasks": tasks})
    good, bad = palm.load(tmp_path / "run").predict(LONG)
    assert good["mood"] == bad["mood"]
