import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from palm.kernels import bfloat16
from palm.kernels.native import onednn as calls
from palm.kernels.native import processor
from palm.runtime import paddle
from palm.runtime.startup import onednn, openmp
from tests.kernels.encoders import assert_close, batch, encoder, loss_of, take_gradients
from tests.kernels.narrow import provide_bfloat16, widened


def rounded(array):
    """To eight significant bits, by arithmetic. NumPy rounds a tie to the even number."""
    fraction, exponent = np.frexp(array.astype(np.float64))
    return np.ldexp(np.round(fraction * 256), exponent - 8)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 40))
def test_narrowing_rounds_to_the_nearest_and_pads_with_zeros(fused, rows, width, padding):
    draw = np.random.default_rng(0)
    values = np.float32(draw.normal(size=(rows, width)) * 10.0 ** draw.integers(-30, 30, width))
    got = widened(bfloat16.narrowed(values, rows + padding))
    np.testing.assert_array_equal(got, np.pad(rounded(values), [(0, padding), (0, 0)]))


def test_narrowing_of_ties_and_of_what_is_no_number(fused):
    nan_with_every_bit = np.uint32(0x7FFFFFFF).view(np.float32)
    values = np.float32([[257, 259, -257, 0, 3.4e38, np.inf, -np.inf, nan_with_every_bit]])
    expected = [[256, 260, -256, 0, np.inf, np.inf, -np.inf, np.nan]]
    np.testing.assert_array_equal(widened(bfloat16.narrowed(values, 1)), expected)


@given(
    st.integers(1, 70), st.integers(2, 70), st.integers(2, 70), st.sampled_from(["x", "w", None])
)
@example(431, 384, 1152, None)
def test_a_product_and_its_gradients_are_those_of_rounded_operands(
    fused, rows, inputs, outputs, frozen
):
    normal = np.random.default_rng(0).standard_normal
    x, w, g = (normal(s, np.float32) for s in ((rows, inputs), (inputs, outputs), (rows, outputs)))
    tensors = {n: paddle.to_tensor(a, stop_gradient=n == frozen) for n, a in (("x", x), ("w", w))}
    with pytest.MonkeyPatch.context() as patch:
        provide_bfloat16(patch)
        with bfloat16.asking():
            output = fused.dense(tensors["x"], SimpleNamespace(weight=tensors["w"], bias=None))
        output.backward(paddle.to_tensor(g))
    x, w, g = map(rounded, (x, w, g))
    expected = {"output": x @ w, "x": g @ w.T, "w": x.T @ g}
    expected.pop(frozen, None)
    grads = {name: one.grad.numpy() for name, one in tensors.items() if one.grad is not None}
    assert_close({"output": output.numpy(), **grads}, expected)


def test_an_encoder_s_gradients_are_near_those_in_float32(monkeypatch):
    provide_bfloat16(monkeypatch)
    model = encoder()
    loss_of(model, batch()).backward()
    exact = take_gradients(model)
    with bfloat16.asking():
        loss = loss_of(model, batch())
    loss.backward()
    narrow = take_gradients(model)
    assert narrow.keys() == exact.keys()
    for name, gradient in exact.items():
        assert 0 < np.linalg.norm(narrow[name] - gradient) < 0.05 * np.linalg.norm(gradient), name


@pytest.mark.parametrize(
    ("features", "library", "why"),
    [
        ("+avx512f,-avx512bf16,-amx-bf16", onednn, "no bfloat16 instructions"),
        ("+neon,+bf16", lambda: None, "no oneDNN"),
    ],
)
def test_what_stands_in_the_way(monkeypatch, features, library, why):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    monkeypatch.setattr(bfloat16, "processor", lambda: ("", "", features))
    monkeypatch.setattr(bfloat16, "onednn", library)
    assert why in bfloat16.obstacle.__wrapped__()


@pytest.mark.parametrize("faulty", [None, 0, 1])
def test_a_fault_with_either_operand_transposed_is_found_beforehand(fused, monkeypatch, faulty):
    def product(*pair):
        is_wrong = faulty is not None and pair[faulty].strides[0] < pair[faulty].strides[1]
        return np.matmul(*map(widened, pair)) + is_wrong

    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    monkeypatch.setattr(bfloat16, "processor", lambda: ("", "", "+amx-bf16"))
    monkeypatch.setattr(bfloat16, "onednn", object)
    monkeypatch.setattr(bfloat16, "_product", product)
    why = bfloat16.obstacle.__wrapped__()
    assert why == (None if faulty is None else "oneDNN gave a wrong product")


@pytest.mark.skipif(onednn() is None, reason="this build of Paddle has no oneDNN")
def test_code_that_needs_scratch_memory_is_given_it_and_keeps_none(monkeypatch):
    call, kept, name = calls._call, ctypes.c_int64(-1), ctypes.c_char_p()
    name_query, memory_query = 8, 6

    def choosing_blocked_code(library, function, *arguments):
        """bfloat16 gets that code, and float32 on AVX2 only as its second choice."""
        if function == "primitive_create":
            choice = arguments[1]
            call(library, "primitive_desc_query", choice, name_query, 0, ctypes.byref(name))
            if not name.value.startswith(b"brg") and library.dnnl_primitive_desc_next_impl(choice):
                pytest.skip("oneDNN has no such code for this processor")
            call(library, "primitive_desc_query", choice, memory_query, 0, ctypes.byref(kept))
        call(library, function, *arguments)

    monkeypatch.setattr(calls, "_call", choosing_blocked_code)
    left, right = np.random.default_rng(0).integers(-9, 9, (2, 208, 132)).astype(np.float32)
    matrices = left.T, right, np.empty((132, 132), np.float32)
    matmul = calls.Matmul(onednn(), *map(calls.Form.of, matrices))
    matmul(*(matrix.ctypes.data for matrix in matrices))
    np.testing.assert_array_equal(matrices[2], left.T @ right)
    assert kept.value == 0 < matmul._scratch_bytes


@pytest.mark.skipif(openmp() is None, reason="this build of Paddle has no OpenMP")
def test_training_off_the_main_thread_has_all_the_threads(set_threads):
    def count():
        with bfloat16.asking():
            return openmp().omp_get_max_threads()

    set_threads(3)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(count).result() == 3


def test_a_processor_that_has_the_instructions_is_not_turned_away(fused):
    if "+avx512bf16" not in processor.processor()[2] or onednn() is None:
        pytest.skip("this processor has no AVX-512 BF16")
    # In a process of its own, as the tests turn the instructions off in this one.
    code = "from palm.kernels import bfloat16; print(bfloat16.obstacle())"
    variables = os.environ | {"ONEDNN_MAX_CPU_ISA": "ALL"}
    assert subprocess.check_output([sys.executable, "-c", code], env=variables).strip() == b"None"
