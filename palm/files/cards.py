"""A folder's README.md. People edit it, so no manifest holds it to a checksum: it has its own."""

import hashlib
from pathlib import Path

CARD = "README.md"


def write_card(folder: Path, text: str) -> None:
    """Into a draft that is already sealed."""
    body = text.encode("utf-8", "backslashreplace")
    (folder / CARD).write_bytes(body + _stamp(body))


def is_unedited_card(path: Path) -> bool:
    if path.name != CARD or path.is_symlink() or not path.is_file():
        return False
    content, size = path.read_bytes(), len(_stamp(b""))
    return content[-size:] == _stamp(content[:-size])


def _stamp(body: bytes) -> bytes:
    return f"\n<!-- Written by palm: {hashlib.sha256(body).hexdigest()[:16]} -->\n".encode()
