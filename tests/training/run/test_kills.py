import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has imported Paddle")
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one():
    command = [sys.executable, "-m", "benchmarks.kills", "--kills", "5", "--steps", "24"]
    root = Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert set(report["same"].values()) == {True}
    assert sum(report["kills"].values()) == 5
    assert "damaged" not in done.stderr
