"""Servers on loopback, in this process or in their own."""

import http.client
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from palm.serving.hangups import Hangups
from palm.serving.options import Key, Limits
from palm.serving.server import Server, claim_port

STORED = Path(__file__).parents[1] / "stored"
PATIENCE = 300
"""Seconds. Tests wait for events, and this only ends one that hangs."""


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def checksum(self):
        return self.headers["X-Model-Checksum"]


class Client:
    def __init__(self, address):
        self.address = address

    def __call__(self, body=None, path="/predict"):
        """The status and the JSON of the reply."""
        reply = self.send(path, body)
        return reply.status, json.loads(reply.text)

    def send(self, path, body=None, *, method=None, **headers):
        with closing(http.client.HTTPConnection(*self.address, timeout=PATIENCE)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, content, headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def metrics(self, **headers):
        """By a sample's name, and then by its labels' values, in the order of their names."""
        found = {}
        for family in text_string_to_metric_families(self.send("/metrics", **headers).text):
            for sample in family.samples:
                labels = " ".join(value for _, value in sorted(sample.labels.items()))
                found.setdefault(sample.name, {})[labels] = sample.value
        return found


class Reloading(Server):
    """Reloads as at a SIGHUP, in the server's own thread, but with a `load` of the test's."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._hangups, self._loads, self._reloaded = Hangups(), [], threading.Event()

    def run(self):
        super().run(self._hangups, lambda: self._loads.pop()())

    def reload(self, load):
        super().reload(load)
        self._reloaded.set()

    def hang_up(self, load):
        self._loads.append(load)
        self._reloaded.clear()
        self._hangups.heard = True
        assert self._reloaded.wait(PATIENCE)


@contextmanager
def serving(predictor, key=None, **limits):
    with claim_port("127.0.0.1", 0) as claimed:
        client = Client(claimed.getsockname())
        client.server = Reloading(predictor, claimed, Limits(**limits), key and Key(key))
        client.reload = client.server.hang_up
        del predictor
        thread = threading.Thread(target=client.server.run)
        thread.start()
        try:
            yield client
        finally:
            client.server.stop()
            thread.join()


class Process(Client):
    """`palm serve` on any free port, with its log in a file."""

    def __init__(self, command, log, **options):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*map(str, command), "--port", "0"], stderr=file, **options
            )

    @property
    def log(self):
        return self._log.read_text("utf-8")

    @property
    def address(self):
        return "127.0.0.1", int(self.logged(r"Serving on http://127\.0\.0\.1:(\d+)")[0])

    def logged(self, pattern, times=1):
        def found():
            assert self.process.poll() is None, self.log
            return len(matches := re.findall(pattern, self.log)) >= times and matches

        return wait_for(found)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()


def process(model, log, *flags, **environment):
    command = [sys.executable, "-m", "palm", "serve", model, *flags]
    return Process(command, log, env=os.environ | environment)


class Gate:
    """Holds a predictor's passes until it is opened, and records their sizes."""

    def __init__(self, predictor):
        self.run, predictor.runtime = predictor.runtime, self
        self.reached, self.opened, self.sizes = threading.Event(), threading.Event(), []

    def __call__(self, inputs, heads):
        self.reached.set()
        self.opened.wait(PATIENCE)
        self.sizes.append(len(inputs["input_ids"]))
        return self.run(inputs, heads)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def checksum_of(folder):
    return json.loads((folder / "palm.json").read_text())["checksum"]
