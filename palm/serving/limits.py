"""What the server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 1_000_000
    body_seconds: float = 30
    """For a body to arrive, so that a stalled client is not waited on for ever."""
    stop_seconds: int = 20
    """For accepted requests to be answered and read, once the server is told to stop."""
    rows: int = 256
    windows: int = 2048
    """Of one request, as a single long row may take thousands."""
    queue: int = 256
    """Requests that are accepted and not yet answered."""
