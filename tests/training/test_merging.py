"""Tasks that train alone, and are then merged into one encoder."""

import json
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.linalg import polar
from scipy.special import softmax

import palm
from palm.job.reading import read_job
from palm.job.running import prepare
from palm.model.merging import merge_encoders, merge_singular_vectors
from palm.model.model import Model
from palm.model.state import assign
from tests import tiny

TEXTS = [row["text"] for row in tiny.rows(12, seed=5)]


@pytest.fixture
def job(trained, tmp_path):
    job = tiny.job(tmp_path, epochs=2) | {"backbone": str(trained)}
    # Moods take the tiny encoder too long to learn.
    job["tasks"]["reviews"]["heads"]["mood"]["label"] = "intent"
    return job


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def private_layers(run):
    tasks = json.loads((run / "model" / "palm.json").read_text())["tasks"]
    return {name: task.get("private_layers", 0) for name, task in tasks.items()}


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], name)


class Lone(palm.Callback):
    """Notes the lone models' weights, and every batch that follows them."""

    def __init__(self):
        self.weights, self.batches = None, []

    def before_merge(self, trainer):
        self.weights = {name: one.numpy() for name, one in trainer.model.named_parameters()}

    def on_batch(self, trainer, task, batch):
        if self.weights:
            self.batches.append((task.name, batch))


class Spoil(palm.Callback):
    """Makes the tagger useless just before the run's last update."""

    def after_update(self, trainer, update):
        if update.step == trainer.recipe.steps - 1:
            output = trainer.model.heads["slots"].output
            assign(output.weight, -output.weight.numpy())


class Interrupt(palm.Callback):
    def __init__(self, after_merge):
        self.after_merge = after_merge

    def after_update(self, trainer, update):
        if update.step == min(trainer.recipe.merge_step + self.after_merge, trainer.recipe.steps):
            signal.raise_signal(signal.SIGINT)


def test_each_layer_gets_the_changes_of_the_tasks_that_read_it():
    model = Model(tiny.backbone(), {})
    start = {name: one.numpy() for name, one in model.backbone.named_parameters()}
    for task, change in {"a": 1, "b": 2, "c": 4}.items():
        model.branch(task, [], 2)
        for _, parameter in model.private[task].named_parameters():
            assign(parameter, parameter.numpy() + np.float32(change))
    merge_encoders(model, {"a": 0, "b": 0, "c": 1})
    assert list(model.private) == ["c"]
    own = dict(model.private["c"].named_parameters())
    assert any(name.startswith("layers.1.") for name in own)
    for name, parameter in model.backbone.named_parameters():
        expected = 3 / 2**0.5 if name in own else 7 / 3**0.5
        assert (name in own) == (not name.startswith(("layers.0.", "embeddings.")))
        if name.startswith("layers.") and parameter.ndim == 2:
            # Changes in one and the same direction are averaged.
            expected = 3 / 2 if name in own else 7 / 3
        np.testing.assert_allclose(parameter.numpy() - start[name], expected, rtol=1e-5)
    for name, parameter in own.items():
        np.testing.assert_allclose(parameter.numpy() - start[name], 4, rtol=1e-5)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12), (12, 12)])
@pytest.mark.parametrize("tasks", [1, 2, 5])
def test_singular_vectors_are_merged_as_by_full_decompositions(shape, tasks):
    changes = list(np.random.default_rng(0).normal(size=(tasks, *shape)))
    rank, parts = 12 // tasks, [np.linalg.svd(change) for change in changes]
    left = polar(np.hstack([u[:, :rank] for u, _, _ in parts]))[0]
    right = polar(np.vstack([v[:rank] for _, _, v in parts]))[0]
    expected = left @ np.diag(np.hstack([s[:rank] for _, s, _ in parts])) @ right
    np.testing.assert_allclose(merge_singular_vectors(changes), expected, atol=1e-7)


def test_a_frozen_matrix_adds_nothing_to_a_merge():
    still, moved = np.zeros((6, 9)), np.outer(np.arange(6), np.arange(9))
    np.testing.assert_array_equal(merge_singular_vectors([still, still]), still)
    np.testing.assert_allclose(merge_singular_vectors([still, moved]), moved, atol=1e-9)


def test_the_models_that_are_merged_are_those_that_the_tasks_would_get_alone(job, tmp_path):
    job["trainer"]["keep_model"] = "last"
    results = palm.train(job, callbacks=[lone := Lone()])
    assert private_layers(tmp_path / "run") == {"travel": 0, "reviews": 0}
    assert results["model_step"] == results["steps"]
    assert "On dev, the merged model gives 'intent' accuracy" in results["notes"][0]
    for name, task in job["tasks"].items():
        palm.train(job | {"tasks": {name: task}, "output": str(tmp_path / name)})
        for key, alone in weights(tmp_path / name).items():
            ours = lone.weights[key.replace("backbone.", f"private.{name}.")]
            np.testing.assert_array_equal(ours, alone, key)


def test_a_head_learns_what_its_lone_model_says_of_every_tasks_text(job, tmp_path):
    job["trainer"] |= {"keep_model": "last", "calibrate": False}
    palm.train(job, callbacks=[lone := Lone()])
    palm.train(job | {"tasks": {"reviews": job["tasks"]["reviews"]}, "output": str(tmp_path / "a")})
    alone, others = palm.load(tmp_path / "a"), 0
    for task, batch in lone.batches:
        if task == "reviews":
            labels = batch.labels["mood"]
            is_other = np.isclose(labels["teacher_share"], 0.3)
            others += is_other.sum()
            logits = alone.runtime(batch.inputs, ("mood",))["mood"]["logits"]
            np.testing.assert_allclose(labels["teacher"], softmax(logits / 3, axis=1), atol=1e-4)
            shares = np.where(labels["labels"] < 0, np.where(is_other, 0.3, 1), 0.5)
            np.testing.assert_allclose(labels["teacher_share"], shares)
    assert others == 4 * 28 / 4


def test_another_tasks_documents_do_not_drown_a_task_of_sentences(job):
    documents = [row | {"text": " ".join([row["text"]] * 100)} for row in tiny.rows(4, seed=3)]
    job["tasks"]["reviews"] = job["tasks"]["reviews"] | {"train": documents, "dev": None}
    job["trainer"]["epochs"] = 1
    palm.train(job, callbacks=[lone := Lone()])
    labels = [batch.labels["slots"] for task, batch in lone.batches if task == "travel"]
    taught = sum(np.count_nonzero(one["teacher_share"][one["labels"] < 0]) for one in labels)
    rows = 2 * 60 / 4
    assert 100 * rows < taught < 200 * rows


def test_a_task_that_sharing_hurts_gets_private_layers(job, tmp_path, caplog):
    job["trainer"]["epochs"] = 4
    results = palm.train(job, callbacks=[Spoil()])
    counts = private_layers(tmp_path / "run")
    assert counts["travel"] > 0 == counts["reviews"]
    assert "Sharing every layer hurt head 'slots' on dev: f1 0." in caplog.text
    assert f"So task 'travel' has {counts['travel']} private layer" in caplog.text
    assert results["dev"]["slots"]["f1"] > 0.9
    assert palm.load(tmp_path / "run").evaluate(tmp_path / "dev.jsonl")["slots"] == pytest.approx(
        results["dev"]["slots"]
    )
    assert palm.train(job, resume=True) == results


def test_with_no_dev_rows_the_run_says_that_it_has_not_checked(job):
    del job["tasks"]["reviews"]["dev"]
    assert palm.train(job)["notes"][-1].startswith("With `dev` rows for 'mood', palm would check")


def test_a_run_resumes_exactly_on_either_side_of_the_merge(job, tmp_path):
    job["trainer"] |= {"epochs": 4, "average": {"type": "ema", "decay": 0.5}}
    whole = palm.train(job | {"output": str(tmp_path / "whole")}, callbacks=[Spoil()])
    for after_merge in (-1, 0, 2, 1000):
        with pytest.raises(KeyboardInterrupt):
            palm.train(job, resume=True, callbacks=[Spoil(), Interrupt(after_merge)])
    resumed = palm.train(job, resume=True, callbacks=[Spoil()])
    assert private_layers(tmp_path / "run")["travel"]
    assert_same(weights(tmp_path / "run"), weights(tmp_path / "whole"))
    for key in ("dev", "notes", "on_other_tasks"):
        assert resumed[key] == whole[key]


@pytest.mark.parametrize("best_metric", [None, "intent"])
def test_each_lone_model_is_merged_as_it_was_at_its_own_best(job, best_metric):
    class Ruin(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == trainer.recipe.merge_step:
                output = trainer.model.heads["slots"].output
                assign(output.weight, output.weight.numpy() * 0)
                self.mood = trainer.model.heads["mood"].output.weight.numpy()

    job["trainer"] |= {"epochs": 4, "best_metric": best_metric}
    palm.train(job, callbacks=[ruin := Ruin(), lone := Lone()])
    assert lone.weights["heads.slots.output.weight"].any() == (best_metric is None)
    np.testing.assert_array_equal(lone.weights["heads.mood.output.weight"], ruin.mood)


def test_the_runs_own_job_repeats_it(job, tmp_path):
    palm.train(job)
    palm.train(tmp_path / "run" / "job.yaml", f"output={tmp_path / 'again'}")
    assert_same(weights(tmp_path / "run"), weights(tmp_path / "again"))


def test_any_private_layers_are_the_quick_way(job, tmp_path):
    job["tasks"]["reviews"]["private_layers"] = 1
    results = palm.train(job, callbacks=[lone := Lone()])
    assert lone.weights is None
    assert results["steps"] == 2 * (8 + 4)
    assert results["on_other_tasks"]["slots"]["reviews"]["alone"] is None


def task_of_pairs(folder):
    return {
        "train": str(folder / "train.jsonl"),
        "reader": {"text": "text", "text_pair": "intent"},
        "heads": {"stars": {"type": "regress", "label": "stars"}},
    }


def test_a_task_of_pairs_keeps_its_upper_layers(job, tmp_path):
    job["tasks"]["pairs"] = task_of_pairs(tmp_path)
    palm.train(job)
    assert private_layers(tmp_path / "run") == {"travel": 0, "reviews": 0, "pairs": 1}


def test_unlabelled_text_is_learned_last_by_the_merged_encoder(job, tmp_path):
    texts = [{"text": row["text"]} for row in tiny.rows(80, seed=7)]
    job["tasks"]["reviews"]["unlabelled"] = texts
    notes = palm.train(job, callbacks=[lone := Lone()])["notes"]
    assert notes[-1].startswith("Head 'mood' had a round on 80 unlabelled texts")
    shares = [batch.labels["mood"]["teacher_share"] for t, batch in lone.batches if t == "reviews"]
    assert (np.concatenate(shares) == 1).sum() == 80


def test_a_classifier_with_no_text_is_taught_on_its_names_and_on_spliced_rows(job):
    trainer = prepare(read_job(job)).trainer
    gold, spliced, *_ = trainer.recipe.merged.feeds["travel"].supervisions
    assert set(spliced.teachers) == {"intent"}
    names = trainer.model.heads["intent"].names
    texts = [row["tokens"] for row in spliced.rows.each()]
    assert len(texts) == 6 * len(names) and texts[: 2 * len(names)] == 2 * names
    real = [row["tokens"] for row in gold.rows.each()]
    starts = {tuple(row[: at + 1]) for row in real for at in range(len(row))}
    ends = {tuple(row[at:]) for row in real for at in range(len(row))}
    made = [tuple(text.split()) for text in texts[2 * len(names) :]]
    for words in made:
        assert any(words[:at] in starts and words[at:] in ends for at in range(len(words)))
    assert len(set(made) - starts - ends) > len(made) / 2


def test_cells_that_are_not_strings_are_spliced_as_they_are_read(job):
    rows = tiny.rows(28, seed=3)
    for row, text in zip(rows, (42, float("nan"), ["fly", 7]), strict=False):
        row["text"] = text
    job["tasks"]["reviews"]["train"] = rows
    trainer = prepare(read_job(job)).trainer
    assert len(trainer.recipe.merged.feeds["reviews"].supervisions[1].rows) > 6
    assert any("empty 'text': 1 " in warning for warning in trainer.warnings), trainer.warnings


def test_a_head_that_does_not_self_train_learns_nothing_from_the_text(job, trained):
    job["tasks"]["travel"]["unlabelled"] = [{"tokens": row["tokens"]} for row in tiny.rows(80, 7)]
    job["tasks"]["travel"]["heads"]["intent"]["teacher"] = trained
    job["trainer"]["self_training"] = False
    gold, texts, *_ = prepare(read_job(job)).trainer.recipe.merged.feeds["travel"].supervisions
    assert (set(gold.teachers), set(texts.teachers)) == ({"intent", "slots"}, {"intent"})


def test_a_run_that_ends_early_says_that_nothing_was_merged(job, tmp_path):
    class Stop(palm.Callback):
        def after_update(self, trainer, update):
            trainer.stopping = True

    assert "before its tasks' encoders" in palm.train(job, callbacks=[Stop()])["notes"][0]
    assert len(palm.load(tmp_path / "run").predict(TEXTS)) == len(TEXTS)


def test_a_callback_sees_a_lone_models_encoder_as_the_backbone(job, trained, tmp_path):
    class KeepWords(palm.Callback):
        def before_update(self, trainer, task, gradients):
            del gradients["backbone.embeddings.words"]

    palm.train(job, callbacks=[KeepWords()])
    before, after = weights(trained), weights(tmp_path / "run")
    same = [name for name in before if np.array_equal(before[name], after[name])]
    assert same == ["backbone.embeddings.words"]


def test_one_task_has_nothing_to_merge(job):
    del job["tasks"]["reviews"]
    with pytest.raises(palm.PalmError, match="merge_encoders needs several tasks"):
        palm.train(job, "trainer.merge_encoders=true")


def trainer_of(job):
    return prepare(read_job(job, [])).trainer


def other_texts(job, task, column):
    """By the heads that learn from them, the texts that a task gets from the others."""
    parts = trainer_of(job).recipe.merged.feeds[task].supervisions
    return {
        tuple(one.teachers): [row[column] for row in one.rows.each()]
        for one in parts
        if one.weight < 1
    }


@pytest.mark.parametrize(
    "keys", [{"patience": 2}, {"groups": [{"match": "private.pairs.*", "frozen": True}]}]
)
def test_keys_that_a_merge_would_undo_keep_the_tasks_together(job, keys, tmp_path):
    job["tasks"]["pairs"] = task_of_pairs(tmp_path)
    job["trainer"] |= keys
    assert trainer_of(job).recipe.merged is None


def test_one_dev_row_cannot_show_a_task_to_be_hurt(job, tmp_path):
    job["tasks"]["travel"]["dev"] = tiny.rows(1, seed=1)
    results = palm.train(job, callbacks=[Spoil()])
    assert "'slots' f1 0.000 against 1.000 alone" in results["notes"][0]
    assert private_layers(tmp_path / "run") == {"travel": 0, "reviews": 0}


def test_the_other_tasks_texts_are_found_under_a_stand_in_column(job):
    texts = [row["text"] for row in tiny.rows(200, seed=7)]
    job["tasks"]["travel"]["unlabelled"] = [{"text": text} for text in texts]
    drawn = other_texts(job, "reviews", "text")["mood",]
    assert all(drawn)
    assert any(text in texts for text in drawn)


def test_the_texts_of_an_embed_task_are_among_the_others(job):
    pairs = [{"query": f"{text} please", "passage": text} for text in TEXTS]
    reader, heads = {"text": "query", "text_pair": "passage"}, {"vector": {"type": "embed"}}
    job["tasks"]["travel"] = {"train": pairs, "reader": reader, "heads": heads}
    assert set(other_texts(job, "reviews", "text")["mood",]) <= {row["query"] for row in pairs}


def test_a_shared_head_is_neither_taught_nor_watched_on_texts_that_it_has_labels_for(job):
    job["tasks"]["reviews"]["heads"]["mood"] |= {"share": "intent"}
    assert list(other_texts(job, "travel", "tokens")) == [("slots",)]
    assert not other_texts(job, "reviews", "text")
    assert list(palm.train(job)["on_other_tasks"]) == ["slots"]


def test_a_warmup_in_steps_takes_the_same_share_of_the_merged_stage(job):
    job["trainer"] |= {"epochs": 4, "warmup": 24}
    trainer = trainer_of(job)
    assert trainer.recipe.merge_step == 48
    rates = [one.learning_rate for one in trainer.updates()][48:]
    assert np.argmax(rates) + 1 == round(len(rates) / 2)


def test_a_lone_models_rate_is_taken_at_its_fitted_thresholds(job, tmp_path):
    def labelled(count, seed):
        return [row | {"topics": [row["intent"], row["mood"]]} for row in tiny.rows(count, seed)]

    heads = {"topics": {"type": "multilabel", "label": "topics"}}
    task = {"train": labelled(28, 3), "dev": labelled(21, 1), "reader": {"text": "text"}}
    job["tasks"]["reviews"] = task = task | {"heads": heads}
    job["trainer"]["keep_model"] = "last"
    found = palm.train(job)["on_other_tasks"]["topics"]["travel"]
    palm.train(job | {"tasks": {"reviews": task}, "output": str(tmp_path / "alone")})
    alone = palm.load(tmp_path / "alone")
    answers = [one["topics"] for one in alone.predict([row["text"] for row in tiny.rows(60)])]
    target = alone.codecs["reviews"].targets["topics"]
    assert found["alone"] == pytest.approx(target.boldness(answers))


def test_a_saved_teacher_does_not_read_its_rows_again_for_the_merged_stage(job, trained, caplog):
    caplog.set_level("INFO", "palm")
    job["tasks"]["reviews"]["heads"]["mood"]["teacher"] = {"model": trained, "head": "intent"}
    job["trainer"]["epochs"] = 1
    palm.train(job)
    assert caplog.text.count("The teacher of head 'mood' labels 28 rows.") == 1


def test_a_trainer_that_has_merged_cannot_go_back_to_a_checkpoint_from_before(job):
    class Crash(palm.Callback):
        def after_update(self, trainer, update):
            if update.step > trainer.recipe.merge_step:
                raise ValueError

    job["trainer"]["save_every"] = 24
    trainer = trainer_of(job)
    trainer.callbacks.append(Crash())
    with pytest.raises(ValueError):
        trainer.fit(job["output"])
    with pytest.raises(palm.PalmError, match="Make the trainer and its backbone anew"):
        trainer.fit(job["output"], resume=True)
    assert trainer_of(job).fit(job["output"], resume=True)["model_step"] > 24
