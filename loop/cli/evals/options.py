"""Arguments that the eval commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class EvalCommand(TyperCommand):
    """A usage error exits with 1. Typer's 2 would tell CI that the prompt had failed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            error.exit_code = 1
            raise


ADAPTER_HELP = "`builtin`, or an adapter's file or its id in harnesses/."
Adapter = Annotated[str | None, typer.Option(help=ADAPTER_HELP)]
Approved = Annotated[
    str | None, typer.Option(help="Accept only a run that this adapter (or `builtin`) produced.")
]
Models = Annotated[
    list[str] | None, typer.Option(help="The models to run, separated by spaces or commas.")
]
OutputDir = Annotated[
    Path | None, typer.Option(help="An empty folder. By default, a new one in promptops/runs/.")
]
Judge = Annotated[str | None, typer.Option(help="The language model that grades judged checks.")]
BaselineName = Annotated[
    str | None, typer.Option(help="A baseline's name or a run folder. By default, the policy's.")
]
PolicyName = Annotated[str | None, typer.Option(help="A policy's file or name.")]
SharedCases = Annotated[
    bool,
    typer.Option(
        "--shared-cases", help="If the datasets differ, compare the cases that both have."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Junit = Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")]
Markdown = Annotated[Path | None, typer.Option(help="Write a Markdown summary to this file.")]
