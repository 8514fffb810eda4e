"""YAML to plain data with line numbers, and back.

PyYAML parses, but values are built here: its YAML 1.1 rules would make `no` false, `007` seven
and `3e-5` a string, keep the last of two equal keys, and expand aliases without limit.
"""

import logging
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from palm.errors import PalmError
from palm.files.decoding import decode

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000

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

    def on_guess(encoding: str, line: int) -> None:
        log.warning("%s, line %d: not UTF-8, so read as %s.", name, line, encoding)

    text = "".join(decode([content], name, on_guess=on_guess))
    node = _Builder(lambda line: f"{name}, line {line}").build(_tidy(text))
    return node.value, node.lines


def parse_value(text: str) -> Any:
    """One value from the command line. Only brackets and quotes make it more than a scalar."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        return _Builder(lambda _: f"The value {text[:80]!r}").build(text).value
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


@dataclass
class _Node:
    value: Any
    lines: dict[tuple, int] = field(default_factory=dict)

    def put(self, key: Any, child: "_Node", line: int) -> None:
        if isinstance(self.value, list):
            self.value.append(child.value)
        else:
            self.value[key] = child.value
        self.lines[key,] = line
        self.lines.update({(key, *path): at for path, at in child.lines.items()})


class _Builder:
    def __init__(self, place: Callable[[int], str]) -> None:
        self._place = place
        self._anchors: dict[str, _Node] = {}
        self._values = 0

    def build(self, text: str) -> _Node:
        root = None
        try:
            self._events = yaml.parse(text, Loader=yaml.BaseLoader)
            for event in self._events:
                if not isinstance(event, yaml.NodeEvent):
                    continue
                node = self._node(event, 0)
                if root is not None and node.value is not None:
                    raise self._error(_line(event), "a second document starts. Remove the `---`.")
                root = root or node
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            character = text[error.position]
            raise self._error(line, f"remove the control character {character!r}.") from None
        except (ValueError, OverflowError):
            raise self._error(1, f"an escape names no character. {_FIXES['escape']}") from None
        return root or _Node(None)

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._spend(1, depth, event)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(_line(event), "tags are not read. Remove the `!` or add quotes.")
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self._plain(event) if not (event.style or event.tag) else event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = _Node([])
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                node.put(len(node.value), self._node(item, depth + 1), _line(item))
        else:
            node = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _plain(self, event: Any) -> Any:
        if event.value.startswith(tuple("“”„‘’")):
            problem = f"{event.value[:60]!r} is in curly quotes. Use straight ones."
            raise self._error(_line(event), problem)
        return _scalar(event.value)

    def _alias(self, event: Any, depth: int) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is None:
            problem = f"no finished &{event.anchor} comes before *{event.anchor}."
            raise self._error(_line(event), f"{problem} If it is text, put it in quotes.")
        self._spend(1 + len(node.lines), depth + max(map(len, node.lines), default=0), event)
        return node

    def _mapping(self, depth: int) -> _Node:
        node, merged = _Node({}), []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, line = self._node(event, depth + 1).value, _line(event)
            child = self._node(next(self._events), depth + 1)
            if isinstance(key, list | dict):
                raise self._error(line, "a key must be a name. Put text with brackets in quotes.")
            if key == "<<" and not getattr(event, "style", None):
                merged.append((child, line))
            elif key in node.value:
                first = node.lines[key,]
                raise self._error(line, f"the key {key!r} is also on line {first}. Keep one.")
            else:
                node.put(key, child, line)
        for child, line in merged:
            self._merge(node, child, line)
        return node

    def _merge(self, node: _Node, child: _Node, line: int) -> None:
        """Add the keys that `node` lacks; of several mappings, the earlier one wins."""
        several = isinstance(child.value, list)
        origin: dict[Any, int] = {}
        for index, mapping in enumerate(child.value if several else [child.value]):
            if not isinstance(mapping, dict):
                raise self._error(
                    line, "`<<` takes a mapping, such as *defaults, or a list of them."
                )
            for key, value in mapping.items():
                if key not in node.value:
                    node.value[key], origin[key] = value, index
        for path, at in child.lines.items():
            index, inner = (path[0], path[1:]) if several else (0, path)
            if inner and origin.get(inner[0]) == index:
                node.lines[inner] = at

    def _spend(self, values: int, depth: int, event: Any) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise self._error(_line(event), f"nesting is over the limit of {MAX_DEPTH} levels.")
        if self._values > MAX_VALUES:
            problem = f"with aliases expanded, this is over the limit of {MAX_VALUES:,} values."
            raise self._error(_line(event), problem)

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


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        simple = text.isprintable() and not text.startswith(tuple("“”„‘’"))
        style = None if simple and isinstance(_scalar(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
