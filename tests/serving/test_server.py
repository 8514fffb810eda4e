"""The server, over a real loopback socket."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from copy import copy
from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest

import palm
from palm.serving.batcher import Batcher, BusyError
from palm.serving.messages import PredictRequest
from palm.serving.options import Limits
from palm.serving.server import Server, claim_port
from tests import tiny
from tests.export.bundles import close_to
from tests.serving.running import PATIENCE, STORED, Gate, checksum_of, serving, wait_for


@pytest.fixture
def predictor(trained):
    return palm.load(trained)


@pytest.fixture(scope="module")
def ask(trained):
    with serving(palm.load(trained), body_bytes=20_000, rows=8, windows=20) as ask:
        yield ask


def test_32_clients_each_get_the_offline_answers_beside_bad_requests(predictor):
    def client(seed):
        for size in (1, 3, 2):
            texts = [row["text"] for row in tiny.rows(size, seed=100 * size + seed)]
            assert ask({"inputs": [*texts, 7]})[0] == 422
            yield texts, ask({"inputs": texts})

    with serving(predictor) as ask, ThreadPoolExecutor(32) as pool:
        exchanges = [one for all in pool.map(list, map(client, range(32))) for one in all]
    assert len(exchanges) == 96
    for texts, reply in exchanges:
        assert reply == (200, {"predictions": close_to(predictor.predict(texts))})


def test_rows_may_be_texts_words_or_objects(ask, predictor):
    rows = ["eat in oslo", ["fly", "in", "rome"], {"tokens": ["sleep"]}, "é\u202e<b>"]
    status, reply = ask({"inputs": rows})
    assert (status, reply["predictions"]) == (200, close_to(predictor.predict(rows)))
    assert reply["warnings"] == [
        "inputs: rows of which most tokens are not in the backbone's vocabulary: 1 (first at row 4)"
    ]
    assert ask({"inputs": ["eat"], "task": "reviews"})[1]["predictions"][0].keys() == {"mood"}
    assert ask({"inputs": ["eat"], "heads": "slots"})[1]["predictions"][0].keys() == {"slots"}
    assert ask({"inputs": []}) == (200, {"predictions": []})


def test_a_long_row_is_read_to_its_end(ask, trained):
    rows = ["oslo " * 400 + "good", "oslo " * 400 + "awful"]
    status, reply = ask({"inputs": rows, "task": "reviews"})
    wanted = palm.load(trained).predict(rows, "reviews")
    assert (status, reply) == (200, {"predictions": close_to(wanted)})
    assert wanted[0] != wanted[1]


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        (b"{", 422, "Invalid JSON"),
        (b"\xff\xfe", 422, "Invalid JSON"),
        pytest.param(b"[" * 9000, 422, "Invalid JSON", id="nested"),
        (b"[]", 422, "body: Input should be an object"),
        ({"inputs": "eat"}, 422, "inputs: Input should be"),
        ({"inputs": ["eat"], "tasks": "x"}, 422, "no key 'tasks'. Did you mean 'task'?"),
        ({"input": ["eat"]}, 422, "Did you mean 'inputs'?"),
        ({"inputs": ["eat"], "task": []}, 422, "task: List should have at least 1"),
        ({"inputs": ["eat"], "task": [3]}, 422, "task: Input should be a valid string"),
        ({"inputs": ["eat"], "task": "review"}, 422, "Did you mean 'reviews'"),
        ({"inputs": ["eat"], "heads": ["mod"]}, 422, "no head 'mod'. Did you mean 'mood'"),
        ({"inputs": ["eat"], "heads": []}, 422, "heads: List should have at least 1"),
        ({"inputs": ["eat"], "heads": ["mood"], "task": "reviews"}, 422, "not both"),
        ({"inputs": ["eat"], "top_k": 0}, 422, "top_k: Input should be greater"),
        ({"inputs": ["eat"], "top_k": True}, 422, "top_k: Input should be a valid integer"),
        ({"inputs": ["eat"], "heads": ["slots"], "top_k": 2}, 422, "(slots) ranks labels"),
        ({"inputs": ["eat", None]}, 422, "row 2: a row is a string"),
        ({"inputs": [{"body": "eat", "title": "x"}]}, 422, "row 1: no task can read"),
        ({"inputs": [{"text": {"a": 1}}]}, 422, "row 1"),
        ({"inputs": ["eat"] * 9}, 422, "9 rows, and the limit is 8"),
        ({"inputs": ["oslo " * 3000]}, 422, "windows of text, and the limit is 20"),
        ({"inputs": ["x" * 20_000]}, 413, "limit of 20,000 bytes"),
        pytest.param([b" " * 7000] * 3, 413, "limit of 20,000 bytes", id="chunked"),
    ],
)
def test_a_bad_request_is_told_why(ask, body, status, detail):
    given, reply = ask(body)
    assert given == status
    assert detail in reply["detail"]


def test_the_model_and_the_interface_are_described(ask):
    assert ask(path="/health") == (200, {"status": "ok"})
    _, model = ask(path="/model")
    labels = model["heads"]["mood"].pop("labels")
    assert sorted(labels) == ["negative", "positive"]
    assert model["heads"]["mood"] == {"task": "reviews", "type": "classify", "ranks": True}
    assert model["tasks"]["travel"]["columns"] == ["tokens"]
    assert model["limits"]["rows"] == 8
    operation = ask(path="/openapi.json")[1]["paths"]["/predict"]["post"]
    assert operation["responses"].keys() == {"200", "401", "408", "413", "422", "503"}
    [example] = operation["requestBody"]["content"]["application/json"]["schema"]["examples"]
    assert ask(example)[0] == 200


def test_head_gets_the_headers_of_get_and_no_body(ask):
    with socket.create_connection(ask.address, PATIENCE) as raw:
        raw.sendall(b"HEAD /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        headers, body = raw.makefile("rb").read().split(b"\r\n\r\n")
    assert (headers[:12], body) == (b"HTTP/1.1 200", b"")
    statuses = [ask.send(path, method="HEAD").status for path in ("/", "/model", "/predict")]
    assert statuses == [200, 200, 405]


def test_waiting_requests_share_a_pass_and_a_full_queue_refuses(predictor):
    gate = Gate(predictor)
    with serving(predictor, queue=5) as ask, ThreadPoolExecutor(6) as pool:
        first = pool.submit(ask, {"inputs": ["eat"]})
        assert gate.reached.wait(PATIENCE)
        later = [pool.submit(ask, {"inputs": ["eat in " + place]}) for place in tiny.PLACES]
        status, reply = next(as_completed(later)).result()
        assert (status, ask(path="/health")[0]) == (503, 200)
        assert "queue is full" in reply["detail"]
        gate.opened.set()
        assert sorted(one.result()[0] for one in [first, *later]) == [200] * 5 + [503]
        assert gate.sizes == [1, 4]
        assert ask({"inputs": ["eat"]})[0] == 200


def test_a_request_that_breaks_the_model_fails_alone(predictor):
    run = predictor.runtime

    def fragile(inputs, heads):
        if (inputs["input_ids"] == tiny.VOCABULARY.index("oslo")).any():
            raise RuntimeError("secret")
        return run(inputs, heads)

    def submit(text):
        return batcher.submit(predictor, PredictRequest(inputs=[text]))

    predictor.runtime = fragile
    gate, batcher = Gate(predictor), Batcher(Limits(), lambda rows: None)
    submit("fly")
    assert gate.reached.wait(PATIENCE)
    good, bad, abandoned, last = map(submit, ("eat", "oslo", "a", "rome"))
    abandoned.cancel()
    gate.opened.set()
    batcher.close()
    assert gate.sizes[:2] == [1, 4]
    assert isinstance(bad.exception(0), RuntimeError)
    answers = good.result(0).predictions + last.result(0).predictions
    assert answers == close_to(predictor.predict(["eat", "rome"]))
    with pytest.raises(BusyError, match="stopping"):
        submit("eat")
    with serving(predictor) as ask:
        assert ask({"inputs": ["oslo"]}) == (500, {"detail": "The model failed on this request."})


def test_a_stalled_body_is_given_up(predictor):
    with serving(predictor, body_seconds=0.05) as ask, socket.create_connection(ask.address) as raw:
        raw.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert raw.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_a_taken_port_is_a_plain_error(ask, trained):
    outcome = tiny.cli("serve", trained, "--port", ask.address[1])
    assert outcome.status == 2
    assert "Cannot listen on 127.0.0.1" in outcome.stderr


def test_a_long_row_does_not_pad_a_batch_of_short_ones(predictor):
    run, shapes = predictor.runtime, []
    predictor.runtime = lambda i, heads: shapes.append(np.shape(i["input_ids"])) or run(i, heads)
    predictor.predict(["oslo " * 126, *tiny.VOCABULARY[7:27]], "reviews")
    assert shapes == [(20, 3), (1, 128)]


def test_half_an_emoji_is_mended_as_in_a_file(ask, predictor):
    status, reply = ask({"inputs": ["eat", "fly \ud83d"]})
    assert status == 200
    assert reply["predictions"] == close_to(predictor.predict(["eat", "fly \ufffd"]))
    assert "surrogate pair, replaced by U+FFFD: 1 (first at row 2)" in reply["warnings"][0]
    for key in ("task", "\ud83d"):
        assert ask({"inputs": ["eat"], key: "\ud83d"})[0] == 422


def test_an_output_that_is_not_finite_is_the_servers_fault(predictor):
    predictor.runtime = lambda inputs, heads: {"mood": {"logits": np.full((1, 2), np.nan)}}
    with serving(predictor) as ask:
        status, reply = ask({"inputs": ["eat"], "task": "reviews"})
    assert status == 500
    assert "row 1: the head 'mood' gives nan" in reply["detail"]


def test_a_client_that_never_reads_does_not_keep_the_server_up(predictor):
    predictor.answer = lambda encoded, top_ks: [{"mood": {"label": "x" * 20_000_000}}]
    body = b'{"inputs": ["eat"]}'
    with claim_port("127.0.0.1", 0) as claimed:
        server = Server(predictor, claimed, Limits(stop_seconds=1))
        thread = threading.Thread(target=server.run)
        thread.start()
        with socket.create_connection(claimed.getsockname()) as raw:
            raw.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 19\r\n\r\n" + body)
            start = raw.recv(12)
            server.stop()
            thread.join(PATIENCE)
            assert (start, thread.is_alive()) == (b"HTTP/1.1 200", False)


def test_a_request_that_misses_the_deadline_for_stopping_gets_503(predictor, caplog):
    with socket.socket() as raw:
        with serving(predictor, stop_seconds=1) as ask:
            raw.connect(ask.address)
            raw.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 19\r\n\r\n{")
            assert ask(path="/health")[0] == 200
        assert raw.recv(12) == b"HTTP/1.1 503"
    assert not any(record.exc_info for record in caplog.records)


def test_several_tasks_may_be_named_in_a_body_saved_with_a_byte_order_mark(ask):
    body = json.dumps({"inputs": ["eat"], "task": ["reviews", "travel"]}).encode("utf-8-sig")
    assert list(ask(body)[1]["predictions"][0]) == ["mood", "intent", "slots"]


def test_a_port_is_claimed_exclusively_where_reuse_would_share_it(monkeypatch):
    monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_KEEPALIVE, raising=False)
    with claim_port("127.0.0.1", 0) as claimed:
        assert claimed.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert not claimed.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)


def test_requests_in_one_batch_keep_their_own_heads_and_top_k(predictor):
    rows = ["eat in oslo", "fly in rome good"]
    asked = [
        ({"heads": ["slots"]}, ["slots"], None),
        ({"heads": ["intent", "mood"], "top_k": 1}, ["intent", "mood"], 1),
        ({"top_k": 3}, ["intent", "slots", "mood"], 3),
        ({}, ["intent", "slots", "mood"], None),
    ]
    expected = [
        [{head: answer[head] for head in heads} for answer in predictor.predict(rows, top_k=k)]
        for _, heads, k in asked
    ]
    gate = Gate(predictor)
    with serving(predictor) as ask, ThreadPoolExecutor(6) as pool:
        pool.submit(ask, {"inputs": ["eat"]})
        assert gate.reached.wait(PATIENCE)
        replies = [pool.submit(ask, {"inputs": rows, **keys}) for keys, _, _ in asked]
        wait_for(lambda: ask.metrics()["palm_queue_depth"][""] == 5)
        gate.opened.set()
        assert [reply.result()[1]["predictions"] for reply in replies] == close_to(expected)
        counted = ask.metrics()
    assert (counted["palm_batch_size_count"][""], counted["palm_batch_size_sum"][""]) == (2, 9)


def test_a_rows_id_comes_back_with_its_answer(ask, predictor):
    ids = ["a-1", 2**70, None, {"shop": [1.5]}, "\ud83d"]
    rows = [
        *({"id": one, "text": "eat"} for one in ids),
        {"id": float("nan"), "text": "eat"},
        "eat",
    ]
    [answer] = close_to(predictor.predict(["eat"]))
    expected = [*({"id": one, **answer} for one in [*ids, None]), answer]
    assert ask({"inputs": rows})[1]["predictions"] == expected


def test_a_head_named_id_keeps_its_name(predictor):
    route, run = predictor.codecs["reviews"], predictor.runtime
    [answer] = close_to(predictor.predict(["good"], "reviews"))
    predictor.codecs = {"reviews": replace(route, targets={"id": route.targets["mood"]})}
    predictor.runtime = lambda inputs, heads: {"id": run(inputs, ["mood"])["mood"]}
    with serving(predictor) as ask:
        answers = ask({"inputs": [{"id": 7, "text": "good"}, "good"]})[1]["predictions"]
    assert answers == [{"input_id": 7, "id": answer["mood"]}, {"id": answer["mood"]}]


def test_a_reader_may_read_the_column_id(predictor):
    [answer] = close_to(predictor.predict(["awful"], "reviews"))
    predictor.codecs["reviews"].reader.text = "id"
    with serving(predictor) as ask:
        reply = ask({"inputs": [{"id": "awful", "text": "good"}], "task": "reviews"})[1]
    assert reply["predictions"] == [{"id": "awful", **answer}]


def test_the_model_gives_its_checksum_and_dev_scores_and_palms_version(ask, trained):
    model = ask(path="/model")[1]
    assert model["checksum"] == checksum_of(trained / "model")
    assert model["version"] == metadata.version("palm-nlp")
    assert model["dev_scores"] == json.loads((trained / "results.json").read_text())["dev"]
    for path, body in [("/predict", {"inputs": ["eat"]}), ("/predict", b"{"), ("/health", None)]:
        assert ask.send(path, body).checksum == model["checksum"]


@pytest.mark.parametrize("kind", ["model", "onnx", "paddle"])
def test_a_model_of_version_1_is_served_without_dev_scores(kind):
    folder = STORED / "v1" / kind
    with serving(predictor := palm.load(folder)) as ask:
        model = ask(path="/model")[1]
        assert (model["checksum"], model["dev_scores"]) == (checksum_of(folder), {})
        assert ask({"inputs": ["eat"]})[1] == {"predictions": close_to(predictor.predict(["eat"]))}
        assert ask.metrics()["palm_head_score_count"]["intent"] == 1


def test_a_run_of_version_1_gives_the_dev_scores_that_are_of_its_model(tmp_path):
    run = shutil.copytree(STORED / "v1" / "runs" / "finished", tmp_path / "run")
    results = json.loads((run / "results.json").read_text())
    with serving(palm.load(run)) as ask:
        assert ask(path="/model")[1]["dev_scores"] == results["dev"]
    for other in (json.dumps(results | {"model_step": 3}), "{", "[]"):
        (run / "results.json").write_text(other)
        assert palm.load(run).manifest.dev_scores() == {}


class Divisible(Gate):
    """A gate with two threads, whose form for one thread is a gate of its own."""

    threads = 2

    def __init__(self, predictor):
        self.single = Gate(copy(predictor))
        super().__init__(predictor)

    def on_one_thread(self):
        return self.single


def test_under_load_each_core_runs_batches_and_a_lone_request_gets_all(predictor, monkeypatch):
    monkeypatch.setenv("PALM_THREADS", "2")
    texts = [row["text"] for row in tiny.rows(13)]
    wanted, whole = predictor.predict(texts, "reviews"), Divisible(predictor)
    whole.single.opened.set()

    def ask_for(text):
        return ask({"inputs": [text], "task": "reviews"})[1]["predictions"][0]

    with serving(predictor) as ask, ThreadPoolExecutor(13) as pool:
        first = pool.submit(ask_for, texts[0])
        assert whole.reached.wait(PATIENCE)
        # These are all answered while the first is still held.
        assert list(pool.map(ask_for, texts[1:])) == close_to(wanted[1:])
        whole.opened.set()
        assert first.result() == close_to(wanted[0])
    assert whole.sizes == [1]
    assert max(whole.single.sizes) <= 3


@pytest.mark.parametrize(("cores", "divisible"), [("4", False), ("16", True)])
def test_few_clients_or_a_model_that_cannot_be_divided_get_all_cores_for_each_batch(
    predictor, monkeypatch, cores, divisible
):
    monkeypatch.setenv("PALM_THREADS", cores)
    on_one_thread = copy(predictor) if divisible else None
    gate, batcher = Gate(predictor), Batcher(Limits(), lambda rows: None)
    asked = [PredictRequest(inputs=["good " * count], task="reviews") for count in range(1, 7)]
    futures = [batcher.submit(predictor, asked[0], on_one_thread)]
    assert gate.reached.wait(PATIENCE)
    futures += [batcher.submit(predictor, one, on_one_thread) for one in asked[1:]]
    gate.opened.set()
    batcher.close()
    assert all(future.result(0).predictions for future in futures)
    assert gate.sizes == [1, 5]
