"""Bytes to text, for data files and jobs alike: UTF-8, or else what chardet finds."""

import codecs
import io
from collections.abc import Callable, Iterator
from typing import IO

from palm.errors import PalmError

CHUNK = 1 << 16

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# No text decodes to a lone surrogate, so one can mark the place, and so the line, of a bad byte.
_BAD_BYTE = "\udcff"
codecs.register_error("palm.mark", lambda error: (_BAD_BYTE, getattr(error, "end")))  # noqa: B009


def decode(
    file: IO[bytes],
    sample: bytes,
    name: str,
    *,
    encoding: str | None = None,
    key: str | None = None,
    on_guess: Callable[[str], None],
) -> Iterator[str]:
    """A file's text in chunks, with no byte-order mark and "\\n" for each line end.

    Args:
        sample: The bytes by which to judge the encoding.
        key: The option that sets `encoding`, if the user has one.
        on_guess: Is told of a code page that was inferred.
    """
    fix = f"Save it as UTF-8, or name its encoding with `{key}`." if key else "Save it as UTF-8."
    if encoding is None or sample.startswith(_BYTE_ORDER_MARKS):
        encoding = _detect(sample, name, fix)
        if not encoding.startswith("utf"):
            on_guess(encoding)
    # A lone carriage return is part of a text, unless it is how the file ends its lines.
    newline = None if sample.count(b"\r") > 2 * sample.count(b"\n") else "\n"
    try:
        text = io.TextIOWrapper(file, encoding, "palm.mark", newline)  # type: ignore[type-var]
    except (LookupError, ValueError):
        raise PalmError(
            f"`{key}` is {encoding!r}, which is no text encoding. "
            "Usual ones are utf-8, utf-16, gb18030 and cp1252."
        ) from None
    line = 1
    try:
        while chunk := text.read(CHUNK) + text.readline(CHUNK):
            if _BAD_BYTE in chunk:
                line += chunk.count("\n", 0, chunk.index(_BAD_BYTE))
                raise UnicodeError
            chunk = chunk.replace("\r\r\n", "\n").replace("\r\n", "\n")
            yield chunk.lstrip("\ufeff") if line == 1 else chunk
            line += chunk.count("\n")
    except UnicodeError:
        raise PalmError(
            f"{name}, line {line}: these bytes are not {encoding}. The file is damaged, mixes "
            f"encodings or is in another one. {fix}"
        ) from None


def _detect(sample: bytes, name: str, fix: str) -> str:
    # chardet takes UTF-8 with one bad byte for a code page, which would garble every sound row.
    text = codecs.utf_8_decode(sample, "palm.mark")[0]
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    is_utf8 = sample.isascii() or beyond_ascii >= max(1, 3 * text.count(_BAD_BYTE))
    if is_utf8 and b"\0" not in sample:
        return "utf-8"
    import chardet

    found = chardet.detect(
        sample.replace(b"\x02", b" "),  # It joins the words of PALM's tagging files.
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample),
        prefer_superset=True,
        compat_names=False,
    )
    if found["encoding"] is None and not (is_utf8 and "octet" in str(found["mime_type"])):
        raise PalmError(
            f"{name} is not a text file ({found['mime_type']}). Unpack an archive, or save a "
            f'spreadsheet (.xlsx) as "CSV UTF-8". Is it text? {fix}'
        )
    return found["encoding"] or "utf-8"
