"""Training on either kind of kernels follows transformers on PyTorch, update by update."""

import numpy as np
import pytest

from palm.backbones.pretrained import load_backbone
from palm.kernels import AdamStep, choose_kernels
from palm.runtime import paddle, threads

pytestmark = pytest.mark.parity

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RATE, DECAY, CLIP, UPDATES = 1e-4, 0.1, 0.5, 20


def batch(number):
    """Four batches in turn, so that the loss falls and a drift would grow."""
    generator = np.random.default_rng(number % 4)
    mask = np.arange(24) < generator.integers(1, 25, (4, 1))
    inputs = {
        "input_ids": generator.integers(1000, 9000, mask.shape) * mask,
        "attention_mask": mask.astype("int64"),
        "token_type_ids": generator.integers(0, 2, mask.shape),
    }
    return inputs, generator.standard_normal((4, 384), np.float32) * 0.3


@pytest.fixture(scope="module")
def expected():
    import torch
    import transformers

    torch.set_num_threads(threads())
    model = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False).eval()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=DECAY, fused=True)
    history = []
    for number in range(UPDATES):
        arrays, wanted = batch(number)
        inputs = {name: torch.tensor(array) for name, array in arrays.items()}
        mask = inputs["attention_mask"][..., None]
        pooled = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        loss = (pooled - torch.tensor(wanted)).square().sum(1).mean()
        loss.backward()
        history.append(
            [loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item()]
        )
        optimizer.step()
        optimizer.zero_grad()
    weights = model.embeddings.word_embeddings.weight, model.encoder.layer[0].output.dense.weight.T
    return np.array(history), [weight.detach().numpy() for weight in weights]


@pytest.mark.parametrize("name", ["fused", "plain"])
def test_twenty_updates_track_transformers(expected, name):
    model, kernels = load_backbone(MODEL, dropout=0.0, pooling="mean"), choose_kernels(name)
    assert kernels.name == name
    model.use_kernels(kernels)
    model.train()
    parameters = model.parameters()
    watched = model.embeddings.words, model.layers[0].contract.weight
    starts = [parameter.numpy().copy() for parameter in watched]
    moments = [(paddle.zeros_like(p), paddle.zeros_like(p)) for p in parameters]
    adam = {"rate": RATE, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "weight_decay": DECAY}
    history = []
    for number in range(UPDATES):
        arrays, wanted = batch(number)
        pooled = model({key: paddle.to_tensor(array) for key, array in arrays.items()})["pooled"]
        loss = (pooled - paddle.to_tensor(wanted)).square().sum(1).mean()
        loss.backward()
        norm = kernels.squared_norm([p.grad for p in parameters]) ** 0.5
        for p, state in zip(parameters, moments, strict=True):
            kernels.adamw(
                p, p.grad, *state, AdamStep(step=number + 1, grad_scale=min(1, CLIP / norm), **adam)
            )
        model.clear_gradients(False)
        history.append([loss.item(), norm])

    assert history[-1][0] < 0.8 * history[3][0]
    np.testing.assert_allclose(history, expected[0], rtol=1e-3)
    for parameter, start, end in zip(watched, starts, expected[1], strict=True):
        assert np.linalg.norm(parameter.numpy() - end) < 0.01 * np.linalg.norm(end - start)
