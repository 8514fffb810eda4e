"""ONNX Runtime reports home unless a variable forbids it before its first import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

OPEN_A_GRAPH = "from palm.inference.engines.onnx_runtime import OnnxEngine; OnnxEngine('graph')"
STAND_IN = "import os; print(os.environ.get('ORT_DISABLE_TELEMETRY')); raise SystemExit"


@pytest.mark.parametrize(
    ("code", "users", "seen"),
    [
        (OPEN_A_GRAPH, {}, "1"),
        (OPEN_A_GRAPH, {"ORT_DISABLE_TELEMETRY": "0"}, "0"),
        ("import benchmarks.inference, onnxruntime", {}, "1"),
    ],
)
def test_it_is_off_unless_the_user_chose(tmp_path, code, users, seen):
    (tmp_path / "onnxruntime.py").write_text(STAND_IN)
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[2]), **users}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == seen, done.stderr
