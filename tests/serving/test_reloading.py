"""SIGHUP, and what may lie at the model's path when it comes."""

import gc
import http.client
import json
import shutil
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import palm
from palm.serving.hangups import hearing_hangups
from palm.serving.reloading import Sweeper, load_whole
from tests import tiny
from tests.export.bundles import altered, close_to
from tests.serving.running import PATIENCE, STORED, Gate, checksum_of, process, serving, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses links and signals")
OLD, NEW = STORED / "v1" / "onnx", STORED / "v2" / "onnx"
ASKED = {"inputs": ["eat in oslo"]}


def point(link, target):
    draft = link.with_name("draft")
    draft.symlink_to(target)
    draft.replace(link)
    return link


def test_no_request_of_32_clients_fails_and_each_names_the_model_that_answered(tmp_path):
    broken = shutil.copytree(NEW, tmp_path / "broken")
    (broken / "model.onnx").write_bytes(b"half")
    # Paddle is first imported in mid-run, and then two of its models are there at once.
    sound = [NEW, STORED / "v1" / "model", STORED / "v2" / "model", STORED / "v1" / "paddle", OLD]
    texts = [row["text"] for row in tiny.rows(32)]
    expected = {checksum_of(one): close_to(palm.load(one).predict(texts)) for one in sound}
    link, done, latest = point(tmp_path / "live", OLD), threading.Event(), [None] * 32

    def client(number, address):
        with closing(http.client.HTTPConnection(*address, timeout=PATIENCE)) as connection:
            while not done.wait(0.05):
                connection.request("POST", "/predict", json.dumps({"inputs": [texts[number]]}))
                reply = connection.getresponse()
                body, named = json.loads(reply.read()), reply.headers["X-Model-Checksum"]
                assert (reply.status, body) == (200, {"predictions": [expected[named][number]]})
                latest[number] = named

    def all_hear(folder):
        for one in clients:
            assert not one.done(), one.exception()
        return set(latest) == {checksum_of(folder)}

    with process(link, tmp_path / "log") as ask, ThreadPoolExecutor(32) as pool:
        clients = [pool.submit(client, number, ask.address) for number in range(32)]
        try:
            wait_for(partial(all_hear, OLD))
            point(link, broken)
            ask.process.send_signal(signal.SIGHUP)
            ask.logged(f"refused, and {checksum_of(OLD)} stays.*model.onnx is damaged")
            for folder in sound:
                point(link, folder)
                ask.process.send_signal(signal.SIGHUP)
                wait_for(partial(all_hear, folder))
        finally:
            done.set()
        assert [one.exception() for one in clients] == [None] * 32
        ask.logged("Serving the model", len(sound))
        counted = ask.metrics()
        assert counted["palm_reloads_total"] == {"swapped": 5, "refused": 1}
        assert list(counted["palm_requests_total"]) == ["/predict 200"]
        assert [info.split()[0] for info in counted["palm_model_info"]] == [checksum_of(OLD)]
        assert counted["palm_head_mean_score"].keys() == {"intent", "slots", "mood"}
        ask.process.terminate()
        assert ask.process.wait(PATIENCE) == 0


def test_signals_that_come_while_a_model_loads(tmp_path):
    def slow(manifest):
        manifest["tasks"]["reviews"]["reader"]["type"] = "slow.py:Slow"

    # A plug-in's reader says that it is being made, and waits for leave to go on.
    source = shutil.copytree(OLD, tmp_path / "source")
    (source / "slow.py").write_text(
        "import os, time, palm\n"
        "class Slow(palm.Reader):\n"
        "    def bind(self, targets):\n"
        "        os.write(2, b'loading\\n')\n"
        f"        while not os.path.exists({str(leave := tmp_path / 'leave')!r}):\n"
        "            time.sleep(0.01)\n"
        f"        os.remove({str(leave)!r})\n"
        "        super().bind(targets)\n"
    )
    model = altered(source, tmp_path / "model", slow)
    with process(model, tmp_path / "log", "--allow-plugins") as ask:
        for load in (1, 2):
            ask.logged("loading", load)
            ask.process.send_signal(signal.SIGHUP)
            leave.touch()
        ask.logged("loading", 3)
        assert ask(ASKED)[0] == 200
        ask.process.terminate()
        leave.touch()
        wait_for(lambda: ask.process.send_signal(signal.SIGHUP) or ask.process.poll() is not None)
        assert (ask.process.returncode, "Traceback" in ask.log) == (0, False)


def cut(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])


@pytest.mark.parametrize(
    ("kind", "harm", "why"),
    [
        ("onnx", partial(cut, name="model.onnx"), "cut or altered"),
        ("model", partial(cut, name="model.safetensors"), "cut or altered"),
        ("paddle", partial(cut, name="model.pdiparams"), "cut or altered"),
        ("onnx", partial(cut, name="palm.json"), "cannot be read"),
        ("onnx", lambda folder: (folder / "tokenizer.json").unlink(), "it is missing"),
        ("onnx", shutil.rmtree, "does not exist"),
    ],
)
def test_a_model_that_is_damaged_in_place_goes_on_answering(tmp_path, caplog, kind, harm, why):
    folder = shutil.copytree(STORED / "v1" / kind, tmp_path / "model")
    with serving(palm.load(folder)) as ask:
        before = ask.send("/predict", ASKED)
        harm(folder)
        ask.reload(partial(load_whole, folder, palm.load))
        after = ask.send("/predict", ASKED)
    assert (after.status, after.text, after.checksum) == (200, before.text, before.checksum)
    assert why in caplog.text


def test_a_model_that_is_replaced_while_it_is_read_is_refused(tmp_path):
    def load_and_lose_the_race(folder):
        predictor = palm.load(folder)
        shutil.copytree(NEW, folder, dirs_exist_ok=True)
        return predictor

    with pytest.raises(palm.PalmError, match="changed while it was read"):
        load_whole(shutil.copytree(OLD, tmp_path / "model"), load_and_lose_the_race)


def test_a_link_that_moves_while_it_is_read_gives_one_whole_model(tmp_path):
    link = point(tmp_path / "live", OLD)
    loaded = load_whole(link, lambda folder: point(link, NEW) and palm.load(folder))
    assert loaded.manifest.checksum == checksum_of(OLD)


def not_finite(outputs):
    return {head: {k: v * np.nan for k, v in own.items()} for head, own in outputs.items()}


@pytest.mark.parametrize(("spoil", "why"), [(not_finite, "gives nan"), (lambda _: {}, "KeyError")])
def test_a_model_that_loads_but_cannot_answer_is_refused(stored, caplog, spoil, why):
    run = stored.runtime
    stored.runtime = lambda i, heads: spoil(run(i, heads)) if "same" in heads else run(i, heads)
    with serving(palm.load(OLD)) as ask:
        ask.reload(lambda: stored)
        assert ask.send("/predict", ASKED).checksum == checksum_of(OLD)
    assert "task 'pairs' cannot answer" in caplog.text
    assert why in caplog.text


def test_a_plug_in_that_needs_more_than_texts_can_be_reloaded(stored):
    old = palm.load(OLD)
    for predictor in (old, stored):
        predictor.codecs["reviews"].reader.encode = lambda rows: rows[0]["shop"]
    with serving(old) as ask:
        ask.reload(lambda: stored)
        assert ask(path="/model")[1]["checksum"] == checksum_of(NEW)


def test_what_was_accepted_before_a_swap_is_answered_by_its_own_model(stored, caplog):
    old = palm.load(OLD)
    [before], [after] = old.predict(ASKED["inputs"]), stored.predict(ASKED["inputs"])
    gate = Gate(old)
    with serving(old) as ask, ThreadPoolExecutor(3) as pool:

        def queue(depth):
            sent = pool.submit(ask.send, "/predict", ASKED)
            wait_for(lambda: ask.metrics()["palm_queue_depth"][""] == depth)
            return sent

        sent = [queue(1), queue(2)]
        ask.reload(lambda: stored)
        sent.append(queue(3))
        gate.opened.set()
        replies = [one.result() for one in sent]
    assert [one.checksum for one in replies] == [*map(checksum_of, (OLD, OLD, NEW))]
    answers = [json.loads(one.text)["predictions"][0] for one in replies]
    assert answers == close_to([before, before, after])
    assert "The new model lacks the heads mood." in caplog.messages


@pytest.fixture
def watched():
    """A `load`, and whether all that it gave is freed. Python's own collections cannot help."""
    layers = []

    def load():
        predictor = palm.load(STORED / "v1" / "model")
        layers.append(weakref.ref(predictor.runtime.__self__))
        return predictor

    gc.disable()
    yield load, lambda: layers and all(model() is None for model in layers)
    gc.enable()


@pytest.mark.parametrize(
    ("asked", "status"),
    [(ASKED, 200), ({"inputs": [7]}, 422), ({"inputs": [7], "heads": ["intent"]}, 422)],
)
def test_a_model_that_was_swapped_out_is_freed(watched, asked, status):
    load, freed = watched
    with serving(load()) as ask:
        assert ask(asked)[0] == status
        ask.reload(partial(palm.load, OLD))
        wait_for(freed)


def test_a_model_that_is_still_answering_is_freed_when_it_has_done(watched, monkeypatch):
    load, freed = watched
    collect, collections = gc.collect, []
    monkeypatch.setattr(gc, "collect", lambda: collections.append(collect()))
    gate = Gate(predictor := load())
    with serving(predictor) as ask, ThreadPoolExecutor(1) as pool:
        sent = pool.submit(ask, ASKED)
        assert gate.reached.wait(PATIENCE)
        ask.reload(partial(palm.load, OLD))
        wait_for(lambda: len(collections) >= 2)
        gate.opened.set()
        del gate, predictor
        assert sent.result()[0] == 200
        wait_for(freed)


def spoiled(load):
    predictor = load()
    run = predictor.runtime
    predictor.runtime = lambda inputs, heads: not_finite(run(inputs, heads))
    return predictor


def test_a_model_that_was_refused_is_freed(watched):
    load, freed = watched
    with serving(palm.load(OLD)) as ask:
        ask.reload(partial(spoiled, load))
        assert ask.metrics()["palm_reloads_total"] == {"swapped": 0, "refused": 1}
        wait_for(freed)


def test_a_reload_first_frees_what_the_last_one_left(watched, monkeypatch):
    load, freed = watched
    monkeypatch.setattr(Sweeper, "sweep_if_due", lambda _: None)
    seen = []
    with serving(palm.load(OLD)) as ask:
        ask.reload(partial(spoiled, load))
        seen.append(freed())
        ask.reload(lambda: seen.append(freed()) or palm.load(OLD))
    assert seen == [False, True]


def test_a_platform_without_sighup_serves_all_the_same(monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    with hearing_hangups() as hangups:
        assert not hangups.take()
