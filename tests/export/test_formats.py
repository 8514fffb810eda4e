import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import palm
from tests import tiny
from tests.export.bundles import ROWS, close_to, manifest_of


@pytest.fixture(params=["paddle", "onnx"])
def bundle(request, bundle_of_every_head):
    return bundle_of_every_head(request.param)


def test_every_head_answers_as_in_the_model(bundle, every_head):
    answers = palm.load(bundle).predict(ROWS)
    assert answers == close_to(palm.load(every_head).predict(ROWS))
    assert {head for answer in answers for head in answer} == {
        *("intent", "slots", "topics", "stars", "intent_too", "same", "better", "answer", "fill"),
        *("topic", "near"),
    }


def test_threads_get_their_own_answers(bundle):
    predictor = palm.load(bundle)
    texts = [row["text"] for row in tiny.rows(48)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda text: predictor.predict([text])[0], texts))
    assert answers == close_to(predictor.predict(texts))


def test_only_what_inference_needs_is_kept(bundle):
    graph = {"paddle": {"model.json", "model.pdiparams"}, "onnx": {"model.onnx"}}[bundle.name]
    usual = {"README.md", "palm.json", "tokenizer.json"}
    assert {file.name for file in bundle.iterdir()} == {*usual, *graph}
    assert "helper" not in manifest_of(bundle)["tasks"]


def test_shared_weights_are_stored_once(bundle, every_head):
    from safetensors.numpy import load_file

    weights = load_file(every_head / "model.safetensors")
    stored = b"".join(file.read_bytes() for file in bundle.glob("model.*"))
    # The mlm head reads the word table too, and two heads share `intent`.
    for name in ("backbone.embeddings.words", "heads.intent.output.weight"):
        assert stored.count(weights[name].tobytes()) == 1
    assert weights["heads.mood.output.weight"].tobytes() not in stored


def test_a_costly_head_is_computed_only_when_asked_for(bundle):
    predictor = palm.load(bundle)
    engine, seen = predictor.runtime._engine, []
    run, [ids] = engine.run, [predictor.runtime.signature.outputs["fill"]["top_ids"]]
    engine.run = lambda names, feed: seen.extend(run([ids], feed)) or run(names, feed)
    predictor.predict(["fly in rome"], "text")
    predictor.predict(["fly in rome"], "masks")
    assert seen[0].size <= 1
    assert seen[1].shape == (1, 5, 5)


def test_the_documented_example_runs_on_bare_onnx_runtime(onnx_bundle, capsys):
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text()
    [example] = [c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in c]
    assert "import palm" not in example
    scope = {}
    exec(example.replace('"bundle"', repr(str(onnx_bundle))).replace('"atis"', '"words"'), scope)
    answers = palm.load(onnx_bundle).predict(scope["texts"])
    assert capsys.readouterr().out.split() == [answer["intent"]["label"] for answer in answers]
    scores = np.exp(scope["logits"]).max(1) / np.exp(scope["logits"]).sum(1)
    assert scores.tolist() == close_to([answer["intent"]["score"] for answer in answers])
