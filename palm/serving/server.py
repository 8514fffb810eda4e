"""Listening on a port, taking on a new model, and stopping in good order."""

import logging
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import uvicorn

from palm.errors import PalmError
from palm.inference.predictor import Predictor
from palm.serving.app import make_app
from palm.serving.hangups import Hangups
from palm.serving.options import Key, Limits
from palm.serving.reloading import Sweeper, check_answers
from palm.serving.service import Service

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75
_TICK_SECONDS = 0.1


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
    def __init__(
        self, predictor: Predictor, claimed: socket.socket, limits: Limits, key: Key | None = None
    ) -> None:
        self._socket = claimed
        host, port = claimed.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        try:
            claimed.listen()
        except OSError as error:
            raise _unavailable(host, port, error) from error
        app = make_app(predictor, limits, key)
        self._service: Service = app.state.service
        self._sweeper = Sweeper()
        config = uvicorn.Config(
            app,
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            # Longer than the minute for which proxies reuse a connection.
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=limits.stop_seconds,
        )
        self._server = uvicorn.Server(config)

    def run(
        self, hangups: Hangups | None = None, load: Callable[[], Predictor] | None = None
    ) -> None:
        """Serve until `stop`, SIGTERM or SIGINT, and then answer what was accepted, in time.

        HTTP has a thread of its own, and this one is left to `load` a model at each hangup. Paddle
        is best first imported in the main thread, which alone can take SIGTERM back from it.
        """
        main = threading.current_thread() is threading.main_thread()
        signals = [signal.SIGTERM, signal.SIGINT] if main else []
        before = {number: signal.signal(number, self._server.handle_exit) for number in signals}
        try:
            log.info("Serving on %s, where a browser can try the model.", self.url)
            with ThreadPoolExecutor(1, "palm-http") as thread:
                serving = thread.submit(self._server.run, [self._socket])
                try:
                    while wait([serving], _TICK_SECONDS).not_done:
                        self._sweeper.sweep_if_due()
                        if hangups and load and hangups.take() and not self._server.should_exit:
                            self.reload(load)
                finally:
                    self.stop()
            serving.result()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def reload(self, load: Callable[[], Predictor]) -> None:
        """Swap in the model that `load` gives, if it loads and answers."""
        # Or reloads in quick succession would each add a model to the peak.
        self._sweeper.sweep()
        service, old = self._service, self._service.current
        try:
            new = load()
            check_answers(new, old.predictor)
            service.serve(new)
        # A plug-in's file is a program, and may end in any way.
        except (Exception, SystemExit) as error:
            service.metrics.refused.inc()
            why = error if isinstance(error, PalmError) else repr(error)
            log.error("The new model is refused, and %s stays. %s", old.info.checksum, str(why))
            self._sweeper.expect()
            return
        self._sweeper.expect(old.predictor)
        service.metrics.swapped.inc()
        now = service.current.info
        if gone := [head for head in old.info.heads if head not in now.heads]:
            log.warning("The new model lacks the heads %s.", ", ".join(gone))
        log.info("Serving the model %s in place of %s.", now.checksum, old.info.checksum)

    def stop(self) -> None:
        self._server.should_exit = True


def _unavailable(host: str, port: int, error: Exception) -> PalmError:
    why = getattr(error, "strerror", None) or error
    return PalmError(f"Cannot listen on {host}:{port}: {why}. Choose another --host or --port.")
