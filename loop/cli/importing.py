"""`loop import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from loop.api.options import CallLimits
from loop.cli import options
from loop.cli.console import print_json, say
from loop.cli.display import watched

commands = typer.Typer()


@commands.command("import")
@options.with_settings(*CallLimits.model_fields)
def import_run(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="A GEPA result as JSON, a GEPA run folder, or a DSPy program saved as JSON.",
        ),
    ],
    task: Annotated[
        str, typer.Option("--task", metavar="TASK", help="The task whose held-out rows judge it.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="The model that it was tuned for. Default: local."),
    ] = None,
    seen: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Rows that it trained or validated on. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="The log to write. Default: a new one in runs/."),
    ] = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Give another optimizer's finished run a verdict on held-out rows, and a log to replay."""
    from loop.api import importing, logs

    with watched(aside=True) as display:
        log = importing.import_run(
            source, task, model=model, seen=seen or None, out=out, on_event=display, **limits
        )
    result = logs.report(log)
    if as_json:
        print_json(result.to_dict() | {"log": str(log)})
    else:
        say(f"{result.text}\nLog: {log}")
