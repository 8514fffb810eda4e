"""Each fused operation gives its plain twin's output and gradients, computed in float64."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from palm.kernels import ACTIVATIONS, DistanceBias, Spacing
from palm.runtime import paddle
from tests.kernels.encoders import assert_close

widths = st.integers(1, 70)
counts = st.integers(1, 100)
scales = st.sampled_from([1.0, 300.0])


def frozen_among(*names):
    return st.sets(st.sampled_from(names), max_size=len(names) - 1)


def affine(weight, bias):
    return SimpleNamespace(weight=weight, bias=bias)


def compare(fused, plain, operation, shapes, frozen, *, scale=1.0, tolerance=2e-5):
    normal = np.random.default_rng(0).standard_normal
    arrays = {name: normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["x"] *= scale
    if "w" in arrays:
        arrays["w"] /= len(arrays["w"]) ** 0.5
    results = []
    for kernels, dtype in ((fused, "float32"), (plain, "float64")):
        tensors = {
            name: paddle.to_tensor(array, dtype, stop_gradient=name in frozen)
            for name, array in arrays.items()
        }
        output = operation(kernels, **tensors)
        grad = np.random.default_rng(1).standard_normal(output.shape, np.float32)
        output.backward(paddle.to_tensor(grad, dtype))
        assert all(np.array_equal(tensors[name].numpy(), arrays[name]) for name in arrays)
        grads = {name: t.grad.numpy() for name, t in tensors.items() if t.grad is not None}
        assert grads.keys() == arrays.keys() - frozen
        results.append({"output": output.numpy(), **grads})
    assert_close(*results, tolerance)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@given(rows=counts, inputs=widths, outputs=widths, scale=scales, frozen=frozen_among(*"xwb"))
def test_dense_activation(fused, plain, activation, rows, inputs, outputs, scale, frozen):
    def operation(kernels, x, w, b):
        return kernels.dense_activation(x, affine(w, b), activation)

    shapes = {"x": (rows, inputs), "w": (inputs, outputs), "b": (outputs,)}
    compare(fused, plain, operation, shapes, frozen, scale=scale, tolerance=2e-5 * scale**0.5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_everywhere(fused, plain, activation):
    points = np.concatenate([np.linspace(-14, 14, 4001), [-1e8, -90, 90, 1e8]]).astype("float32")
    results = []
    for kernels, dtype in ((fused, "float32"), (plain, "float64")):
        x = paddle.to_tensor(points[:, None], dtype, stop_gradient=False)
        identity = affine(paddle.ones([1, 1], dtype), paddle.zeros([1], dtype))
        y = kernels.dense_activation(x, identity, activation)
        y.sum().backward()
        results.append([y.numpy(), x.grad.numpy()])
    np.testing.assert_allclose(*results, rtol=3e-7, atol=6e-7)


@given(counts, widths, st.integers(3, 70), scales, frozen_among(*"xwbrgs"))
def test_dense_add_norm(fused, plain, rows, inputs, width, scale, frozen):
    def operation(kernels, x, w, b, r, g, s):
        return kernels.dense_add_norm(x, affine(w, b), r, affine(g, s), epsilon=1e-5, dropout=0.0)

    shapes = {"x": (rows, inputs), "w": (inputs, width), "r": (rows, width)}
    compare(fused, plain, operation, shapes | dict.fromkeys("bgs", (width,)), frozen, scale=scale)


def test_norm_of_rows_far_from_zero(fused):
    rows = (1000 + np.random.default_rng(0).standard_normal((3, 37))).astype("float32")
    norm = affine(paddle.ones([37]), paddle.zeros([37]))
    lookup = paddle.to_tensor(rows), paddle.arange(3)
    got = fused.embed([lookup], norm, epsilon=1e-12, dropout=0.0).numpy()
    exact = rows.astype("float64") - rows.mean(1, "float64", keepdims=True)
    np.testing.assert_allclose(got, exact / exact.std(1, keepdims=True), atol=3e-4)


@given(
    lengths=st.lists(st.integers(0, 50), min_size=1, max_size=4).filter(any),
    heads=st.integers(1, 3),
    size=st.integers(1, 35),
    scale=st.sampled_from([1.0, 8.0]),
    frozen=frozen_among(*"xwb"),
)
@example(lengths=[512, 1, 257], heads=2, size=19, scale=1.0, frozen=set())
@example(lengths=[511], heads=1, size=64, scale=8.0, frozen=set())
def test_attend(fused, plain, lengths, heads, size, scale, frozen):
    mask = paddle.to_tensor(np.arange(max(lengths)) < np.array(lengths)[:, None], "int64")

    def operation(kernels, x, w, b):
        return kernels.attend(x, affine(w, b), kernels.layout(mask), heads=heads, dropout=0.0)

    shapes = {"x": (sum(lengths), 9), "w": (9, 3 * heads * size), "b": (3 * heads * size,)}
    compare(fused, plain, operation, shapes, frozen, scale=scale, tolerance=2e-5 * scale)


@given(
    lengths=st.lists(st.integers(0, 70), min_size=1, max_size=3).filter(any),
    half=st.integers(1, 20),
    reach=st.sampled_from([0, 1, 5, 16, 17]),
    base=st.sampled_from([0.0, 100.0]),
    biased=st.booleans(),
)
@example(lengths=[300, 65, 1], half=16, reach=64, base=1e4, biased=False)
def test_attend_with_spacing(fused, plain, lengths, half, reach, base, biased):
    mask = paddle.to_tensor(np.arange(max(lengths)) < np.array(lengths)[:, None], "int64")

    def operation(kernels, x, w, b, table=None):
        bias = DistanceBias(table, np.array([0, 1, 1, 2, 3, 4, 4])) if biased else None
        spacing, layout = Spacing(reach, base, bias), kernels.layout(mask)
        return kernels.attend(x, affine(w, b), layout, heads=2, dropout=0.0, spacing=spacing)

    shapes = {"x": (sum(lengths), 9), "w": (9, 12 * half), "b": (12 * half,)}
    compare(fused, plain, operation, shapes | ({"table": (5, 2)} if biased else {}), set())


@given(counts, widths, widths, st.sampled_from(ACTIVATIONS), frozen_among(*"xwb"))
def test_dense_gated(fused, plain, rows, inputs, outputs, activation, frozen):
    def operation(kernels, x, w, b):
        return kernels.dense_gated(x, affine(w, b), activation)

    shapes = {"x": (rows, inputs), "w": (inputs, 2 * outputs), "b": (2 * outputs,)}
    compare(fused, plain, operation, shapes, frozen)


@given(counts, st.integers(3, 300), st.integers(1, 20), scales, frozen_among(*"xpgs"))
def test_embed(fused, plain, rows, width, entries, scale, frozen):
    ids = paddle.to_tensor(np.random.default_rng(2).integers(0, entries, rows))

    def operation(kernels, x, p, g, s):
        lookups = [(x, ids), (p, paddle.arange(rows))]
        return kernels.embed(lookups, affine(g, s), epsilon=1e-5, dropout=0.0)

    shapes = {"x": (entries, width), "p": (rows, width), "g": (width,), "s": (width,)}
    compare(fused, plain, operation, shapes, frozen, scale=scale)


@pytest.mark.parametrize("method", ["unpack", "mean"])
@given(rows=st.integers(1, 5), length=st.integers(1, 40), width=widths)
def test_layout(fused, plain, method, rows, length, width):
    mask = np.random.default_rng(rows).random((rows, length)) < 0.6
    mask[0, 0] = True

    def operation(kernels, x):
        return getattr(kernels.layout(paddle.to_tensor(mask, "int64")), method)(x)

    compare(fused, plain, operation, {"x": (mask.sum(), width)}, set())
