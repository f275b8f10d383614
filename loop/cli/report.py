"""`loop report` and `loop verify`: what a log shows, and whether it holds together."""

from pathlib import Path
from typing import Annotated

import typer

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

commands = typer.Typer()

LogPath = Annotated[Path, typer.Argument(metavar="LOG", help="A run log.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]


@commands.command()
def report(
    path: LogPath,
    as_json: AsJson = False,
    suspects: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Write the suspect labels to this new file."),
    ] = None,
) -> None:
    """Say whether the prompt got better on held-out rows, and how sure that is."""
    from dataclasses import asdict

    from loop import analysis
    from loop.analysis.plain_text import report_lines
    from loop.analysis.suspects import suspects_csv
    from loop.runlog.reader import read_log

    log = read_log(path)
    result, verification = analysis.report(log), analysis.verify(log)
    if verification.mismatch:
        warn(f"warning: {path} fails `loop verify` at {verification.mismatch}")
    if log.torn_line and as_json:
        warn(f"warning: {path}, line {log.torn_line}: torn, and left out")
    if suspects:
        if not result.splits:
            raise LoopError(f"{path} has no real predictions, so it can name no suspect labels")
        if suspects.exists():
            raise LoopError(f"{suspects} already exists; choose another name")
        suspects.write_bytes(suspects_csv(result.suspects))
        warn(f"Wrote {len(result.suspects):,} suspect labels to {suspects}")
    if as_json:
        print_json(asdict(result) | {"verification": asdict(verification)})
    else:
        say("\n".join(report_lines(log, result)))


@commands.command()
def verify(path: LogPath, as_json: AsJson = False) -> None:
    """Recompute a log from its own rows and answers. Needs no model and no other file."""
    from dataclasses import asdict

    from loop import analysis
    from loop.analysis.plain_text import verification_lines
    from loop.runlog.reader import read_log

    log = read_log(path)
    verification = analysis.verify(log)
    if as_json:
        print_json({"ok": verification.ok} | asdict(verification))
    if verification.mismatch:
        raise LoopError(f"{path}, {verification.mismatch}")
    if not as_json:
        say("\n".join(verification_lines(log, verification)))
