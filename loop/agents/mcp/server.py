"""Puts the tools on a server, and the server on stdio or on loopback HTTP."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import ToolAnnotations

from loop.agents.mcp.allowance import Allowance, Workspace, answering
from loop.agents.mcp.jobs import Jobs
from loop.agents.mcp.tools import REVISIONS, EvalTools, LoopTools
from loop.errors import LoopError
from loop.evals.inputs.project import BUILTIN, Project, load_adapter

SCOPE = "apastra:evaluate"
_LEAST_KEY_BITS = 2048

_INSTRUCTIONS = (
    "To improve a classifier's prompt: make_task, check_task, start_run, then get_request and "
    "propose until the run is completed, then get_report and build_page. The verdict is honest "
    "only if you do not read the task's data or the log before then. To test a prompt: "
    "list_suites, start_evaluation, get_run, compare_runs, get_case. Paths are relative to the "
    "workspace. A failure is a result whose status is failed, with a reason."
)
_READ_ONLY = ("workspace_", "list_", "get_", "compare_", "check_")
_HOSTS = [f"{host}{port}" for host in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]
HTTP_OPTIONS: dict[str, Any] = {
    "stateless_http": True,
    "json_response": True,
    "transport_security": TransportSecuritySettings(
        allowed_hosts=_HOSTS, allowed_origins=[f"http://{host}" for host in _HOSTS]
    ),
}


@dataclass(frozen=True)
class Verifier:
    """Admits one subject over HTTP, with a token that the owner's issuer signed."""

    issuer: str
    resource: str
    subject: str
    key: RSAPublicKey

    @classmethod
    def of(
        cls, issuer: str | None, resource: str | None, subject: str | None, key_file: Path | None
    ) -> "Verifier":
        if not (issuer and resource and subject and key_file):
            raise LoopError(
                "HTTP needs --auth-issuer, --resource-url, --auth-subject and --auth-public-key"
            )
        if not (_is_https(issuer) and _is_https(resource)):
            raise LoopError("--auth-issuer and --resource-url must be https URLs")
        try:
            key = load_pem_public_key(key_file.read_bytes())
        except (ValueError, UnsupportedAlgorithm):
            raise LoopError(f"{key_file} is not a public key in PEM form") from None
        if not isinstance(key, RSAPublicKey) or key.key_size < _LEAST_KEY_BITS:
            raise LoopError(f"{key_file} must be an RSA key of at least {_LEAST_KEY_BITS} bits")
        return cls(issuer, resource, subject, key)

    @property
    def settings(self) -> AuthSettings:
        urls = {"issuer_url": self.issuer, "resource_server_url": self.resource}
        return AuthSettings.model_validate(
            {**urls, "required_scopes": [SCOPE], "validate_token_resource": True}
        )

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            claims = jwt.decode(
                token,
                self.key,
                algorithms=["RS256"],
                issuer=self.issuer,
                audience=self.resource,
                subject=self.subject,
                options={"require": ["exp", "iat", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError:
            return None
        scope = claims.get("scope")
        return AccessToken(
            token=token,
            client_id=self.subject,
            scopes=scope.split() if isinstance(scope, str) else [],
            expires_at=int(claims["exp"]),
            resource=self.resource,
        )


def _is_https(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@contextmanager
def open_server(
    workspace: Workspace,
    allowance: Allowance,
    adapter: str | None,
    verifier: Verifier | None = None,
) -> Iterator[MCPServer]:
    """Gives a server that holds the workspace's lock. Leaving it stops any work in hand."""
    if adapter and adapter != BUILTIN:
        adapter = str(workspace.existing(adapter))
    adapter_id = load_adapter(adapter, Project.find(workspace.root)).spec.id if adapter else None

    def workspace_info() -> dict[str, Any]:
        """What this server may do: its adapter, its models, and what is left of its budgets."""
        return {
            "workspace_id": workspace.id,
            "adapter_id": adapter_id,
            "revision_refs": [*REVISIONS],
            "comparison_policy": "zero tolerance on every metric",
            "execution_scope": "the workspace's files as they are now, one run at a time",
            "models": allowance.models,
            "budgets_left": allowance.left,
        }

    server = MCPServer(
        "loop-replay",
        instructions=_INSTRUCTIONS,
        log_level="WARNING",
        token_verifier=verifier,
        auth=verifier.settings if verifier else None,
    )
    with workspace.claimed(), closing(Jobs(workspace, allowance)) as jobs:
        groups = (
            LoopTools(workspace, jobs, allowance),
            EvalTools(workspace, jobs, allowance, adapter),
        )
        for tool in (workspace_info, *(tool for group in groups for tool in _tools_of(group))):
            hints = ToolAnnotations(read_only_hint=tool.__name__.startswith(_READ_ONLY))
            server.add_tool(answering(tool), description=inspect.getdoc(tool), annotations=hints)
        yield server


def serve_stdio(server: MCPServer) -> None:
    """Serves on a thread, since the transport cannot be interrupted while it waits for stdin."""
    transport = threading.Thread(target=server.run, args=["stdio"], daemon=True)
    transport.start()
    transport.join()


def serve_http(server: MCPServer, port: int) -> None:
    server.run("streamable-http", host="127.0.0.1", port=port, **HTTP_OPTIONS)


def _tools_of(group: object) -> list[Callable[..., dict[str, Any]]]:
    """Lists a group's public methods, each of which is a tool."""
    return [getattr(group, name) for name in vars(type(group)) if not name.startswith("_")]
