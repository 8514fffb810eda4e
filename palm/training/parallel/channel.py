"""Small messages between workers, and their waiting for each other. No Paddle.

Paddle's collectives cannot do the waiting: gloo gives up after 30 seconds, which a checkpoint or
an evaluation can take, and NCCL waits on for a worker that has died. A socket waits exactly as long
as the other end lives.
"""

import hmac
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from palm.errors import PalmError

TOKEN_BYTES = 16
INTERFACE_VARIABLES = tuple(f"{name}_SOCKET_IFNAME" for name in ("GLOO", "NCCL", "BKCL", "HCCL"))
"""Each names the network interface on which a library of collectives listens."""
_SECONDS_TO_CONNECT = 30
# A machine that vanishes closes nothing, so the system must ask after it.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 25_000,
}


class WorkerLostError(PalmError):
    """Another worker has died or cannot be reached."""

    status = 3

    def __init__(self, who: str = "another worker") -> None:
        super().__init__(
            f"Lost contact with {who}. Once the cause is mended, continue with --resume."
        )


class Channel:
    """The leader's links to the others, by rank, or another worker's one link to the leader."""

    def __init__(self, links: Sequence[socket.socket], rank: int, count: int) -> None:
        self.rank, self.count = rank, count
        self._links = [_prepare(link) for link in links]

    @classmethod
    def accept(cls, server: socket.socket, token: bytes, count: int) -> "Channel":
        """The leader's end, once every other worker has shown the token."""
        links: dict[int, socket.socket] = {}
        server.settimeout(_SECONDS_TO_CONNECT)
        while len(links) < count - 1:
            link, _ = server.accept()
            link.settimeout(_SECONDS_TO_CONNECT / 10)
            greeting = b""
            with suppress(OSError):
                greeting = link.recv(TOKEN_BYTES + 4)
            if hmac.compare_digest(greeting[:TOKEN_BYTES], token):
                links[int.from_bytes(greeting[TOKEN_BYTES:], "little")] = link
            else:
                link.close()
        return cls([links[rank] for rank in sorted(links)], 0, count)

    @classmethod
    def connect(cls, address: tuple[str, int], token: bytes, rank: int, count: int) -> "Channel":
        link = socket.create_connection(address, _SECONDS_TO_CONNECT)
        link.sendall(token + rank.to_bytes(4, "little"))
        return cls([link], rank, count)

    def exchange(self, message: bytes) -> list[bytes]:
        """Every worker's message, by rank."""
        # First a roll call: a long message left unread for a while would pass for a dead link.
        self._exchange(b"")
        return self._exchange(message)

    def close(self) -> None:
        for link in self._links:
            link.close()

    def _exchange(self, message: bytes) -> list[bytes]:
        peer = 0
        try:
            if self.rank:
                self._links[0].send_bytes(message)
                return [self._links[0].recv_bytes() for _ in range(self.count)]
            messages = [message]
            for peer in range(1, self.count):
                messages.append(self._links[peer - 1].recv_bytes())
            for peer in range(1, self.count):
                for one in messages:
                    self._links[peer - 1].send_bytes(one)
            return messages
        except (OSError, EOFError):
            # The rest learn of it at once, even if this process lives on.
            self.close()
            raise WorkerLostError(f"worker {peer}") from None


def _prepare(link: socket.socket) -> Connection:
    link.settimeout(None)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return Connection(link.detach())


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port on loopback that Linux gives to no one else, but on which a server may listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield int(holder.getsockname()[1])


def free_port() -> int:
    with reserved_port() as port:
        return port
