"""Confusions and affinities as shaded tables, whose labels the browser's own fonts draw."""

from collections.abc import Sequence

from palm.tools.report.files import Data
from palm.tools.report.markup import Html, card, is_finite, number, scrolling, tag

_REST = {"others": "other labels", "none": "no entity"}


def confusion_card(confusion: Data, unit: str, label_count: int) -> Html:
    labels, rest = confusion["labels"], confusion["rest"]
    names = [*labels, *(_REST[kind] for kind in rest)]
    cells = []
    for row, counts in enumerate(confusion["counts"]):
        line = []
        for column, count in enumerate(counts):
            # The other labels' own cell holds both hits and mistakes.
            colour = "bad" if row != column else "good" if row < len(labels) else "neutral"
            hint = f"{names[row]} → {names[column]}: {count:,}"
            line.append(_cell(count, count / sum(counts), colour, hint) if count else tag("td"))
        cells.append(line)
    note = f"Counts of {unit}, with gold down the side and predictions across the top."
    if "others" in rest:
        note += f" Of {label_count:,} labels, these {len(labels)} have the most mistakes."
    if "none" in rest:
        note += " An entity with wrong edges is both missed and invented."
    shown = [*labels, *(tag("em", name) for name in names[len(labels) :])]
    return card("Confusions", _matrix(shown, names, cells), note=note)


def affinity_card(affinity: Data) -> Html:
    names, matrix = affinity["heads"], affinity["matrix"]
    cells = [
        [
            _cell(
                number(value, ".2f"), abs(value) * (row != column), "bad" if value < 0 else "good"
            )
            if is_finite(value)
            else tag("td", "–")
            for column, value in enumerate(values)
        ]
        for row, values in enumerate(matrix)
    ]
    note = (
        "The mean cosine of two heads' gradients on the encoder: above 0 they pull together, "
        "below 0 apart. It is a hint, and no verdict."
    )
    return card("Affinity", _matrix(names, names, cells, "roomy"), note=note, wide=len(names) > 6)


def _cell(text: object, strength: float, colour: str, hint: str | None = None) -> Html:
    shade = 0.1 + 0.45 * min(strength, 1) ** 0.5 if strength else 0
    return tag("td", text, class_=colour, style=f"--shade:{shade:.2f}", title=hint)


def _matrix(
    shown: Sequence[str], names: Sequence[str], cells: Sequence[Sequence[Html]], kind: str = ""
) -> Html:
    labels = [tag("span", text, title=name) for text, name in zip(shown, names, strict=True)]
    top = tag("tr", tag("td"), [tag("th", label, scope="col") for label in labels])
    rows = [
        tag("tr", tag("th", label, scope="row"), *line)
        for label, line in zip(labels, cells, strict=True)
    ]
    kind += " turned" * any(len(name) > 9 or len(names) > 5 for name in names)
    return scrolling(tag("table", tag("thead", top), tag("tbody", rows), class_=f"matrix {kind}"))
