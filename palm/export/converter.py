"""paddle2onnx, in its own process: it prints from C++, and aborts on what it cannot convert."""

import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from palm.errors import PalmError

_SCRIPT = """
import sys, paddle2onnx
for prefix in sys.argv[2:]:
    # The default optimize_tool would run pip.
    paddle2onnx.export(
        prefix + ".json", prefix + ".pdiparams", prefix + ".onnx", opset_version=int(sys.argv[1]),
        auto_upgrade_opset=False, optimize_tool=None, external_file=prefix + ".data",
    )
"""
_LABELS = re.compile(r"\x1b\[[0-9;]*m|\[(ERROR|WARN|INFO|Paddle2ONNX)\]")
_OPERATION = re.compile(r'"#":"1\.(\w+)"')
_STACK = re.compile(r"-+\s*C\+\+ Traceback")


def convert(programs: Mapping[str, Path], opset: int) -> None:
    """Write `<prefix>.onnx` for each saved program. The keys name the programs in errors."""
    prefixes = list(programs.values())
    finished = subprocess.run(
        [sys.executable, "-c", _SCRIPT, str(opset), *map(str, prefixes)],
        cwd=prefixes[0].parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    for what, prefix in programs.items():
        file = prefix.with_suffix(".onnx")
        if not file.is_file() or not file.stat().st_size:
            printed = _LABELS.sub("", finished.stdout.decode(errors="replace"))
            said = _STACK.split(printed)[0].strip().splitlines() or ["nothing"]
            # It does not say which operation it lacks.
            used = _OPERATION.findall(prefix.with_suffix(".json").read_text(encoding="utf-8"))
            raise PalmError(
                f"{what} cannot be converted to ONNX. paddle2onnx says: {said[-1].strip()} "
                f"The operations are: {', '.join(sorted(set(used)))}. Do without the unusual "
                "ones, or export with --format paddle."
            )
