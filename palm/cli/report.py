"""`palm report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder of a run, or of a comparison.")
    ],
) -> None:
    """Write a run's curves, scores, mistakes and verdicts as one HTML page, and print its path."""
    from palm.analysis.report import write_report

    typer.echo(write_report(run))
