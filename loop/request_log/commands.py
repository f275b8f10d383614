"""Holds the request logger's commands: opting in, running it, routing clients, and reading it."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.installation import require_extra
from loop.options import AnyPath, Argument, DryRun, Option
from loop.request_log import clients, daemon, piles, store
from loop.request_log.clients import Routing, file_bytes, routing_diff
from loop.request_log.settings import (
    PROVIDERS_OF,
    LoggerSettings,
    load_enabled,
    load_settings,
    save_settings,
    settings_file,
    unknown_client,
)
from loop.request_log.store import Inventory, delete
from loop.results import Result

CLIENTS = "codex, claude-code, opencode, pi or generic (any program that uses an SDK)."
Client = Annotated[str, Argument(CLIENTS, "CLIENT")]


@dataclass(frozen=True)
class LoggerStatus(Result):
    settings: dict[str, Any]
    config_file: Path
    running: bool
    pid: int | None
    origin: str
    installed: dict[str, Path]
    """Each client that is routed for good, and its settings file."""

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        return {**fields.pop("settings"), **fields}


@dataclass(frozen=True)
class Routed(Result):
    file: Path
    diff: str
    backup: Path


@dataclass(frozen=True)
class LoggedRequest(Result):
    metadata: dict[str, Any]
    body_file: Path


@dataclass(frozen=True)
class Pruned(Result):
    removed: int
    freed_bytes: int


@dataclass(frozen=True)
class ExportedPile(Result):
    prompt: Path
    pile: Path
    request: Path
    """The body that was sent, with a placeholder for the input."""
    requests: int
    inputs: int
    models: list[str]
    opening: str
    """The start of the system prompt. Empty for the requests that had none."""


@dataclass(frozen=True)
class ExportedPiles(Result):
    groups: list[ExportedPile]
    skipped: int


def status() -> LoggerStatus:
    """Show the settings, and whether the logger is running."""
    settings, pid = load_settings(), daemon.running_pid()
    files = {client: file for client in PROVIDERS_OF if (file := Routing(client).installed_in())}
    stated = settings.model_dump(mode="json")
    return LoggerStatus(stated, settings_file(), bool(pid), pid, settings.origin(), files)


def configure(*, dry_run: bool = False, **changes: Any) -> dict[str, Any]:
    """Opts in, and returns the settings. One that is left out, or `None`, stays as it was."""
    before = load_settings()
    changes = {key: value for key, value in changes.items() if value is not None}
    changes["upstreams"] = before.upstreams | changes.get("upstreams", {})
    if "save_dir" in changes:
        changes["save_dir"] = Path(changes["save_dir"]).expanduser().resolve()
    settings = before.changed(enabled=True, **changes)
    if settings.origin() != before.origin() and daemon.running_pid():
        raise LoopError("run `loop request-log stop` before changing the logger's address")
    if not dry_run:
        store.prepare_folder(settings.folder)
        save_settings(settings)
    return settings.model_dump(mode="json")


def serve(*, on_event: OnEvent | None = None, cancel: threading.Event) -> None:
    """Run the logger in the foreground.

    It listens on the configured port until `cancel` is set.
    """
    require_extra("request-log")
    from loop.request_log.proxy import serving

    settings = load_enabled()
    with daemon.sole_logger(), serving(settings, settings.bind_port) as origin:
        daemon.announce()
        Callbacks(on_event).notice(
            f"Listening on {origin}. Requests are kept in {settings.folder}."
        )
        cancel.wait()


def start() -> LoggerStatus:
    """Run the logger in the background."""
    require_extra("request-log")
    load_enabled()
    daemon.start()
    return status()


def stop() -> LoggerStatus:
    """Stop the logger."""
    daemon.stop()
    return status()


def run(
    client: Client,
    arguments: Annotated[
        Sequence[str], Argument("For generic, the program and its arguments.", "-- ARGS")
    ] = (),
    *,
    on_event: OnEvent | None = None,
) -> int:
    """Run a client once through the logger, changing none of its settings.

    It starts a logger of its own, and returns the client's exit code.
    """
    require_extra("request-log")
    from loop.request_log.proxy import serving

    settings = load_enabled(client)
    gateways = _gateways(client, settings, on_event)
    with serving(settings, 0, gateways) as origin, tempfile.TemporaryDirectory() as scratch:
        wanted = clients.routes(client, settings, origin)
        command, environment = clients.session(client, arguments, wanted, Path(scratch))
        try:
            code = subprocess.call(command, env=os.environ | environment)
        except OSError as error:
            raise LoopError(f"cannot run {command[0]}: {error.strerror}") from None
    return 128 - code if code < 0 else code


def install(client: Client, *, dry_run: DryRun = False, on_event: OnEvent | None = None) -> Routed:
    """Route a client through the logger, until `disable`.

    It changes the client's own settings, and keeps a copy of them.
    """
    require_extra("request-log")
    settings = load_enabled(client)
    file, routing = clients.settings_file_of(client), Routing(client)
    wanted = clients.routes(client, settings, settings.origin())
    routed, replaced = clients.with_routes(file_bytes(file), file, wanted)
    gateways = settings.gateways | _gateways(client, settings, on_event)
    diff = routing_diff(file, wanted, replaced)
    if diff and not dry_run:
        # This comes first, so that no request is routed before the logger knows where it belongs.
        save_settings(settings.changed(activation_mode="persistent", gateways=gateways))
        routing.install(file, routed)
    return Routed(file, diff, routing.backup)


def _gateways(client: str, settings: LoggerSettings, on_event: OnEvent | None) -> dict[str, str]:
    """Returns the client's own servers, to which its requests are still forwarded."""
    own = clients.gateways(client, settings)
    for notice in clients.diversions(own, settings):
        Callbacks(on_event).notice(notice)
    kept = {route: url for route, url in own.items() if not settings.has_chosen_upstream(route)}
    return settings.changed(gateways=kept).gateways


def disable(
    client: Annotated[str | None, Argument("By default, every client.")] = None,
) -> list[Path]:
    """Stop logging, and put the clients' settings back. Kept requests stay.

    It returns the settings files that were put back.
    """
    if client is not None and client not in PROVIDERS_OF:
        raise LoopError(unknown_client(client))
    chosen = [client] if client else [*PROVIDERS_OF]
    routings = [Routing(name) for name in chosen]
    for routing in routings:
        routing.check_restorable()
    restored = [file for routing in routings if (file := routing.restore())]
    settings = load_settings()
    adapters = {name: each for name, each in settings.adapters.items() if name not in chosen}
    if adapters != settings.adapters:
        gateways = {
            route: url
            for route, url in settings.gateways.items()
            if route.split(":")[0] in adapters
        }
        enabled = settings.enabled and bool(adapters)
        save_settings(settings.changed(adapters=adapters, enabled=enabled, gateways=gateways))
    if not adapters:
        daemon.stop()
    return restored


def list_requests() -> list[LoggedRequest]:
    """List the kept requests, newest first."""
    return [_logged(entry) for entry in reversed(store.entries(load_settings().folder))]


def show(request_id: Annotated[str, Argument("An id, or its start.", "ID")]) -> LoggedRequest:
    """Show one request and its body."""
    return _logged(store.find_entry(load_settings().folder, request_id))


def prune() -> Pruned:
    """Delete the requests that are past the limits of age and size."""
    settings = load_settings()
    expired = Inventory(settings.folder).take_expired(settings)
    delete(expired)
    return Pruned(len(expired), sum(kept.size for kept in expired))


def export(
    out: Annotated[AnyPath, Option("An empty folder.", "DIR")] = "captured",
    *,
    column: Annotated[str, Option("The inputs' column.", "COL", flag="--text")] = "text",
) -> ExportedPiles:
    """Write each system prompt, with its whole request and a pile of its real inputs."""
    if column in ("", "request_id") or set(column) & set("{}"):
        raise LoopError(f"the inputs' column cannot be named {column!r}")
    folder = load_settings().folder
    groups, skipped = piles.group_by_prompt(store.entries(folder), column)
    if not groups:
        raise LoopError(f"{folder} holds no request with an input for a model")
    files = piles.write_piles(groups, Path(out), column)
    exported = [
        ExportedPile(
            prompt,
            pile,
            request,
            group.requests,
            len(group.first_requests),
            sorted(group.models),
            group.opening,
        )
        for (prompt, pile, request), group in zip(files, groups, strict=True)
    ]
    return ExportedPiles(exported, skipped)


def _logged(entry: store.Entry) -> LoggedRequest:
    return LoggedRequest(entry.metadata.model_dump(mode="json"), entry.body_file)
