"""`palm serve` under load, from clients that each send one sentence and wait for its answer."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path


@contextmanager
def serving(bundle: Path) -> Iterator[int]:
    """Gives the port."""
    command = [sys.executable, "-m", "palm", "serve", str(bundle), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = server.stderr.readline() if server.stderr else ""
            if not (port := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
                raise SystemExit(f"The server did not start: {said}")
            yield int(port[1])
        finally:
            server.terminate()


async def latencies(port: int, texts: Sequence[str], clients: int, seconds: float) -> list[float]:
    """Bare sockets, as the clients share the server's cores."""
    bodies = cycle(json.dumps({"inputs": [text]}).encode() for text in texts)
    end, taken = time.perf_counter() + seconds, []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            body = next(bodies)
            head = f"POST /predict HTTP/1.1\r\nHost: palm\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", reply)
            if not reply.startswith(b"HTTP/1.1 200") or not length:
                raise RuntimeError(f"The server answered {reply!r}")
            await reader.readexactly(int(length[1]))
            taken.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return taken
