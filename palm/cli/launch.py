"""Running a `palm` command as several workers on this machine."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

from palm.cli.terminal import complain, say
from palm.config.machine import worker_count
from palm.errors import PalmError
from palm.training.parallel.channel import INTERFACE_VARIABLES, WorkerLostError, reserved_port

MAX_WORKERS = 64
_SECONDS_FOR_LEADER = 20
"""How long the leader may outlive a failed worker, to finish a checkpoint and say what it saw."""
_PR_SET_PDEATHSIG = 1

Worker = subprocess.Popen[bytes]


def run_workers(count: int, arguments: Sequence[str]) -> int:
    """Run `palm <arguments>` as `count` workers on loopback, and give their exit status.

    The leader has the terminal. What another worker says is shown only if it ended the run.
    """
    if not 1 <= count <= MAX_WORKERS:
        raise PalmError(f"--workers is {count}. Give a number from 1 to {MAX_WORKERS}.")
    if worker_count() > 1:
        raise PalmError("A launcher has already started several workers. Leave out --workers.")
    if sys.platform != "linux":
        raise PalmError(
            "--workers needs Linux: Paddle for macOS and Windows has no gloo to add up the "
            "gradients. Leave it out; one process uses every core."
        )
    workers: list[Worker] = []
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        received.append(number)
        for worker in workers:
            worker.send_signal(number)

    with ExitStack() as stack:
        logs = [None, *(stack.enter_context(TemporaryFile()) for _ in range(1, count))]
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, forward))
        stack.callback(_kill, workers)
        # The leader takes it only once it has imported Paddle.
        port = stack.enter_context(reserved_port())
        for rank, log in enumerate(logs):
            if not received:
                workers.append(_start(arguments, _environment(rank, count, port), log))
        statuses = _wait(workers)
        if received and statuses[:1] not in ([0], [2]):
            return 128 + received[0]
        return _explain(statuses, logs)


def _environment(rank: int, count: int, port: int) -> dict[str, str]:
    """What `paddle.distributed.launch` would tell this worker, but for its card.

    Paddle exits as it is imported if it lacks the selected card, so the worker selects its own.
    """
    return {
        "GLOG_minloglevel": "1",
        **{name: value for name, value in os.environ.items() if "FLAGS_selected_" not in name},
        "PADDLE_MASTER": f"127.0.0.1:{port}",
        "PADDLE_CURRENT_ENDPOINT": f"127.0.0.1:{port}",
        "PADDLE_TRAINERS_NUM": str(count),
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_LOCAL_SIZE": str(count),
        "PADDLE_LOCAL_RANK": str(rank),
        **dict.fromkeys(INTERFACE_VARIABLES, "lo"),
    }


def _start(arguments: Sequence[str], environment: dict[str, str], log: IO[bytes] | None) -> Worker:
    return subprocess.Popen(
        [sys.executable, "-m", "palm", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log and subprocess.DEVNULL,
        stderr=log,
        # Out of the terminal's reach: a Ctrl-C that came twice would not wait for the checkpoint.
        start_new_session=True,
        preexec_fn=_dying_with_parent(),
    )


def _dying_with_parent() -> Callable[[], None]:
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:  # It died before the signal was asked for.
            os._exit(WorkerLostError.status)

    return arrange


def _wait(workers: Sequence[Worker]) -> list[int | None]:
    """The workers' statuses once the run is over. Any that is None must be killed."""
    deadline = float("inf")
    while True:
        statuses = [worker.poll() for worker in workers]
        if None not in statuses or time.monotonic() > deadline:
            return statuses
        # Unless it lost another worker, whose account is yet to come, the leader has said it all.
        if statuses[0] not in (None, 0, WorkerLostError.status):
            return statuses
        if any(statuses) or statuses[0] == 0:
            deadline = min(deadline, time.monotonic() + _SECONDS_FOR_LEADER)
        time.sleep(0.05)


def _explain(statuses: Sequence[int | None], logs: Sequence[IO[bytes] | None]) -> int:
    """The status of the worker that ended the run, with its account if that has not been seen."""
    for rank, (status, log) in enumerate(zip(statuses, logs, strict=True)):
        if status is None or status in (0, WorkerLostError.status):
            continue
        if log:
            log.seek(0)
            if account := log.read().decode(errors="replace").strip():
                say(f"Worker {rank} said:\n{account}")
        if status < 0:
            hint = " The system does that when memory runs out." * (-status == signal.SIGKILL)
            complain(f"Worker {rank} was ended by {signal.Signals(-status).name}.{hint}")
        return status if status > 0 else WorkerLostError.status
    return 0 if statuses[0] == 0 else WorkerLostError.status


def _kill(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.wait()
