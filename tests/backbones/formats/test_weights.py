import json
import os
import pickle
from collections import OrderedDict
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal
from safetensors.numpy import save_file

from palm.backbones.formats.weights import read_weights
from palm.errors import PalmError
from palm.runtime import paddle
from tests.backbones.checkpoints import random

ARRAYS = {"a": random(3, 4), "b": random(5)}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floating_types_become_float32(tmp_path, dtype):
    values = random(1100, 1000).astype(dtype)  # Longer than one block of the reader.
    save_file({"w": values, "ids": np.arange(3)}, tmp_path / "model.safetensors")
    weights = read_weights(tmp_path)
    assert (weights["w"].dtype, weights["ids"].dtype) == (np.float32, np.int64)
    assert_equal(dict(weights), {"w": values.astype("float32"), "ids": [0, 1, 2]})


def test_bfloat16(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}).encode()
    content = len(header).to_bytes(8, "little") + header + bytes.fromhex("803f20c04940")
    (tmp_path / "model.safetensors").write_bytes(content)
    assert read_weights(tmp_path)["w"].tolist() == [1.0, -2.5, 3.140625]


def write_shards(folder, **files):
    for name, array in ARRAYS.items():
        save_file({name: array}, folder / f"{name}.safetensors")
    index = {"weight_map": {"a": "a.safetensors", "b": "b.safetensors"} | files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def test_shards(tmp_path):
    write_shards(tmp_path)
    assert_equal(dict(read_weights(tmp_path)), ARRAYS)


@pytest.mark.parametrize(
    ("file", "message"),
    [("../b.safetensors", "not a file beside it"), ("c.safetensors", r"c\.safetensors is damaged")],
)
def test_a_shard_that_is_elsewhere_or_absent(tmp_path, file, message):
    write_shards(tmp_path, b=file)
    with pytest.raises(PalmError, match=message):
        read_weights(tmp_path)


@pytest.mark.parametrize("keep", [0, 5, 40, -1])
def test_cut_safetensors(tmp_path, keep):
    path = tmp_path / "model.safetensors"
    save_file(ARRAYS, path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(PalmError, match=r"model\.safetensors is damaged"):
        read_weights(tmp_path)


def test_quantised_weights_are_refused(tmp_path):
    save_file({"w": np.zeros(2, "int8")}, tmp_path / "model.safetensors")
    with pytest.raises(PalmError, match="'w' has the type I8"):
        read_weights(tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["pytorch_model.bin"], "pytorch_model.bin.*save_pretrained"),
        (["model.safetensors"], "git lfs pull"),
        (["a.pdparams", "b.pdparams"], "several files of weights"),
        (["tf_model.h5"], "holds no weights"),
    ],
)
def test_folders_without_usable_weights(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(PalmError, match=message):
        read_weights(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_what_paddle_saves(tmp_path, protocol):
    layer = paddle.nn.Linear(3, 4)
    paddle.save(layer.state_dict(), str(tmp_path / "model_state.pdparams"), protocol=protocol)
    expected = {"weight": layer.weight.numpy(), "bias": layer.bias.numpy()}
    assert_equal(read_weights(tmp_path), expected)


def test_paddles_bfloat16_and_tensors_saved_with_their_names(tmp_path):
    tensor = paddle.to_tensor([1.0, -2.5]).astype("bfloat16")
    paddle.save({"w": tensor, "notes": [tensor]}, str(tmp_path / "best.pdparams"))
    assert_equal(read_weights(tmp_path), {"w": [1.0, -2.5]})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_pickled_arrays_of_any_order(tmp_path, protocol):
    arrays = OrderedDict(columns=np.asfortranarray(ARRAYS["a"]), big=ARRAYS["b"].astype(">f4"))
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(arrays, protocol))
    assert_equal(read_weights(tmp_path), dict(arrays))


def test_a_pickle_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(ARRAYS | {"x": MakesFolder()}))
    with pytest.raises(PalmError, match=r"refused.*mkdir"):
        read_weights(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [{"w": np.array([{}], object)}, [1], {"w": 1}, {1: random(1)}])
def test_a_pickle_of_anything_but_named_numbers(tmp_path, content):
    (tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(content))
    with pytest.raises(PalmError, match=r"paddle\.save"):
        read_weights(tmp_path)


@given(data=st.data())
def test_a_cut_pickle_is_refused_and_an_altered_one_never_crashes(tmp_path, data):
    whole, path = bytearray(pickle.dumps(ARRAYS, 4)), tmp_path / "model_state.pdparams"
    place = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(whole[:place])
    with pytest.raises(PalmError, match="damaged"):
        read_weights(tmp_path)
    whole[place] = data.draw(st.integers(0, 255))
    path.write_bytes(whole)
    with suppress(PalmError):
        assert all(isinstance(array, np.ndarray) for array in read_weights(tmp_path).values())
