"""What a diff gives: its report, the tables that show it, and its file or page."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from palm.errors import PalmError
from palm.inference.tables import Destination
from palm.tools.diff.changed_rows import COLUMNS, ChangedRows
from palm.tools.diff.heads import HeadReport
from palm.tools.report.markup import Html, card, number, table, tag
from palm.tools.report.page import Section, page, write_page

log = logging.getLogger(__name__)

_KIND = "diff"
_MOST_CHARACTERS = 300


class Report(TypedDict):
    """`not_compared` and `failed` give each head's reason. `failed` is None with no `max_drop`."""

    heads: dict[str, HeadReport]
    only_old: list[str]
    only_new: list[str]
    not_compared: dict[str, str]
    failed: dict[str, str] | None


class Table(NamedTuple):
    """For the terminal and the page alike. `layout` is as `markup.table` takes it."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    layout: str


class Output:
    """Checked before any row is answered. It replaces only an earlier diff, unless `overwrite`."""

    def __init__(self, path: Path, inputs: Iterable[str], *, overwrite: bool) -> None:
        self.path, self._table = path, None
        if path.suffix.lower() not in (".html", ".htm"):
            self._table = Destination(
                path, inputs, overwrite=overwrite, is_earlier=lambda first: (*first,)[:7] == COLUMNS
            )
        elif not path.parent.is_dir() or path.is_dir():
            raise PalmError(f"{path} cannot be written. Name a file in a folder that exists.")
        elif path.exists() and not (overwrite or _is_diff_page(path)):
            raise PalmError(
                f"{path} exists, is no earlier page of this command, and would be lost. Name "
                "another file, or add --overwrite."
            )

    def write(self, report: Report, changed: ChangedRows, names: Sequence[str]) -> None:
        """`names` are those of the old model, the new one and the file."""
        if self._table:
            records = (record for head in report["heads"] for record in changed.of(head))
            log.info(f"Wrote {self._table.write(records, COLUMNS):,} changes to {self.path}.")
        else:
            log.info(f"Wrote {write_page(self.path, _page(report, *names))}.")


def summary_tables(report: Report) -> Iterator[Table]:
    answers, scores = [], []
    for head, found in report["heads"].items():
        score, share = found["score"], f"{found['changed'] / found['rows']:.1%}"
        verdicts = [score["fixed"], score["broken"]] if score else [None, None]
        answers.append([head, found["rows"], found["changed"], share, *verdicts])
        if score:
            gap = "{:+.3f} ({:+.3f} to {:+.3f})".format(score["difference"], *score["interval"])
            scores.append([head, score["metric"], score["rows"], score["old"], score["new"], gap])
    yield Table(
        "Answers", ["head", "rows", "changed", "share", "fixed", "broken"], answers, "lrrrrr"
    )
    columns = ["head", "metric", "rows", "old", "new", "difference, 95%"]
    yield Table("Scores", columns, scores, "llrrrr")


def label_tables(found: HeadReport, most: int | None = None) -> Iterator[Table]:
    """With no more than `most` rows each."""
    if found["score"]:
        labels = [list(label.values()) for label in found["score"]["labels"][:most]]
        yield Table(
            "Labels that moved most", ["label", "support", "old F1", "new F1"], labels, "lrrr"
        )
    moves = [[one["old"] or "none", one["new"] or "none", one["count"]] for one in found["moves"]]
    yield Table("Commonest changes", ["old", "new", "times"], moves[:most], "llr")


def example_table(found: HeadReport, most: int | None = None) -> Table:
    examples = found["examples"][:most]
    keys = [key for key in {k: 0 for one in examples for k in one} if key != "head"]
    keys = [key for key in keys if found["score"] or key not in ("change", "gold")]
    rows = [[_short(one.get(key)) for key in keys] for one in examples]
    layout = "".join("t" if key.startswith("text") else "l" for key in keys)
    return Table(f"The worst {len(rows):,} of {found['changed']:,} changes", keys, rows, layout)


def remarks(report: Report) -> Iterator[str]:
    for head, found in report["heads"].items():
        if names := [f"{was} as {now or 'dropped'}" for was, now in found["renamed"].items()]:
            yield f"Head {head!r}: old labels count under new names: {', '.join(names)}."
    for side, heads in (("old", report["only_old"]), ("new", report["only_new"])):
        if heads:
            yield f"Only the {side} model has: {', '.join(heads)}."
    for head, why in report["not_compared"].items():
        yield f"Head {head!r} is not compared, as {why}."
    yield from _failures(report)


def _failures(report: Report) -> Iterator[str]:
    for head, why in (report["failed"] or {}).items():
        yield f"Head {head!r} fails --max-drop: {why}"


def _page(report: Report, old: str, new: str, file: str) -> str:
    def cards(tables: Iterable[Table]) -> list[Html]:
        return [
            card(
                title,
                table(columns, [[*map(_cell, r)] for r in rows], layout),
                wide=len(layout) > 4 or "t" in layout,
            )
            for title, columns, rows, layout in tables
            if rows
        ]

    failures = list(_failures(report))
    summary = cards(summary_tables(report))
    if failures:
        summary.insert(
            0, card("Failed", [tag("p", f, class_="error") for f in failures], wide=True)
        )
    if notes := [tag("p", remark) for remark in remarks(report) if remark not in failures]:
        summary.append(card("Notes", notes, wide=True))
    heads = [
        Section(head, cards([*label_tables(found), example_table(found)]))
        for head, found in report["heads"].items()
    ]
    facts = [(old, "old"), (new, "new")]
    return page(Path(file).name, _KIND, facts, [Section("Summary", summary), *heads])


def _is_diff_page(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    return not start or f"palm {_KIND}</title>".encode() in start


def _cell(value: object) -> object:
    return number(value) if isinstance(value, int | float) else value


def _short(value: object) -> str:
    text = "" if value is None else str(value)
    return text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
