import itertools
import json
import logging
import string

import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr, softmax

import palm
from palm.model.model import Model
from palm.targets.teaching import _marginal_logits
from tests import tiny
from tests.training import rig

INTENTS, TAGS = ["flight", "food", "hotel"], ["B-city", "I-city", "O"]
TOPICS = sorted([*INTENTS, "negative", "positive"])


def rows(count, seed=0):
    return [{**row, "topics": [row["intent"], row["mood"]]} for row in tiny.rows(count, seed)]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It spells words letter by letter, and has other columns, label orders and star scales."""
    folder = tmp_path_factory.mktemp("teacher")
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    (folder / "vocab.txt").write_text("\n".join([*tiny.VOCABULARY[:5], *letters]) + "\n")
    train = tiny.write_rows(
        folder / "t.jsonl", [{"words": r.pop("tokens"), **r} for r in rows(24, 5)]
    )
    heads = {
        "intent": palm.Classify(palm.Classes("intent", INTENTS[::-1])),
        "slots": palm.Tag(palm.Tags("slots", TAGS[::-1])),
        "topics": palm.MultiLabel(palm.LabelSets("topics", TOPICS[::-1])),
        "stars": palm.Regress("stars"),
    }
    reader = palm.Reader(palm.Tokenizer.load(folder / "vocab.txt"), text="words")
    task = palm.Task("all", reader, heads, train=train)
    backbone = tiny.backbone(layers=1, vocab_size=len(letters) + 5)
    rig.record(task, backbone, steps=6, learning_rate=1e-2).trainer.save(folder / "model")
    return folder / "model"


def outputs(codec, runtime, head, row):
    """A head's raw output for one row: a line for each word, or one line."""
    (example,) = codec.reader.encode([palm.Row({"text": row["tokens"]}, palm.Source("row"), 1)])
    (window,) = example.windows
    (output,) = runtime(codec.reader.pad([window]), (head,))[head].values()
    return output[0][window.word_starts] if head == "slots" else output


def by_hand(head, ours, theirs, row, targets, temperature):
    """The label's loss and the teacher's, for each word or for the row."""
    if head == "stars":
        student, teacher = targets
        taught = (theirs * teacher.scale + teacher.mean - student.mean) / student.scale
        return (ours - (row[head] - student.mean) / student.scale) ** 2, (ours - taught) ** 2
    theirs = theirs[:, ::-1]
    if head == "topics":
        p, q = expit(theirs / temperature), expit(ours / temperature)
        own = -np.log(np.where(np.isin(TOPICS, row[head]), expit(ours), expit(-ours))).sum(axis=1)
        return own, (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).sum(axis=1) * temperature**2
    ids = [TAGS.index(t) for t in row[head]] if head == "slots" else [INTENTS.index(row[head])]
    gaps = rel_entr(softmax(theirs / temperature, axis=1), softmax(ours / temperature, axis=1))
    return -log_softmax(ours, axis=1)[range(len(ids)), ids], gaps.sum(axis=1) * temperature**2


@pytest.mark.parametrize(
    ("head", "kind", "settings"),
    [
        ("intent", "Classify", {}),
        ("slots", "Tag", {"batch_size": 4, "accumulate": 3}),
        ("topics", "MultiLabel", {}),
        ("stars", "Regress", {}),
        ("slots", "Tag", {"static": True}),
    ],
)
def test_losses_equal_a_hand_calculation(tmp_path, teacher, head, kind, settings):
    data, labelled, temperature = rows(12), 8, 1.0 if head == "stars" else 2.0
    given = [row if n < labelled else {"tokens": row["tokens"]} for n, row in enumerate(data)]
    tiny.write_rows(tiny.write_files(tmp_path) / "some.jsonl", given)
    task = tiny.task(
        tmp_path, heads={head: getattr(palm, kind)(head, dropout=0.0)}, train="some.jsonl"
    )
    taught = palm.Distillation(head, teacher, weight=0.9, final_weight=0.3, temperature=temperature)
    still = {"learning_rate": 0, "head_learning_rate": 0, "batch_size": 12}
    run = rig.record(task, tiny.backbone(layers=1), [taught], steps=3, **still | settings)

    saved = palm.load(teacher)
    sides = (task.codec, run.trainer.model.predict), (saved.codecs["all"], saved.runtime)
    targets = [codec.targets[head] for codec, _ in sides]
    parts = [
        by_hand(head, *(outputs(*side, head, row) for side in sides), row, targets, temperature)
        for row in data
    ]
    for update, weight in zip(run.updates, (0.9, 0.6, 0.3), strict=True):
        losses = [(1 - weight) * own + weight * gap for own, gap in parts[:labelled]]
        losses += [gap for _, gap in parts[labelled:]]
        assert update.losses[head] == pytest.approx(np.concatenate(losses).mean(), rel=1e-4)


def test_each_word_of_a_windowed_row_gets_its_own_lesson(tmp_path, trained):
    heads = {"slots": palm.Tag("slots"), "intent": palm.Classify("intent")}
    reader = tiny.reader(tmp_path, max_length=5)
    task = palm.Task("travel", reader, heads, train=tmp_path / "train.jsonl")
    teachers = [palm.Distillation(head, trained) for head in heads]
    batches = rig.record(task, callbacks=teachers).trainer.current_batches
    assert len(batches) > 1
    for batch, head in itertools.product(batches, heads):
        labels = batch.labels[head]
        taught = np.where(labels["teacher_share"] > 0, labels["teacher"].argmax(-1), palm.IGNORE)
        np.testing.assert_array_equal(taught, labels["labels"])


def test_a_crfs_lessons_are_the_sums_over_all_its_paths():
    draw = np.random.default_rng(0)
    scores, transitions, sums = draw.normal(size=(4, 3)), draw.normal(size=(3, 3)), np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        weight = scores[range(4), path].sum() + transitions[path[:-1], path[1:]].sum()
        sums[range(4), path] += np.exp(weight)
    np.testing.assert_allclose(_marginal_logits(scores, transitions), np.log(sums))


def test_the_teacher_reads_each_row_once(tmp_path, teacher, monkeypatch):
    read, predict = [], Model.predict

    def counting(self, inputs, heads):
        read.append(len(inputs["input_ids"]))
        return predict(self, inputs, heads)

    monkeypatch.setattr(Model, "predict", counting)
    task = tiny.task(tmp_path, train="moods.jsonl")
    rig.record(task, callbacks=[palm.Distillation("intent", teacher)], steps=9)
    assert sum(read) == len({row["text"] for row in tiny.rows(28, 3)})


def unlabelled_job(folder, trained):
    (folder / "raw.txt").write_text("".join(row["text"] + "\n" for row in tiny.rows(64, 7)))
    job = tiny.job(folder, epochs=10, eval_every=1000)
    del job["tasks"]["reviews"]
    job["tasks"]["travel"]["unlabelled"] = str(folder / "raw.txt")
    for head in job["tasks"]["travel"]["heads"].values():
        head["teacher"] = str(trained)
    return job


def test_a_student_learns_from_unlabelled_text_alone(tmp_path, trained):
    job = unlabelled_job(tmp_path, trained)
    del job["tasks"]["travel"]["train"]
    # Too many rows to learn by heart, so that it learns the rules.
    (tmp_path / "raw.txt").write_text("".join(row["text"] + "\n" for row in tiny.rows(640, 7)))
    scores = palm.train(job, "trainer.epochs=2", "trainer.batch_size=16")["test"]
    assert scores["intent"]["accuracy"] > 0.9
    assert scores["slots"]["f1"] > 0.9


def test_check_counts_the_updates_of_unlabelled_rows(tmp_path, trained):
    job = unlabelled_job(tmp_path, trained)
    job["tasks"]["travel"]["unlabelled"] = str(tmp_path / "moods.jsonl")
    found = json.loads(tiny.cli("check", tiny.write_job(tmp_path, job), "--json").stdout)
    assert found["tasks"]["travel"]["updates"] == 10 * (60 + 28) // 8
    assert any("'intent' is not used" in warning for warning in found["warnings"])
    assert not any("skips" in warning for warning in found["warnings"])


def test_resuming_is_exact_and_refuses_a_changed_teacher(tmp_path, trained):
    class Crash(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == 6:
                raise KeyboardInterrupt

    job = unlabelled_job(tmp_path, trained)
    job["trainer"] |= {"epochs": 0.5, "save_every": 4, "affinity": True}
    unbroken = palm.train(job, f"output={tmp_path / 'unbroken'}")
    with pytest.raises(KeyboardInterrupt):
        palm.train(job, callbacks=[Crash()])
    changed = f"tasks.travel.heads.slots.teacher={{model: {trained}, weight: 0.5}}"
    with pytest.raises(palm.PalmError, match="teachers.slots.weight: was 1.0"):
        palm.train(job, changed, resume=True)
    assert palm.train(job, resume=True)["affinity"] == unbroken["affinity"]
    models = [tmp_path / run / "model" / "model.safetensors" for run in ("run", "unbroken")]
    assert models[0].read_bytes() == models[1].read_bytes()


def test_labels_that_only_one_side_has_are_named(tmp_path, teacher, caplog):
    data = [{**row, "intent": row["intent"].replace("hotel", "inn")} for row in rows(12)]
    tiny.write_rows(tiny.write_files(tmp_path) / "inns.jsonl", data)
    task = tiny.task(tmp_path, train="inns.jsonl")
    with caplog.at_level(logging.WARNING):
        run = rig.record(task, callbacks=[palm.Distillation("intent", teacher)])
    assert "lacks the labels ['inn']" in caplog.text
    assert "also has the labels ['hotel']" in caplog.text
    lessons = run.trainer.current_batches[0].labels["intent"]["teacher"]
    np.testing.assert_allclose(lessons[:, :2].sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "has no head 'mood'"),
        ({"head": "slots"}, "is no classify head"),
        ({"head": "intent"}, "matched by name"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_by_check(tmp_path, teacher, keys, message):
    job = tiny.job(tmp_path)
    job["tasks"]["reviews"]["heads"]["mood"]["teacher"] = {"model": str(teacher), **keys}
    outcome = tiny.cli("check", tiny.write_job(tmp_path, job))
    assert outcome.status == 2
    assert "tasks.reviews.heads.mood.teacher" in outcome.stderr
    assert message in outcome.stderr


def test_a_teacher_of_another_type_is_named_where_it_is_to_give_the_labels(tmp_path, trained):
    job = unlabelled_job(tmp_path, trained)
    del job["tasks"]["travel"]["train"]
    with pytest.raises(palm.PalmError, match="teacher: The teacher's head 'slots' is a tag head"):
        palm.check(job, "tasks.travel.heads.intent.teacher.head=slots")


def test_a_run_never_replaces_its_own_teacher(tmp_path, trained):
    job = {**unlabelled_job(tmp_path, trained), "output": str(trained)}
    with pytest.raises(palm.PalmError, match="teacher: lies in `output`, where this run would"):
        palm.train(job, overwrite=True)


def test_a_bundle_with_a_crf_teaches_a_crf_as_its_model_does(tmp_path):
    def task():
        return tiny.task(tmp_path, heads={"slots": palm.Tag("slots", crf=True, dropout=0.0)})

    rig.record(task(), tiny.backbone(layers=1), steps=4).trainer.save(tmp_path / "model")
    palm.export_model(tmp_path / "model", tmp_path / "bundle", format="onnx")
    losses = [
        rig.record(task(), callbacks=[palm.Distillation("slots", tmp_path / name)]).updates[0].loss
        for name in ("model", "bundle")
    ]
    assert 0 < losses[0] == pytest.approx(losses[1], rel=1e-2)
