"""Defines the ways in which a call can fail, and sorts a server's errors into them."""

import re
from collections.abc import Mapping
from typing import Any

from loop.errors import LoopError, RequestFault
from loop.models.messages import RejectionCause, Reply
from loop.redaction import redact
from loop.runlog.setup import Usage


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Servers agree on neither status nor code for these, so each is known by its words.
_OUT_OF_MONEY = _any_of("insufficient_quota", "spend_limit_reached")
_ACCOUNT = _any_of("credit balance", "credits", "billing_", "(spend|usage|key) limit", "api[ _]key")
_FILTERED = _any_of(
    r"content[ _](filter|policy|management)",
    "moderation",
    "flagged",
    "content exists risk",
    "prohibited[ _]content",
    "inappropriate content",
)
_TOO_LONG = _any_of(
    r"context[ _](length|size|window)",
    r"(prompt|input|string|request)[ _](is )?too[ _](long|large)",
    "maximum (number of tokens|model length)",
)
_ABOUT_SCHEMA = _any_of("schema", "response.format", r"output_config\.format", "grammar", r"\benum")
_NO_SUCH_MODEL = _any_of(
    "model_not_found",
    r"model.{0,80}(retired|deprecated|decommissioned|not (found|exist)|no longer|end.of.life)",
    "(invalid|unknown|not a valid) model",
)
_STATUS_CAUSES = {
    401: "the API key was rejected",
    402: "the account has no credit, or a billing problem",
    403: "the API key lacks permission",
    413: "the request is too large",
}


class ServiceFault(Exception):
    """The service failed, and another attempt may succeed."""

    def __init__(self, cause: str, *, crowded: bool = False, retry_after: float = 0) -> None:
        super().__init__(quotable(cause))
        self.crowded = crowded
        self.retry_after = retry_after
        self.usage = Usage()
        """What the failed attempt was charged."""
        self.cost: float | None = None


class UnknownModel(LoopError):
    """The server has no such model, or is not the server that was meant."""


class RequestRejected(RequestFault):
    """The server will not take this request. Whether it takes others remains to be seen."""

    def __init__(self, status: int | None, reason: str, cause: RejectionCause) -> None:
        """`status` is `None` for a model that runs in this process."""
        is_explained = cause != "rejected"
        super().__init__(_describe(status, reason, is_explained) if status else reason)
        self.reason = f"HTTP {status}: {reason}" if status else reason
        self.cause = cause

    @property
    def is_explained(self) -> bool:
        """Says whether the server blames the request's text."""
        return self.cause != "rejected"

    @property
    def blames_schema(self) -> bool:
        return bool(_ABOUT_SCHEMA.search(self.reason))

    def as_reply(self) -> Reply:
        return Reply("", self.cause, Usage(), cost=0, detail=self.reason)


def quotable(text: str) -> str:
    """Returns a server's words as one short line without secrets."""
    line = " ".join(redact(text).split())[:300]
    return line.encode(errors="replace").decode()


def failure_of(status: int, body: Any, headers: Mapping[str, str]) -> Exception:
    """Returns the exception for an HTTP error. `body` is its JSON, or else its text."""
    message, codes = read_error(body)
    reason, words = quotable(message), f"{codes} {message[:2000]}"
    if _OUT_OF_MONEY.search(words):
        return LoopError(f"the account has reached its spend limit ({reason})")
    # "temperature is deprecated for this model" must not read as a retired model.
    if status in (400, 422) and "temperature" in words.lower():
        return RequestRejected(status, reason, "rejected")
    # An error about the schema may quote labels, and those can be any words at all.
    if status in (400, 422) and _ABOUT_SCHEMA.search(words) and not _TOO_LONG.search(words):
        return RequestRejected(status, reason, "rejected")
    if status in (400, 403, 413, 422, 500):
        if _FILTERED.search(words):
            return RequestRejected(status, reason, "filtered")
        if status == 413 or _TOO_LONG.search(words):
            return RequestRejected(status, reason, "too_long")
    if status in (404, 410) or (status == 400 and _NO_SUCH_MODEL.search(words)):
        return UnknownModel(f"the model or the base URL is unknown (HTTP {status}: {reason})")
    if status in (400, 403, 422, 501) and not _ACCOUNT.search(words):
        return RequestRejected(status, reason, "rejected")
    may_pass = status in (408, 409, 429) or status >= 500
    if may_pass and headers.get("x-should-retry") != "false":
        asked = headers.get("retry-after", "")
        wait = float(asked) if asked.replace(".", "", 1).isdecimal() else 0
        crowded = status in (429, 529)
        return ServiceFault(f"HTTP {status}: {reason}", crowded=crowded, retry_after=wait)
    return LoopError(_describe(status, reason))


def read_error(body: Any) -> tuple[str, str]:
    """Returns the message and the codes of an error, in any shape that servers give one."""
    if isinstance(body, list) and body:  # Gemini puts its error in a list.
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return str(error), ""
    message = str(error.get("message") or error.get("detail") or error)
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter quotes its upstream here.
        message += f": {metadata['raw']}"
    return message, " ".join(str(error.get(key) or "") for key in ("type", "code", "details"))


def _describe(status: int, reason: str, explained: bool = False) -> str:
    cause = None if explained else _STATUS_CAUSES.get(status)
    return f"{cause or 'the provider refused the request'} (HTTP {status}: {reason})"
