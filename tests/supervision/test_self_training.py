"""Learning from unlabelled text, weak labels, label names and a larger teacher."""

import json
import random

import numpy as np
import pytest

import palm
from palm.inference.manifest import Manifest
from palm.job.reading import read_job
from palm.job.running import prepare
from tests import structures, tiny
from tests.training.durable import After, crash, outcome

HEADS = {
    "intent": {"type": "classify", "label": "intent"},
    "slots": {"type": "tag", "label": "slots"},
    "stars": {"type": "regress", "label": "stars"},
    "moods": {"type": "multilabel", "label": "mood"},
}
VERBS = {intent: verb for verb, intent in tiny.VERBS.items()}


def texts(count, seed=11):
    """None repeats a row of `tiny`, as each ends in two more words."""
    return [{"text": row["text"] + " please now"} for row in tiny.rows(count, seed)]


def job(folder, encoder, heads=("intent", "slots"), *, trainer=None, **files):
    tiny.write_files(folder)
    task = {"train": folder / "moods.jsonl", "dev": folder / "dev.jsonl", **files}
    for key, rows in task.items():
        task[key] = (
            tiny.write_rows(folder / f"{key}-.jsonl", rows) if isinstance(rows, list) else rows
        )
    task = {key: str(file) for key, file in task.items() if file}
    task |= {"reader": {"text": "text"}, "heads": {head: dict(HEADS[head]) for head in heads}}
    settings = {"epochs": 1, **(trainer or {})}
    return {
        "backbone": str(encoder),
        "output": str(folder / "run"),
        "tasks": {"t": task},
        "trainer": settings,
    }


def stages(made):
    return prepare(read_job(made)).trainer.recipe.stages


class Seen(palm.Callback):
    def __init__(self):
        self.batches, self.weights = [], {}

    def on_batch(self, trainer, task, batch):
        self.batches.append((trainer.stage, batch))

    def after_update(self, trainer, update):
        if (
            update.step
            == trainer.recipe.first_step(trainer.recipe.main) + trainer.recipe.main.plan.steps
        ):
            self.weights = tiny.weights(trainer.model)


def test_the_labelled_stage_is_the_job_without_the_file(trained, tmp_path):
    heads, alone, beside = ("slots", "stars", "moods"), Seen(), Seen()
    without = palm.train(job(tmp_path, trained, heads), callbacks=[alone])
    made = job(tmp_path, trained, heads, unlabelled=texts(64))
    results = palm.train(made, overwrite=True, callbacks=[beside])
    np.testing.assert_equal(beside.weights, alone.weights)
    assert results["steps"] > without["steps"]
    taught = {h for _, b in beside.batches for h in heads if "teacher" in b.labels[h]}
    assert taught == set(heads)
    assert all("64 unlabelled texts" in note and "on dev went" in note for note in results["notes"])
    assert len(results["notes"]) == 3


def test_a_stage_that_does_harm_is_not_kept(trained, tmp_path):
    def spoil(trainer):
        trainer.model.heads["slots"].output.bias.set_value(np.array([0, 0, 1e3], np.float32))

    long = {"epochs": 8, "head_learning_rate": 0.02}
    without = palm.train(job(tmp_path, trained, ["slots"], trainer=long))
    made = job(tmp_path, trained, ["slots"], unlabelled=texts(64), trainer=long)
    results = palm.train(made, overwrite=True, callbacks=[After(without["steps"] + 1, spoil)])
    assert results["dev"] == without["dev"] and without["dev"]["slots"]["f1"] > 0.5
    assert "The model from before is kept" in results["notes"][0]


def test_the_student_sees_masked_text_and_the_teachers_sharpened_labels(trained, tmp_path):
    reader = tiny.reader(tmp_path, text="text")
    files = {"train": tiny.rows(12), "unlabelled": texts(200)}
    task = palm.Task("t", reader, {"slots": palm.Tag("slots")}, **files)
    trainer = palm.Trainer(palm.load_backbone(trained), task, steps=1)
    updates = trainer.updates()
    next(updates)
    trainer.save(tmp_path / "teacher")
    next(updates)
    (batch,), feed = trainer.current_batches, trainer.stage.feeds["t"]
    gold_windows = len(feed.supervisions[0].rows)
    (whole,) = feed.dataset.batches(batch.windows, limit=99, seed=0, epoch=0)
    logits = palm.load(tmp_path / "teacher").runtime(whole.inputs, ("slots",))["slots"]["logits"]
    squared = np.exp(2 * logits) / np.exp(2 * logits).sum(axis=-1, keepdims=True)
    labels = batch.labels["slots"]
    taught, is_gold = labels["teacher_share"] > 0, batch.windows < gold_windows
    np.testing.assert_allclose(labels["teacher"][taught], squared[taught], atol=1e-4)
    assert taught[~is_gold].any(axis=1).all() and not taught[is_gold].any()
    hidden = batch.inputs["input_ids"] != whole.inputs["input_ids"]
    assert 0.05 < hidden[taught].mean() < 0.3 and not hidden[~taught].any()
    assert set(batch.inputs["input_ids"][hidden]) == {reader.tokenizer.mask_id}


def rates_by_stage(made):
    """Each task's learning rates, as shares of the job's."""

    class Rates(palm.Callback):
        def after_update(self, trainer, update):
            of_stage = rates.setdefault(trainer.stage, {})
            of_stage.setdefault(update.task, set()).add(round(update.learning_rate / 1e-3, 6))

    rates = {}
    made["trainer"] |= {"learning_rate": 1e-3, "schedule": "constant", "warmup": 0}
    palm.train(made, callbacks=[Rates()])
    return list(rates.values())


def test_a_model_teaches_itself_at_a_lower_rate_than_labels_do(trained, tmp_path):
    made = job(tmp_path, trained, ["slots"], unlabelled=texts(64), weak=tiny.rows(40, 12))
    assert rates_by_stage(made) == [{"t": {rate}} for rate in (1, 1, 0.4, 0.4)]


@pytest.mark.parametrize(("merges", "last"), [(False, 0.4), (True, 1)])
def test_a_larger_teacher_and_a_merge_keep_the_full_rate(trained, tmp_path, merges, last):
    made = job(tmp_path, trained, unlabelled=texts(64), trainer={"merge_encoders": merges})
    task = made["tasks"]["t"]
    made["tasks"]["other"] = task | {"heads": {"moods": HEADS["moods"]}}
    task["heads"]["intent"]["teacher"] = {"backbone": str(trained)}
    assert rates_by_stage(made) == [{"t": {1}, "other": {rate}} for rate in (1, last)]


def test_rows_of_train_with_no_label_are_such_text(trained, tmp_path):
    gold = [{"text": r["text"], "slots": r["slots"]} for r in tiny.rows(28, 3)]
    palm.train(job(tmp_path / "a", trained, ["slots"], train=gold, unlabelled=texts(64)))
    palm.train(job(tmp_path / "b", trained, ["slots"], train=texts(64) + gold))
    models = [tmp_path / one / "run/model/model.safetensors" for one in "ab"]
    assert models[0].read_bytes() == models[1].read_bytes()
    assert len(stages(job(tmp_path / "c", trained, ["slots"], train=texts(5) + gold))) == 1


@pytest.mark.parametrize("after_main", [-2, 0, 3])
def test_it_resumes_exactly_within_any_stage(trained, tmp_path, after_main):
    def made(name):
        files = {"unlabelled": texts(64), "weak": tiny.rows(40, 12)}
        settings = {"save_every": 1, "average": "ema"}
        return job(
            tmp_path / name, trained, ("intent", "slots", "moods"), trainer=settings, **files
        )

    whole, broken = made("whole"), made("broken")
    weak, main, *_ = stages(whole)
    results = palm.train(whole)
    crash(broken, weak.plan.steps + main.plan.steps + after_main + 1)
    assert palm.train(broken, resume=True)["notes"] == results["notes"]
    assert outcome(broken["output"]) == outcome(whole["output"])


def test_a_changed_file_of_text_makes_another_run(trained, tmp_path):
    crash(job(tmp_path, trained, unlabelled=texts(64), trainer={"save_every": 1}), 3)
    with pytest.raises(palm.PalmError, match="unlabelled.t: the file's content differs"):
        palm.train(job(tmp_path, trained, unlabelled=texts(64, seed=12)), resume=True)


def test_patience_moves_on_to_the_next_stage(trained, tmp_path):
    still = {"epochs": 9, "patience": 1, "learning_rate": 0, "head_learning_rate": 0}
    made = job(tmp_path, trained, ["slots"], unlabelled=texts(64), trainer=still)
    updates = palm.train(made, callbacks=[seen := Seen()])["updates"]["t"]
    assert updates["done"] == len(seen.batches) < updates["planned"]
    assert seen.batches[-1][0].name == "unlabelled text"


def test_dev_rows_are_kept_out_of_text_and_weak_labels(trained, tmp_path, caplog):
    dev = [json.loads(line) for line in (tiny.write_files(tmp_path) / "dev.jsonl").open()]
    copies = [row | {"text": row["text"].upper() + "!", "slots": None} for row in dev]
    made = job(
        tmp_path,
        trained,
        ["intent"],
        unlabelled=copies + texts(64),
        weak=[*copies, texts(1)[0] | {"intent": "food"}],
    )
    corpus = prepare(read_job(made)).trainer.tasks["t"].corpus
    assert (len(corpus.unlabelled), len(corpus.weak)) == (64, 1)
    assert "dev or test rows too, left out so that the scores hold: 21" in caplog.text
    with pytest.raises(palm.PalmError, match="has no rows but those of dev and test"):
        stages(job(tmp_path, trained, unlabelled=copies))


def test_text_that_cannot_be_used_is_never_ignored(trained, tmp_path, caplog):
    assert len(stages(job(tmp_path, trained, unlabelled=[*texts(10), {"text": ""}]))) == 1
    assert "does not learn from 10 unlabelled texts" in caplog.text
    assert "no text, left out: 1" in caplog.text
    (tmp_path / "empty.txt").touch()
    with pytest.raises(palm.PalmError, match="empty.txt"):
        stages(job(tmp_path, trained, unlabelled=tmp_path / "empty.txt"))
    with pytest.raises(palm.PalmError, match="has no use for `unlabelled`"):
        stages(job(tmp_path, trained, unlabelled=texts(64), trainer={"self_training": False}))


def zero_shot(folder, encoder, labels, **files):
    made = job(folder, encoder, ["intent"], **{"train": None} | files)
    made["tasks"]["t"]["heads"]["intent"]["labels"] = labels
    return made


DESCRIBED = {intent: f"i want to {verb} in paris" for intent, verb in VERBS.items()}


@pytest.mark.parametrize("count", [0, 100])
def test_descriptions_alone_give_a_usable_model(trained, tmp_path, count):
    made = zero_shot(tmp_path, trained, DESCRIBED, unlabelled=texts(count) or None)
    assert palm.train(made)["dev"]["intent"]["accuracy"] > 0.9
    assert palm.load(tmp_path / "run").predict(["eat in rome"])[0]["intent"]["label"] == "food"


def test_a_listed_label_with_no_rows_is_still_answered(trained, tmp_path):
    two = [row for row in tiny.rows(60, 3) if row["intent"] != "hotel"]
    made = zero_shot(tmp_path, trained, DESCRIBED, train=two, dev=None)
    palm.train(made, "trainer.epochs=10")
    assert palm.load(tmp_path / "run").evaluate(tiny.rows(60, 4))["intent"]["accuracy"] > 0.9


def test_names_that_say_nothing_are_refused(trained, tmp_path):
    with pytest.raises(palm.PalmError, match="'0' says nothing. Describe each"):
        palm.train(zero_shot(tmp_path, trained, [0, 1, 2], dev=None))


def test_a_head_with_no_source_of_labels_is_refused(trained, tmp_path):
    made = zero_shot(tmp_path, trained, DESCRIBED, unlabelled=texts(64), dev=None)
    made["tasks"]["t"]["heads"]["slots"] = HEADS["slots"] | {"labels": ["O", "B-city", "I-city"]}
    with pytest.raises(palm.PalmError, match="Head 'slots' has nothing to learn from"):
        palm.train(made)


def test_weak_labels_teach_what_the_gold_lacks_and_are_never_scored(trained, tmp_path):
    draw = random.Random(0)
    weak = [
        row
        | {"text": row["text"] + " now now"}
        | ({"intent": draw.choice(list(VERBS))} if at % 4 == 0 else {})
        for at, row in enumerate(tiny.rows(200, 12))
    ]
    gold = [row for row in tiny.rows(12, 3) if row["intent"] != "hotel"]
    results = palm.train(job(tmp_path, trained, ["intent"], train=gold, weak=weak))
    assert results["dev"]["intent"]["accuracy"] > 0.9
    rows = Manifest.open(tmp_path / "run").provenance.rows["t"]
    assert (rows["train"], rows["weak"]) == (len(gold), 200)


@pytest.mark.parametrize(("head", "metric"), [("intent", "accuracy"), ("slots", "f1")])
def test_a_larger_encoder_is_fitted_and_teaches_the_small_one(trained, tmp_path, head, metric):
    small = tiny.job(tmp_path / "small", steps=0)
    small["backbone"] |= {"layers": 1, "dropout": 0.0}
    palm.train(small)
    fast = {"learning_rate": 0.01, "head_learning_rate": 0.02, "head_start": "auto"}
    made = job(
        tmp_path,
        small["output"],
        [head],
        unlabelled=texts(1200),
        trainer=fast,
        train=tiny.rows(9, 3),
    )
    made["tasks"]["t"]["heads"][head]["teacher"] = {"backbone": str(trained)}
    results = palm.train(made)
    log = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").open()]
    before = next(record["dev"] for record in log if "dev" in record)
    assert results["dev"][head][metric] > max(before[head][metric] + 0.1, 0.8)
    assert len(palm.load_backbone(tmp_path / "run").layers) == 1
    assert any("The teacher of head" in note for note in results["notes"])


def test_a_larger_encoder_needs_text_to_label(trained, tmp_path):
    made = job(tmp_path, trained)
    made["tasks"]["t"]["heads"]["intent"]["teacher"] = {"backbone": str(trained)}
    with pytest.raises(palm.PalmError, match="Give the task `unlabelled`"):
        stages(made)


def test_an_extract_head_is_taught_the_spans_and_relations_that_it_finds(tmp_path):
    made = structures.job(tmp_path, steps=60, eval_every=60)
    (name, task), *_ = ((n, t) for n, t in made["tasks"].items() if "facts" in t["heads"])
    task["heads"] = {"facts": task["heads"]["facts"]}
    rows = [row | {"text": row["text"] + " now"} for row in structures.rows(130, 9)]
    task["unlabelled"] = [{"text": row["text"]} for row in rows]
    made["tasks"] = {name: task}

    class Compare(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == 60:
                trainer.save(tmp_path / "teacher")
            if update.step == 61:
                self.batch, self.feed = trainer.current_batches[0], trainer.stage.feeds[name]

    palm.train(made, callbacks=[seen := Compare()])
    gold, pool = (list(one.rows.each()) for one in seen.feed.supervisions)
    teacher, labels, found = palm.load(tmp_path / "teacher"), seen.batch.labels["facts"], 0
    for at, window in enumerate(seen.batch.windows):
        if window >= len(gold):
            answer = teacher.predict([pool[window - len(gold)]["text"]])[0]["facts"]
            for kind in ("spans", "relations"):
                assert (labels[kind][at, :, 0] != palm.IGNORE).sum() == len(answer[kind])
            found += len(answer["relations"])
    assert found


def test_check_shows_the_stages(trained, tmp_path):
    made = job(tmp_path, trained, ["slots"], unlabelled=texts(64), weak=tiny.rows(40, 12))
    found = json.loads(tiny.cli("check", tiny.write_job(tmp_path, made), "--json").stdout)
    names = [stage["name"] for stage in found["stages"]]
    assert names == ["weak labels", "labelled rows", "unlabelled text", "unlabelled text"]
    assert sum(stage["updates"] for stage in found["stages"]) == palm.train(made)["steps"]


def test_another_tasks_text_leaves_a_saved_teacher_and_a_small_share_as_they_are(trained, tmp_path):
    made = job(tmp_path, trained, ["slots"], unlabelled=texts(300), trainer={"batch_size": 8})
    side = tiny.write_rows(tmp_path / "side.jsonl", tiny.rows(2000, 5))
    heads = {"intent": HEADS["intent"] | {"teacher": str(trained)}}
    made["tasks"]["side"] = {"train": str(side), "mix_ratio": 0.25, "heads": heads}
    assert "side" not in stages(made)[1].feeds
    made["trainer"]["merge_encoders"] = False
    _, first, _ = stages(made)
    (anchor,) = first.feeds["side"].supervisions
    assert (len(anchor.rows), list(anchor.teachers)) == (75, ["intent"])


def test_a_zero_shot_head_is_not_left_behind_by_a_moving_encoder(trained, tmp_path):
    made = zero_shot(tmp_path, trained, DESCRIBED)
    made["tasks"]["more"] = {
        "train": str(tmp_path / "train.jsonl"),
        "heads": {"stars": HEADS["stars"]},
    }
    with pytest.raises(palm.PalmError, match="add it with `extend`"):
        stages(made)


@pytest.mark.parametrize(("key", "trains"), [("log_every", False), ("epochs", True)])
def test_with_few_rows_a_class_the_probe_is_shipped_unless_updates_are_asked_for(
    trained, tmp_path, key, trains
):
    made = job(tmp_path, trained, ["intent"], train=tiny.rows(9, 3), unlabelled=texts(64))
    assert any(stage.plan.steps for stage in stages(made | {"trainer": {key: 2}})) == trains


def test_plain_text_and_blank_rows_are_kept_clear_of_dev(trained, tmp_path):
    dev = [json.loads(line) for line in (tiny.write_files(tmp_path) / "dev.jsonl").open()]
    (tmp_path / "raw.txt").write_text("".join(row["text"] + "\n" for row in dev + texts(64)))
    train = tiny.rows(28, 3) + [{"tokens": row["tokens"]} for row in dev]
    made = job(tmp_path, trained, ["slots"], train=train, unlabelled=tmp_path / "raw.txt")
    made["tasks"]["t"]["reader"] = {"text": "tokens"}
    assert [len(one.rows) for one in stages(made)[1].feeds["t"].supervisions] == [28, 64]


def test_weak_labels_may_cover_one_head_and_their_own_labels_are_named(trained, tmp_path, caplog):
    weak = [row | {"intent": "food"} for row in texts(9)] + [{"text": "eat", "intent": "no idea"}]
    assert len(stages(job(tmp_path, trained, weak=weak))) == 2
    assert "takes the labels ['no idea'] from `weak` alone" in caplog.text
    (only,) = stages(
        job(tmp_path, trained, ["slots"], train=None, weak=tiny.rows(40, 12), trainer={"epochs": 3})
    )
    assert only.plan.steps == 3 * only.plan.epoch_updates["t"] > 0


def test_a_plug_in_with_several_losses_is_not_taught_unasked(trained, tmp_path):
    class Two(palm.Classify):
        def loss(self, outputs, labels):
            return {"fit": super().loss(outputs, labels)}

    def trainer(**files):
        task = palm.Task("t", tiny.reader(tmp_path, text="text"), {"h": Two("intent")}, **files)
        return palm.Trainer(palm.load_backbone(trained), task, epochs=1)

    assert len(trainer(train=tiny.rows(28, 3) + texts(64)).recipe.stages) == 1
    with pytest.raises(palm.PalmError, match="has several losses"):
        trainer(train=tiny.rows(28, 3), unlabelled=texts(64))
