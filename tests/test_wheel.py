"""The README's way from texts to a server, by a wheel that is installed far from the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests import tiny
from tests.export.test_without_paddle import environment
from tests.serving.running import Process, checksum_of
from tests.test_docs import ENCODER, ROOT, blocks, texts_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses links and signals")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def install(folder, extras):
    """An environment of the wheel, with links to what it and those extras require, and no more."""
    # From a copy, as a build leaves files in its source.
    source, unwanted = folder / "source", shutil.ignore_patterns("__pycache__")
    for package in ("palm", "paddlepalm"):
        shutil.copytree(ROOT / package, source / package, ignore=unwanted)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    alone = ["--no-index", "--no-deps"]
    run(*pip, "wheel", *alone, "--no-build-isolation", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    python, _ = environment(folder / "venv", *extras)
    next(folder.glob("venv/lib/python*/site-packages/palm")).unlink()
    run(*pip, "--python", python, "install", *alone, "--no-compile", *folder.glob("*.whl"))
    return folder / "venv" / "bin" / "palm"


def test_five_commands_lead_from_texts_to_a_served_model(tmp_path, trained, monkeypatch):
    for name in ("PYTHONPATH", "PALM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Those that trained the encoder, as compiling them again would take most of the test's time.
    kernels = os.environ.get("PALM_KERNEL_CACHE", ROOT / "palm/kernels/native/__pycache__")
    monkeypatch.setenv("PALM_KERNEL_CACHE", str(kernels))
    _, installing, commands, asking, *_ = blocks("README.md", "sh")
    palm = install(tmp_path, re.search(r"\[(.*)\]", installing)[1].split(","))
    steps = [[palm, *shlex.split(line, comments=True)[1:]] for line in commands.splitlines()]
    assert [command[1] for command in steps] == ["init", "pick", "train", "export", "serve"]
    *making, serving = steps

    work = tmp_path / "work"
    (work / ENCODER).parent.mkdir(parents=True)
    (work / ENCODER).symlink_to(trained / "model")
    teams = {"positive": "billing", "negative": "support"}
    team_of = {row["text"]: teams[row["mood"]] for row in tiny.rows(200)}
    (work / "tickets.csv").write_text("\n".join(["text", *team_of]))
    (work / "teams.txt").write_text("\n".join(teams.values()))
    for command in making:
        run(*command, cwd=work)
        if command[1] == "pick":
            rows = [f"{text},{team_of[text]}" for text in texts_of(work / "picked.csv")]
            (work / "labelled.csv").write_text("\n".join(["text,label", *rows]))

    with Process(serving, tmp_path / "log", cwd=work) as ask:
        _, url, _, body = shlex.split(asking)
        status, reply = ask(json.loads(body), url.removeprefix("localhost:8000"))
        assert (status, list(reply["predictions"][0])) == (200, ["tickets"])
        answers = ask({"inputs": ["eat in oslo great", "fly in rome awful"]})[1]["predictions"]
        assert [answer["tickets"]["label"] for answer in answers] == ["billing", "support"]
        model = ask(path="/model")[1]
        assert model["checksum"] == checksum_of(work / "bundle")
        assert f'\nversion = "{model["version"]}"' in (ROOT / "pyproject.toml").read_text()
        pages = ask.send("/").text + ask.send("/docs").text
        for part in (ROOT / "palm" / "serving" / "page").glob("*.*s"):
            assert part.read_text("utf-8") in pages
