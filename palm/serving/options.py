"""What a server is started with: its limits, and the key that clients must send."""

import hashlib
import hmac
import os
import re
from dataclasses import dataclass

from palm.errors import PalmError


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


class Key:
    def __init__(self, secret: str) -> None:
        self._digest = hashlib.sha256(secret.encode()).digest()

    @classmethod
    def from_environment(cls) -> "Key | None":
        if (secret := os.environ.get("PALM_API_KEY")) is None:
            return None
        # An empty one is likelier a secret that failed to arrive than a wish for an open server.
        if not (secret := secret.strip()):
            raise PalmError("PALM_API_KEY is empty. Give it a key, or unset it to ask for none.")
        if not re.fullmatch("[!-~]+", secret):
            raise PalmError(
                "PALM_API_KEY has a character that a bearer token cannot hold. Use ASCII letters, "
                "digits and punctuation, with no spaces."
            )
        return cls(secret)

    def accepts(self, authorization: bytes) -> bool:
        scheme, _, token = authorization.partition(b" ")
        # Digests are compared, so that the time taken does not tell the key's length either.
        right = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._digest)
        return right and scheme.lower() == b"bearer"
