"""One side in a process of its own, which sleeps until it is told to train a round."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.training.cases import CASES

# palm sets these for itself, so the peer gets them too.
_KEEP_FREED_MEMORY = {f"MALLOC_{name}_THRESHOLD_": str(1 << 30) for name in ("MMAP", "TRIM")}
_PEERS = ("padded", "grouped", "autocast")


class Round(NamedTuple):
    tokens: float
    seconds: float
    peak_megabytes: float
    product_seconds: float | None


class Worker:
    def __init__(self, case: str, side: str, data: Path, scratch: Path) -> None:
        self.side = side
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, case, side, str(data), str(scratch)],
            env={**os.environ, **(_KEEP_FREED_MEMORY if side in _PEERS else {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def train(self, steps: int, *, products: bool = False) -> Round:
        print(json.dumps([steps, products]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline() if self.process.stdout else ""
        if not answer:
            raise SystemExit(f"The {self.side} side stopped; its message is above.")
        return Round(*json.loads(answer))

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def _make_side(case: str, side: str, data: str, scratch: str) -> Any:
    # Imported late, so that neither framework is in the other's memory.
    if side in _PEERS:
        from benchmarks.training.torch_side import TorchSide

        return TorchSide(CASES[case], Path(scratch), side)
    from benchmarks.training.palm_side import PalmSide

    return PalmSide(CASES[case], Path(data), Path(scratch), side)


def _serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    side = _make_side(*sys.argv[1:])
    for line in sys.stdin:
        steps, products = json.loads(line)
        started = time.perf_counter()
        tokens = side.train(steps)
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        answer = Round(tokens, seconds, megabytes, side.time_products() if products else None)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
