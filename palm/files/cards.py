"""A folder's README.md. People edit it, so no manifest holds it to a checksum: it has its own."""

import hashlib
from pathlib import Path

CARD = "README.md"
_MARK = "<!-- Written by palm: "


def write_card(folder: Path, text: str) -> None:
    """Into a draft whose checksums are written already."""
    body = text.encode("utf-8", "backslashreplace")
    (folder / CARD).write_bytes(body + _stamp(body))


def is_card(path: Path) -> bool:
    """Whether palm wrote it, even if someone has edited it since."""
    plain = path.name == CARD and path.is_file() and not path.is_symlink()
    return plain and _MARK.encode() in path.read_bytes()


def is_unedited(path: Path) -> bool:
    content, size = path.read_bytes(), len(_stamp(b""))
    return content[-size:] == _stamp(content[:-size])


def _stamp(body: bytes) -> bytes:
    return f"\n{_MARK}{hashlib.sha256(body).hexdigest()[:16]} -->\n".encode()
