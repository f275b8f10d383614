"""`loop mcp` and `loop agent`."""

import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from loop.cli.console import print_json, say, warn

if TYPE_CHECKING:
    from loop.api.agents import AgentSetup

setup = typer.Typer(help="Set a project up for Claude Code and Codex.", no_args_is_help=True)
commands = typer.Typer()
commands.add_typer(setup, name="agent")

Project = Annotated[Path, typer.Argument(metavar="[DIR]", help="The project's root.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the changes.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@commands.command()
def mcp(
    workspace: Annotated[Path, typer.Option(metavar="DIR", help="Every path stays inside it.")],
    workspace_id: Annotated[str | None, typer.Option(help="Default: the folder's name.")] = None,
    adapter: Annotated[
        str | None, typer.Option(help="What runs suites: `builtin`, or a file in the workspace.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="M", help="A model to allow beside the free ones. The first is the default."
        ),
    ] = None,
    proposer: Annotated[
        str | None, typer.Option(metavar="M", help="Edits the prompt when the agent does not.")
    ] = None,
    token_budget: Annotated[
        int | None, typer.Option(min=1, help="A cap on the paid tokens of all work together.")
    ] = None,
    cost_budget: Annotated[
        float | None, typer.Option(metavar="USD", help="A cap on the cost of all work together.")
    ] = None,
    transport: Literal["stdio", "streamable-http"] = "stdio",
    port: Annotated[int, typer.Option(min=1, max=65_535, help="For HTTP, on 127.0.0.1.")] = 8000,
    auth_issuer: Annotated[str | None, typer.Option(help="For HTTP: the tokens' `iss`.")] = None,
    resource_url: Annotated[str | None, typer.Option(help="For HTTP: their `aud`.")] = None,
    auth_subject: Annotated[str | None, typer.Option(help="For HTTP: their `sub`.")] = None,
    auth_public_key: Annotated[
        Path | None, typer.Option(help="For HTTP: the issuer's RSA key, as PEM.")
    ] = None,
) -> None:
    """Serve a workspace to a coding agent, over the Model Context Protocol."""
    from loop.api.agents import require_extra

    require_extra("mcp")
    from loop.agents.mcp.allowance import Allowance
    from loop.agents.mcp.auth import Verifier
    from loop.agents.mcp.server import open_server, serve_http, serve_stdio
    from loop.agents.mcp.workspace import Workspace

    verifier = None
    if transport != "stdio":
        verifier = Verifier.of(auth_issuer, resource_url, auth_subject, auth_public_key)
    served = Workspace.open(workspace, workspace_id)
    # A `python:` model and a `command:` proposer are looked for in the current folder.
    os.chdir(served.root)
    allowance = Allowance(model or [], proposer, token_budget, cost_budget)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with open_server(served, allowance, adapter, verifier) as server:
        if verifier:
            warn(f"Serving {served.root} at http://127.0.0.1:{port}/mcp")
            serve_http(server, port)
        else:
            serve_stdio(server)


@setup.command()
def install(
    project: Project = Path(),
    hooks: Annotated[bool, typer.Option("--hooks", help="Add the hooks too.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Add the skills and the MCP entry, merging with the settings that are there."""
    from loop.api import agents

    result = agents.install(project, hooks=hooks, dry_run=dry_run)
    _show(result, dry_run, as_json)
    if result.changes and not dry_run and not as_json:
        say("Restart your agent, and approve the new server when it asks.")
        if hooks:
            say("Codex runs the hooks once you trust them in /hooks.")
    if not shutil.which("loop"):
        warn("warning: the skills run `loop`, so start your agent with it on the PATH")
    if missing := agents.missing_extra("mcp"):
        warn(f"warning: the MCP server {missing}")


@setup.command()
def uninstall(project: Project = Path(), dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Remove what `install` added, and nothing else."""
    from loop.api import agents

    _show(agents.uninstall(project, dry_run=dry_run), dry_run, as_json)


def _show(result: "AgentSetup", dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
        return
    places = Counter((action, _place(file)) for file, action in result.changes.items())
    for (action, place), count in places.items():
        verb = f"Would {action}" if dry_run else f"{action.capitalize()}d"
        say(f"{verb} {place}" + (f" (skills: {count})" if place.endswith("/") else ""))
    for place in result.kept:
        say(f"Left as you have it: {place}")
    if not result.changes:
        say("Nothing to change.")


def _place(file: str) -> str:
    """A skill stands for its whole folder of skills."""
    return f"{Path(file).parent.parent}/" if file.endswith("SKILL.md") else file
