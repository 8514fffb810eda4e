"""Label Studio: its full JSON, and the short form of JSON-MIN, CSV and TSV.

Each control of the labelling interface becomes a column under its own name.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from palm.data.row import Row
from palm.readers.formats.list_cells import read_literal
from palm.readers.formats.options import Options
from palm.readers.formats.shape import LOOK_AHEAD, Shape, like

_Labels = dict[str, Any]


def _is_full(row: Row, options: Options) -> bool:
    return isinstance(row.get("data"), dict) and isinstance(_annotations(row), list)


def _annotations(row: Row) -> Any:
    return row.get("annotations", row.get("completions"))


def _read_full(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    def tasks() -> Iterator[tuple[Row, _Labels | None]]:
        for row in rows:
            try:
                task, chosen = like(row, {"id": row.get("id"), **row["data"]}), _chosen(row)
                # An annotation that was imported with its task took no time.
                task.coverage = "whole" if not chosen or chosen.get("lead_time", 1) else "unsure"
                yield task, None if chosen is None else _labels(chosen["result"] or [], row)
            except (AttributeError, KeyError, TypeError):
                raise row.error("this is no task of Label Studio. Export it again.") from None

    return _completed(tasks())


def _chosen(row: Row) -> dict[str, Any] | None:
    """The annotation marked as ground truth, or else the newest."""
    given = _annotations(row) or ()
    done = [one for one in given if not (one.get("was_cancelled") or one.get("skipped"))]
    if not done:
        row.note("tasks that were skipped or not yet annotated, left without labels")
        return None
    done.sort(key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
    if len(done) > 1:
        row.note("tasks with several annotations, of which the ground truth or newest is used")
    return done[-1]


def _labels(results: list[dict[str, Any]], row: Row) -> _Labels:
    labels: _Labels = {}
    # Several controls may label one region, and then their results share its id.
    places: dict[Any, dict[str, int]] = {}
    for result in sorted(results, key=lambda result: result.get("type") != "labels"):
        if result.get("type") == "relation":
            continue
        value = _value(result.get("value", {}))
        if value is None:
            row.note(f"results of the type {result.get('type')!r} left out")
        elif isinstance(value, list):
            items = labels.setdefault(result["from_name"], [])
            places.setdefault(result.get("id"), {})[result["from_name"]] = len(items)
            items += value
        else:
            labels[result["from_name"]] = value
    for link in [result for result in results if result.get("type") == "relation"]:
        head, tail = places.get(link.get("from_id"), {}), places.get(link.get("to_id"), {})
        shared = [control for control in head if control in tail]
        for control in shared:
            labels.setdefault("relations", []).extend(
                _relations(link, control, head[control], tail[control])
            )
        if not shared:
            row.note("relations left out, as they do not join two spans of one control")
    return labels


def _relations(link: dict[str, Any], control: str, head: int, tail: int) -> list[dict[str, Any]]:
    """`spans` names the column whose spans are counted, as a task may have several."""
    ways = {"left": [(tail, head)], "bi": [(head, tail), (tail, head)]}
    return [
        {"head": one, "tail": other, "label": label, "spans": control}
        for one, other in ways.get(link.get("direction", ""), [(head, tail)])
        for label in link.get("labels") or [None]
    ]


def _value(value: dict[str, Any]) -> Any:
    """Spans, choices or a number; None for what no head learns."""
    if "start" in value:
        # In HTML and dialogues, `start` is a node and not a character; in sound it is a time.
        if "startOffset" in value or isinstance(value["start"], float):
            return None
        span = {key: value[key] for key in ("start", "end", "text") if key in value}
        own = value.get("labels") or _value({k: v for k, v in value.items() if k != "start"})
        names = own if isinstance(own, list) else [] if own is None else [own]
        return [{**span, "label": name} for name in names] or None
    if "taxonomy" in value:
        return ["/".join(path) for path in value["taxonomy"]]
    return next((value[key] for key in ("choices", "rating", "number") if key in value), None)


def _completed(tasks: Iterator[tuple[Row, _Labels | None]]) -> Iterator[Row]:
    """An annotation leaves out a control that found nothing, so only other tasks show it."""
    ahead = list(islice(tasks, LOOK_AHEAD))
    is_list = {n: isinstance(v, list) for _, labels in ahead for n, v in (labels or {}).items()}
    for row, labels in chain(ahead, tasks):
        is_list |= {name: isinstance(value, list) for name, value in (labels or {}).items()}
        for name, many in is_list.items():
            row[name] = None if labels is None else labels.get(name, [] if many else None)
        yield row


def _controls(rows: Sequence[Row]) -> set[str]:
    done = (one for row in rows for one in _annotations(row) or ())
    return {result.get("from_name") for one in done for result in one.get("result") or ()}


def _read_short(rows: Iterator[Row], options: Options) -> Iterator[Row]:
    def controls(row: Row) -> set[str]:
        values = {name: _cell(cell) for name, cell in row.items()}
        return {n for n, value in values.items() if isinstance(value, list) and value is not row[n]}

    ahead = list(islice(rows, LOOK_AHEAD))
    lists = set().union(*map(controls, ahead))
    for row in chain(ahead, rows):
        lists |= controls(row)
        row.update({name: _cell(cell) for name, cell in row.items()})
        row.coverage = "whole"
        for name in lists:
            if row.get(name) in (None, ""):
                row[name] = None if row.get("annotation_id") in (None, "") else []
            elif isinstance(row[name], str):  # A lone choice is written bare.
                row[name] = [row[name]]
        yield row


def _cell(cell: Any) -> Any:
    """A control's value, or the cell itself if it holds none."""
    with suppress(TypeError):
        parsed = read_literal(cell)
        items = parsed if isinstance(parsed, list) else [parsed]
        values = [_value(item) if isinstance(item, dict) else None for item in items]
        if found := [value for value in values if value is not None]:
            return list(chain(*found)) if isinstance(found[0], list) else found[0]
    return cell


FULL = Shape(_is_full, _read_full, heads=_controls)
SHORT = Shape(lambda row, _: {"annotation_id", "annotator", "lead_time"} <= row.keys(), _read_short)
