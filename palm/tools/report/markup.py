"""HTML in which every string is text unless this module made it."""

import html
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_COLUMNS_ON_A_PHONE = 5


class Html(str):
    """Markup. Adding to it or formatting it gives a plain string, which is escaped again."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Html:
    """`class_` gives the attribute `class`, and `aria_label` gives `aria-label`."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{given}>{join(children)}</{name}>")


def join(children: Iterable[Any]) -> Html:
    """Children may be markup, values to show as text, lists of children, or None."""
    return Html("".join(_render(child) for child in children if child is not None))


def table(header: Sequence[str], rows: Iterable[Sequence[Any] | Html], layout: str) -> Html:
    """`layout` has a letter for each column: l for left, r for right, t for running text.

    A row that is one piece of markup spans the table. On a phone, a table of many columns shows
    each row as a block, in which each figure has its column's name.
    """
    is_wide = len(layout) > _MOST_COLUMNS_ON_A_PHONE
    names = [name if is_wide and name else None for name in header]

    def line(row: Sequence[Any] | Html) -> Html:
        if isinstance(row, Html):
            return tag("tr", tag("th", row, colspan=len(layout)))
        cells = zip(row, layout, names, strict=True)
        return tag("tr", [tag("td", v, class_=kind, data_name=name) for v, kind, name in cells])

    top = [tag("th", breakable(n), class_=kind) for n, kind in zip(header, layout, strict=True)]
    parts = [tag("thead", tag("tr", top)), tag("tbody", [line(row) for row in rows])]
    return scrolling(tag("table", parts, class_="blocks" if is_wide else None))


def scrolling(content: Html) -> Html:
    return tag("div", content, class_="scroll", tabindex=0)


def card(title: Any, *content: Any, note: str | None = None, wide: bool = False) -> Html:
    caption = tag("p", note, class_="note") if note else None
    return tag("div", tag("h3", title), caption, *content, class_="card wide" if wide else "card")


def chip(text: str, colour: str) -> Html:
    """`colour` is good, bad or neutral."""
    return tag("bdi", breakable(text), class_=f"chip {colour}")


def bar(share: float) -> Html:
    filled = tag("i", style=f"width:{min(max(share, 0), 1):.1%}", class_="c0")
    return tag("span", filled, class_="bar")


def breakable(name: str) -> Html:
    """A name such as `depart_date.month_name`, which may wrap between its parts."""
    if isinstance(name, Html):
        return name
    return Html("<wbr/>".join(map(_escape, re.split(r"(?<=[_.#/])", name))))


def number(value: Any, form: str = ".3f") -> str:
    """A whole number in full, any other in `form`, and a dash where there is none."""
    if not is_finite(value):
        return "–"
    return (f"{value:,}" if isinstance(value, int) else format(value, form)).replace("-", "−")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 100:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def is_finite(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def _render(child: Any) -> str:
    if isinstance(child, Html):
        return child
    return join(child) if isinstance(child, list | tuple) else _escape(child)


def _escape(value: Any) -> str:
    return html.escape(_CONTROLS.sub("\ufffd", str(value)))
