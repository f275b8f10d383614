"""Points each client at the proxy, for one session or in its settings, and puts those back."""

import hashlib
import json
import os
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.outputs import ANYTHING, write_file
from loop.redaction import without_secrets
from loop.request_log.settings import (
    PROVIDERS_OF,
    UPSTREAMS,
    LoggerSettings,
    config_folder,
    version_prefix,
)
from loop.tables.text_files import read_bytes

Routes = dict[tuple[str, ...], str]
"""Maps the keys of a base URL in a client's settings to the URL."""

_PROGRAMS = {"codex": "codex", "claude-code": "claude", "opencode": "opencode", "pi": "pi"}
_PLACES = {
    "codex": "{provider}_base_url",
    "claude-code": "env.{PROVIDER}_BASE_URL",
    "opencode": "provider.{provider}.options.baseURL",
    "pi": "providers.{provider}.baseUrl",
    "generic": "environment.{PROVIDER}_BASE_URL",
}


def routes(client: str, settings: LoggerSettings, origin: str) -> Routes:
    return {
        _keys(client, provider): f"{origin}/{provider}/{client}{version_prefix(provider, client)}"
        for provider in settings.adapters[client]
    }


def _keys(client: str, provider: str) -> tuple[str, ...]:
    return tuple(_PLACES[client].format(provider=provider, PROVIDER=provider.upper()).split("."))


def settings_file_of(client: str) -> Path:
    match client:
        case "codex":
            return _place("CODEX_HOME", "~/.codex") / "config.toml"
        case "claude-code":
            return _place("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"
        case "opencode":
            folder = _place("XDG_CONFIG_HOME", "~/.config") / "opencode"
            name = "opencode.jsonc" if (folder / "opencode.jsonc").exists() else "opencode.json"
            return _place("OPENCODE_CONFIG", folder / name)
        case "pi":
            return _place("PI_CODING_AGENT_DIR", "~/.pi/agent") / "models.json"
    return config_folder() / "generic-provider-env.json"


def with_routes(original: bytes, file: Path, wanted: Routes) -> tuple[bytes, Routes]:
    """Returns a client's settings with the routes in them, and the values that those replaced."""
    import json5  # It comes with the extra, which `status` and `disable` do not need.

    is_toml = file.suffix == ".toml"
    try:
        text = original.decode("utf-8-sig")
        document = tomlkit.parse(text) if is_toml else json5.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{file} cannot be parsed, so it was left alone: {error}") from None
    replaced = {}
    for keys, url in wanted.items():
        table = _table_at(document, keys[:-1], file)
        if keys[-1] in table:
            replaced[keys] = str(table[keys[-1]])
        table[keys[-1]] = url
    if is_toml:
        return tomlkit.dumps(document).encode(), replaced
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(), replaced


def gateways(client: str, settings: LoggerSettings) -> dict[str, str]:
    """Returns the servers that a client calls in place of the providers, by `CLIENT:PROVIDER`."""
    wanted = routes(client, settings, "")
    present = {keys: os.environ.get(keys[-1], "") for keys in wanted}
    if client == "codex":
        present = dict.fromkeys(wanted, os.environ.get("OPENAI_BASE_URL", ""))
    for file in filter(Path.exists, _files_read_by(client)):
        present |= with_routes(file.read_bytes(), file, wanted)[1]
    found = {}
    for provider in settings.adapters[client]:
        url = present[_keys(client, provider)].rstrip("/")
        is_logger = url.removesuffix("/v1").endswith(f"/{provider}/{client}")
        if url and not is_logger and url.removesuffix("/v1") != UPSTREAMS[provider]:
            found[f"{client}:{provider}"] = url
    return found


def diversions(own: dict[str, str], settings: LoggerSettings) -> Iterator[str]:
    """Yields a notice for each client's server that the user's chosen upstream overrides."""
    for route, url in own.items():
        client, _, provider = route.partition(":")
        upstream = settings.upstreams[provider]
        if settings.has_chosen_upstream(route) and not url.startswith(upstream.rstrip("/")):
            yield (
                f"{client} named another server, and the logger forwards to {upstream}; "
                f"`loop request-log configure --upstream {provider}=URL` changes that"
            )


def _files_read_by(client: str) -> list[Path]:
    """Lists a client's settings files. A later one overrides an earlier one."""
    of_project = {
        "claude-code": [".claude/settings.json", ".claude/settings.local.json"],
        "opencode": ["opencode.json", "opencode.jsonc"],
    }
    if client == "generic":
        return []
    return [settings_file_of(client), *map(Path, of_project.get(client, []))]


def session(
    client: str, arguments: Sequence[str], wanted: Routes, scratch: Path
) -> tuple[list[str], dict[str, str]]:
    """Returns the command that starts a routed client, and what to add to its environment."""
    command = _command(client, arguments)
    match client:
        case "codex":
            options = [
                part for keys, url in wanted.items() for part in ("-c", f'{keys[0]}="{url}"')
            ]
            return [command[0], *options, *command[1:]], {}
        case "claude-code":
            command = _with_claude_settings(command, wanted, scratch)
        case "opencode":
            name = "OPENCODE_CONFIG_CONTENT"
            content, _ = with_routes(os.environ.get(name, "").encode(), Path(name), wanted)
            return command, {name: content.decode()}
        case "pi":
            _mirror_with_routes(settings_file_of(client), wanted, scratch)
            return command, {"PI_CODING_AGENT_DIR": str(scratch)}
    return command, _variables(wanted)


def _variables(wanted: Routes) -> dict[str, str]:
    return {keys[-1]: url for keys, url in wanted.items()}


def _with_claude_settings(command: list[str], wanted: Routes, scratch: Path) -> list[str]:
    """Adds the routes to Claude Code's `--settings`, of which it takes only one.

    Its settings files override the environment, and that flag overrides them.
    """
    program, *others = command
    own = None
    for place, word in enumerate(others):
        if word == "--settings" and others[place + 1 :]:
            own, others = others[place + 1], others[:place] + others[place + 2 :]
            break
        if word.startswith("--settings="):
            own, others = word.partition("=")[2], others[:place] + others[place + 1 :]
            break
    if own is None:
        return [program, "--settings", json.dumps({"env": _variables(wanted)}), *others]
    original = own.encode() if own.lstrip().startswith("{") else read_bytes(Path(own))
    # They go in a file, since the user's own settings may hold a key.
    merged = scratch / "settings.json"
    merged.write_bytes(with_routes(original, Path("--settings"), wanted)[0])
    return [program, "--settings", str(merged), *others]


def _command(client: str, arguments: Sequence[str]) -> list[str]:
    program = _PROGRAMS.get(client)
    if program is None and not arguments:
        raise LoopError("name the program to run: loop request-log run generic -- python app.py")
    if program is None or (arguments and Path(arguments[0]).name == program):
        return [*arguments]
    return [program, *arguments]


def _mirror_with_routes(file: Path, wanted: Routes, mirror: Path) -> None:
    for item in file.parent.glob("*"):
        if item != file:
            (mirror / item.name).symlink_to(item)
    routed, _ = with_routes(file_bytes(file), file, wanted)
    (mirror / file.name).write_bytes(routed)


def _table_at(document: Any, keys: Sequence[str], file: Path) -> MutableMapping[str, Any]:
    if not isinstance(document, MutableMapping):
        raise LoopError(f"{file} has a value where an object belongs, so it was left alone")
    return _table_at(document.setdefault(keys[0], {}), keys[1:], file) if keys else document


def _place(variable: str, default: str | Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


class _Receipt(BaseModel):
    file: Path
    existed: bool
    installed_sha256: str


@dataclass(frozen=True)
class Routing:
    """Routes a client through the proxy for good, and puts its settings back as they were."""

    client: str

    @property
    def backup(self) -> Path:
        return config_folder() / "installs" / f"{self.client}.backup"

    @property
    def _receipt_file(self) -> Path:
        return self.backup.with_suffix(".json")

    def installed_in(self) -> Path | None:
        receipt = self._receipt()
        return receipt.file if receipt else None

    def install(self, file: Path, routed: bytes) -> None:
        """Writes the routed settings. A second install keeps the first backup, the way back."""
        earlier = self._receipt()
        if earlier and earlier.file != file:
            raise LoopError(
                f"{self.client} is already routed in {earlier.file}; "
                f"run `loop request-log disable {self.client}` first"
            )
        if earlier and self._mentions_proxy(file):
            self._require_unchanged(earlier)
            existed = earlier.existed
        else:
            existed = file.exists()
            self.backup.parent.mkdir(0o700, exist_ok=True)
            write_file(self.backup, file_bytes(file), replaces=ANYTHING, private=True)
        receipt = _Receipt(file=file, existed=existed, installed_sha256=_sha256(routed))
        write_file(self._receipt_file, receipt.model_dump_json(), replaces=ANYTHING, private=True)
        write_file(file, routed, replaces=ANYTHING, private=not existed)

    def check_restorable(self) -> None:
        """Refuses if the user has edited a file that still holds the route."""
        receipt = self._receipt()
        if receipt and self._mentions_proxy(receipt.file):
            self._require_unchanged(receipt)

    def restore(self) -> Path | None:
        """Puts the client's settings back, and returns their file if it had to be changed."""
        receipt = self._receipt()
        if receipt is None:
            return None
        self.check_restorable()
        still_routed = self._mentions_proxy(receipt.file)
        if still_routed:
            if receipt.existed:
                write_file(receipt.file, self.backup.read_bytes(), replaces=ANYTHING)
            else:
                receipt.file.unlink()
        self._receipt_file.unlink()
        self.backup.unlink(missing_ok=True)
        return receipt.file if still_routed else None

    def _receipt(self) -> _Receipt | None:
        try:
            return _Receipt.model_validate_json(self._receipt_file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise LoopError(
                f"{self._receipt_file} is damaged; the old settings are in {self.backup}"
            ) from None

    def _mentions_proxy(self, file: Path) -> bool:
        return any(
            f"/{provider}/{self.client}".encode() in file_bytes(file)
            for provider in PROVIDERS_OF[self.client]
        )

    def _require_unchanged(self, receipt: _Receipt) -> None:
        if _sha256(file_bytes(receipt.file)) != receipt.installed_sha256:
            raise LoopError(
                f"{receipt.file} has changed since it was routed, so it was left alone; take the "
                f"logger's URL out of it and try again (the old file is {self.backup})"
            )


def routing_diff(file: Path, wanted: Routes, replaced: Routes) -> str:
    """Shows the settings that change, and no neighbouring line, which may hold a key."""
    lines = []
    for keys, url in wanted.items():
        if replaced.get(keys) != url:
            if keys in replaced:
                lines.append(f"-{'.'.join(keys)} = {without_secrets(replaced[keys])}")
            lines.append(f"+{'.'.join(keys)} = {url}")
    return "\n".join([f"--- {file}", f"+++ {file}", *lines]) if lines else ""


def file_bytes(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
