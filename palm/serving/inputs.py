"""Rows to predict, from Python values or from a file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from palm.errors import PalmError
from palm.readers.formats import read_rows
from palm.readers.row import Row, Source
from palm.serving.route import Route

Input = str | Mapping[str, Any] | Sequence[str]
"""A text, a row's values by column, or a list of words."""


def as_rows(inputs: Iterable[Input], source: Source) -> Iterator[Row]:
    for number, item in enumerate(inputs, start=1):
        if isinstance(item, Row):
            yield item
        elif isinstance(item, Mapping):
            yield Row(item, source, number)
        elif isinstance(item, str | list):
            yield Row({"text": item}, source, number)
        else:
            kinds = "a string, a list of words or a mapping of columns"
            raise source.error(f"a row is {kinds}, not {type(item).__name__}.", number)


def file_rows(
    path: str | os.PathLike[str],
    routes: Sequence[Route],
    *,
    options: Mapping[str, Any] | None = None,
    keep_blank: bool = False,
) -> tuple[Source, Iterator[Row]]:
    """Read a file the way that some task's files were read or, failing that, by its content.

    `options` are the reader's file keys; with any, they alone say how the file is read.
    """
    name = os.fspath(path)
    texts = [column for route in routes for column in (route.reader.text, route.reader.text_pair)]
    expect = [column for column in texts if column]
    failure = None
    # Standard input can be read only once.
    for route in [] if options or name == "-" else routes:
        source = Source(name)
        try:
            rows = iter(route.reader.rows(source, keep_blank=keep_blank))
            first = next(rows, None)
        except PalmError as error:
            failure = failure or error
            continue
        if first is not None and route.reader.accepts(first):
            return source, chain([first], rows)
    source = Source(name)
    try:
        rows = read_rows(source, **(options or {}), expect=expect, keep_blank=keep_blank)
        first = next(rows, None)
    except PalmError as error:
        raise failure or error from None
    return source, rows if first is None else chain([first], rows)
