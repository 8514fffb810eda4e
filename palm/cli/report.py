"""`palm report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...",
            help="The folder of a run, a comparison or a study. Several runs go side by side.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT", help="Write this .html file, not one in the first RUN."
        ),
    ] = None,
) -> None:
    """Write runs' curves, scores, mistakes and verdicts as one HTML page, and print its path."""
    from palm.tools.report import write_report

    typer.echo(write_report(*run, output=output))
