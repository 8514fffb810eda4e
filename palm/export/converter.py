"""paddle2onnx, in its own process: it prints from C++, and aborts on what it cannot convert."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from palm.errors import PalmError

_SCRIPT = """
import sys, paddle2onnx
prefix = sys.argv[2]
# The default optimize_tool would run pip.
paddle2onnx.export(
    prefix + ".json", prefix + ".pdiparams", prefix + ".onnx", opset_version=int(sys.argv[1]),
    auto_upgrade_opset=False, optimize_tool=None, external_file=prefix + ".data",
)
"""
_LABELS = re.compile(r"\x1b\[[0-9;]*m|\[(ERROR|WARN|INFO|Paddle2ONNX)\]")
_OPERATION = re.compile(r'"#":"1\.(\w+)"')
_STACK = re.compile(r"-+\s*C\+\+ Traceback")


def convert(what: str, prefix: Path, opset: int, lacking: str) -> Path:
    """The ONNX file of a saved program, which palm cannot translate for the operation `lacking`."""
    if find_spec("paddle2onnx") is None:
        raise PalmError(
            f"{what} uses Paddle's {lacking!r} in a way that only paddle2onnx converts to ONNX. "
            "Do without it, use the format paddle, or, on Linux or macOS under Python 3.10 to "
            "3.12, run: pip install paddle2onnx packaging"
        )
    finished = subprocess.run(
        [sys.executable, "-c", _SCRIPT, str(opset), str(prefix)],
        cwd=prefix.parent,
        env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    file = prefix.with_suffix(".onnx")
    if not file.is_file() or not file.stat().st_size:
        printed = _LABELS.sub("", finished.stdout.decode(errors="replace"))
        said = _STACK.split(printed)[0].strip().splitlines() or ["nothing"]
        # It does not say which operation it lacks.
        used = _OPERATION.findall(prefix.with_suffix(".json").read_text(encoding="utf-8"))
        raise PalmError(
            f"{what} cannot be converted to ONNX. paddle2onnx says: {said[-1].strip()} "
            f"The operations are: {', '.join(sorted(set(used)))}. Do without the unusual "
            "ones, or use the format paddle."
        )
    return file
