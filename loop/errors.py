"""Expected failures. A command prints one as a short message, never as a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class LoopError(Exception):
    """Bad input, or a fault outside the program. The message names the cause."""


class Paused(LoopError):
    """The work can go on later, and nothing that was paid for is lost."""

    flag: str | None = None
    """What must be raised first."""


class ModelChanged(LoopError):
    """The model changed while it was being measured, so the work cannot go on."""


def explain(error: "ValidationError") -> str:
    """The keys that failed validation, each with its cause, on one line."""
    wording = {"extra_forbidden": "unknown key", "missing": "missing"}
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: ".removeprefix(": ")
        + wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        for problem in problems[:3]
    )
