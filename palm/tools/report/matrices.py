"""Confusions and affinities as shaded tables, whose labels the browser's own fonts draw."""

from collections.abc import Sequence

from palm.tools.report.markup import Html, breakable, card, is_finite, number, scrolling, tag
from palm.tools.report.records import Affinity, Confusion

_MOST_CHARACTERS_ACROSS = 30


def confusion_card(confusion: Confusion, unit: str, label_count: int) -> Html:
    labels = confusion.labels
    names = [*labels, *confusion.rest]
    cells = []
    for row, counts in enumerate(confusion.counts):
        line = []
        for column, count in enumerate(counts):
            colour = "bad" if row != column else "good" if row < len(labels) else "neutral"
            hint = f"{names[row]} → {names[column]}: {count:,}"
            line.append(_cell(count, count / sum(counts), colour, hint) if count else tag("td"))
        cells.append(line)
    note = f"Counts of {unit}, with gold down the side and predictions across the top."
    if len(labels) < label_count:
        note += f" Of {label_count:,} labels, these {len(labels)} have the most mistakes."
    if "no entity" in confusion.rest:
        note += " An entity with wrong edges is both missed and invented."
    shown = [*labels, *(tag("em", name) for name in confusion.rest)]
    return card("Confusions", _matrix(shown, names, cells), note=note)


def affinity_card(affinity: Affinity, title: str = "Affinity") -> Html:
    names = affinity.heads
    cells = [
        [
            _cell(
                number(value, ".2f"), abs(value) * (row != column), "bad" if value < 0 else "good"
            )
            if is_finite(value)
            else tag("td", "–")
            for column, value in enumerate(values)
        ]
        for row, values in enumerate(affinity.matrix)
    ]
    note = (
        "The mean cosine of two heads' gradients on the encoder: above 0 they pull together, "
        "below 0 apart. It is a hint, and no verdict."
    )
    return card(title, _matrix(names, names, cells), note=note, wide=len(names) > 4)


def _cell(text: object, strength: float, colour: str, hint: str | None = None) -> Html:
    shade = 0.1 + 0.45 * min(strength, 1) ** 0.5 if strength else 0
    return tag("td", text, class_=colour, style=f"--shade:{shade:.2f}", title=hint)


def _matrix(shown: Sequence[str], names: Sequence[str], cells: Sequence[Sequence[Html]]) -> Html:
    """Where the names do not fit across the top, the rows and the columns are numbered."""
    numbered = sum(map(len, names)) > _MOST_CHARACTERS_ACROSS
    top, rows = [], []
    for at, (text, name, line) in enumerate(zip(shown, names, cells, strict=True), start=1):
        top.append(tag("th", at if numbered else text, scope="col", title=name))
        label = [tag("bdi", breakable(text)), tag("small", at) if numbered else None]
        rows.append(tag("tr", tag("th", tag("span", label), scope="row"), *line))
    parts = [tag("thead", tag("tr", tag("td"), top)), tag("tbody", rows)]
    return scrolling(tag("table", parts, class_="matrix"))
