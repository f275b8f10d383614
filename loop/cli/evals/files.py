"""`validate`, `scaffold` and `digest`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from loop.cli.console import print_json, say, warn
from loop.cli.evals import ending, options
from loop.errors import LoopError

commands = typer.Typer()


@commands.command(cls=options.EvalCommand)
def validate(
    path: Annotated[
        Path | None,
        typer.Argument(
            help="A project, a folder or a file; by default, this project. Or FILE's kind."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Argument(help="Check only that it fits its kind, such as `suite`.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a promptops/ tree without running anything."""
    from loop.api import evals

    if file:
        _validate_kind(str(path), file)
        return
    found = evals.validate(path)
    if as_json:
        print_json(found.to_dict())
    else:
        for warning in found.warnings:
            warn(f"warning: {warning}")
        for problem in found.problems:
            say(str(problem))
        say(f"Files checked: {found.files:,}. Problems: {len(found.problems):,}.")
    raise typer.Exit(ending.INVALID if found.problems else ending.PASSED)


def _validate_kind(kind: str, file: Path) -> None:
    from loop.api import evals

    with ending.errors_as_json():
        found = evals.validate(file, kind=kind)
        if found.problems:
            raise LoopError(found.reason)
    print(json.dumps({"status": found.status}))


@commands.command(cls=options.EvalCommand)
def scaffold(
    folder: Annotated[Path, typer.Argument(help="Where promptops/ goes.")] = Path(),
    workflow: Annotated[
        bool,
        typer.Option(
            "--workflow", help="Write a GitHub workflow too, or that alone if there are suites."
        ),
    ] = False,
    suite: Annotated[str | None, typer.Option(help="The suite that the workflow gates.")] = None,
) -> None:
    """Write a starter promptops/ tree that runs with no key."""
    from loop.api import evals

    say(str(evals.scaffold(folder, workflow=workflow, suite=suite)))


@commands.command(cls=options.EvalCommand)
def digest(file: Annotated[Path, typer.Argument(help="A JSON, JSONL or YAML file.")]) -> None:
    """Print the digest of a file's content."""
    from loop.api import evals

    say(str(evals.digest(file)))
