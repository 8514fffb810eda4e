"""Against what the original computed: see the README of the golden folder."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest

import paddlepalm as palm
from paddlepalm.bridge.loading import Stored
from paddlepalm.head.base_head import Head
from palm.runtime import nn

CLOSE = {"atol": 1e-4, "rtol": 0}
head, reader = palm.head, palm.reader


@pytest.fixture(autouse=True)
def _in_golden(golden, monkeypatch):
    monkeypatch.chdir(golden)


def load(name):
    with open(name, encoding="utf-8") as file:  # noqa: PTH123
        return json.load(file)


def lines(name):
    with open(name, encoding="utf-8") as file:  # noqa: PTH123
        return [json.loads(line.replace("L", "")) for line in file]


def encoder(kind="ernie", phase="predict", **keys):
    cls = palm.backbone.ERNIE if kind == "ernie" else palm.backbone.BERT
    return cls.from_config(load(f"{kind}_config.json") | keys, phase)


def predictor(name, task_head, weights, data_reader=None, file=None, kind="ernie"):
    trainer, backbone = palm.Trainer(name), encoder(kind)
    trainer.build_predict_forward(backbone, task_head)
    trainer.load_ckpt(weights)
    if data_reader:
        data_reader.load_data(f"data/{file}", 4)
        data_reader.register_with(backbone)
        trainer.fit_reader(data_reader, "predict")
    return trainer


def assert_same_rows(found, expected):
    assert [list(row) for row in found] == [list(row) for row in expected]
    for key in expected[0]:
        np.testing.assert_allclose([r[key] for r in found], [r[key] for r in expected], **CLOSE)


def assert_same_at_tokens(found, expected, batch):
    real = np.array(batch["input_mask"])[..., 0] == 1
    np.testing.assert_allclose(found[real], np.array(expected)[real], **CLOSE)


class Echo(Head):
    inputs_attrs = {"backbone": {"sentence_embedding": [[-1, 32], "float32"]}}

    def build(self, inputs, scope_name=""):
        return inputs["backbone"]


@pytest.mark.parametrize(
    ("kind", "folder"),
    [
        ("ernie", "ernie/params"),
        ("bert", "bert/params"),
        ("bert", "bert_packed/params"),
        ("bert", "bert"),
    ],
)
def test_backbones(kind, folder):
    trainer, backbone = palm.Trainer("echo"), encoder(kind)
    trainer.build_predict_forward(backbone, Echo("predict"))
    trainer.load_predict_model(f"pretrain/{folder}", "packed" in folder)
    pairs = reader.MatchReader("vocab.txt", 24, phase="predict")
    pairs.load_data("data/match_test.tsv", 4)
    pairs.register_with(backbone)
    _, batch = trainer.fit_reader(pairs, "predict")
    [expected] = load(f"expected/backbone_{kind}.json")
    assert {key: array.tolist() for key, array in batch.items()} == expected["inputs"]
    found, outputs = trainer.predict_one_batch(batch), expected["outputs"]
    for name in ("word_embedding", "encoder_outputs"):
        assert_same_at_tokens(found[name], outputs[name], batch)
    np.testing.assert_allclose(found["sentence_embedding"], outputs["sentence_embedding"], **CLOSE)


@pytest.mark.parametrize(
    ("key", "options"),
    [("default", {}), ("do_lower_case", {"do_lower_case": True}), ("lang_cn", {"lang": "CN"})],
)
def test_token_ids(key, options):
    texts = reader.ClassifyReader("vocab.txt", 24, phase="predict", **options)
    texts.load_data("data/cls_test.tsv", 1)
    found = [batch["token_ids"][0].tolist() for batch in texts._iterator()]
    assert found == load("expected/cls/token_ids.json")[key]


@pytest.mark.parametrize(
    ("name", "weights", "file", "expected"),
    [
        ("senti", "cls/ckpt.step8", "cls_test.tsv", "cls"),
        ("intent", "multitask/ckpt.step100", "intent_test.tsv", "multitask/intent"),
    ],
)
def test_classify(name, weights, file, expected, tmp_path):
    texts = reader.ClassifyReader("vocab.txt", 24, phase="predict")
    found = predictor(name, head.Classify(3, 32, phase="predict"), weights, texts, file).predict(
        tmp_path
    )
    assert found == lines(tmp_path / "predictions.json")
    assert_same_rows(found, lines(f"expected/{expected}/predictions.json"))


@pytest.mark.parametrize(
    ("name", "flow", "kind", "strategy"),
    [("qq match", "match", "bert", "pointwise"), ("rank", "pairwise", "ernie", "pairwise")],
)
def test_match(name, flow, kind, strategy):
    pairs = reader.MatchReader("vocab.txt", 24, phase="predict")
    match = head.Match(2, 32, learning_strategy=strategy, phase="predict")
    found = predictor(name, match, f"{flow}/ckpt.step8", pairs, "match_test.tsv", kind).predict()
    assert_same_rows(found, lines(f"expected/{flow}/predictions.json"))


def test_tagging_emissions():
    """The original wrote their argmax with padding; we write Viterbi's path without."""
    words = reader.SequenceLabelReader("vocab.txt", 24, "data/label_map.json", phase="predict")
    tagger = head.SequenceLabel(5, 32, phase="predict")
    trainer = predictor("slot", tagger, "multitask/ckpt.step100", words, "slot_test.tsv")
    lengths = []
    for expected in load("expected/multitask/slot/batches.json"):
        batch = trainer.get_one_batch("predict")
        assert {key: array.tolist() for key, array in batch.items()} == expected["inputs"]
        found = trainer.predict_one_batch(expected["inputs"])
        assert_same_at_tokens(found["logits"], expected["outputs"]["logits"], batch)
        lengths += batch["input_mask"].sum(axis=(1, 2)).tolist()
    assert list(map(len, trainer.predict())) == lengths


@pytest.mark.parametrize("negative", [False, True])
def test_reading_comprehension(negative, tmp_path):
    questions = reader.MRCReader("vocab.txt", 32, 8, 8, do_lower_case=True, phase="predict")
    mrc = head.MRC(8, 32, None, False, negative, True, 6, 0.0, 5, "predict")
    results = predictor("qa", mrc, "mrc/ckpt.step8", questions, "mrc_dev.json").predict(tmp_path)
    features = questions.get_epoch_outputs()["features"]
    for result, feature, old in zip(
        results, features, load("expected/mrc/features.json"), strict=True
    ):
        for key in ("unique_id", "example_index", "token_ids", "segment_ids"):
            assert getattr(feature, key) == old[key]
        for key in ("start_logits", "end_logits"):
            np.testing.assert_allclose(
                getattr(result, key), old[key][: len(old["token_ids"])], **CLOSE
            )

    folder = "expected/mrc/with_negative" if negative else "expected/mrc"
    assert load(tmp_path / "predictions.json") == load(f"{folder}/predictions.json")
    lists = load(tmp_path / "nbest_predictions.json")
    assert lists["dev0_0"][2]["text"] == "Anna in 1958"
    for key, old in load(f"{folder}/nbest_predictions.json").items():
        texts = [["".join(row.pop("text").split()) for row in rows] for rows in (lists[key], old)]
        assert texts[0] == texts[1]
        assert_same_rows(lists[key], old)
    assert (tmp_path / "null_odds.json").exists() == negative
    if negative:
        assert_same_rows([load(tmp_path / "null_odds.json")], [load(f"{folder}/null_odds.json")])


def test_masked_words():
    trainer = predictor("lm", head.MaskLM(32, 190, "gelu", phase="predict"), "mlm/ckpt.step8")
    [batch] = load("expected/mlm/batches.json")
    found = trainer.predict_one_batch(batch["inputs"])["logits"]
    np.testing.assert_allclose(found, batch["outputs"]["logits"], **CLOSE)


@pytest.mark.parametrize("task", ["intent2", "slot"])
def test_yaml_inference_models(task, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["run.py", "--save_path", str(tmp_path)])
    logits = []
    rows = palm.jobs.parts._Classify._rows
    monkeypatch.setattr(
        palm.jobs.parts._Classify,
        "_rows",
        lambda self, out: logits.extend(out["logits"]) or rows(self, out),
    )
    controller = palm.Controller("yaml/config.yaml", "yaml/tasks", for_train=False)
    controller.pred(task, f"yaml/output/{task}/infer_model")
    expected = lines(f"expected/yaml/{task}/predictions.json")
    assert lines(tmp_path / task / "predictions.json") == expected
    if task == "intent2":
        np.testing.assert_allclose(logits, load("expected/yaml/intent2/logits.json"), **CLOSE)


def training(flow):
    """The trainer, its optimizer and its batches, as the golden README describes them."""
    pairwise = {"learning_strategy": "pairwise"}
    name, file, rate, data, task_head = {
        "cls": lambda: (
            "senti",
            "cls_train.tsv",
            2e-3,
            reader.ClassifyReader("vocab.txt", 24),
            head.Classify(3, 32),
        ),
        "match": lambda: (
            "qq match",
            "match_train.tsv",
            5e-4,
            reader.MatchReader("vocab.txt", 24),
            head.Match(2, 32),
        ),
        "pairwise": lambda: (
            "rank",
            "pair_train.tsv",
            2e-3,
            reader.MatchReader("vocab.txt", 24, **pairwise),
            head.Match(2, 32, **pairwise),
        ),
        "tagging": lambda: (
            "tags",
            "slot_train.tsv",
            2e-3,
            reader.SequenceLabelReader("vocab.txt", 24, "data/label_map.json"),
            head.SequenceLabel(5, 32),
        ),
        "mrc": lambda: (
            "qa",
            "mrc_train.json",
            1e-2,
            reader.MRCReader("vocab.txt", 32, 8, 8, do_lower_case=True),
            head.MRC(8, 32),
        ),
    }[flow]()
    kind = "bert" if flow == "match" else "ernie"
    backbone, trainer = encoder(kind, "train", is_pairwise=flow == "pairwise"), palm.Trainer(name)
    data.load_data(f"data/{file}", 4, shuffle_train=False)
    data.register_with(backbone)
    loss = trainer.build_forward(backbone, task_head)
    adam = palm.optimizer.Adam(loss, rate, palm.lr_sched.TriangularSchedualer(3, 12))
    trainer.build_backward(adam, 0.1)
    trainer.load_pretrain(f"pretrain/{kind}/params")
    trainer.load_pretrain(f"{flow}/head_init")
    return trainer, adam, trainer.fit_reader(data)


def as_the_original(trainer, batches):
    """It lost the last batch of every epoch."""
    size = -(-trainer.num_examples // 4)
    return (batch for number, batch in enumerate(batches, 1) if number % size)


def follow(flow, trainer, adam, batches, trace):
    for batch, old in zip(as_the_original(trainer, batches), trace, strict=False):
        loss = trainer.train_one_step(batch)[f"{trainer.name}.loss"]
        assert loss.shape == (1,)
        assert loss[0] == pytest.approx(old["loss"], abs=1e-4), (flow, old["step"])
        assert adam.get_cur_learning_rate() == pytest.approx(old["lr"], rel=1e-5)


@pytest.mark.parametrize("flow", ["cls", "match", "pairwise", "tagging"])
def test_training_follows_the_trace(flow, tmp_path):
    trainer, adam, batches = training(flow)
    trainer.set_saver(tmp_path, 8)
    follow(flow, trainer, adam, batches, load(f"expected/{flow}/train_trace.json"))
    if flow == "tagging":
        return
    ours, theirs = Stored(tmp_path / "ckpt.step8"), Stored(f"{flow}/ckpt.step8")
    # A key's bias has no effect, so its gradient is rounding noise, which Adam follows.
    shared = [name for name in theirs.names if name in ours.names and "key_fc.b_0" not in name]
    assert len(shared) >= 39
    for name in shared:
        np.testing.assert_allclose(ours.read([name]), theirs.read([name]), err_msg=name, **CLOSE)


class PaddedErnie(palm.backbone.ERNIE):
    """Computes what the original did at padded positions too."""

    def build(self, inputs):
        def norm(x, layer):
            return nn.functional.layer_norm(x, 32, layer.weight, layer.bias, epsilon=1e-6)

        tables, mask = self.encoder.embeddings, inputs["input_mask"]
        x = tables.words[inputs["token_ids"]] + tables.positions[inputs["position_ids"]]
        x = norm(x + tables.token_types[inputs["segment_ids"]] + tables.tasks[0], tables.norm)
        bias = ((mask @ mask.transpose([0, 2, 1]) - 1) * 1e4).unsqueeze(1)
        for layer in self.encoder.layers:
            q, k, v = layer.qkv(x).reshape([0, 0, 3, 4, 8]).transpose([2, 0, 3, 1, 4]).unbind()
            shares = nn.functional.softmax(q @ k.transpose([0, 1, 3, 2]) / 8**0.5 + bias)
            mixed = (shares @ v).transpose([0, 2, 1, 3]).flatten(2)
            x = norm(x + layer.attention_output(mixed), layer.attention_norm)
            x = norm(x + layer.contract(nn.functional.gelu(layer.expand(x))), layer.output_norm)
        return dict.fromkeys(self.outputs_attr, x)


def test_reading_comprehension_follows_the_trace_once_padding_is_put_back(monkeypatch):
    """Padding was in the original's softmax and is not in ours, and every batch has some."""
    trace = load("expected/mrc/train_trace.json")
    trainer, _, batches = training("mrc")
    assert trainer.train_one_step(next(batches))["qa.loss"] < trace[0]["loss"] - 0.01

    build = head.MRC.build

    def with_padding(self, inputs, scope_name):
        del inputs["reader"]["input_mask"]
        return build(self, inputs)

    monkeypatch.setattr(head.MRC, "build", with_padding)
    monkeypatch.setattr(palm.backbone, "ERNIE", PaddedErnie)
    follow("mrc", *training("mrc"), trace)


def test_an_old_checkpoint_resumes_with_its_adam_state(tmp_path):
    """Step 9 from the original's checkpoint is step 9 of our own run along its trace."""
    straight, adam, batches = training("cls")
    follow("cls", straight, adam, batches, load("expected/cls/train_trace.json"))
    resumed, resumed_adam, _ = training("cls")
    resumed.load_ckpt(shutil.copytree("cls/ckpt.step8", tmp_path / "renamed"))
    assert resumed.cur_train_step == 8
    for batch in islice(batches, 3):
        losses = [trainer.train_one_step(batch)["senti.loss"] for trainer in (straight, resumed)]
        np.testing.assert_allclose(*losses, **CLOSE)
        assert resumed_adam.get_cur_learning_rate() == adam.get_cur_learning_rate()
