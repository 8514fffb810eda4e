"""A small encoder on an accelerator is as quick as its host, so calls and waits are counted."""

import pytest

import palm
from palm.runtime import paddle
from palm.training.programs import Program
from tests import structures, tiny
from tests.devices.counting import counting, second_update

HEADS = {
    "crf": lambda: palm.Tag("slots", crf=True),
    "parse": palm.Parse,
    "extract": lambda: palm.Extract(palm.Extractions("spans", relations="links")),
    "mlm": palm.MaskedLM,
    "regress": lambda: palm.Regress("stars"),
    "embed": lambda: palm.Embed("intent"),
}


@pytest.fixture(params=["cpu", pytest.param("stand_in", marks=pytest.mark.device)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("stand_in")


def count(folder, device, heads, rows=None, **settings):
    task = palm.Task("task", tiny.reader(folder), heads, train=rows or structures.rows(64))
    settings = {"steps": 2, "batch_size": 8, "kernels": "plain", "clip_norm": 1e-3} | settings
    return second_update(palm.Trainer(tiny.backbone(dropout=0.1), task, device=device, **settings))


def two_heads():
    return {"intent": palm.Classify("intent"), "slots": palm.Tag("slots")}


def test_an_update_makes_few_calls_and_one_read(tmp_path, device):
    counted = count(tmp_path, device, two_heads())
    assert counted.calls["adamw_"] == 33
    assert counted.calls.total() <= 300, counted.calls
    assert counted.reads == 1


def test_parts_need_no_further_read_and_no_second_run_of_the_heads(tmp_path, device, monkeypatch):
    monkeypatch.delattr(Program, "_counts_by_running")
    heads = two_heads() | {name: make() for name, make in HEADS.items() if name != "mlm"}
    assert count(tmp_path, device, heads, accumulate=3, average="ema").reads == 1


@pytest.mark.parametrize("name", HEADS)
def test_no_head_reads_or_loops_over_its_rows(tmp_path, device, name):
    [row] = structures.rows(1)
    rows = [row | {"stars": stars, "intent": f"kind {stars}"} for stars in (1, 2)] * 16
    few, many = (
        count(tmp_path, device, {name: HEADS[name]()}, rows, batch_size=n) for n in (2, 16)
    )
    assert few.reads == many.reads == 1
    assert few.calls["matmul_v2"] == many.calls["matmul_v2"] > 0
    assert abs(few.calls.total() - many.calls.total()) <= 3  # Rates are made once, and then kept.


def test_a_crf_takes_one_more_round_for_twice_the_words(tmp_path, device):
    def products(words):
        rows = [{"tokens": ["in", "rome"] * (words // 2), "slots": ["O", "B-x"] * (words // 2)}]
        return count(tmp_path, device, {"crf": HEADS["crf"]()}, rows * 4).calls["matmul_v2"]

    assert products(64) == products(32) + 1


def test_the_counter_sees_every_kind_of_read():
    ones = paddle.ones([1])
    with counting() as counted:
        ones.numpy(), ones.item(), bool(ones), paddle.nonzero(ones)
    assert counted.reads == 4
