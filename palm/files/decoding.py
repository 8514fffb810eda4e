"""Bytes to text, for data files and jobs alike.

Unicode is recognised for certain. A code page can only be inferred, so the caller is told of the
choice, and where the evidence is thin the user is shown the readings and asked to choose.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from palm.errors import PalmError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"\x84\x31\x95\x33", "gb18030"),
)
_SIGNATURES = {
    rb"PK\x03\x04": "a spreadsheet (.xlsx, .ods), a document or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    rb"%PDF-": "a PDF",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a compressed archive",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive",
    rb"ARROW1\x00|\xff\xff\xff\xff": "an Arrow file",
    rb"SQLite format 3\x00": "a SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}
_WESTERN_ALPHABETS = ("àâæçèéêëîïôœùûüÿ", "äöüßé", "áéíñóúü", "áàâãçéêíóôõú", "àèéìòù", "åäöæøé")
_WESTERN_LETTERS = frozenset("".join(_WESTERN_ALPHABETS))
_WESTERN_SIGNS = frozenset("\xa0\xad‘’‚“”„–—…•€£¥¢©®™°±×÷§«»¡¿´·ºª²³¼½¾µ")
_CODE_PAGES = (
    *("cp1252", "gb18030", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "cp949", "cp950", "cp874", "mac_roman", "cp850"),
)
_OTHER_SCRIPTS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "cp950", "cp874")
_ENOUGH_FOR_STATISTICS = 200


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
    blocks = iter(blocks)
    first = next(blocks, b"")
    _refuse_binary(first, name)
    if encoding is not None:
        _check_name(encoding, key)
    encoding = _marked(first) or encoding or _wide(first)
    if encoding is None and _is_binary(first):
        raise PalmError(f"{name} is not a text file. Save it as text in UTF-8.")
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    line, started = 1, False
    for block in chain([first], blocks, [b""]):
        # ASCII reads the same in every candidate, so the choice waits for the first other byte.
        if decoder is None and not block.isascii():
            block += next(blocks, b"") if block[-1] > 127 else b""
            encoding = _infer(block, name, line, key)
            if encoding != "utf-8":
                on_guess(encoding, line + block.count(b"\n", 0, _first_high_byte(block)))
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block, not block) if decoder else block.decode("ascii")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise PalmError(
                f"{name}, line {line}: these bytes are not {encoding}. The file is damaged, mixes "
                f"encodings or is in another one. {_fix(key)}"
            ) from None
        if text:
            line += text.count("\n")
            yield text if started else text.lstrip("\ufeff")
            started = True


def _refuse_binary(start: bytes, name: str) -> None:
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start):
            raise PalmError(
                f"{name} is {kind}, not a text file. Unpack it or export it as text "
                '(in a spreadsheet: Save As, "CSV UTF-8").'
            )


def _is_binary(start: bytes) -> bool:
    # \x02 joins the words of PALM's tagging files.
    controls = re.findall(rb"[\x00\x01\x03-\x08\x0e-\x1a]", start[:4096])
    return len(controls) > max(4, len(start[:4096]) // 20)


def _check_name(encoding: str, key: str | None) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise PalmError(
            f"`{key}` is {encoding!r}, which is no text encoding. "
            "Usual ones are utf-8, utf-16, gb18030 and cp1252."
        ) from None


def _marked(start: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)


def _wide(start: bytes) -> str | None:
    """UTF-16 with no mark, known by the zero beside each of its ASCII characters."""
    even, odd = start[0:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) < max(2, len(start[:4096]) // 100) or min(even, odd) * 4 > max(even, odd):
        return None
    encoding = "utf-16-be" if even > odd else "utf-16-le"
    has_line_end = any(end.encode(encoding) in start for end in "\n\r")
    return encoding if has_line_end or max(even, odd) * 4 > len(start[:4096]) else None


def _infer(block: bytes, name: str, line: int, key: str | None) -> str:
    lenient = codecs.getincrementaldecoder("utf-8")("replace").decode(block)
    broken = lenient.count("\ufffd")
    # Mostly sound UTF-8 is UTF-8 with damage, which decoding will then point at.
    if _read(block, "utf-8") is not None or len(_beyond_ascii(lenient)) >= 2 * broken:
        return "utf-8"
    sample = b"\n".join(part for part in block.splitlines() if not part.isascii())[:65536]
    if _is_chinese(sample):
        return "gb18030"
    if _is_western(sample):
        return "cp1252"
    if encoding := _by_statistics(sample):
        return encoding
    at = _first_high_byte(block)
    line += block.count(b"\n", 0, at)
    raise PalmError(
        f"{name}, line {line}: this is not UTF-8, and its encoding is not clear. {_fix(key)} "
        f"It reads as {_readings(sample)}."
    )


def _is_chinese(sample: bytes) -> bool:
    """Whether nearly all is punctuation and the 3,755 everyday characters of GB 2312."""
    text = _beyond_ascii(_read(sample, "gb18030") or "")
    codes = [character.encode("gb18030") for character in text]
    leads = [code[0] for code in codes if len(code) == 2 and code[1] > 0xA0]
    everyday = [lead for lead in leads if 0xB0 <= lead <= 0xD7]
    punctuation = sum(lead in (0xA1, 0xA3) for lead in leads)
    # Korean syllables have the same codes, but only up to 0xC8.
    not_korean = sum(lead > 0xC8 for lead in everyday) * 10 > len(everyday)
    return len(everyday) > 1 and not_korean and len(everyday) + punctuation >= 0.8 * len(codes)


def _is_western(sample: bytes) -> bool:
    """Whether cp1252 gives Latin words with accents and signs where they belong."""
    text = _read(sample, "cp1252")
    if text is None:
        return False
    others = [character for character in _beyond_ascii(text) if character not in _WESTERN_SIGNS]
    letters = set("".join(others).lower())
    misplaced = re.findall(r"[^\W\d_a-zA-Z]{4}|[a-z][À-Þ]|[a-zA-Z][³¼½¾¿¡£¥©®±§][a-z]", text)
    strange = sum(character.lower() not in _WESTERN_LETTERS for character in others)
    if (len(misplaced) + strange) * 50 > len(_beyond_ascii(text)):
        return False
    # Names and loan words mix alphabets; but so does Czech or Hungarian, read as cp1252.
    in_one_alphabet = any(letters <= set(alphabet) for alphabet in _WESTERN_ALPHABETS)
    return in_one_alphabet or sum(letter in "ìøùõûæ" for letter in others) * 10 < len(others)


def _by_statistics(sample: bytes) -> str | None:
    """The code page of a script other than Latin, given enough of it."""
    if sum(byte > 127 for byte in sample) < max(_ENOUGH_FOR_STATISTICS, len(sample) // 4):
        return None
    from charset_normalizer import from_bytes

    whole_lines = sample.rpartition(b"\n")[0] or sample
    best = from_bytes(whole_lines, cp_isolation=[*_OTHER_SCRIPTS, "gb18030"], threshold=0.1).best()
    return best.encoding if best is not None and best.coherence > 0.2 else None


def _readings(sample: bytes) -> str:
    first = sample.partition(b"\n")[0]
    start = max(0, _first_high_byte(first) - 10)
    readings: dict[str, str] = {}
    for encoding in _CODE_PAGES:
        if _read(sample, encoding) is not None:
            readings.setdefault(_read(first[start : start + 30], encoding) or "", encoding)
    return ", ".join(f"{text!r} in {encoding}" for text, encoding in readings.items())


def _read(data: bytes, encoding: str) -> str | None:
    """The text, if the bytes are valid but for a character cut off at the end."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeDecodeError:
        return None


def _beyond_ascii(text: str) -> str:
    return re.sub(r"[\x00-\x7f]+", "", text)


def _first_high_byte(data: bytes) -> int:
    return len(data) - len(data.lstrip(bytes(range(128))))


def _fix(key: str | None) -> str:
    return f"Save it as UTF-8, or name its encoding with `{key}`." if key else "Save it as UTF-8."
