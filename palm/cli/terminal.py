"""What every command prints with. Users' text stays text: no markup, no control codes."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from palm.errors import PalmError

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

# Control codes, line separators, the marks that reverse the direction of text, lone surrogates.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: object) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def say(message: str, style: str = "") -> None:
    stderr.print(Text(harmless(message), style), soft_wrap=True)


def complain(message: str) -> None:
    stderr.print(Text.assemble(("error: ", "bold red"), harmless(message)), soft_wrap=True)


def print_json(data: Any) -> None:
    """A report as one line of JSON. A figure that is not finite, which JSON lacks, is null."""
    _print_line(json.loads(json.dumps(data), parse_constant=lambda _: None))


def print_answer(answer: Mapping[str, Any]) -> None:
    try:
        _print_line(answer)
    except ValueError as error:
        heads = ", ".join(answer)
        raise PalmError(f"The answer of {heads} has a number that is not finite.") from error


def _print_line(data: Any) -> None:
    """Strict JSON, which is UTF-8 where the terminal takes it and escaped elsewhere."""
    utf8 = (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"
    sys.stdout.write(harmless(json.dumps(data, ensure_ascii=not utf8, allow_nan=False)) + "\n")


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", *, decimals: int = 4
) -> None:
    """Numbers are aligned right. A table with no rows is left out."""
    body = list(rows)
    if not body:
        return
    table = Table(title=Text(harmless(title)) if title else None, title_justify="left")
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int | float) for row in body)
        table.add_column(
            Text(harmless(column)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in body:
        table.add_row(*(Text(_cell(value, decimals)) for value in row))
    stdout.print(table)


def print_scores(splits: Mapping[str, Mapping[str, Mapping[str, float]]], title: str = "") -> None:
    """A row for each head's metric, and a column for each split that has any."""
    shown = {split: scores for split, scores in splits.items() if scores}
    keys = {(head, metric): None for s in shown.values() for head in s for metric in s[head]}
    rows = [[*key, *(s.get(key[0], {}).get(key[1]) for s in shown.values())] for key in keys]
    print_table(["head", "metric", *shown], rows, title)


def print_groups(heads: Mapping[str, Mapping[str, Mapping[str, float]]], column: str) -> None:
    """A table for each head, with a row for each group of its rows."""
    for head, groups in heads.items():
        metrics = list(next(iter(groups.values())))
        rows = [[name, *(scores.get(m) for m in metrics)] for name, scores in groups.items()]
        print_table([column, *metrics], rows, head)


@contextmanager
def showing_logs() -> Iterator[None]:
    loggers, handler = [logging.getLogger(name) for name in ("palm", "paddlepalm")], _Handler()
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        # Paddle gives the root logger a handler, which would print each message again.
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
            logger.propagate = True


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"warning: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage())


def _cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:,.{decimals}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else harmless(value).replace("\n", "\\n")
