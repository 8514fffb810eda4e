"""`palm diff`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from palm.cli.options import (
    AllowPlugins,
    AsJson,
    BatchSize,
    Device,
    HeadNames,
    KeptColumns,
    Overwrite,
    ReaderKeys,
    file_options,
    listed,
)
from palm.cli.terminal import print_json, print_table, say, stderr
from palm.errors import PalmError

_SHOWN_ROWS = 5


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A run, a model or a bundle.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Another, to compare with it.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="Rows, labelled or not; - is stdin.")],
    heads: HeadNames = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="[HEAD.]OLD=NEW", help="A label's new name, or none; repeatable."),
    ] = None,
    max_drop: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Exit with 1 if a head may lose more.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="Write .html, .csv, .tsv, .jsonl or .parquet."
        ),
    ] = None,
    overwrite: Overwrite = False,
    keep: KeptColumns = None,
    as_json: AsJson = False,
    reader: ReaderKeys = None,
    batch_size: BatchSize = 32,
    device: Device = None,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Show which answers differ between two models, and whether for the better."""
    from palm.inference.manifest import Manifest
    from palm.tools.diff import diffing
    from palm.tools.diff.output import example_table, label_tables, remarks, summary_tables

    if overwrite and not output:
        raise PalmError("--overwrite is for the file of --output. Name one, or remove it.")
    known = Manifest.find(old)
    with stderr.status("Comparing"):
        report = diffing.diff(
            old,
            new,
            file,
            heads=listed(heads),
            rename=_renamings(rename or [], list(known.heads()) if known else []),
            keep=listed(keep),
            max_drop=max_drop,
            output=output,
            overwrite=overwrite,
            allow_plugins=allow_plugins,
            batch_size=batch_size,
            device=device,
            **file_options(reader),
        )
    if as_json:
        print_json(report)
    else:
        for head, found in report["heads"].items():
            for title, columns, rows, _ in label_tables(found, _SHOWN_ROWS):
                print_table(columns, rows, f"{head}: {title}", decimals=3)
            # A line for each field, as texts side by side would break within words.
            title, columns, rows, _ = example_table(found, _SHOWN_ROWS)
            fields = columns[1:]
            lines = [
                [line if field == fields[0] else "", field, value]
                for line, *values in rows
                for field, value in zip(fields, values, strict=True)
            ]
            print_table(["line", "", ""], lines, f"{head}: {title}")
        # Last, where it stays on the screen.
        for title, columns, rows, _ in summary_tables(report):
            print_table(columns, rows, title, decimals=3)
    for remark in remarks(report):
        say(remark)
    if report["failed"]:
        raise typer.Exit(1)


def _renamings(pairs: list[str], heads: list[str]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for pair in pairs:
        was, equals, now = pair.partition("=")
        if not (was and equals):
            raise PalmError(f"--rename takes OLD=NEW, or OLD= for a dropped label, not {pair!r}.")
        if head := max((h for h in heads if was.startswith(f"{h}.")), key=len, default=None):
            names.setdefault(head, {})[was.removeprefix(f"{head}.")] = now or None
        else:
            names[was] = now or None
    return names
