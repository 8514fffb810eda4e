import os
import subprocess
import sys

import pytest

import palm
from palm.cli.terminal import print_answer, print_json
from tests import tiny


def run(stdout, *arguments):
    command = [sys.executable, "-m", "palm", *map(str, arguments)]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


def test_a_failed_write_is_a_message_and_a_closed_pipe_is_none(tmp_path):
    rows = tiny.write_files(tmp_path) / "dev.jsonl"
    with rows.open() as unwritable:
        status, said = run(unwritable, "init", rows)
    assert status == 1
    assert said.splitlines()[-1].startswith("error: Cannot write to stdout")
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert run(pipe, "--help") == (1, "")


def test_json_is_strict(capsys):
    print_json({"perplexity": float("inf"), "rows": 2})
    with pytest.raises(palm.PalmError, match="stars has a number that is not finite"):
        print_answer({"stars": {"value": float("nan")}})
    assert capsys.readouterr().out == '{"perplexity": null, "rows": 2}\n'
