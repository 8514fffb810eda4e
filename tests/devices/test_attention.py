"""The paths of half precision and fused attention, with imitations of the kernels that they call.

The stand-in has neither. So it is Paddle's own casting and dispatch that run here, and no CUDA.
"""

import json
import sys
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest

import palm
from palm.kernels import Spacing, device_attention, plain_attention
from palm.kernels.layouts import Packed
from palm.runtime import devices, paddle
from palm.tools.check import device as device_check
from palm.tools.shrink import units
from tests import tiny
from tests.devices.counting import second_update
from tests.training.rig import PLAIN_SGD, assert_close, record

F = paddle.nn.functional


def test_rotary_angles_are_not_rounded_before_their_cosine(monkeypatch):
    spacing, places = Spacing(rotary_base=1e4), np.arange(512)
    monkeypatch.setattr(plain_attention, "_turn", lambda vectors, cos, sin: cos)
    vectors = paddle.ones([512, 1, 8], "bfloat16")
    cos, _ = plain_attention.rotate(vectors, vectors, paddle.to_tensor(places), spacing)
    wanted = np.cos(places[:, None] * spacing.frequencies(8))
    np.testing.assert_allclose(cos.astype("float32").numpy()[:, 0], wanted, atol=2**-7)


@pytest.fixture
def afresh(stand_in):
    """What a device can do is found out once, and these tests change it."""
    caches = device_attention._first_that_works, devices._multiplies_in
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def half(afresh, monkeypatch, request):
    """Gives the stand-in the half kernels that a CPU lacks, by rounding around float32's."""
    name = getattr(request, "param", "float16")
    dtype = getattr(paddle, name)

    def imitate(operation, *, always):
        def rounded(*arguments, **options):
            arguments += tuple(
                options.pop(key) for key in ("x", "weight", "bias") if key in options
            )
            given = [one for one in arguments if paddle.is_tensor(one)]
            is_cast = always and paddle.amp.is_autocast_enabled()
            if not is_cast and given[0].dtype != dtype:
                return operation(*arguments, **options)
            with devices.full_precision():
                wide = [one.astype(dtype).astype("float32") for one in given]
                return operation(*wide, **options).astype(dtype)

        return rounded

    def gather(values, *arguments, plain=paddle.gather, **options):
        with devices.full_precision():
            wide = values.astype("float32") if values.dtype == dtype else values
            return plain(wide, *arguments, **options).astype(values.dtype)

    def concat(parts, *arguments, plain=paddle.concat, **options):
        wide = [part.astype("float32") if part.dtype == dtype else part for part in parts]
        return plain(wide, *arguments, **options).astype(parts[0].dtype)

    def add(x, y, plain=paddle.Tensor.__add__):
        is_half = paddle.is_tensor(y) and x.dtype == y.dtype == dtype
        return imitate(plain, always=False)(x, y) if is_half else plain(x, y)

    monkeypatch.setattr(paddle.Tensor, "__add__", add)
    monkeypatch.setattr(paddle.amp, f"is_{name}_supported", lambda: True)
    # Paddle allows bfloat16 to a list of plug-ins, by name.
    casting = sys.modules["paddle.amp.auto_cast"]
    monkeypatch.setattr(casting, "_is_custom_device_bfloat16_supported", lambda: True)
    monkeypatch.setattr(paddle, "matmul", imitate(paddle.matmul, always=True))
    monkeypatch.setattr(paddle, "gather", gather)
    monkeypatch.setattr(paddle, "concat", concat)
    monkeypatch.setattr(F, "linear", imitate(F.linear, always=True))
    monkeypatch.setattr(F, "gelu", imitate(F.gelu, always=False))
    return dtype


@pytest.fixture
def flash(half, monkeypatch):
    """Takes only what Paddle's kernel does. Lists each call's number of tokens."""
    calls = []

    def unpadded(query, key, value, starts, key_starts, longest, key_longest, scale, dropout):
        bounds = starts.tolist()
        assert query.dtype == key.dtype == value.dtype == half
        assert query.ndim == 3 and query.shape[2] % 8 == 0 and bounds[-1] == len(query)
        assert starts.dtype == key_starts.dtype == paddle.int32 and 0 <= dropout < 1
        assert longest == key_longest == max(np.diff(bounds))
        calls.append(len(query))
        with devices.full_precision():
            q, k, v = (one.astype("float32").transpose([1, 0, 2]) for one in (query, key, value))
            rows = [slice(start, end) for start, end in pairwise(bounds)]
            shares = [F.softmax(q[:, row] @ k[:, row].mT * scale) for row in rows]
            context = [
                F.dropout(of, dropout) @ v[:, row] for of, row in zip(shares, rows, strict=True)
            ]
            return paddle.concat(context, 1).transpose([1, 0, 2]).astype(half), None

    monkeypatch.setattr(F.flash_attention, "flash_attn_unpadded", unpadded)
    return calls


def gradients(folder, family=None, **settings):
    backbone = tiny.backbone(initializer_range=0.2, **tiny.FAMILIES.get(family, {}))
    return record(tiny.task(folder), backbone, kernels="plain", **PLAIN_SGD, **settings)


@pytest.mark.device
@pytest.mark.parametrize("family", [None, "modernbert"])
def test_scaled_dot_product_attention_needs_no_mask(tmp_path, afresh, monkeypatch, family):
    assert device_attention.choose(paddle.float32, 16) is None
    plain = gradients(tmp_path, family).gradients[0]
    # Its backend of plain operations stands in for a fused one.
    monkeypatch.setattr(paddle.nn.attention, "sdpa_kernel", lambda _: nullcontext())
    device_attention._first_that_works.cache_clear()
    assert device_attention.choose(paddle.float32, 16) is device_attention.scaled_dot_product
    assert_close(gradients(tmp_path, family).gradients[0], plain, 1e-5)


@pytest.mark.device
@pytest.mark.parametrize(
    ("half", "family", "layers"),
    [("float16", None, 2), ("bfloat16", "modernbert", 1), ("bfloat16", "mpnet", 0)],
    indirect=["half"],
)
def test_half_precision_is_the_default_and_flash_gets_no_padding(
    tmp_path, half, flash, family, layers
):
    full = gradients(tmp_path, family, precision="fp32").gradients[0]
    assert device_attention.choose(half, 16) is device_attention.unpadded_flash
    flash.clear()
    rounded = gradients(tmp_path, family)
    assert rounded.trainer.learner.precision.name == ("bf16" if family else "fp16")
    assert flash[-2:][:layers] == [rounded.updates[0].tokens] * layers
    assert bool(flash) == bool(layers)
    for name, wanted in full.items():
        gap = np.linalg.norm(rounded.gradients[0][name] - wanted) / np.linalg.norm(wanted)
        assert 0 < gap < (0.1 if family else 0.01), name


@pytest.mark.device
def test_a_kernel_that_does_not_apply_or_agree_is_not_used(flash, monkeypatch):
    assert [device_attention.choose(paddle.float16, size) for size in (26, 264)] == [None, None]
    assert not flash
    monkeypatch.setattr(F.flash_attention, "flash_attn_unpadded", lambda *given, **_: given[2:])
    assert device_attention.choose(paddle.float16, 16) is None


@pytest.mark.device
@pytest.mark.parametrize("fault", ["drops nothing", "drops others on the way back"])
def test_a_kernel_with_wrong_dropout_is_not_used(flash, monkeypatch, fault):
    def redrawn(query, key, value, *rest, kernel=F.flash_attention.flash_attn_unpadded, **options):
        forwards, backwards = (kernel(query, key, value, *rest, **options)[0] for _ in "fb")
        return forwards.detach() + (backwards + (backwards * -1).detach()), None

    if fault == "drops nothing":
        monkeypatch.setattr(F, "dropout", lambda shares, rate: shares)
    else:
        monkeypatch.setattr(F.flash_attention, "flash_attn_unpadded", redrawn)
    assert device_attention.choose(paddle.float16, 16) is None
    assert len(flash) == (2 if fault == "drops nothing" else 4), "It ran with dropout too."


@pytest.mark.device
@pytest.mark.parametrize("half", ["bfloat16"], indirect=True)
def test_plain_attention_stays_in_half_precision(tmp_path, half, monkeypatch):
    dtypes, spread = set(), Packed.spread

    def watched(rows, tokens, *shape):
        padded = spread(rows, tokens, *shape)
        dtypes.update([padded.dtype] if shape else [])
        return padded

    monkeypatch.setattr(Packed, "spread", watched)
    gradients(tmp_path)
    assert dtypes == {half}


@pytest.mark.device
def test_loss_scaling_needs_no_further_read(tmp_path, flash):
    trainer = palm.Trainer(tiny.backbone(), tiny.task(tmp_path), steps=4)
    trainer.learner.precision.scale = 256.0
    # The imitation of flash reads its bounds in each of the two layers.
    assert second_update(trainer).reads == 1 + 2


@pytest.mark.device
@pytest.mark.parametrize("half", ["bfloat16"], indirect=True)
def test_shrinking_weighs_units_in_float32(tmp_path, flash, monkeypatch):
    dtypes, see = set(), units._Pruner.see

    def watched(pruner, inputs, outputs, lengths):
        dtypes.update([inputs.dtype, outputs.dtype])
        see(pruner, inputs, outputs, lengths)

    monkeypatch.setattr(units._Pruner, "see", watched)
    palm.train(job := tiny.job(tmp_path, steps=1))
    tiny.cli("shrink", job["output"], tmp_path / "small", "--max-drop", 1000, "--epochs", 0.1)
    assert dtypes == {paddle.float32}


@pytest.mark.device
@pytest.mark.parametrize(
    ("half", "name"), [("float16", "fp16"), ("bfloat16", "bf16")], indirect=["half"]
)
def test_check_tries_both_precisions(flash, name, monkeypatch):
    monkeypatch.setitem(device_check._SETTINGS, "batch_size", 4)
    outcome = tiny.cli("check", "--device", "standin", "--json")
    half, full = json.loads(outcome.stdout)["device"]["trials"]
    assert (outcome.status, half["precision"], half["attention"]) == (0, name, "unpadded flash")
    assert full["gap"] == 0 < half["gap"] < half["allowed"] / 3


@pytest.mark.device
def test_check_names_a_missing_half_kernel_and_still_tries_float32(half, monkeypatch):
    def gelu(tokens, plain=F.gelu):
        if tokens.dtype == half:
            raise RuntimeError("(NotFound) The kernel `gelu` is not registered.")
        return plain(tokens)

    monkeypatch.setattr(F, "gelu", gelu)
    monkeypatch.setitem(device_check._SETTINGS, "batch_size", 2)
    outcome = tiny.cli("check", "--device", "standin")
    assert outcome.status == 1
    assert "In fp16: (NotFound) The kernel `gelu`" in outcome.stderr
    assert "Set trainer.precision: fp32" in outcome.stderr
