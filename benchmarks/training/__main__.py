"""Run the sides of each case in turns, and print the tables."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.training.cases import CASES, IN_BFLOAT16
from benchmarks.training.report import report
from benchmarks.training.worker import Round, Worker
from palm.kernels import bfloat16


def measure(name: str, data: Path) -> dict[str, list[Round]]:
    case = CASES[name]
    sides = [side for side in case.sides if not (side in IN_BFLOAT16 and bfloat16.obstacle())]
    if len(sides) < len(case.sides):
        print(f"{name}: no rounds in bfloat16, as {bfloat16.obstacle()}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        workers = []
        for side in sides:  # palm is first: it writes the rows that the peer reads.
            workers.append(stack.enter_context(closing(Worker(name, side, data, Path(scratch)))))
            workers[-1].train(case.warm_up)
        rounds: dict[str, list[Round]] = {side: [] for side in sides}
        for number in range(case.rounds):
            print(f"{name}: round {number + 1} of {case.rounds}", file=sys.stderr)
            for worker in reversed(workers) if number % 2 else workers:
                is_palm = worker.side in ("palm", "bf16")
                rounds[worker.side].append(worker.train(case.steps, products=is_palm))
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="only this; may be repeated")
    parser.add_argument("--data", default=os.environ.get("PALM_DATA"), help="default: PALM_DATA")
    arguments = parser.parse_args()
    names = arguments.case or list(CASES)
    for file in {CASES[name].file for name in names}:
        if not arguments.data or not Path(arguments.data, file).is_file():
            parser.error(f"set PALM_DATA or --data to the folder that holds {file}")
    print(report({name: measure(name, Path(arguments.data).resolve()) for name in names}))


main()
