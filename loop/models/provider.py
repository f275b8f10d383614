"""What a provider does, and how its failures are sorted into passing and lasting ones."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

from loop.errors import LoopError
from loop.models.messages import Reply, Request

Body = dict[str, Any]

TIMEOUT_SECONDS = 600
# Thinking is paid for out of the output limit, before the first word of the answer.
THINKING_ROOM = 4096

_CAUSES = {
    401: "the API key was rejected",
    402: "the account has no credit",
    403: "the API key lacks permission",
    404: "the model or the base URL is unknown",
    413: "the request is too large",
}


class Provider(Protocol):
    endpoint: str
    """Tells servers apart in cache keys. It may hold credentials, so it is never stored."""

    def body(self, request: Request) -> Body: ...

    def output_limit(self, request: Request) -> int: ...

    def send(self, body: Body) -> Reply:
        """One attempt. Raises `PassingFault` if another might succeed, else `LoopError`."""

    def close(self) -> None: ...


class PassingFault(Exception):
    def __init__(self, cause: str, *, crowded: bool = False, retry_after: float = 0) -> None:
        super().__init__(redact(cause))
        self.crowded = crowded
        self.retry_after = retry_after


def http_failure(status: int, message: str, headers: Mapping[str, str]) -> Exception:
    detail = f"HTTP {status}: {' '.join(redact(message).split())[:300]}"
    passing = status in (408, 409, 429) or (status >= 500 and status != 501)
    if passing and headers.get("x-should-retry") != "false":
        asked = headers.get("retry-after", "")
        wait = float(asked) if asked.replace(".", "", 1).isdecimal() else 0
        return PassingFault(detail, crowded=status in (429, 529), retry_after=wait)
    return LoopError(f"{_CAUSES.get(status, 'the provider refused the request')} ({detail})")


def spend_cap_reached(message: str) -> LoopError:
    return LoopError(f"the account has reached its spend limit ({redact(message)[:300]})")


def redact(text: str) -> str:
    """Servers and proxies sometimes echo the key that they were sent."""
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        # Local servers take a short word as their key, which may well occur in honest text.
        if len(key := os.environ.get(name, "").strip()) >= 8:
            text = text.replace(key, f"[{name}]")
    return text
