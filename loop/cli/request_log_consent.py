"""`loop request-log configure`: says what will be kept, and asks before keeping it."""

from pathlib import Path
from typing import Annotated, Any

import typer

from loop.cli.console import say
from loop.errors import LoopError

CLIENTS = "codex, claude-code, opencode, pi or generic (any program that uses an SDK)."


def configure(
    adapters: Annotated[
        str | None, typer.Option(metavar="CLIENT[:PROVIDER],...", help=CLIENTS)
    ] = None,
    save_dir: Annotated[Path | None, typer.Option(help="Where the requests are kept.")] = None,
    retention_days: Annotated[int | None, typer.Option(help="Default: 7.")] = None,
    max_bytes: Annotated[int | None, typer.Option(help="Default: 250 MiB.")] = None,
    unlimited: Annotated[bool, typer.Option("--unlimited", help="Allow a limit of 0.")] = False,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 43123.")] = None,
    upstream: Annotated[
        list[str] | None, typer.Option(metavar="PROVIDER=URL", help="Where to forward to.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Opt in without being asked.")] = False,
) -> None:
    """Opt in, and choose the clients, the folder and how long requests are kept."""
    from loop.api import request_log

    if not yes:
        current = request_log.status().settings
        if not adapters and not current["adapters"]:
            adapters = _ask(f"Clients to log, from {CLIENTS}", "generic")
        if not save_dir and not current["save_dir"]:
            save_dir = Path(_ask("Folder for the requests", "~/loop-requests"))
    changes: dict[str, Any] = {
        "adapters": None if adapters is None else adapters.split(","),
        "save_dir": save_dir,
        "retention_days": retention_days,
        "max_bytes": max_bytes,
        "indefinite_retention_confirmed": unlimited or None,
        "bind_host": host,
        "bind_port": port,
        "upstreams": dict(pair.partition("=")[::2] for pair in upstream or []),
    }
    say(describe(request_log.configure(dry_run=True, **changes)))
    say("Whole request bodies are kept: prompts, users' text, and any secret inside them.")
    if not yes and _ask("Type yes to opt in", "no").strip().lower() != "yes":
        raise LoopError("nothing was changed: type yes, or pass --yes")
    first_client = next(iter(request_log.configure(**changes)["adapters"]))
    program = " -- python app.py" if first_client == "generic" else ""
    say(f"Logging is on. Next: loop request-log run {first_client}{program}")


def describe(settings: dict[str, Any]) -> str:
    gateways, upstreams = settings["gateways"], settings["upstreams"]
    routes = [
        f"{client} -> {gateways.get(f'{client}:{provider}', upstreams[provider])}"
        for client, providers in settings["adapters"].items()
        for provider in providers
    ]
    days, size = settings["retention_days"], settings["max_bytes"]
    age_limit = f"{days:,} days" if days else "any age"
    size_limit = f"{size:,} bytes" if size else "any size"
    return (
        f"Routes: {', '.join(routes)}\n"
        f"Folder: {settings['save_dir']}, up to {age_limit} and {size_limit}"
    )


def _ask(question: str, default: str) -> str:
    try:
        return input(f"{question} [{default}]: ") or default
    except EOFError:
        raise LoopError("nothing was changed: answer the questions, or pass --yes") from None
