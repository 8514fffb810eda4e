"""An ONNX bundle, in an environment that holds only what its extras require."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import palm
from tests import tiny
from tests.export.bundles import ROWS, close_to

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses links and signals")
ROOT = Path(palm.__file__).parents[1]


def required(requirements, found):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            distribution = metadata.distribution(requirement.name)
            if found.setdefault(distribution.name, distribution) is distribution:
                required(distribution.requires or [], found)
    return found


def environment(folder, *extras):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [line for extra in extras for line in project["optional-dependencies"][extra]]
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    links = {"palm": ROOT / "palm"}
    for distribution in required(project["dependencies"] + wanted, {}).values():
        names = {
            line.split(",")[0].split("/")[0]
            for line in distribution.read_text("RECORD").splitlines()
        }
        links |= {name: distribution.locate_file(name) for name in names - {"..", "__pycache__"}}
    for name, target in links.items():
        (packages / name).symlink_to(target)
    return [str(folder / "bin/python"), "-I"]


def test_predict_needs_only_the_onnx_extra(onnx_bundle, every_head, tmp_path):
    python = environment(tmp_path / "bare", "onnx")

    def run(*arguments):
        return subprocess.run([*python, *map(str, arguments)], capture_output=True, text=True)

    assert "No module named 'paddle'" in run("-c", "import paddle").stderr
    rows = [row if isinstance(row, dict) else {"text": row} for row in ROWS]
    printed = run("-m", "palm", "predict", onnx_bundle, tiny.write_rows(tmp_path / "a.jsonl", rows))
    answers = [json.loads(line) for line in printed.stdout.splitlines()]
    assert answers == close_to(palm.load(every_head).predict(ROWS)), printed.stderr
    refused = run("-m", "palm", "serve", onnx_bundle)
    assert refused.returncode == 2
    assert "pip install fastapi uvicorn" in refused.stderr


def test_the_server_finishes_what_it_accepted_on_sigterm(onnx_bundle, tmp_path):
    python = environment(tmp_path / "bare", "onnx", "serve")
    command = [*python, "-m", "palm", "serve", str(onnx_bundle), "--port", "0"]
    body = json.dumps({"inputs": ["fly in rome"]}).encode()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = "127.0.0.1", int(re.search(r":(\d+)", server.stderr.readline())[1])
            with socket.create_connection(address, 60) as client:
                idle = socket.create_connection(address, 60)
                headers = f"Host: x\r\nContent-Length: {len(body)}\r\nExpect: 100-continue"
                client.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
                assert b"100 Continue" in client.recv(1000)
                os.kill(server.pid, signal.SIGTERM)
                # The idle connection's end shows that the shutdown has begun.
                with idle:
                    assert idle.recv(1) == b""
                client.sendall(body)
                reply = client.makefile("rb").read()
            assert server.wait(60) == 0
        finally:
            server.kill()
        assert "Traceback" not in server.stderr.read()
    assert json.loads(reply.partition(b"\r\n\r\n")[2]) == {
        "predictions": close_to(palm.load(onnx_bundle).predict(["fly in rome"]))
    }
