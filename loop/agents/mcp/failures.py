"""A failure is an ordinary result with a fixed reason, which an agent can act on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

from loop.api.secrets import redact
from loop.errors import LoopError

Arguments = ParamSpec("Arguments")
_OUTCOMES = {
    "adapter_required": "unsupported",
    "unsupported_revision": "unsupported",
    "server_owned_paths": "unsupported",
    "incomparable_or_incomplete_evidence": "inconclusive",
    "cancelled": "inconclusive",
}
_owner = logging.getLogger("loop.mcp")


class Refusal(LoopError):
    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(detail or reason)
        self.reason, self.detail = reason, detail

    def to_dict(self) -> dict[str, Any]:
        outcome = _OUTCOMES.get(self.reason, "evaluation_failed")
        detail = {"detail": self.detail} if self.detail else {}
        return {"status": "failed", "outcome": outcome, "reason": self.reason, **detail}


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, LoopError | OSError):
        return Refusal("invalid_input", redact(str(error)))
    return withheld(error, "internal_error")


def withheld(error: Exception, reason: str) -> Refusal:
    """The error's text may quote a row or an adapter, so only the server's owner gets it."""
    _owner.warning("%s: %s: %s", reason, type(error).__name__, redact(str(error)))
    return Refusal(reason)


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (LoopError, OSError) as error:
        raise withheld(error, reason) from None


def answering(tool: Callable[Arguments, dict[str, Any]]) -> Callable[Arguments, dict[str, Any]]:
    @wraps(tool)
    def answer(*arguments: Arguments.args, **named: Arguments.kwargs) -> dict[str, Any]:
        try:
            return tool(*arguments, **named)
        except Exception as error:
            return as_refusal(error).to_dict()

    return answer


def require_between(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise Refusal("invalid_argument", f"{name} must be from {least:,} to {most:,}")
