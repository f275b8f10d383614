"""How an eval command ends: what it prints, and its exit code."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import typer

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

if TYPE_CHECKING:
    from loop.api.evals import EvalResult, ModelComparison
    from loop.events import Event, OnEvent

PASSED, INVALID, NOT_PASSED = 0, 1, 2


def print_notice(event: "Event") -> None:
    if event.kind == "notice":
        warn(f"warning: {event.message}")


def exit_with(result: "EvalResult | ModelComparison", as_json: bool) -> NoReturn:
    if as_json:
        print_json(result.to_dict())
    else:
        say(str(result))
    raise typer.Exit(PASSED if result.passed else NOT_PASSED)


def exit_on_termination() -> None:
    """CI cancels a job with a signal. Leaving by an exception ends the adapter before we exit."""
    for name in ("SIGTERM", "SIGHUP"):
        ending = getattr(signal, name, None)
        if ending and signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))


@contextmanager
def errors_as_text(as_json: bool) -> Iterator[None]:
    from loop.api.evals import AdapterCrashed, NoAdapter, status_of

    try:
        yield
    except (LoopError, OSError) as error:
        warn(f"{status_of(error)}: {error}")
        if as_json:
            print_json({"status": status_of(error), "reason": str(error)})
        not_run = isinstance(error, NoAdapter | AdapterCrashed)
        raise typer.Exit(NOT_PASSED if not_run else INVALID) from None


@contextmanager
def errors_as_json() -> Iterator["OnEvent"]:
    """For the protocol's own forms. After an error, stderr holds one JSON object and no more."""
    notices: list[Event] = []
    try:
        yield lambda event: notices.append(event) if event.kind == "notice" else None
    except (LoopError, OSError) as error:
        print(json.dumps({"status": "error", "reason": str(error)}), file=sys.stderr)
        raise typer.Exit(INVALID) from None
    for notice in notices:
        print_notice(notice)
