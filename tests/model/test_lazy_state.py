import tracemalloc

import numpy as np
import pytest

import palm
from palm.model.state import assign
from palm.model.trees import pack, read_tree, unpack, write_tree
from palm.runtime import paddle


def test_a_weight_goes_from_its_file_into_its_tensor_with_no_copy(tmp_path):
    values = np.arange(8_000_000, dtype=np.float32).reshape(-1, 8)
    write_tree(tmp_path / "state", {"weight": values})
    tensor = paddle.zeros(values.shape)
    tracemalloc.start()
    assign(tensor, read_tree(tmp_path / "state", lazily=True)["weight"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
    np.testing.assert_array_equal(tensor.numpy(), values)


def test_it_reads_as_an_eager_tree_does(tmp_path):
    floats, small = np.ones((2, 3), np.float32), np.arange(3, dtype=np.uint8)
    tree = {"a": floats, "b": small, "empty": floats[:0], "c.extra_state": {"seen": floats}}
    write_tree(tmp_path / "state", tree)
    lazy = read_tree(tmp_path / "state", lazily=True)
    assert isinstance(lazy["c.extra_state"]["seen"], np.ndarray)
    np.testing.assert_equal(unpack(pack(lazy)), tree)
    assign(wide := paddle.zeros([2, 3], "float64"), lazy["a"])
    assert wide.tolist() == floats.tolist()


def test_weights_of_two_versions_of_a_file_are_never_mixed(tmp_path):
    write_tree(tmp_path / "state", {"weight": np.zeros(3, np.float32)})
    lazy = read_tree(tmp_path / "state", lazily=True)
    write_tree(tmp_path / "newer", {"weight": np.ones(3, np.float32)})
    (tmp_path / "newer").replace(tmp_path / "state")
    with pytest.raises(palm.PalmError, match="was replaced while it was read"):
        assign(paddle.zeros([3]), lazy["weight"])
