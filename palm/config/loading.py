"""YAML to plain data with line numbers, and back.

PyYAML composes the nodes, which know their lines. Its own constructor is not used, as that would
make `no` false, `007` seven and `3e-5` a string, and keep the last of two equal keys.
"""

import io
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from palm.errors import PalmError
from palm.files.decoding import decode

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
_TOO_DEEP = f"nesting is over the limit of {MAX_DEPTH} levels."

log = logging.getLogger(__name__)

_WORDS = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **{".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")},
}
_WHOLE = r"(?:0|[1-9][0-9]{0,99}(?:_[0-9]{3}){0,9})"
_INTEGER = re.compile(rf"[-+]?{_WHOLE}")
_FLOAT = re.compile(rf"[-+]?(?:{_WHOLE}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_ODD_SPACES = "\xa0\u2007\u202f\u3000"
_QUOTED_OR_GAP = re.compile(
    rf"""(?<![^\s\[{{,])(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|(?P<gap>[ \t{_ODD_SPACES}]+)"""
)
_FIXES = {
    "'\\t'": "YAML is indented with spaces: replace the tab.",
    "escape": "A backslash is special in double quotes: use single quotes or forward slashes.",
    "mapping values": "Check the indentation and the colon of this line and the one above, and "
    "put a value that holds ': ' in quotes.",
    "expected ':'": "Write `key: value`, with a plain colon and a space after it.",
    "quoted scalar": "Close the quote.",
    "flow": "Close the bracket, and put commas between its items.",
    "block": "Indent the keys of one section alike, and put quotes around whole values only.",
}


def read_yaml(path: str | os.PathLike[str]) -> tuple[Any, dict[tuple, int]]:
    """A file's data, and the line of each path of keys and list indexes in it."""
    name = os.fspath(path)
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise PalmError(f"{name} does not exist. Check the path.") from None
    except OSError as error:
        raise PalmError(f"{name} cannot be read: {error.strerror}. Name a YAML file.") from None
    if len(content) > MAX_BYTES:
        raise PalmError(f"{name} is over the limit of {MAX_BYTES // 1024} KiB. Is it a job file?")

    def on_guess(encoding: str) -> None:
        log.warning("%s is not UTF-8, so it is read as %s.", name, encoding)

    text = "".join(decode(io.BytesIO(content), content, name, on_guess=on_guess))
    builder = _Builder(lambda line: f"{name}, line {line}")
    return builder.build(_tidy(text)), builder.lines


def parse_value(text: str) -> Any:
    """One value from the command line. Only brackets and quotes make it more than a scalar."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        return _Builder(lambda _: f"The value {text[:80]!r}").build(text)
    return _scalar(text.strip()) if text.strip() or not text else text


def dump_yaml(data: Any) -> str:
    """Text that `read_yaml` reads back as `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _tidy(text: str) -> str:
    """Undo what pasting from a web page does: a code fence, and odd spaces around the syntax."""

    def plain(match: re.Match[str]) -> str:
        before = match.string[max(0, match.start() - 1) : match.start()]
        after = match.string[match.end() : match.end() + 1]
        if not match["gap"] or not (before in ":,-[{" or after in "#:]}"):
            return match[0]
        indents = not before and after not in "#"
        # How deep a tab indents is unknown, so that one is left for the parser to refuse.
        return re.sub(r"[^\t]" if indents else ".", " ", match[0].replace("\u3000", "  "))

    lines = re.split(r"\r\n|\r|\n", text)
    if text.lstrip().startswith("```"):
        lines = ["" if line.startswith("```") else line for line in lines]
    odd = re.compile(f"[\t{_ODD_SPACES}]")
    return "\n".join(_QUOTED_OR_GAP.sub(plain, one) if odd.search(one) else one for one in lines)


class _Loader(yaml.BaseLoader):
    """Tags each scalar that has no quotes as `plain`, for `_scalar` to judge."""


_Loader.add_implicit_resolver("plain", re.compile(""), None)
_TAGS = (
    "plain",
    _Loader.DEFAULT_SCALAR_TAG,
    _Loader.DEFAULT_SEQUENCE_TAG,
    _Loader.DEFAULT_MAPPING_TAG,
)


class _Builder:
    def __init__(self, place: Callable[[int], str]) -> None:
        self.lines: dict[tuple, int] = {}
        self._place = place
        self._values = 0

    def build(self, text: str) -> Any:
        try:
            documents = list(yaml.compose_all(text, _Loader))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            character = text[error.position]
            raise self._error(line, f"remove the control character {character!r}.") from None
        except (ValueError, OverflowError):
            raise self._error(1, f"an escape names no character. {_FIXES['escape']}") from None
        except RecursionError:
            raise self._error(1, _TOO_DEEP) from None
        for other in documents[1:]:
            if self._value(other, ()) is not None:
                raise self._error(_line(other), "a second document starts. Remove the `---`.")
        return self._value(documents[0], ()) if documents else None

    def _value(self, node: yaml.Node, path: tuple) -> Any:
        self._count(node, len(path))
        if node.tag not in _TAGS:
            raise self._error(_line(node), "tags are not read. Remove the `!` or add quotes.")
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._child(item, (*path, at), _line(item)) for at, item in items]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, len(path)).items()
            return {key: self._child(item, (*path, key), line) for key, (item, line) in entries}
        if node.tag != "plain":
            return node.value
        if node.value.startswith(tuple("“”„‘’")):
            problem = f"{node.value[:60]!r} is in curly quotes. Use straight ones."
            raise self._error(_line(node), problem)
        return _scalar(node.value)

    def _child(self, node: yaml.Node, path: tuple, line: int) -> Any:
        self.lines[path] = line
        return self._value(node, path)

    def _entries(self, node: yaml.Node, depth: int) -> dict[Any, tuple[yaml.Node, int]]:
        """Each key's node and line. A mapping's own keys win, and then those merged in first."""
        if not isinstance(node, yaml.MappingNode):
            problem = "`<<` takes a mapping, such as *defaults, or a list of them."
            raise self._error(_line(node), problem)
        self._count(node, depth)
        entries, merged = dict[Any, tuple[yaml.Node, int]](), list[yaml.Node]()
        for written, item in node.value:
            line = _line(written)
            if not isinstance(written, yaml.ScalarNode):
                raise self._error(line, "a key must be a name. Put text with brackets in quotes.")
            if (key := self._value(written, ())) == "<<" and written.tag == "plain":
                merged += item.value if isinstance(item, yaml.SequenceNode) else [item]
            elif key in entries:
                first = entries[key][1]
                raise self._error(line, f"the key {key!r} is also on line {first}. Keep one.")
            else:
                entries[key] = item, line
        for other in merged:
            for key, entry in self._entries(other, depth + 1).items():
                entries.setdefault(key, entry)
        return entries

    def _count(self, node: yaml.Node, depth: int) -> None:
        """Aliases can make a small file expand without end."""
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(_line(node), _TOO_DEEP)
        if self._values > MAX_VALUES:
            problem = f"with aliases expanded, this is over the limit of {MAX_VALUES:,} values."
            raise self._error(_line(node), problem)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> PalmError:
        said = f"{error.problem} {error.context or ''}".strip()
        fix = next(
            (fix for sign, fix in _FIXES.items() if sign in said), "Put the value in quotes."
        )
        # What was left open is noticed only further down.
        left_open = any(sign in said for sign in ("simple key", "quoted scalar", "flow"))
        mark = (error.context_mark if left_open else None) or error.problem_mark
        return self._error(mark.line + 1 if mark else 1, f"this is not valid YAML ({said}). {fix}")

    def _error(self, line: int, problem: str) -> PalmError:
        return PalmError(f"{self._place(line)}: {problem}")


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        simple = text.isprintable() and not text.startswith(tuple("“”„‘’"))
        style = None if simple and isinstance(_scalar(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
