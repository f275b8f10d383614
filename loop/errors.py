"""Defines the expected failures, which a command prints as a short message with no traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class LoopError(Exception):
    """The input is bad, or something outside the program failed. The message names the cause."""


class Paused(LoopError):
    """The work can go on later, and nothing that was paid for is lost."""

    flag: str | None = None
    """The flag of the limit that must be raised before the work can go on."""


class ModelChanged(LoopError):
    """The model changed while it was being measured, so the work cannot go on."""


class RequestFault(LoopError):
    """The request gets no usable reply. A log keeps its request, so a fix needs a new log."""


def describe(error: Exception) -> str:
    """Words a failure for the user. That of the system names its file, and no error number."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"cannot use {error.filename}: {error.strerror}"
    return str(error)


def explain(error: "ValidationError") -> str:
    """Lists the keys that failed validation, each with its cause, on one line."""
    wording = {"extra_forbidden": "unknown key", "missing": "missing"}
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: ".removeprefix(": ")
        + wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        for problem in problems[:3]
    )
