"""The fused operations behave in Paddle's autograd as its own do."""

import gc
import weakref

import numpy as np
import pytest

from palm.errors import PalmError
from palm.kernels.autograd import record
from palm.runtime import paddle
from tests.kernels.encoders import (
    assert_close,
    batch,
    encoder,
    gradients_of,
    loss_of,
    take_gradients,
)


@pytest.mark.parametrize("frozen", ["nothing", "embeddings", "words", "bias", "weight", "layers"])
def test_frozen_parameters_get_no_gradient_and_the_rest_the_twins(frozen):
    results = []
    for model in (encoder("fused"), encoder("plain")):
        for name, parameter in model.named_parameters():
            parameter.stop_gradient = frozen in name
        results.append(gradients_of(model, batch()))
    assert results[0].keys() == {name for name, _ in model.named_parameters() if frozen not in name}
    assert_close(*results)


def test_gradients_add_up_over_passes():
    model = encoder()
    batches = [batch(seed=1), batch((4, 30), seed=2), batch((2,), seed=3)]
    each = [gradients_of(model, inputs) for inputs in batches]
    for loss in [loss_of(model, inputs) for inputs in batches]:
        loss.backward()
    assert_close(take_gradients(model), {n: sum(grads[n] for grads in each) for n in each[0]})


def test_a_retained_graph_gives_the_same_gradients_again():
    model = encoder(dropout=0.2)
    loss = loss_of(model, batch())
    loss.backward(retain_graph=True)
    first = take_gradients(model)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(take_gradients(model), {name: 2 * grad for name, grad in first.items()}, 1e-6)


def test_gradients_of_chosen_tensors():
    results = []
    for model in (encoder("fused"), encoder("plain")):
        outputs = model(batch())
        chosen = {"tokens": outputs["tokens"], "bias": model.layers[0].qkv.bias}
        grads = paddle.grad(outputs["tokens"].sin().sum(), list(chosen.values()))
        results.append({name: grad.numpy() for name, grad in zip(chosen, grads, strict=True)})
        assert not take_gradients(model)
    assert_close(*results)


def test_second_derivatives_are_refused():
    model = encoder()
    with pytest.raises((PalmError, OSError), match="no second derivative"):
        paddle.grad(loss_of(model, batch()), model.embeddings.positions, create_graph=True)


@pytest.mark.parametrize("differentiate", [True, False])
def test_what_was_saved_is_freed_without_the_garbage_collector(differentiate):
    def backward(grad):
        return [grad]

    source = paddle.to_tensor(np.ones(3, "float32"), stop_gradient=False)
    output, saved = record(source.detach() + 0, [source], backward), weakref.ref(backward)
    gc.disable()
    try:
        del backward
        assert saved() is not None
        if differentiate:
            output.sum().backward()
        else:
            del output
        assert saved() is None
    finally:
        gc.enable()
