"""`loop resolve` and `loop package`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

commands = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@commands.command()
def resolve(
    prompt_id: Annotated[
        str, typer.Argument(metavar="ID", help="A prompt's id, or its alias in the manifest.")
    ],
    pin: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="A commit, tag or branch, semver:RANGE, git+URL#REF, sha256:HEX, a package's "
            "file or https URL, github-release:, oci://, npm: or pypi:.",
        ),
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A consumption manifest.")
    ] = None,
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Fills in a placeholder.")
    ] = None,
    workspace: Annotated[
        bool, typer.Option(help="Whether a file in promptops/ comes before the pin.")
    ] = True,
    refresh: Annotated[bool, typer.Option("--refresh", help="Fetch the pin again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the version of a prompt that an application would get."""
    from loop.api import pins

    variables = dict(map(_name_and_value, var or []))
    with warnings.catch_warnings(action="ignore"):
        resolved = pins.resolve(
            prompt_id,
            None,
            variables,
            pin=pin,
            manifest=manifest,
            workspace=workspace,
            refresh=refresh,
        )
    for warning in resolved.metadata.get("warnings", []):
        warn(f"warning: {warning}")
    if as_json:
        print_json(resolved.to_dict())
        return
    origin = ", ".join(f"{key} {value}" for key, value in resolved.metadata["provenance"].items())
    warn(f"{resolved.metadata['prompt_digest']} ({origin})")
    if not isinstance(resolved.template, str):
        print_json(resolved.template)
    elif sys.stdout.isatty():
        say(resolved.template)
    else:
        print(resolved.template.removesuffix("\n"))


@commands.command()
def package(
    prompt_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Prompts' ids.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON file to write.")],
    name: Annotated[
        str | None, typer.Option(help="The package's id. Default: the first prompt's.")
    ] = None,
    version: Annotated[
        str | None, typer.Option(help="Also states the first prompt's interface.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Put prompts in one file, which can be pinned by its digest."""
    from loop.api import packages

    result = packages.package(prompt_ids, out, name=name, version=version)
    if as_json:
        print_json(result.to_dict())
    else:
        say(f"Wrote {result.path}, with {', '.join(result.prompts)}. Its pin is\n{result.digest}")


def _name_and_value(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not name or not equals:
        raise LoopError(f"--var takes NAME=VALUE, not {given!r}")
    return name, value
