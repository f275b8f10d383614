"""This module shows long work in the terminal, and says how to go on if it breaks off."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from loop.cli.console import err, say, warn
from loop.errors import LoopError, ModelChanged, Paused, RequestFault
from loop.events import Event
from loop.outputs import unused_path

_COLUMNS = "{:>4}  {:>5}  {:>5}  {:>5}  {}{:>9}  {}"
_LONGEST_EDIT = 120


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


def program(name: str = "loop") -> str:
    """Returns how to type a command, which under `make` is in a folder that is not on PATH."""
    started_as = Path(sys.argv[0])
    if started_as.name != "loop" or shutil.which(name):
        return name
    path = started_as.with_name(name).absolute()
    return quoted(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class Display:
    """Shows the events of long work. Its table of scores goes to stdout, unless set aside."""

    def __init__(self, aside: bool = False) -> None:
        self.log: Path | None = None
        self.has_begun = False
        self._print = warn if aside else say
        self.has_scores = self._has_guardrails = False
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            disable=not err.is_terminal,
        )
        self._task = self._bar.add_task("")

    def __call__(self, event: Event) -> None:
        match event.kind:
            case "notice":
                warn(f"notice: {event.message}")
            case "planned":
                self.has_begun = True
                lines = event.message, event.data.get("note"), event.data.get("forecast")
                warn("\n".join(str(line) for line in lines if line))
            case "writing":
                self.log = event.data["log"]
            case "working":
                self._bar.remove_task(self._task)
                self._task = self._bar.add_task(event.message, total=event.data["total"])
                self._bar.start()
            case "progress":
                self._bar.advance(self._task, event.data["steps"])
            case "scored":
                self.clear()
                self._scored(event.message, **event.data)

    def clear(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _scored(self, edit: str, iteration: int, parent: int | None, **data: Any) -> None:
        if not self.has_scores:
            self.has_scores, self._has_guardrails = True, bool(data["guardrails"])
            self._print_row("iter", [*"ABC"], "guardrail", "tokens", "edit")
        if parent not in (None, iteration - 1):
            edit = f"(from {parent}) {edit}"
        if rows := data.get("dropped_after"):
            edit = f"(dropped after {rows:,} rows of B) {edit}"
        if reused := data["replies_reused"]:
            edit = f"({reused:,} {'reply' if reused == 1 else 'replies'} reused) {edit}"
        scores = data["scores"]
        self._print_row(
            str(iteration),
            [f"{scores[split]:.3f}" if split in scores else "-" for split in "ABC"],
            " ".join(f"{score:.3f}" for score in data["guardrails"].values()) or "-",
            f"{data['tokens']:,}",
            edit if len(edit) <= _LONGEST_EDIT else edit[: _LONGEST_EDIT - 1] + "…",
        )

    def _print_row(self, iteration: str, scores: list[str], guardrails: str, *rest: str) -> None:
        column = f"{guardrails:>9}  " if self._has_guardrails else ""
        self._print(_COLUMNS.format(iteration, *scores, column, *rest))


def _ways_on(error: BaseException, display: Display) -> list[str]:
    """Says how to go on. Resuming sends what the log holds, so it cannot follow a
    change to that.
    """
    flag = error.flag if isinstance(error, Paused) else None
    if isinstance(error, ModelChanged):
        return []
    if display.log is None:
        larger = f" with a larger {flag.split()[0]}" if flag else ""
        return [f"To go on, run the same command{larger}. No reply is paid for twice."]
    resuming = f"To go on: {program()} resume {quoted(display.log)} {flag or ''}".rstrip()
    if isinstance(error, Paused | KeyboardInterrupt):
        return [resuming]
    anew = _command_with_new_log(display.log)
    if isinstance(error, RequestFault) and not display.has_scores:
        return [f"A log keeps its task and its models. Once that is fixed, start again: {anew}"]
    return [resuming, f"Or, after a change to the task or a model, start again: {anew}"]


def _command_with_new_log(log: Path) -> str:
    """Returns the user's own command, with an `--out` that is free."""
    words = sys.argv[1:]
    if not words or words[0] in ("resume", "tell"):
        return f"{program()} run TASK ..."
    for at, word in enumerate(words):
        if word.startswith("--out="):
            words[at] = f"--out={unused_path(log)}"
        elif word == "--out":
            words[at + 1] = str(unused_path(log))
    return f"{program()} {shlex.join(words)}"


@contextmanager
def watched(aside: bool = False) -> Iterator[Display]:
    """Shows the work's events, and tells the user how to go on after whatever breaks it off."""
    display = Display(aside)
    try:
        yield display
    except (LoopError, KeyboardInterrupt) as error:
        display.clear()
        interrupted, paused = isinstance(error, KeyboardInterrupt), isinstance(error, Paused)
        if not (display.log or (display.has_begun and (interrupted or paused))):
            raise
        warn("interrupted" if interrupted else f"{'paused' if paused else 'error'}: {error}")
        for line in _ways_on(error, display):
            warn(line)
        raise typer.Exit(130 if interrupted else 1) from None
    finally:
        display.clear()
