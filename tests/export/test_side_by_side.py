import shutil
import threading

import pytest

import palm
from palm.inference import passes
from palm.inference.engines import onnx_runtime
from palm.inference.engines.onnx_runtime import OnnxEngine
from tests import tiny
from tests.export.bundles import close_to

TEXTS = [row["text"] for row in tiny.rows(60)]


@pytest.fixture
def runs(monkeypatch):
    """For each run of an engine, its threads, and whether the caller's own thread made it."""
    monkeypatch.setenv("PALM_THREADS", "2")
    monkeypatch.setattr(passes, "_LEAST_TOKENS", 100)
    seen, run, caller = set(), OnnxEngine.run, threading.current_thread()

    def watched(engine, *arguments):
        seen.add((engine.threads, threading.current_thread() is caller))
        return run(engine, *arguments)

    monkeypatch.setattr(OnnxEngine, "run", watched)
    return seen


def test_many_batches_get_a_thread_each_and_the_answers_of_lone_rows(onnx_bundle, runs):
    predictor = palm.load(onnx_bundle, batch_size=4)
    runs.clear()
    alone = [predictor.predict([text])[0] for text in TEXTS]
    assert runs == {(2, True)}
    runs.clear()
    assert predictor.predict(TEXTS) == close_to(alone)
    assert runs == {(1, False)}


@pytest.mark.parametrize(
    ("module", "limit"),
    [(passes, "_MOST_TOKENS_AT_ONCE"), (onnx_runtime, "_MOST_BYTES_TO_HOLD_TWICE")],
)
def test_large_batches_or_weights_take_turns(onnx_bundle, runs, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    palm.load(onnx_bundle, batch_size=4).predict(TEXTS)
    assert runs == {(2, True)}


@pytest.mark.parametrize("replaced", [False, True])
def test_a_bundle_that_is_gone_or_replaced_is_not_read_again(onnx_bundle, runs, tmp_path, replaced):
    bundle = shutil.copytree(onnx_bundle, tmp_path / "bundle")
    predictor = palm.load(bundle, batch_size=4)
    bundle.rename(tmp_path / "earlier")
    if replaced:
        shutil.copytree(onnx_bundle, bundle)
    assert len(predictor.predict(TEXTS)) == len(TEXTS)
    assert runs == {(2, True)}


def test_a_failure_on_another_thread_reaches_the_caller(onnx_bundle, runs, monkeypatch):
    predictor = palm.load(onnx_bundle, batch_size=4)

    def fail(engine, *arguments):
        raise MemoryError(f"on {engine.threads} thread")

    monkeypatch.setattr(OnnxEngine, "run", fail)
    with pytest.raises(MemoryError, match="on 1 thread"):
        predictor.predict(TEXTS)
