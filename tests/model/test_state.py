import numpy as np
import pytest
from safetensors.numpy import load_file

import palm
from palm.files.checksums import DamagedError
from palm.model.state import load_state, taking_state
from palm.model.trees import pack, read_tree, unpack, write_tree
from palm.runtime import Tensor, nn, paddle
from tests import tiny


class Keeper(nn.Layer):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(2, 3)
        self.register_buffer("seen", paddle.zeros([], "int64"))
        self.register_buffer("prior", paddle.zeros([3]))
        self.register_buffer("scratch", paddle.zeros([2]), persistable=False)
        self.register_buffer("positions", paddle.arange(2), persistable=False)
        self.notes, self.events = {}, []

    def get_extra_state(self):
        self.events.append("get")
        return self.notes

    def set_extra_state(self, state):
        self.events.append("set")
        self.notes = state

    def before_save(self):
        self.events.append("before_save")

    def after_save(self):
        self.events.append("after_save")

    def before_load(self):
        self.events.append(("before_load", self.seen.item()))

    def after_load(self):
        self.events.append(("after_load", self.seen.item()))


def saved(layer, path):
    with taking_state(layer) as state:
        write_tree(path, state)
    return read_tree(path)


def test_buffers_and_extra_state_come_back_between_the_hooks(tmp_path):
    one, other = nn.Sequential(Keeper()), nn.Sequential(Keeper())
    one[0].seen += 7
    one[0].prior += 0.5
    one[0].scratch += 1
    one[0].notes = {"pair": (1, "a"), 3: [None, 0.1], "tensor": paddle.ones([2], "int32")}
    state = saved(one, tmp_path / "file")
    assert set(state) == {"0.dense.weight", "0.dense.bias", "0.seen", "0.prior", "0.extra_state"}
    weight = other[0].dense.weight
    load_state(other, state, "file")

    kept = other[0]
    assert (kept.seen.item(), kept.prior.tolist(), kept.scratch.tolist()) == (7, [0.5] * 3, [0, 0])
    assert kept.dense.weight is weight and not weight.stop_gradient
    assert weight.tolist() == one[0].dense.weight.tolist()
    tensor = kept.notes.pop("tensor")
    assert isinstance(tensor, Tensor) and tensor.dtype == paddle.int32
    assert kept.notes == {"pair": (1, "a"), 3: [None, 0.1]}
    assert one[0].events == ["before_save", "get", "after_save"]
    assert kept.events == [("before_load", 0), "set", ("after_load", 7)]


def test_a_failed_save_names_the_value_and_still_calls_the_last_hook(tmp_path):
    layer = Keeper()
    layer.notes = {"words": {"a"}}
    with pytest.raises(palm.PalmError, match=r"extra_state\.words is a set, which cannot be saved"):
        saved(layer, tmp_path / "file")
    assert layer.events[-1] == "after_save"


def test_loading_lists_every_misfit_and_changes_nothing(tmp_path):
    source, layer = Keeper(), Keeper()
    before = layer.dense.bias.tolist()
    state = saved(source, tmp_path / "file")
    del state["seen"], state["extra_state"]
    state |= {"scratch": np.zeros(2), "dense.weight": np.zeros((3, 2)), "prior": "none"}
    state["dense.bias"] = np.ones(3)
    with pytest.raises(palm.PalmError) as caught:
        load_state(layer, state, "old.safetensors")
    assert str(caught.value).splitlines() == [
        "The weights of old.safetensors do not fit the model:",
        "  missing: seen, extra_state",
        "  unexpected: scratch",
        "  misshapen: prior is a str, not [3], dense.weight is [3, 2], not [2, 3]",
    ]
    assert layer.dense.bias.tolist() == before


def test_half_of_the_pair_for_extra_state_is_refused():
    class Forgetful(nn.Layer):
        def get_extra_state(self):
            return 1

    with pytest.raises(palm.PalmError, match="Forgetful needs both"), taking_state(Forgetful()):
        pass


def test_a_tied_tensor_is_saved_once_and_stays_tied(tmp_path):
    layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    layer[1].weight = layer[0].weight
    state = saved(layer, tmp_path / "file")
    assert list(state) == ["0.weight", "0.bias", "1.bias"]
    load_state(layer, state | {"0.weight": np.eye(2)}, "file")
    assert layer[1].weight.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_parameters_and_all_buffers_follow_a_move(tmp_path, dtype):
    backbone = tiny.backbone()
    backbone.keeper = keeper = Keeper()
    model = palm.Model(backbone, {})
    assert model.to("cpu", dtype) is model
    floats = [*model.parameters(), keeper.prior, keeper.scratch]
    assert {tensor.dtype for tensor in floats} == {getattr(paddle, dtype)}
    assert keeper.seen.dtype == keeper.positions.dtype == paddle.int64

    fresh = Keeper()
    load_state(fresh, saved(keeper, tmp_path / "file"), "file")
    assert fresh.dense.weight.tolist() == keeper.dense.weight.astype("float32").tolist()


def test_every_tensor_is_sent_to_the_device(monkeypatch):
    backbone = tiny.backbone()
    backbone.keeper = keeper = Keeper()
    model, sent = palm.Model(backbone, {}), set()

    def transform(self, tensor, device, dtype, blocking):
        sent.add((id(tensor), device.is_cpu_place()))
        return tensor

    # With no second device to move to, watch what Paddle is asked to move.
    monkeypatch.setattr(nn.Layer, "_transform", transform)
    model.to("cpu")
    buffers = [keeper.seen, keeper.prior, keeper.scratch, keeper.positions]
    assert sent == {(id(tensor), True) for tensor in [*model.parameters(), *buffers]}


def test_trees_keep_their_types_in_files_and_messages(tmp_path):
    plain = {"$array": 1, "big": 2**70, "keys": {(1, 2): "é\ud800"}, "far": float("inf")}
    arrays = {"a.b": np.arange(6).reshape(2, 3).T, "a": {"b": np.array(True)}, "no": np.zeros(0)}
    write_tree(tmp_path / "file", {"plain": plain, "arrays": arrays})
    for tree in (read_tree(tmp_path / "file"), unpack(pack({"plain": plain, "arrays": arrays}))):
        assert tree["plain"] == plain
        assert tree["arrays"]["a.b"].tolist() == [[0, 3], [1, 4], [2, 5]]
        assert tree["arrays"]["a"]["b"].tolist() is True
        assert tree["arrays"]["no"].shape == (0,)
    assert "arrays.a.b" in load_file(tmp_path / "file")

    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-1])
    with pytest.raises(DamagedError, match="file is damaged"):
        read_tree(tmp_path / "file")
