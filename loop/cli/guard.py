"""This module prints for the audit, pins and coding agents, and starts `loop mcp`."""

import json
import os
import shutil
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from loop.cli.builder import ERROR, AsJson, Call, Commands
from loop.cli.console import print_json, say, warn
from loop.errors import LoopError
from loop.installation import missing_extra, require_extra
from loop.options import Option

if TYPE_CHECKING:
    from loop import AgentSetup, AuditResult, PackageResult, ResolvedPrompt

commands = Commands()
commands.add_group("agent", help="Set a project up for Claude Code and Codex.")

_EVIDENCE = {"sdk_call": "is sent to a model", "wording": "reads like a prompt"}


@commands.add("audit", "audit")
def audit(
    call: Call["AuditResult"],
    as_json: Annotated[
        bool | None,
        Option("By default, text on a terminal and JSON in a pipe.", flag="--json/--text"),
    ] = None,
) -> None:
    as_text = sys.stdout.isatty() if as_json is None else not as_json
    if as_text:
        say(_as_text(call()))
        return
    try:
        print_json(call().to_dict())
    except LoopError as error:
        warn(json.dumps({"status": "error", "reason": str(error)}))
        raise typer.Exit(ERROR) from None


def _as_text(result: "AuditResult") -> str:
    paragraphs = [
        f"{finding.file}:{finding.line} {_EVIDENCE[finding.evidence]}\n"
        f"  {finding.snippet}\n"
        f"  Next: {finding.command}\n"
        f"  {finding.advice}"
        for finding in result.findings
    ]
    summary = f"Files read: {result.files_read:,}. Untested prompts: {result.detected_prompts:,}."
    if result.files_unread:
        summary += f" Too large or unreadable: {len(result.files_unread):,} (see --json)."
    if any(finding.evidence == "sdk_call" for finding in result.findings):
        summary += "\nTo collect the real inputs of a prompt, see `loop request-log --help`."
    return "\n\n".join([*paragraphs, summary])


@commands.add("resolve", "resolve")
def resolve(
    call: Call["ResolvedPrompt"],
    var: Annotated[list[str] | None, Option("Fills in a placeholder.", "NAME=VALUE")] = None,
    as_json: AsJson = False,
) -> None:
    with warnings.catch_warnings(action="ignore"):
        resolved = call(variables=dict(map(_name_and_value, var or [])))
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


@commands.add("package", "package")
def package(call: Call["PackageResult"], as_json: AsJson = False) -> None:
    result = call()
    if as_json:
        print_json(result.to_dict())
    else:
        say(f"Wrote {result.path}, with {', '.join(result.prompts)}. Its pin is\n{result.digest}")


def _name_and_value(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not name or not equals:
        raise LoopError(f"--var takes NAME=VALUE, not {given!r}")
    return name, value


@commands.add("mcp", None)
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
    require_extra("mcp")
    from loop.agents.mcp.allowance import Allowance, Workspace
    from loop.agents.mcp.server import Verifier, open_server, serve_http, serve_stdio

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


@commands.add("agent install", "agent_install")
def install(call: Call["AgentSetup"], as_json: AsJson = False) -> None:
    result, dry_run = call(), call.keywords["dry_run"]
    _show(result, dry_run, as_json)
    if result.changes and not dry_run and not as_json:
        say("Restart your agent, and approve the new server when it asks.")
        if call.keywords["hooks"]:
            say("Codex runs the hooks once you trust them in /hooks.")
    if not shutil.which("loop"):
        warn("warning: the skills run `loop`, so start your agent with it on the PATH")
    if missing := missing_extra("mcp"):
        warn(f"warning: the MCP server {missing}")


@commands.add("agent uninstall", "agent_uninstall")
def uninstall(call: Call["AgentSetup"], as_json: AsJson = False) -> None:
    _show(call(), call.keywords["dry_run"], as_json)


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
