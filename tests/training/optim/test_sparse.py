"""A sparse gradient of the word table must train as the dense one does."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from tests import tiny
from tests.training import durable

WORDS = "backbone.embeddings.words"
# Only mlm makes this token, so no other row ever has it.
MASK = tiny.VOCABULARY.index("[MASK]")


class Dense(palm.Callback):
    def before_update(self, trainer, task, gradients):
        assert gradients[WORDS].shape == [len(tiny.VOCABULARY), 32]


def trained(folder, heads=None, **settings):
    task = tiny.task(folder, heads=heads and heads())
    trainer = palm.Trainer(tiny.backbone(), task, steps=12, batch_size=2, **settings)
    norms = [update.gradient_norm for update in trainer.updates()]
    return tiny.weights(trainer.model), norms, trainer.learner.updater.slots[WORDS]


@pytest.mark.parametrize("accumulate", [1, 3])
def test_it_gives_the_weights_of_the_dense_gradient(tmp_path, accumulate):
    # Clipping would carry the rounding of the norm into the weights.
    settings = {"accumulate": accumulate, "clip_norm": None, "learning_rate": 1e-2}
    ours, our_norms, slots = trained(tmp_path, **settings)
    theirs, their_norms, whole = trained(tmp_path, callbacks=[Dense()], **settings)
    np.testing.assert_equal(ours, theirs)
    assert our_norms == pytest.approx(their_norms, rel=1e-5)
    in_use = np.flatnonzero(whole["variance"].numpy().any(axis=1))
    assert sorted(slots["rows"]) == list(in_use) and MASK not in in_use
    np.testing.assert_equal(slots["mean"], whole["mean"].numpy()[slots["rows"]])


def test_clipping_reaches_its_rows(tmp_path):
    ours, theirs = (
        trained(tmp_path, clip_norm=1e-3, callbacks=callbacks)[2] for callbacks in ([], [Dense()])
    )
    np.testing.assert_allclose(ours["mean"], theirs["mean"].numpy()[ours["rows"]], atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "moves"),
    [
        ({}, False),
        ({"kernels": "plain"}, False),
        ({"weight_decay": 0.01}, True),
        ({"decay_words": True}, True),
        ({"groups": [{"match": WORDS, "l2": 0.1}]}, True),
    ],
)
def test_a_word_that_no_row_has_moves_only_if_decay_is_asked_for(tmp_path, settings, moves):
    before = tiny.backbone().embeddings.words.numpy()[MASK]
    assert (trained(tmp_path, **settings)[0][WORDS][MASK] != before).any() == moves


@pytest.mark.parametrize("after", [0, 2])
def test_a_hook_on_the_table_gets_its_whole_gradient(tmp_path, after):
    backbone, hooked = tiny.backbone(), []
    trainer = palm.Trainer(backbone, tiny.task(tmp_path), steps=4)
    updates = trainer.updates()
    for _ in range(after):
        next(updates)
        assert "rows" in trainer.learner.updater.slots[WORDS]
    backbone.embeddings.words.register_hook(lambda grad: hooked.append(grad.shape))
    list(updates)
    assert hooked == [[len(tiny.VOCABULARY), 32]] * (4 - after)


def test_a_task_that_needs_the_whole_table_can_follow_one_that_does_not(tmp_path):
    def weights(callbacks):
        words = tiny.task(tmp_path, "words", {"mlm": palm.MaskedLM()}, mix_ratio=0.3)
        tasks = [tiny.task(tmp_path), words]
        settings = {"steps": 12, "clip_norm": None, "callbacks": callbacks}
        trainer = palm.MultiHeadTrainer(tiny.backbone(), tasks, **settings)
        order = " ".join(update.task for update in trainer.updates())
        assert order.startswith("travel") and "words travel" in order
        return tiny.weights(trainer.model)

    ours, theirs = weights([]), weights([Dense()])
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)


def test_it_resumes_exactly_and_on_the_plain_kernels_too(tmp_path):
    jobs = [tiny.job(tmp_path / name, save_every=2, batch_size=4) for name in "abc"]
    for job in jobs:
        job["backbone"]["dropout"] = 0.0
        for task in job["tasks"].values():
            for head in task["heads"].values():
                head["dropout"] = 0.0
    palm.train(jobs[0])
    for job, kernels in zip(jobs[1:], ("fused", "plain"), strict=True):
        durable.crash(job, 3)
        palm.train(job, f"trainer.kernels={kernels}", resume=True)
    unbroken, resumed, plain = (load_file(f"{j['output']}/model/model.safetensors") for j in jobs)
    np.testing.assert_equal(resumed, unbroken)
    np.testing.assert_allclose(plain[WORDS], unbroken[WORDS], atol=1e-4)
