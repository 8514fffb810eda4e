"""A bundle runs only the layers that the tasks asked for need, and each of them once."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import palm
from palm.runtime import paddle
from tests import tiny
from tests.export.bundles import ROWS, close_to, manifest_of, save_scrambled

DEPTH = 3
PRIVATE = {"plain": 0, "shallow": 1, "deep": 2, "whole": 3}
HEADS = {
    "plain": {"intent": {"type": "classify", "label": "intent"}},
    "shallow": {
        "mood": {"type": "classify", "label": "mood"},
        "stars": {"type": "regress", "label": "stars"},
    },
    "deep": {"twin": {"type": "classify", "label": "intent", "share": "intent"}},
    "whole": {"fill": {"type": "mlm"}},
}
SUBSETS = [list(some) for size in range(1, 5) for some in combinations(PRIVATE, size)]


def layers_for(tasks):
    return max(DEPTH - PRIVATE[task] for task in tasks) + sum(PRIVATE[task] for task in tasks)


def switches_for(tasks):
    return {f"run.{head}": np.array([task in tasks]) for task in HEADS for head in HEADS[task]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("branches")
    job = tiny.job(folder, steps=0)
    job["backbone"] |= {"layers": DEPTH, "pooling": "pooler"}
    data = {"train": str(folder / "train.jsonl"), "reader": {"text": "text"}}
    job["tasks"] = {t: data | {"heads": HEADS[t], "private_layers": PRIVATE[t]} for t in PRIVATE}
    return save_scrambled(job, folder / "model")


@pytest.fixture(scope="module")
def bundle(request, model):
    folder, int8 = model.with_name(request.param), request.param == "int8"
    if not folder.exists():
        palm.export_model(
            model, folder, format="onnx" if int8 else request.param, int8=int8, dev={}
        )
    return folder


@pytest.mark.parametrize("bundle", ["paddle", "onnx", "int8"], indirect=True)
def test_any_tasks_answer_as_they_do_among_all(bundle, model):
    predictor, rows = palm.load(bundle), ROWS[:4]
    together = predictor.predict(rows)
    if bundle.name != "int8":
        assert together == close_to(palm.load(model).predict(rows))
    for tasks in SUBSETS:
        heads = [head for task in tasks for head in HEADS[task]]
        wanted = [{head: answer[head] for head in heads if head in answer} for answer in together]
        assert predictor.predict(rows, tasks) == close_to(wanted, 1e-6)


@pytest.mark.parametrize("bundle", ["onnx", "int8"], indirect=True)
def test_onnx_runtime_runs_the_needed_layers_alone(bundle, tmp_path):
    import onnxruntime

    ids = np.full((2, 5), 7)
    batch = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.log_severity_level = 3
    # A caller who feeds no switch gets every task.
    for tasks, switches in [*((some, switches_for(some)) for some in SUBSETS), (PRIVATE, {})]:
        session = onnxruntime.InferenceSession(bundle / "model.onnx", options)
        session.run(None, batch | switches)
        events = json.loads(Path(session.end_profiling()).read_text())
        ran = [event["args"].get("op_name") for event in events if event["cat"] == "Node"]
        assert ran.count("Softmax") == layers_for(tasks) + ("whole" in tasks)  # One is mlm's.
        if bundle.name == "int8":
            assert ran.count("MatMulIntegerToFloat") >= 4 * layers_for(tasks)


@pytest.mark.parametrize("bundle", ["paddle"], indirect=True)
def test_a_paddle_program_holds_its_layers_under_their_switches(bundle):
    def inputs_of(operation):
        if operation.name() == "pd_op.data":
            return {operation.attrs()["name"]}
        return set().union(*(inputs_of(v.get_defining_op()) for v in operation.operands_source()))

    def count(block, switches):
        found = 0
        for operation in block.ops:
            found += operation.name() == "pd_op.softmax"
            if operation.name() == "pd_op.if":
                asked = any(switches[name] for name in inputs_of(operation))
                sides = operation.as_if_op()
                found += count(sides.true_block() if asked else sides.false_block(), switches)
        return found

    program = paddle.jit.load(str(bundle / "model")).program()
    for tasks in SUBSETS:
        found = count(program.global_block(), switches_for(tasks))
        assert found == layers_for(tasks) + ("whole" in tasks)


def test_a_bundle_of_one_branch_has_no_switches(model, tmp_path):
    palm.export_model(model, tmp_path / "bundle", format="onnx", heads=["mood", "stars"])
    assert manifest_of(tmp_path / "bundle")["graph"]["switches"] == {}
