"""This module prints for `loop request-log`, and asks its questions before a request is kept.

As in apastra, a command that fails exits with 2, and a logger that did not start with 1.
"""

import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import loop
from loop.cli.builder import AsJson, Call, Commands
from loop.cli.console import print_json, say, warn
from loop.errors import LoopError
from loop.events import Event
from loop.request_log.commands import CLIENTS
from loop.request_log.daemon import StartFailed


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (LoopError, OSError) as error:
            warn(f"error: {error}")
            raise typer.Exit(1 if isinstance(error, StartFailed) else 2) from None


commands = Commands()
commands.add_group(
    "request-log",
    cls=_Group,
    help="Keep the requests that a program sends to a provider, once you opt in.",
)


@commands.add("request-log configure", None)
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
    if not yes:
        current = loop.request_log_status().settings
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
    say(describe(loop.request_log_configure(dry_run=True, **changes)))
    say("Whole request bodies are kept: prompts, users' text, and any secret inside them.")
    if not yes and _ask("Type yes to opt in", "no").strip().lower() != "yes":
        raise LoopError("nothing was changed: type yes, or pass --yes")
    first_client = next(iter(loop.request_log_configure(**changes)["adapters"]))
    program = " -- python app.py" if first_client == "generic" else ""
    say(f"Logging is on. Next: loop request-log run {first_client}{program}")


@commands.add("request-log status", "request_log_status")
def status(call: Call[loop.LoggerStatus], as_json: AsJson = False) -> None:
    found = call()
    if as_json:
        print_json(found.to_dict())
    elif not found.settings["enabled"]:
        say("Request logging is disabled. Opt in with `loop request-log configure`.")
    else:
        state = f"running on {found.origin}" if found.running else "stopped"
        say(f"Request logging is enabled, and the logger is {state}.\n{describe(found.settings)}")
        for client, file in found.installed.items():
            say(f"{client} is routed through it, in {file}")


@commands.add("request-log serve", "request_log_serve")
def serve(call: Call[None]) -> None:
    ended = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: ended.set())
    call(on_event=lambda event: warn(event.message), cancel=ended)


@commands.add("request-log start", "request_log_start")
def start(call: Call[loop.LoggerStatus]) -> None:
    say(f"The request logger is running on {call().origin}.")


@commands.add("request-log stop", "request_log_stop")
def stop(call: Call[loop.LoggerStatus]) -> None:
    routed = call().installed
    say("The request logger is stopped.")
    if routed:
        warn(f"warning: {', '.join(routed)} cannot connect until you `start` or `disable` it")


@commands.add("request-log run", "request_log_run")
def run(call: Call[int]) -> None:
    # Ctrl-C belongs to the client, which may go on afterwards. SIGTERM ends both.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, _exit_by_signal)
    raise typer.Exit(call(on_event=_warn_of))


@commands.add("request-log install", "request_log_install")
def install(call: Call[loop.Routed]) -> None:
    routed, client = call(on_event=_warn_of), call.keywords["client"]
    say(routed.diff or f"{routed.file} already routes {client} through the logger.")
    if routed.diff and not call.keywords["dry_run"]:
        if client == "generic":
            say("Export these variables where your program runs.")
        say(f"{client} now connects only while the logger runs: loop request-log start")
        say(f"To go back: loop request-log disable {client}")


@commands.add("request-log disable", "request_log_disable")
def disable(call: Call[list[Path]]) -> None:
    for file in call():
        say(f"Restored {file}")
    client = call.keywords.get("client")
    say(f"Request logging is disabled{f' for {client}' if client else ''}.")


@commands.add("request-log list", "request_log_list_requests")
def list_requests(call: Call[list[loop.LoggedRequest]], as_json: AsJson = False) -> None:
    listed = [request.metadata for request in call()]
    if as_json:
        print_json(listed)
        return
    line = "{request_id}  {timestamp:.19}  {adapter}  {method} {path}  {body_bytes:,} bytes  "
    for each in listed:
        say(line.format(**each) + str(each["error_class"] or each["response_status"] or "open"))
    if not listed:
        say("No requests are kept.")


@commands.add("request-log show", "request_log_show")
def show(call: Call[loop.LoggedRequest], as_json: AsJson = False) -> None:
    request = call()
    body = request.body_file.read_text("utf-8", "replace")
    if as_json:
        print_json(request.to_dict() | {"body": body})
    else:
        print_json(request.metadata)
        say(body)


@commands.add("request-log prune", "request_log_prune")
def prune(call: Call[loop.Pruned], as_json: AsJson = False) -> None:
    pruned = call()
    if as_json:
        print_json(pruned.to_dict())
    else:
        say(f"Requests deleted: {pruned.removed:,} ({pruned.freed_bytes:,} bytes).")


@commands.add("request-log export", "request_log_export")
def export(call: Call[loop.ExportedPiles], as_json: AsJson = False) -> None:
    exported, text = call(), call.keywords["column"]
    if as_json:
        print_json(exported.to_dict())
        return
    for group in exported.groups:
        say(f"{group.prompt}: {group.opening or '(no system prompt)'}")
        say(f"{group.request}: the request, with {{{{{text}}}}} for an input")
        say(f"{group.pile}: {group.inputs:,} distinct inputs of {group.requests:,}\n")
    if exported.skipped:
        say(f"Requests with no input for a model, left out: {exported.skipped:,}.")
    say("These are users' own words, so Git is told to ignore them. Read them before sharing.")
    first = exported.groups[0]
    say("Next, label the pile, by hand or with an earlier run, and tune that very request:")
    say(f"  loop label {first.pile} --with LOG --out labelled.csv")
    say(f"  loop init labelled.csv --request {first.request}")


def describe(settings: dict[str, Any]) -> str:
    gateways, upstreams = settings["gateways"], settings["upstreams"]
    routes = [
        f"{client} -> {gateways.get(f'{client}:{provider}', upstreams[provider])}"
        for client, providers in settings["adapters"].items()
        for provider in providers
    ]
    days, size = settings["retention_days"], settings["max_bytes"]
    age_limit = f"{days:,} {'day' if days == 1 else 'days'}" if days else "any age"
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


def _warn_of(event: Event) -> None:
    warn(f"warning: {event.message}")


def _exit_by_signal(number: int, _: object) -> None:
    raise SystemExit(128 + number)
