"""`loop calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from loop.api import calibrating
from loop.cli import options
from loop.cli.console import print_result, say
from loop.cli.display import program, quoted

commands = typer.Typer()


@commands.command()
def calibrate(
    log: options.Log,
    min_accuracy: Annotated[
        float | None,
        typer.Option(metavar="F", help="Leave uncertain rows unanswered, to reach this accuracy."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="The log to write. Default: a new one beside LOG."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a temperature and a bias per label to a run's probabilities. Calls no model."""
    result = calibrating.calibrate(log, min_accuracy=min_accuracy, out=out)
    print_result(result, as_json)
    if not as_json:
        say(f"Log: {result.log}")
        say(f"Next: {program()} label ROWS.csv --with {quoted(result.log)} --out labelled.csv")
