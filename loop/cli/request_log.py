"""`loop request-log configure`: says what will be kept, and asks before keeping it.

`loop request-log`. An error exits with 2, and a logger that did not start with 1.
"""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

if TYPE_CHECKING:
    from loop.events import Event


CLIENTS = "codex, claude-code, opencode, pi or generic (any program that uses an SDK)."

commands = typer.Typer()

Client = Annotated[str, typer.Argument(metavar="CLIENT", help=CLIENTS)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
    from loop.request_log import commands as commands_api

    if not yes:
        current = commands_api.status().settings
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
    say(describe(commands_api.configure(dry_run=True, **changes)))
    say("Whole request bodies are kept: prompts, users' text, and any secret inside them.")
    if not yes and _ask("Type yes to opt in", "no").strip().lower() != "yes":
        raise LoopError("nothing was changed: type yes, or pass --yes")
    first_client = next(iter(commands_api.configure(**changes)["adapters"]))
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


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        from loop.request_log.commands import StartFailed

        try:
            return super().invoke(ctx)
        except (LoopError, OSError) as error:
            warn(f"error: {error}")
            raise typer.Exit(1 if isinstance(error, StartFailed) else 2) from None


logger = typer.Typer(
    cls=_Group,
    help="Keep the requests that a program sends to a provider, once you opt in.",
    no_args_is_help=True,
)
commands.add_typer(logger, name="request-log")


logger.command()(configure)


@logger.command()
def status(as_json: AsJson = False) -> None:
    """Show the settings, and whether the logger is running."""
    from loop.request_log import commands as commands_api

    found = commands_api.status()
    if as_json:
        print_json(found.to_dict())
    elif not found.settings["enabled"]:
        say("Request logging is disabled. Opt in with `loop request-log configure`.")
    else:
        state = f"running on {found.origin}" if found.running else "stopped"
        say(f"Request logging is enabled, and the logger is {state}.\n{describe(found.settings)}")
        for client, file in found.installed.items():
            say(f"{client} is routed through it, in {file}")


@logger.command()
def serve() -> None:
    """Run the logger in the foreground."""
    from loop.request_log import commands as commands_api

    ended = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: ended.set())
    commands_api.serve(on_event=lambda event: warn(event.message), cancel=ended)


@logger.command()
def start() -> None:
    """Run the logger in the background."""
    from loop.request_log import commands as commands_api

    say(f"The request logger is running on {commands_api.start().origin}.")


@logger.command()
def stop() -> None:
    """Stop the logger."""
    from loop.request_log import commands as commands_api

    routed = commands_api.stop().installed
    say("The request logger is stopped.")
    if routed:
        warn(f"warning: {', '.join(routed)} cannot connect until you `start` or `disable` it")


@logger.command()
def run(
    client: Client,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- ARGS", help="For generic, the program and its arguments."),
    ] = None,
) -> None:
    """Run a client once through the logger, changing none of its settings."""
    from loop.request_log import commands as commands_api

    # Ctrl-C belongs to the client, which may go on afterwards. SIGTERM ends both.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, _exit_by_signal)
    raise typer.Exit(commands_api.run(client, arguments or [], on_event=_warn_of))


@logger.command()
def install(
    client: Client,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the change.")] = False,
) -> None:
    """Route a client through the logger, until `disable`."""
    from loop.request_log import commands as commands_api

    routed = commands_api.install(client, dry_run=dry_run, on_event=_warn_of)
    say(routed.diff or f"{routed.file} already routes {client} through the logger.")
    if routed.diff and not dry_run:
        if client == "generic":
            say("Export these variables where your program runs.")
        say(f"{client} now connects only while the logger runs: loop request-log start")
        say(f"To go back: loop request-log disable {client}")


@logger.command()
def disable(
    client: Annotated[str | None, typer.Argument(help="By default, every client.")] = None,
) -> None:
    """Stop logging, and put the clients' settings back. Kept requests stay."""
    from loop.request_log import commands as commands_api

    for file in commands_api.disable(client):
        say(f"Restored {file}")
    say(f"Request logging is disabled{f' for {client}' if client else ''}.")


@logger.command("list")
def list_requests(as_json: AsJson = False) -> None:
    """List the kept requests, newest first."""
    from loop.request_log import commands as commands_api

    listed = [request.metadata for request in commands_api.list_requests()]
    if as_json:
        print_json(listed)
        return
    line = "{request_id}  {timestamp:.19}  {adapter}  {method} {path}  {body_bytes:,} bytes  "
    for each in listed:
        say(line.format(**each) + str(each["error_class"] or each["response_status"] or "open"))
    if not listed:
        say("No requests are kept.")


@logger.command()
def show(
    request_id: Annotated[str, typer.Argument(metavar="ID", help="An id, or its start.")],
    as_json: AsJson = False,
) -> None:
    """Show one request and its body."""
    from loop.request_log import commands as commands_api

    request = commands_api.show(request_id)
    body = request.body_file.read_text("utf-8", "replace")
    if as_json:
        print_json(request.to_dict() | {"body": body})
    else:
        print_json(request.metadata)
        say(body)


@logger.command()
def prune(as_json: AsJson = False) -> None:
    """Delete the requests that are past the limits of age and size."""
    from loop.request_log import commands as commands_api

    pruned = commands_api.prune()
    if as_json:
        print_json(pruned.to_dict())
    else:
        say(f"Requests deleted: {pruned.removed:,} ({pruned.freed_bytes:,} bytes).")


@logger.command()
def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="An empty folder.")] = Path("captured"),
    text: Annotated[str, typer.Option(metavar="COL", help="The inputs' column.")] = "text",
    as_json: AsJson = False,
) -> None:
    """Write each system prompt, with its whole request and a pile of its real inputs."""
    from loop.request_log import commands as commands_api

    exported = commands_api.export(out, column=text)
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


def _warn_of(event: "Event") -> None:
    warn(f"warning: {event.message}")


def _exit_by_signal(number: int, _: object) -> None:
    raise SystemExit(128 + number)
