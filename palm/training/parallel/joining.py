"""Meeting the other workers that a launcher has started, as its environment describes them."""

import io
import os
import secrets
import socket
import time
from contextlib import nullcontext, redirect_stderr, suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from palm import runtime
from palm.config.machine import usable_cores, worker_count
from palm.errors import PalmError
from palm.runtime import paddle
from palm.runtime.devices import collective_backend, take_own_card
from palm.training.parallel.channel import (
    INTERFACE_VARIABLES,
    TOKEN_BYTES,
    Channel,
    WorkerLostError,
    free_port,
)

_SECONDS_TO_MEET = 900


def join_workers(device: str | None = None) -> Channel | None:
    """The channel to the other workers, or None for a process that trains alone.

    Args:
        device: A job's `trainer.device`, if it has not been set yet.
    """
    count = worker_count()
    if count == 1:
        return None
    if device is not None:
        take_own_card(device)
    if runtime.on_cpu() and not hasattr(paddle.base.core, "ProcessGroupGloo"):
        raise PalmError(
            "Several workers on CPUs need gloo, which this build of Paddle lacks, as those for "
            "macOS and Windows do. Train in one process, which uses every core."
        )
    return _join(int(os.environ["PADDLE_TRAINER_ID"]), count)


@cache
def _join(rank: int, count: int) -> Channel:
    if not os.environ.get("PALM_THREADS"):
        neighbours = int(os.environ.get("PADDLE_LOCAL_SIZE", "1"))
        runtime.set_threads(max(usable_cores() // neighbours, 1))
    master = os.environ.get("PADDLE_MASTER") or os.environ["PADDLE_TRAINER_ENDPOINTS"]
    name, _, port = master.partition(",")[0].rpartition(":")
    try:
        host = socket.gethostbyname(name)
        local = ip_address(host).is_loopback
        if not paddle.distributed.is_initialized():
            _start_engine(_loopback_store(host, int(port), rank) if local else None)
        return _open_channel(host, host if local else "", rank, count)
    except (OSError, RuntimeError, ValueError) as error:
        why = str(error).strip().partition("\n")[0]
        raise WorkerLostError(f"the other workers at {name}:{port} ({why})") from error


def _start_engine(store: Any) -> None:
    os.environ["PADDLE_DISTRI_BACKEND"] = collective_backend()
    for variable in INTERFACE_VARIABLES if store else ():
        os.environ.setdefault(variable, "lo")
    ours = patch.object(paddle.base.core, "create_or_get_global_tcp_store", lambda: store)
    # Paddle lists its flags on stderr.
    with ours if store else nullcontext(), redirect_stderr(io.StringIO()):
        paddle.distributed.init_parallel_env()


def _loopback_store(host: str, port: int, rank: int) -> Any:
    """Paddle's meeting place for workers, but out of the reach of other machines.

    Its server listens on every interface and has no option for less. So it is started on a spare
    port, and its socket is at once replaced by one on loopback.
    """
    make = paddle.base.core.TCPStore
    if rank:
        _wait_for_server(host, port)
        return make(host, port, False, 0, _SECONDS_TO_MEET)
    # Only the plain server looks its socket up anew at each turn.
    with suppress(ValueError):
        paddle.set_flags({"FLAGS_tcp_store_using_libuv": False})
    with socket.create_server((host, port)) as server:
        spare = free_port()
        store = make(host, spare, True, 0, _SECONDS_TO_MEET)
        store.add("palm/connected", 1)
        os.dup2(server.fileno(), _listener_on(spare), inheritable=False)
        store.add("palm/replaced", 1)
    return store


def _wait_for_server(host: str, port: int) -> None:
    """Paddle would wait too, but sleeps for seconds between its tries."""
    deadline = time.monotonic() + _SECONDS_TO_MEET
    while time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection((host, port)):
            return
        time.sleep(0.05)
    raise TimeoutError("the leader did not start")


def _listener_on(port: int) -> int:
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as s:
            if s.getsockname() == ("0.0.0.0", port):
                return descriptor
    raise RuntimeError("Paddle's server was not found")


def _open_channel(host: str, interface: str, rank: int, count: int) -> Channel:
    """The leader picks a port and a token, and Paddle takes them to the others."""
    if rank:
        port, *token = _broadcast([0] * (1 + TOKEN_BYTES))
        return Channel.connect((host, port), bytes(token), rank, count)
    with socket.create_server((interface, 0), backlog=count) as server:
        _, *token = _broadcast([server.getsockname()[1], *secrets.token_bytes(TOKEN_BYTES)])
        return Channel.accept(server, bytes(token), count)


def _broadcast(numbers: list[int]) -> list[int]:
    tensor = paddle.to_tensor(np.array(numbers, np.int64))
    paddle.distributed.broadcast(tensor, src=0)
    return list(tensor.tolist())
