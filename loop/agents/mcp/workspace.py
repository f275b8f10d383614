"""A failure is an ordinary result with a fixed reason, which an agent can act on.

The one folder that the server may read and write.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from filelock import FileLock, Timeout

from loop.errors import LoopError
from loop.redaction import redact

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
    """A failure that a tool returns as its result, with a fixed `reason`."""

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
    """Logs an error for the owner and hides it from the agent, since it may quote a row."""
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


@dataclass(frozen=True)
class Workspace:
    """The one folder that the server may read and write."""

    root: Path
    id: str

    @classmethod
    def open(cls, folder: Path, name: str | None) -> "Workspace":
        if not folder.is_dir():
            raise LoopError(f"{folder}: no such folder")
        return cls(folder.resolve(), name or folder.resolve().name)

    @property
    def records(self) -> Path:
        return self.path("promptops/runs/mcp")

    def path(self, given: str | Path) -> Path:
        """Returns a path inside the workspace, which need not exist."""
        path = self.root / given
        inside = "\0" not in str(path) and ".." not in path.parts and path.is_relative_to(self.root)
        if not inside or any(part.is_symlink() for part in (path, *path.parents)):
            raise Refusal("unsafe_ref", "a path must be in the workspace, with no .. and no link")
        return path

    def existing(self, given: str | Path) -> Path:
        path = self.path(given)
        if not path.exists():
            raise Refusal("asset_not_found", f"the workspace has no {self.name(path)}")
        return path

    def output(self, given: str | Path) -> Path:
        """Returns a path to write. It is never hidden, as what Git and the agents run is."""
        path = self.path(given)
        if path == self.root or any(part[0] == "." for part in path.relative_to(self.root).parts):
            raise Refusal("unsafe_ref", "write to a visible folder inside the workspace")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.records.mkdir(parents=True, exist_ok=True)
        try:
            claim = FileLock(self.path(self.records / "server.lock")).acquire(timeout=0)
        except Timeout:
            raise LoopError(f"workspace_busy: another server is using {self.root}") from None
        with claim:
            yield
