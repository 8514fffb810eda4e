"""`palm export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from palm.cli.options import AllowPlugins, AsJson
from palm.cli.terminal import print_json, print_table, say, stderr
from palm.errors import PalmError


def export(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A run folder or its model folder.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or an earlier export.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="paddle (the default), onnx (with --int8) or transformers."
        ),
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the backbone, and report the scores' change.")
    ] = False,
    heads: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default, all that are not auxiliary.")
    ] = None,
    dev: Annotated[
        list[str] | None,
        typer.Option(metavar="[TASK=]FILE", help="Score on this, not the run's dev; repeatable."),
    ] = None,
    as_json: AsJson = False,
    allow_plugins: AllowPlugins = False,
) -> None:
    """Write a verified bundle of all heads, or a folder of each for transformers."""
    from palm.export.bundle import export_model

    with stderr.status("Exporting"):
        report = export_model(
            model,
            out,
            format=format or ("onnx" if int8 else "paddle"),
            int8=int8,
            heads=None if heads is None else [h.strip() for h in heads.split(",") if h.strip()],
            allow_plugins=allow_plugins,
            dev=_dev_files(dev) if dev else None,
        )
    print_json(report) if as_json else print_export(report, out)


def print_export(report: dict[str, Any], out: Path | str) -> None:
    if "folders" in report:
        for head, written in report["folders"].items():
            say(f"Saved {head} in {Path(out, written['folder'])}, for {written['loader']}.")
        say("A folder's README.md shows how to load it, and what palm does beyond the library.")
        return
    rows = [
        [head, metric, scores["model"], scores["bundle"], scores["change"]]
        for head, metrics in report["scores"].items()
        for metric, scores in metrics.items()
    ]
    if rows:
        print_table(["head", "metric", "model", "bundle", "change"], rows, "On dev data")
    kind = report["format"] + " int8" * report["int8"]
    say(
        f"Saved {', '.join(report['heads'])} in {out} ({kind}, {report['bytes'] / 1e6:,.1f} MB). "
        f"In float32 its outputs are within {report['difference']:.1e} of the model's."
    )


def _dev_files(given: list[str]) -> dict[str | None, str]:
    files: dict[str | None, str] = {}
    for value in given:
        name, named, file = value.partition("=")
        task, file = (name, file) if named and not Path(value).exists() else (None, value)
        if task in files:
            raise PalmError("Give one dev file for each task, as --dev TASK=FILE.")
        files[task] = file
    return files
