"""Which format a text is in. What it holds counts for more than what it is called."""

import re
from collections import Counter
from pathlib import PurePath

from palm.data.row import fold
from palm.errors import PalmError
from palm.readers.formats.conll import (
    DOCUMENT_START,
    declared_columns,
    sample_columns,
    split_fields,
    word_delimiter,
)
from palm.readers.formats.fasttext import is_fasttext
from palm.readers.formats.json_values import WRAPPER_KEYS, parse
from palm.readers.formats.layout import find_layout
from palm.readers.formats.options import TEXT_NAMES, Options
from palm.readers.formats.rasa import is_rasa
from palm.readers.formats.stream import Text

_SUFFIXES = {
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".conll", ".bio", ".iob", ".iob2", ".bmes"), "conll"),
    **{
        ".csv": "csv",
        ".json": "json",
        ".conllu": "conllu",
        ".conllup": "conllu",
        ".parquet": "parquet",
    },
}
_COMMENTS = re.compile(r"(?:\s+|(?://|#)[^\n]*)*")
_JSON_START = re.compile(r"""\{\s*["'][^\n"']*["']\s*:|\[\s*(\{\s*"|\[\s*["\d]|"[^\n]*"\s*[,\]])""")
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){9}\s*")
_ENTITY_TAG = re.compile(r"O|[BIESMLU]-\S+")


def detect(name: str, text: Text, options: Options) -> str:
    named = named_format(name)
    _refuse_other_content(name, text.head, named)
    if named in (None, "json") and is_rasa(text.head):
        return "rasa"
    comments = _COMMENTS.match(text.head)
    start = text.head[comments.end() if comments else 0 :]
    if _JSON_START.match(start) or (named in ("json", "jsonl") and start[:1] in '{["'):
        return _json_format(start, named)
    lines = text.sample()
    if not (options.columns or options.delimiter) and is_fasttext(lines):
        return "fasttext"
    words = [line for line in lines if line.strip() and not line.startswith("#")]
    if not options.columns and named not in ("csv", "tsv") and declared_columns(lines):
        return "conllu"
    if words and _CONLLU_WORD.fullmatch(words[0]):
        return "conllu"
    if named in ("conll", "conllu"):
        return named
    says_table = options.quoting is not None or options.header_line is not None
    if not says_table and _is_conll(lines, words, options):
        return "conll"
    layout = find_layout(lines, options, "," if named == "csv" else "\t")
    format = {"\t": "tsv", "\n": "csv" if named == "csv" else "tsv"}.get(layout.delimiter, "csv")
    if says_table or options.delimiter or named in ("tsv", "csv"):
        return format
    # Prose has commas too, so only a header at the very top, or tabs all the way, make a table.
    header = layout.header
    if header and layout.is_named and not layout.header_is_data:
        all_names = options.names_among(header.cells) == header.filled > 1
        lone_name = header.line == 1 and fold(lines[0]) in {"text", "text_a", *options.wanted}
        if all_names or lone_name or layout.is_regular:
            return format
    tabs = layout.delimiter == "\t" and (len(words) > 1 or layout.is_named)
    if layout.is_regular and (tabs or options.columns):
        return format
    return named or "text"


def may_be_prose(name: str, text: Text, format: str, options: Options) -> bool:
    """Whether a text that can be read as `format` shows nothing that lines of prose could not."""
    if named_format(name):
        return False
    lines = text.sample()
    if format == "conll":
        columns = sample_columns(lines, options.delimiter or word_delimiter(lines))
        tagged = any(tagger.knows(cells) for tagger in options.taggers for cells in columns)
        return not (tagged and len(columns) > 1) and not text.head.startswith(DOCUMENT_START)
    return format in ("tsv", "csv") and not _is_table(lines, options)


def _is_table(lines: list[str], options: Options) -> bool:
    layout = find_layout(lines, options, "\t")
    if options.columns and layout.is_regular and layout.delimiter != ",":
        return True
    header = layout.header
    if header is None:
        return False
    above = [entry for entry in layout.entries if entry.line < header.line]
    if not options.header_line and not all(entry.is_comment for entry in above):
        return False
    texts = {"text", *map(fold, options.expect)} if options.expect else TEXT_NAMES
    # "text, then ring me" starts with a column's name, but goes on as a sentence does.
    spaced = any(cell.startswith(" ") for cell in header.cells)
    is_sentence = spaced and options.names_among(header.cells) < 2
    return not is_sentence and not texts.isdisjoint(map(fold, header.cells))


def named_format(name: str) -> str | None:
    return _SUFFIXES.get(PurePath(name.lower().removesuffix(".gz")).suffix)


def _json_format(start: str, named: str | None) -> str:
    """Which of the JSON formats begins like this."""
    if re.search(r'(?<!\\)"qas"\s*:\s*\[', start):
        return "squad"
    first, _, rest = start.partition("\n")
    try:
        value, _ = parse(first)
    except ValueError:
        # A broken first row, unless the value just goes on.
        return "jsonl" if first.startswith("{") and rest.startswith("{") else "json"
    if rest.strip():
        return "jsonl"
    if isinstance(value, dict):
        wraps = any(isinstance(value.get(key), list) for key in WRAPPER_KEYS)
        return "json" if wraps or named == "json" else "jsonl"
    return "json" if isinstance(value, list) else "jsonl"


def _is_conll(lines: list[str], words: list[str], options: Options) -> bool:
    if not words or words[0].startswith(DOCUMENT_START):
        return bool(words)
    delimiter = options.delimiter or word_delimiter(lines)
    rows = [split_fields(line, delimiter) for line in words]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    phrases = sum(" " in field or "\x02" in field for fields in rows for field in fields)
    if width < 2 or count < 0.8 * len(rows) or phrases > 0.05 * len(rows):
        return False
    tags = [fields[-1] for fields in rows]
    has_header = options.names_among(rows[0]) and not tags[0].isupper()
    breaks = len(re.findall(r"\S[ \t]*\n[ \t]*\n\s*\S", "\n".join(lines)))
    if sum(bool(_ENTITY_TAG.fullmatch(tag)) for tag in tags) >= 0.8 * len(tags):
        return breaks > 0 or not has_header
    capitals = sum(tag.isupper() and tag.isascii() for tag in tags) >= 0.6 * len(tags)
    return not has_header and breaks > 0 and (capitals or (delimiter == "\t" and breaks > 2))


def _refuse_other_content(name: str, head: str, named: str | None) -> None:
    start = head.lstrip()[:200].lower()
    if start.startswith("version https://git-lfs"):
        raise PalmError(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if named and start.startswith(("<!doctype html", "<html", "<?xml")):
        raise PalmError(f"{name} is a web page or XML, not {named}. Download the raw data file.")
    if start.startswith("```") and (named or re.match(r"```(json|csv|tsv|ya?ml)", start)):
        raise PalmError(f"{name} starts with a Markdown code fence. Remove the ``` lines.")
