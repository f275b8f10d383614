"""`loop audit`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

if TYPE_CHECKING:
    from loop.api.code_audit import AuditResult

commands = typer.Typer()

_EVIDENCE = {"sdk_call": "is sent to a model", "wording": "reads like a prompt"}


@commands.command()
def audit(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The code base.")] = Path(),
    as_json: Annotated[
        bool | None,
        typer.Option("--json/--text", help="By default, text on a terminal and JSON in a pipe."),
    ] = None,
) -> None:
    """Find the prompts in a code base that nothing versions or tests."""
    from loop.api import code_audit

    as_text = sys.stdout.isatty() if as_json is None else not as_json
    if as_text:
        say(_as_text(code_audit.audit(folder)))
        return
    try:
        print_json(code_audit.audit(folder).to_dict())
    except LoopError as error:
        warn(json.dumps({"status": "error", "reason": str(error)}))
        raise typer.Exit(1) from None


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
