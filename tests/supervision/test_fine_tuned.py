"""Teachers that transformers has saved, and several models becoming one."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import palm
from palm.runtime import paddle
from tests import tiny
from tests.backbones.checkpoints import WIDTH, bert_weights, layers, write_model
from tests.training import rig

CASED = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "fly", "in", "rome", "Ro", "##me", "eat"]
TEXTS = {"fly in Rome": [2, 4, 5, 7, 8, 3], "eat in rome": [2, 9, 5, 6, 3], "Fly": [2, 1, 3]}
"""With the teacher's token ids. The student reads lower case."""
TAGS = ["O", "B-city", "I-city"]


def fine_tuned(folder, labels, architecture="Sequence", size=1.0, **config):
    weights = bert_weights("bert.") | layers(classifier=(len(labels), WIDTH))
    weights["classifier.weight"] *= size
    names, architectures = dict(enumerate(labels)), [f"BertFor{architecture}Classification"]
    config = {"architectures": architectures, "id2label": names} | config
    write_model(folder / "tuned", weights, **config)
    (folder / "tuned/vocab.txt").write_text("\n".join(CASED))
    return weights


def logits(folder, weights, ids, output="pooled"):
    encoder, ids = palm.load_backbone(folder / "tuned", pooling="pooler"), paddle.to_tensor([ids])
    encoder.eval()
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    vectors = encoder(inputs)[output].numpy()[0]
    return vectors @ weights["classifier.weight"].T + weights["classifier.bias"]


def taught(folder, head, texts=tuple(TEXTS)):
    """The settled target, and the teacher's labels by the student's token ids."""
    reader = tiny.reader(folder, text="text")
    task = palm.Task("t", reader, {"h": head}, unlabelled=[{"text": text} for text in texts])
    trainer = rig.record(task, callbacks=[palm.Distillation("h", folder / "tuned")]).trainer
    (batch,) = trainer.current_batches
    order = np.argsort(batch.windows)
    return task.corpus.targets["h"], batch.labels["h"]["teacher"][order]


def job_of(folder, head, **trainer):
    (folder / "raw.txt").write_text("".join(row["text"] + "\n" for row in tiny.rows(24, 7)))
    heads = {"h": {"teacher": str(folder / "tuned")} | head}
    task = {"unlabelled": str(folder / "raw.txt"), "heads": heads}
    return tiny.job(folder, **trainer) | {"tasks": {"t": task}}


@pytest.mark.parametrize(("kind", "squash"), [("Classify", softmax), ("MultiLabel", expit)])
def test_a_classifier_gives_its_labels_and_its_scores(tmp_path, kind, squash):
    weights = fine_tuned(tmp_path, ["b", "c", "a"])
    target, soft = taught(tmp_path, getattr(palm, kind)())
    assert target.labels == ["b", "c", "a"]
    wanted = [squash(logits(tmp_path, weights, ids)) for ids in TEXTS.values()]
    np.testing.assert_allclose(soft, wanted, atol=1e-4)


def test_a_classifier_reads_as_much_of_a_long_text_as_its_positions_hold(tmp_path):
    weights = fine_tuned(tmp_path, "ab")
    _, soft = taught(tmp_path, palm.Classify(), ["fly " * 14 + "eat in rome " * 4])
    wanted = softmax(logits(tmp_path, weights, [2, *[4] * 14, 3]))
    np.testing.assert_allclose(soft, [wanted], atol=1e-4)


def test_a_cased_tagger_reads_the_words_as_they_are_written(tmp_path):
    weights = fine_tuned(tmp_path, TAGS, "Token")
    target, soft = taught(tmp_path, palm.Tag())
    assert target.labels == TAGS
    for ours, (text, ids) in zip(soft, TEXTS.items(), strict=True):
        words = slice(1, 1 + len(text.split()))
        wanted = softmax(logits(tmp_path, weights, ids, "tokens")[words], axis=1)
        np.testing.assert_allclose(ours[words], wanted, atol=1e-4)


def test_a_regressor_gives_its_values_and_their_scale(tmp_path):
    weights = fine_tuned(tmp_path, ["LABEL_0"], size=100)
    target, soft = taught(tmp_path, palm.Regress())
    wanted = np.concatenate([logits(tmp_path, weights, ids) for ids in TEXTS.values()])
    np.testing.assert_allclose(soft * target.scale + target.mean, wanted, atol=0.01)
    assert (soft.mean(), soft.std()) == pytest.approx((0, 1), abs=0.06)


def test_a_classifier_reads_a_pair_if_its_student_does(tmp_path):
    weights, pair = fine_tuned(tmp_path, "ab"), {"first": "fly", "second": "Rome"}
    reader = tiny.reader(tmp_path, text="first", text_pair="second")
    task = palm.Task("t", reader, {"h": palm.Classify()}, unlabelled=[pair])
    trainer = rig.record(task, callbacks=[palm.Distillation("h", tmp_path / "tuned")]).trainer
    encoder = palm.load_backbone(tmp_path / "tuned", pooling="pooler")
    encoder.eval()
    ids, types = paddle.to_tensor([[2, 4, 3, 7, 8, 3]]), paddle.to_tensor([[0, 0, 0, 1, 1, 1]])
    pooled = encoder({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": types})
    wanted = pooled["pooled"].numpy() @ weights["classifier.weight"].T + weights["classifier.bias"]
    soft = trainer.current_batches[0].labels["h"]["teacher"]
    np.testing.assert_allclose(soft, softmax(wanted), atol=1e-4)


@pytest.mark.parametrize(
    ("theirs", "order"), [(["NO", "YES"], [1, 0]), (["LABEL_0", "LABEL_1"], [0, 1])]
)
def test_listed_labels_match_in_any_case_or_name_unnamed_outputs(tmp_path, theirs, order):
    weights = fine_tuned(tmp_path, theirs)
    target, soft = taught(tmp_path, palm.Classify(palm.Classes("label", ["yes", "no"])))
    assert target.labels == ["yes", "no"]
    wanted = [softmax(logits(tmp_path, weights, ids))[order] for ids in TEXTS.values()]
    np.testing.assert_allclose(soft, wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("config", "head", "message"),
    [
        ({"architecture": "Token"}, {}, "Give this head `type: tag`"),
        ({"problem_type": "multi_label_classification"}, {}, "`type: multilabel`"),
        ({"problem_type": "regression"}, {"type": "regress"}, "gives 2 numbers"),
        ({"architectures": ["BertForMaskedLM"]}, {}, "write `teacher: {backbone: "),
        ({"id2label": None}, {"labels": ["x", "y", "z"]}, "have no names"),
        ({}, {"labels": ["x", "y"]}, "matched by name"),
        ({"id2label": dict(enumerate("abc"))}, {}, "no classifier with the 3 outputs"),
        ({"hidden_size": 16}, {}, "does not fit"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_check(tmp_path, config, head, message):
    fine_tuned(tmp_path, "ab", **config)
    with pytest.raises(palm.PalmError, match=f"heads.h.teacher: .*{message}"):
        palm.check(job_of(tmp_path, {"type": "classify"} | head))


def test_resuming_is_exact_and_refuses_other_weights(tmp_path):
    class Crash(palm.Callback):
        def after_update(self, trainer, update):
            if update.step == 3:
                raise KeyboardInterrupt

    fine_tuned(tmp_path, ["LABEL_0"])
    job = job_of(tmp_path, {"type": "regress"}, steps=4, save_every=2)
    palm.train(job, f"output={tmp_path / 'unbroken'}")
    with pytest.raises(KeyboardInterrupt):
        palm.train(job, callbacks=[Crash()])
    fine_tuned(tmp_path, ["LABEL_0"], size=1.001)
    with pytest.raises(palm.PalmError, match=r"teachers\.h\.model: was"):
        palm.train(job, resume=True)
    fine_tuned(tmp_path, ["LABEL_0"])
    (tmp_path / "tuned/README.md").write_text("This is no part of the model.")
    palm.train(job, resume=True)
    models = [tmp_path / run / "model" / "model.safetensors" for run in ("run", "unbroken")]
    assert models[0].read_bytes() == models[1].read_bytes()


@pytest.mark.parametrize("tasks", [["both", "both"], ["one", "other"]])
def test_a_run_and_a_transformers_model_become_one(tmp_path, trained, tasks):
    palm.export_model(trained, tmp_path / "tuned", format="transformers")
    job = tiny.job(tmp_path, epochs=2, batch_size=16)
    texts = [{"text": row["text"]} for row in tiny.rows(640, 7)]
    job["tasks"] = {task: {"unlabelled": texts, "heads": {}} for task in tasks}
    job["tasks"][tasks[0]]["heads"]["intent"] = {"type": "classify", "teacher": trained}
    job["tasks"][tasks[1]]["heads"]["slots"] = {"type": "tag", "teacher": tmp_path / "tuned/slots"}
    palm.train(job)
    rows = tiny.rows(21, 1)
    answers = palm.load(tmp_path / "run").predict([row["text"] for row in rows])
    for head, key in (("intent", "label"), ("slots", "tags")):
        right = [answer[head][key] == row[head] for answer, row in zip(answers, rows, strict=True)]
        assert np.mean(right) > 0.9


def test_a_multilabel_head_with_no_labels_has_its_teachers_thresholds(tmp_path):
    def target_of(run):
        return palm.load(tmp_path / run).codecs["t"].targets["h"]

    fine_tuned(tmp_path, ["food", "hotel"])
    job = job_of(tmp_path, {"type": "multilabel", "label": "intent"}, steps=1)
    palm.train(job)
    assert target_of("run").threshold == 0.5

    dev = tiny.write_rows(
        tmp_path / "d.jsonl", [r for r in tiny.rows(21, 1) if "fly" not in r["text"]]
    )
    palm.train(job, f"output={tmp_path / 'fitted'}", f"tasks.t.dev={dev}")
    palm.train(job, f"tasks.t.heads.h.teacher={tmp_path / 'fitted'}", overwrite=True)
    assert target_of("run").threshold == target_of("fitted").threshold != 0.5
