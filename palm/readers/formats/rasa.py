"""Rasa's NLU data in YAML, JSON or Markdown: `text`, its `intent` and its `entities`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from palm.data.row import Row, Source
from palm.readers.formats.json_values import explain, parse
from palm.readers.formats.options import Options
from palm.readers.formats.stream import Text

_SIGN = re.compile(
    r'^nlu:\s*(#.*)?$|^## *intent:|\A\s*\{\s*"rasa_nlu_data"\s*:',
    re.MULTILINE,
)
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^:)]+)(?::[^)]*)?\)|(\{[^}]*\}|\[\s*\{.*?\}\s*\]))")
_BULLET = re.compile(r"\s*[-*+]\s+(.*?)\s*(?:<!--.*-->\s*)?")


def is_rasa(head: str) -> bool:
    return bool(_SIGN.search(head)) and "intent" in head


def read_rasa(text: Text, source: Source, options: Options) -> Iterator[Row]:
    whole = "".join(text)
    if whole.lstrip().startswith("{"):
        return _from_json(whole.lstrip(), source)
    examples = _in_yaml if re.search(r"^nlu:", whole, re.MULTILINE) else _in_markdown
    return (_row(*example, source) for example in examples(whole, source))


def _from_json(whole: str, source: Source) -> Iterator[Row]:
    try:
        examples = parse(whole)[0]["rasa_nlu_data"]["common_examples"]
        rows = [{"entities": [], **example} for example in examples]
        for row in rows:
            row["entities"] = [
                {"start": one["start"], "end": one["end"], "label": _label(one)}
                for one in row["entities"]
            ]
    except ValueError as error:
        raise source.error(explain(error), getattr(error, "lineno", 1)) from None
    except (KeyError, TypeError):
        wanted = "`common_examples`, whose `entities` have `start`, `end` and `entity`"
        raise source.error(f"Rasa's JSON has {wanted}. Add what is missing.", 1) from None
    source.unit = "example"
    return (Row(row, source, number) for number, row in enumerate(rows, 1))


def _in_yaml(whole: str, source: Source) -> Iterator[tuple[str, str, int]]:
    """Nodes, not values: they know their lines, and the intent `yes` stays a word."""
    try:
        root = yaml.compose(whole, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        raise source.error("this is not valid YAML. Check the indentation.", line) from None
    for node in _items(_keys(root).get("nlu")):
        block = _keys(node)
        if not isinstance(block.get("intent"), yaml.ScalarNode) or "examples" not in block:
            source.note("synonyms, patterns and lookup tables skipped", node.start_mark.line + 1)
            continue
        intent, examples = block["intent"].value, block["examples"]
        for item in _items(examples):
            example = _keys(item).get("text", item)
            if not isinstance(example, yaml.ScalarNode):
                raise source.error("this example has no `text`.", item.start_mark.line + 1)
            yield example.value.strip(), intent, item.start_mark.line + 1
        if isinstance(examples, yaml.ScalarNode):
            for number, one in enumerate(examples.value.split("\n"), examples.start_mark.line + 2):
                if bullet := _BULLET.fullmatch(one):
                    yield bullet[1], intent, number
                elif one.strip():
                    source.note("examples that do not start with '- ' skipped", number)


def _keys(node: Any) -> dict[str, Any]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _items(node: Any) -> list[Any]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _in_markdown(whole: str, source: Source) -> Iterator[tuple[str, str, int]]:
    intent = None
    for number, line in enumerate(whole.split("\n"), 1):
        if line.startswith("##"):
            named = re.match(r"## *intent: *(\S+)", line)
            intent = named[1] if named else None
            if not intent:
                source.note("synonyms, patterns and lookup tables skipped", number)
        elif intent and (bullet := _BULLET.fullmatch(line)):
            yield bullet[1], intent, number


def _label(entity: dict[str, Any]) -> str:
    """A role tells entities of one type apart, as in `city.departure` and `city.destination`."""
    name = entity["entity"]
    return f"{name}.{entity['role']}" if entity.get("role") else name


def _row(example: str, intent: str, line: int, source: Source) -> Row:
    text, entities, at = "", [], 0
    for match in _ENTITY.finditer(example):
        words, name, details = match.groups()
        text, at = text + example[at : match.start()], match.end()
        try:
            parsed = json.loads(details) if details else {"entity": name.strip()}
            labels = list(map(_label, parsed if isinstance(parsed, list) else [parsed]))
        except (ValueError, KeyError, TypeError):
            raise source.error(f'write {words!r} as [...]{{"entity": "name"}}.', line) from None
        if details and '"group"' in details:
            source.note("entities whose group is left out", line)
        span = {"start": len(text), "end": len(text) + len(words), "text": words}
        entities += [{**span, "label": label} for label in labels]
        text += words
    return Row({"text": text + example[at:], "intent": intent, "entities": entities}, source, line)
