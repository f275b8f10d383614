"""`loop report`, `loop verify` and `loop export`: what a log shows, and what it gives."""

from pathlib import Path
from typing import Annotated

import typer

from loop.api import exporting, logs
from loop.cli import options
from loop.cli.console import print_json, print_result, say, say_verbatim, warn
from loop.errors import LoopError

commands = typer.Typer()


@commands.command()
def report(
    path: options.Log,
    as_json: options.AsJson = False,
    suspects: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Write the suspect labels to this new file."),
    ] = None,
) -> None:
    """Say whether the prompt got better on held-out rows, and how sure that is."""
    result = logs.report(path, suspects=suspects)
    if result.verification.mismatch:
        warn(f"warning: {path} fails `loop verify` at {result.verification.mismatch}")
    if isinstance(result, logs.Decision):
        return print_result(result, as_json)
    if suspects:
        warn(f"Wrote {len(result.suspects):,} suspect labels to {suspects}")
    if as_json:
        if result.torn_line:
            warn(f"warning: {path}, line {result.torn_line}: torn, and left out")
        return print_json(result.to_dict())
    return say(result.text)


def print_decision(result: logs.Decision, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        say(f"{result.text}\nLog: {result.log}")


@commands.command()
def verify(path: options.Log, as_json: options.AsJson = False) -> None:
    """Recompute a log from its own rows and answers. Needs no model and no other file."""
    verification = logs.verify(path)
    if as_json:
        print_json(verification.to_dict())
    if verification.mismatch:
        raise LoopError(f"{path}, {verification.mismatch}")
    if not as_json:
        say(logs.verification_text(path, verification))


@commands.command()
def export(
    log: options.Log,
    form: Annotated[
        exporting.ExportFormat,
        typer.Option(
            "--format",
            help="request: the JSON that the model was sent. python: a module that sends it. "
            "promptops: an eval suite, with a dataset from B and a policy.",
        ),
    ] = "text",
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new file, or the folder for promptops.")
    ] = None,
) -> None:
    """Print the winning prompt: the one that scored best on B."""
    exported = exporting.export(
        log, format=form, out=out, on_event=lambda event: warn(f"warning: {event.message}")
    )
    if form == "promptops":
        say(exported)
    elif not out:
        say_verbatim(exported)
