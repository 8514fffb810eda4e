"""Running out of memory: for real on the stand-in, and on the CPU by a backbone that says so."""

import gc

import numpy as np
import pytest

import palm
from palm.runtime import paddle
from palm.runtime.devices import release_memory
from tests import structures, tiny
from tests.export.bundles import close_to
from tests.training.rig import PLAIN_SGD, assert_close, record


def long_rows():
    rows = structures.rows(32)
    return [
        row | {"tokens": row["tokens"] * 8, "slots": row["slots"] * 8, "other": row["mood"]}
        for row in rows
    ]


def tasks(folder, kind):
    if kind == "pairs":  # Its loss compares each row with all the others.
        reader, heads = tiny.reader(folder, text="text", text_pair="other"), {"near": palm.Embed()}
    elif kind == "long":  # Its texts' later windows have passes of their own.
        reader, heads = (
            tiny.reader(folder, max_length=16),
            {"mood": palm.Classify("mood", dropout=0.0)},
        )
    elif kind == "masks":  # Its head reads the word table too.
        reader, heads = tiny.reader(folder, text="text"), {"fill": palm.MaskedLM()}
    else:
        reader = tiny.reader(folder)
        heads = {
            "intent": palm.Classify("intent", dropout=0.0),
            "slots": palm.Tag("slots", dropout=0.0),
        }
    return palm.Task(kind, reader, heads, train=long_rows())


def cramped(most_rows, **options):
    """A backbone that has no room for more rows."""
    backbone = tiny.backbone(**options)

    def refuse(layer, inputs):
        if len(inputs[0]["input_ids"]) > most_rows:
            raise MemoryError

    backbone.register_forward_pre_hook(refuse)
    return backbone


@pytest.mark.parametrize("kind", ["words", "pairs", "masks", "long"])
def test_a_split_batch_has_the_same_gradient(tmp_path, caplog, kind):
    whole, split = (
        record(tasks(tmp_path, kind), cramped(rows, pooling="pooler"), steps=2, **PLAIN_SGD)
        for rows in (99, 3)
    )
    assert caplog.text.count("ran out of memory") == 1
    for ours, theirs in zip(split.gradients, whole.gradients, strict=True):
        assert_close(ours, theirs, 1e-5)
    assert split.updates[1].losses == pytest.approx(whole.updates[1].losses, rel=1e-5)


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_a_part_is_encoded_again_with_the_same_dropout(tmp_path, kernels):
    backbone, pooled = cramped(4, dropout=0.3), []
    backbone.register_forward_post_hook(lambda *call: pooled.append(call[2]["pooled"].numpy()))
    record(tasks(tmp_path, "words"), backbone, kernels=kernels)
    assert len(pooled) == 4
    np.testing.assert_allclose(pooled[:2], pooled[2:], atol=1e-5)


def test_a_static_job_goes_on_in_parts(tmp_path, monkeypatch):
    def refuse(*_):
        raise MemoryError

    whole = record(tasks(tmp_path, "words"), **PLAIN_SGD)
    monkeypatch.setattr("palm.training.programs.Program._compile", refuse)
    split = record(tasks(tmp_path, "words"), static=True, **PLAIN_SGD)
    assert_close(split.gradients[0], whole.gradients[0], 1e-5)


def test_evaluation_is_split_too(tmp_path):
    def scores(backbone):
        task = tiny.task(tmp_path, dev=tmp_path / "dev.jsonl")
        return palm.Trainer(backbone, task, batch_size=8).evaluate()

    assert scores(cramped(3)) == close_to(scores(tiny.backbone()))


def test_no_room_for_one_row_is_explained(tmp_path):
    with pytest.raises(palm.PalmError, match="too little memory .* even with one row"):
        record(tasks(tmp_path, "words"), cramped(0))


@pytest.mark.device
@pytest.mark.parametrize("share", [0.8, 0.4])
def test_a_capped_device_ends_on_the_same_weights(tmp_path, allow, share):
    def train(*cap):
        # Or the weights would land in an earlier run's blocks, whose spare room no cap counts.
        release_memory()
        settings = PLAIN_SGD | {"steps": 2, "batch_size": 16}
        trainer = palm.Trainer(tiny.backbone(), tasks(tmp_path, "words"), **settings)
        allow(*cap)
        list(trainer.updates())
        return allow(), trainer.learner.backpropagation.most_tokens, tiny.weights(trainer.model)

    needed, limit, whole = train()
    assert needed, "the run fitted into blocks that an earlier test still holds"
    assert limit is None
    used, limit, split = train(int(share * needed))
    assert limit and used <= share * needed
    assert_close(split, whole, 1e-5)


@pytest.mark.device
def test_released_memory_includes_what_only_a_cycle_holds(allow, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    floats = 1 << 20
    allow(6 * floats)
    cycle = [paddle.to_tensor(np.ones(floats, "float32"))]
    cycle.append(cycle)
    del cycle
    release_memory()
    assert paddle.to_tensor(np.ones(floats, "float32")).numpy().sum() == floats
