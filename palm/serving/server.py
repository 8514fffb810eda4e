"""Listening on a port, and stopping in good order."""

import logging
import signal
import socket
import threading

import uvicorn

from palm.errors import PalmError
from palm.inference.predictor import Predictor
from palm.serving.app import make_app
from palm.serving.limits import Limits

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75


def claim_port(host: str, port: int) -> socket.socket:
    """A bound socket that does not listen yet. Port 0 takes any free one."""
    claimed = None
    try:
        # With its protocol named, asyncio turns off the delay that would add 40 ms to a reply.
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, kind, protocol, _, address = found[0]
        claimed = socket.socket(family, kind, protocol)
        # On Windows, which alone has the first, the second lets two servers take one port.
        option = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
        claimed.setsockopt(socket.SOL_SOCKET, option, 1)
        claimed.bind(address)
    except (OSError, UnicodeError) as error:
        if claimed:
            claimed.close()
        raise _unavailable(host, port, error) from error
    return claimed


class Server:
    def __init__(self, predictor: Predictor, claimed: socket.socket, limits: Limits) -> None:
        self._socket = claimed
        host, port = claimed.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        try:
            claimed.listen()
        except OSError as error:
            raise _unavailable(host, port, error) from error
        config = uvicorn.Config(
            make_app(predictor, limits),
            log_config=None,
            log_level="error",
            access_log=False,
            # Longer than the minute for which proxies reuse a connection.
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=limits.stop_seconds,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop`, SIGTERM or SIGINT, and then answer what was accepted, in time."""
        # uvicorn raises the signal again once it has stopped; these make that a clean exit.
        main = threading.current_thread() is threading.main_thread()
        signals = [signal.SIGTERM, signal.SIGINT] if main else []
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in signals}
        try:
            log.info("Serving on %s, with documentation at %s/docs", self.url, self.url)
            self._server.run([self._socket])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def stop(self) -> None:
        self._server.should_exit = True


def _unavailable(host: str, port: int, error: Exception) -> PalmError:
    why = getattr(error, "strerror", None) or error
    return PalmError(f"Cannot listen on {host}:{port}: {why}. Choose another --host or --port.")
