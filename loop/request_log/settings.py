"""Stores what the user opted in to. The file and its place are apastra's, so both can read it."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_config_path
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from loop.errors import LoopError, explain
from loop.outputs import ANYTHING, write_file
from loop.tables.text_files import read_text

UPSTREAMS = {"openai": "https://api.openai.com", "anthropic": "https://api.anthropic.com"}
PROVIDERS_OF = {
    "codex": ["openai"],
    "claude-code": ["anthropic"],
    "opencode": [*UPSTREAMS],
    "pi": [*UPSTREAMS],
    "generic": [*UPSTREAMS],
}


class LoggerSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    schema_version: Literal[1] = 1
    enabled: bool = False
    adapters: dict[str, list[str]] = {}
    """Each client, and the providers whose requests from it are kept."""
    save_dir: Path | None = None
    activation_mode: Literal["session", "persistent"] = "session"
    retention_days: Annotated[int, Field(ge=0, le=36_500)] = 7
    max_bytes: Annotated[int, Field(ge=0)] = 250 * 2**20
    bind_host: str = "127.0.0.1"
    bind_port: Annotated[int, Field(ge=1, le=65_535)] = 43123
    upstreams: dict[str, str] = UPSTREAMS
    indefinite_retention_confirmed: bool = False
    gateways: dict[str, str] = {}
    """The base URL that a client had before it was routed, by `CLIENT:PROVIDER`."""

    @field_validator("adapters", mode="before")
    @classmethod
    def _group_by_client(cls, adapters: Any) -> Any:
        """Parses a list like `["codex:openai", "pi"]`. A client alone means all its providers."""
        if not isinstance(adapters, list):
            return adapters
        grouped: dict[str, list[str]] = {}
        for adapter in adapters:
            client, _, named = str(adapter).strip().partition(":")
            providers = named.split("+") if named else PROVIDERS_OF.get(client, [])
            grouped[client] = sorted({*grouped.get(client, []), *providers})
        return grouped

    @field_validator("adapters")
    @classmethod
    def _are_known(cls, adapters: dict[str, list[str]]) -> dict[str, list[str]]:
        for client, providers in adapters.items():
            if client not in PROVIDERS_OF:
                raise ValueError(unknown_client(client))
            if not providers or not set(providers) <= set(PROVIDERS_OF[client]):
                raise ValueError(f"{client} can call {' or '.join(PROVIDERS_OF[client])}")
        return adapters

    @field_validator("bind_host")
    @classmethod
    def _is_loopback(cls, host: str) -> str:
        if not is_loopback_address(host):
            raise ValueError("must be a numeric loopback address, such as 127.0.0.1")
        return host

    @field_validator("upstreams")
    @classmethod
    def _are_plain_urls(cls, upstreams: dict[str, str]) -> dict[str, str]:
        for provider, url in upstreams.items():
            if provider not in UPSTREAMS:
                raise ValueError(f"{provider} is not {' or '.join(UPSTREAMS)}")
            _require_plain_url(provider, url)
        return UPSTREAMS | upstreams

    @field_validator("gateways")
    @classmethod
    def _are_plain_gateways(cls, gateways: dict[str, str]) -> dict[str, str]:
        for route, url in gateways.items():
            _require_plain_url(route, url)
        return gateways

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.enabled and not (self.adapters and self.save_dir):
            raise ValueError("logging needs --adapters and --save-dir")
        if self.unlimited and not self.indefinite_retention_confirmed:
            raise ValueError("a limit of 0 is no limit at all; confirm that with --unlimited")
        return self

    @property
    def unlimited(self) -> bool:
        return not (self.retention_days and self.max_bytes)

    @property
    def folder(self) -> Path:
        if self.save_dir is None:
            raise LoopError("no requests are being kept; opt in with `loop request-log configure`")
        return self.save_dir

    def allows(self, provider: str, client: str) -> bool:
        return self.enabled and provider in self.adapters.get(client, [])

    def address(self, provider: str, client: str, path: str) -> str:
        """Returns where to forward. A client keeps its gateway, whose key no provider may get."""
        route = f"{client}:{provider}"
        if route in self.gateways and not self.has_chosen_upstream(route):
            return self.gateways[route] + path.removeprefix(version_prefix(provider, client))
        return self.upstreams[provider].rstrip("/").removesuffix("/v1") + path

    def has_chosen_upstream(self, route: str) -> bool:
        provider = route.partition(":")[2]
        return self.upstreams[provider] != UPSTREAMS[provider]

    def origin(self, port: int | None = None) -> str:
        host = f"[{self.bind_host}]" if ":" in self.bind_host else self.bind_host
        return f"http://{host}:{port or self.bind_port}"

    def changed(self, **changes: Any) -> "LoggerSettings":
        try:
            return LoggerSettings.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise LoopError(explain(error)) from None


def version_prefix(provider: str, client: str) -> str:
    """Returns what a client's base URL must end in. Anthropic's own SDKs add it themselves."""
    return "" if provider == "anthropic" and client != "opencode" else "/v1"


def _require_plain_url(name: str, url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{name} needs an http or https URL")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(f"the URL of {name} cannot hold a password or a query")


def is_loopback_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def unknown_client(client: str) -> str:
    return f"unknown client {client!r}; choose from {', '.join(PROVIDERS_OF)}"


def config_folder() -> Path:
    return Path(os.environ.get("APASTRA_CONFIG_DIR") or user_config_path("apastra")).absolute()


def settings_file() -> Path:
    return config_folder() / "request-log.json"


def load_settings() -> LoggerSettings:
    if not settings_file().exists():
        return LoggerSettings()
    try:
        return LoggerSettings.model_validate_json(read_text(settings_file()))
    except ValidationError as error:
        raise LoopError(f"{settings_file()}: {explain(error)}") from None


def load_enabled(client: str | None = None) -> LoggerSettings:
    settings = load_settings()
    if client is not None and client not in PROVIDERS_OF:
        raise LoopError(unknown_client(client))
    if not settings.enabled:
        raise LoopError("request logging is off; opt in with `loop request-log configure`")
    if client is not None and client not in settings.adapters:
        raise LoopError(f"{client} is not logged; add it with `loop request-log configure`")
    return settings


def save_settings(settings: LoggerSettings) -> None:
    config_folder().mkdir(0o700, parents=True, exist_ok=True)
    unused = None if settings.gateways else {"gateways"}  # apastra does not know this key.
    text = settings.model_dump_json(indent=2, exclude=unused) + "\n"
    write_file(settings_file(), text, replaces=ANYTHING, private=True)
