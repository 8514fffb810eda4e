"""CoNLL and CoNLL-U: a word a line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from palm.data.row import Row, Source, fold
from palm.readers.formats.options import COLUMNS_COMMENT, MAX_ROW, TOO_LONG, Options, presuming
from palm.readers.formats.stream import Lines, Text

DOCUMENT_START = "-DOCSTART-"
_CONLLU_FIELDS = (
    *("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"),
)
_WORD_NAMES = ("form", "word", "words", "token", "tokens")
_TAG_NAMES = ("tag", "tags", "label", "labels", "ner", "pos")
_METADATA = re.compile(r"#\s*[\w. -]+ = ")


def word_delimiter(lines: Sequence[str]) -> str:
    words = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    return "\t" if 2 * sum("\t" in line for line in words) > len(words) else " "


def split_fields(line: str, delimiter: str) -> list[str]:
    # Only ASCII spaces divide: a no-break or ideographic space can be a word.
    if delimiter == " ":
        return re.split(r"[ \t]+", line.strip(" \t"))
    return [field.strip(" ") for field in line.rstrip(" \t").split(delimiter)]


def sample_columns(sample: Sequence[str], delimiter: str) -> list[tuple[str, ...]]:
    """The columns of those lines that have the commonest number of them."""
    filled = (one for one in sample if one.strip() and not one.startswith(("#", DOCUMENT_START)))
    words = [split_fields(line, delimiter) for line in filled]
    widths = Counter(map(len, words))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return list(zip(*(fields for fields in words if len(fields) == usual), strict=True))


def declared_columns(sample: Sequence[str]) -> list[str] | None:
    """The names in a comment at the top, such as `# global.columns = ID FORM NER`."""
    for line in takewhile(lambda line: line.startswith("#") or not line.strip(), sample):
        declared = COLUMNS_COMMENT.match(line)
        names = re.findall(r"[^\s,]+", line[declared.end() if declared else 1 :].casefold())
        word = next((name for name in names if name in _WORD_NAMES), None)
        if not word or len(set(names)) < len(names):
            continue
        # Without `columns`, it could be any remark, or the tagged word "#word".
        is_bare = line.startswith(("# ", "#\t")) or names[0] == "id" or names[-1] in _TAG_NAMES
        fits = len(names) == len(sample_columns(sample, word_delimiter(sample))) > 1
        if declared or (is_bare and fits and "=" not in line):
            return ["tokens" if name == word else name for name in names]
    return None


def read_conll(text: Text, source: Source, options: Options) -> Iterator[Row]:
    sample = text.sample()
    if not options.columns and declared_columns(sample):
        yield from read_conllu(text, source, options)
        return
    delimiter = options.delimiter or word_delimiter(sample)
    names = list(options.columns or _names(sample_columns(sample, delimiter), source, options))
    for sentence in _sentences(Lines(text, source), source):
        words: list[list[str]] = []
        start = 0
        for number, line in sentence:
            fields = split_fields(line, delimiter)
            if fields[0].startswith(DOCUMENT_START):
                source.note(f"{DOCUMENT_START} lines skipped", number)
                continue
            # A word may start with "#" too, but then it has its columns.
            if (
                not words
                and line[0] == "#"
                and (len(fields) != len(names) or _METADATA.match(line))
            ):
                continue
            if number == 1 and 1 < len(fields) == options.names_among(fields):
                source.note("header lines skipped", number)
                continue
            if len(fields) == len(names) - 1 and line[0] == delimiter == " ":
                fields.insert(0, " ")
            if len(fields) != len(names):
                raise source.error(
                    f"expected {len(names)} columns ({', '.join(names)}) but found {len(fields)} "
                    f"in {line[:60]!r}. Fix the line, or set `reader.columns` or "
                    "`reader.delimiter`.",
                    number,
                )
            start = start or number
            words.append(fields)
        if words:
            yield _row(names, words, source, start)


def read_conllu(text: Text, source: Source, options: Options) -> Iterator[Row]:
    """Also CoNLL-U Plus, and any file that likewise names its columns in a comment."""
    names = declared_columns(text.sample()) or list(_CONLLU_FIELDS)
    if "tags" in options.wanted and "tags" not in names and names != list(_CONLLU_FIELDS):
        names[-1] = "tags"
    source.no_value = "_"
    for sentence in _sentences(Lines(text, source), source):
        words: list[list[str]] = []
        for number, line in sentence:
            fields = split_fields(line, "\t" if "\t" in line else " ")
            # A word may start with "#" too, but then it has its columns.
            is_word = names[0] == "tokens" and len(fields) == len(names)
            is_word = is_word and not _METADATA.match(line) and not declared_columns([line])
            if line.startswith(DOCUMENT_START) or (line[0] == "#" and not (is_word and number > 1)):
                continue
            index = fields[0] if names[0] == "id" else "0"
            if len(fields) != len(names) or not re.fullmatch(r"\d+([-.]\d+)?", index):
                raise source.error(
                    f"expected {len(names)} columns ({', '.join(names)}), but this is "
                    f"{line[:60]!r}. Fix the line, or set `reader.format: conll` and "
                    "`reader.columns`.",
                    number,
                )
            if not index.isdecimal():
                source.note("multiword tokens and empty nodes skipped (words are kept)", number)
            elif index == "1" and words and words[-1][0] != "0":
                raise source.error("a new sentence starts here. Add a blank line above.", number)
            else:
                words.append(fields)
        if words:
            row = _row(names, words, source, sentence[0][0])
            row.pop("id", None)
            yield row


def _names(columns: list[tuple[str, ...]], source: Source, options: Options) -> Sequence[str]:
    """Those of training, if they find a head's tags where it expects them."""
    width = len(columns) or 2
    usual = ["tokens", *(f"column_{index}" for index in range(2, width)), "tags"][:width]
    if width > 2 and _are_word_numbers(columns[0]) and "column_2" not in options.wanted:
        usual[:2] = "word_id", "tokens"
    for tagger in options.taggers:
        if len(tagger.columns) == len(columns):
            by_name = dict(zip(map(fold, tagger.columns), columns, strict=True))
            if tagger.knows(by_name.get(fold(tagger.label), ())):
                if list(tagger.columns) != usual:
                    source.note(presuming(tagger.columns), 1)
                return tagger.columns
    return usual


def _are_word_numbers(cells: Sequence[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    numbers = list(map(int, cells))
    return all(after in (0, 1, before + 1) for before, after in pairwise([0, *numbers]))


def _sentences(lines: Lines, source: Source) -> Iterator[list[tuple[int, str]]]:
    sentence: list[tuple[int, str]] = []
    size = 0
    for line in lines:
        if line.strip():
            sentence.append((lines.number, line))
            size += len(line) + 1
            if size > MAX_ROW:
                problem = f"{TOO_LONG} Put a blank line after each sentence."
                raise source.error(problem, sentence[0][0])
        elif sentence:
            yield sentence
            sentence, size = [], 0
    yield sentence


def _row(names: Sequence[str], words: list[list[str]], source: Source, line: int) -> Row:
    return Row(zip(names, map(list, zip(*words, strict=True)), strict=True), source, line)
