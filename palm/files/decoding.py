"""Bytes to text, for data files and jobs alike: UTF-8, or else what chardet finds."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from palm.errors import PalmError

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(
    blocks: Iterable[bytes],
    name: str,
    *,
    encoding: str | None = None,
    key: str | None = None,
    on_guess: Callable[[str, int], None],
) -> Iterator[str]:
    """The text of a file's blocks, without a byte-order mark.

    `key` is the option that sets `encoding`, if the user has one. `on_guess` is given the code
    page that was inferred and the first line for which it matters.
    """
    fix = f"Save it as UTF-8, or name its encoding with `{key}`." if key else "Save it as UTF-8."
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise PalmError(
            f"`{key}` is {encoding!r}, which is no text encoding. "
            "Usual ones are utf-8, utf-16, gb18030 and cp1252."
        ) from None
    blocks = iter(blocks)
    first = next(blocks, b"")
    if first.startswith(_MARKS):
        encoding = None
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    line, started = 1, False
    for block in chain([first], blocks, [b""]):
        # ASCII reads the same in every code page, so the choice waits for the first other byte.
        if decoder is None and (not block.isascii() or (not started and b"\0" in block)):
            for _ in range(3):  # The rest of a character.
                block += next(blocks, b"") if block[-1] > 127 else b""
            encoding = _detect(block, name, fix)
            if not encoding.startswith("utf"):
                high = len(block) - len(block.lstrip(bytes(range(128))))
                on_guess(encoding, line + block.count(b"\n", 0, high))
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block, not block) if decoder else block.decode("ascii")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise PalmError(
                f"{name}, line {line}: these bytes are not {encoding}. The file is damaged, mixes "
                f"encodings or is in another one. {fix}"
            ) from None
        if text:
            line += text.count("\n")
            yield text if started else text.lstrip("\ufeff")
            started = True


def _detect(block: bytes, name: str, fix: str) -> str:
    # chardet takes UTF-8 with one bad byte for a code page, which would garble every sound row.
    sound, whole = (codecs.utf_8_decode(block, how)[0] for how in ("ignore", "surrogateescape"))
    beyond_ascii, broken = (
        len(sound) - len(sound.encode("ascii", "ignore")),
        len(whole) - len(sound),
    )
    is_utf8 = block.isascii() or beyond_ascii >= max(1, 2 * broken)
    if is_utf8 and b"\0" not in block:
        return "utf-8"
    import chardet

    found = chardet.detect(
        block.replace(b"\x02", b" "),  # It joins the words of PALM's tagging files.
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(block),
        prefer_superset=True,
        compat_names=False,
    )
    encoding, kind = found["encoding"], found["mime_type"]
    if encoding is None and not (is_utf8 and kind == "application/octet-stream"):
        raise PalmError(
            f"{name} is not a text file ({kind}). Unpack an archive, or save a spreadsheet (.xlsx) "
            f'as "CSV UTF-8". Is it text? {fix}'
        )
    return encoding if encoding and (encoding.startswith("utf") or not is_utf8) else "utf-8"
