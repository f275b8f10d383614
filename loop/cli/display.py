"""A run as the terminal shows it."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from loop.cli.console import err, say, warn
from loop.errors import LoopError
from loop.models.budget import BudgetReached
from loop.models.prices import prices_date
from loop.models.retry import Outage
from loop.optimize.forecast import Estimate, Forecast
from loop.optimize.observer import Observer
from loop.runlog.records import SPLITS, Iteration, RunMetadata

_COLUMNS = "{:>4}  {:>5}  {:>5}  {:>5}  {:>9}  {:>9}  {}"
_LONGEST_EDIT = 120


def quoted(path: Path) -> str:
    return shlex.quote(str(path))


def program(name: str = "loop") -> str:
    """How to type a command. Under `make`, it is in a folder that is not on PATH."""
    started_as = Path(sys.argv[0])
    if started_as.name != "loop" or shutil.which(name):
        return name
    path = started_as.with_name(name).absolute()
    return quoted(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def forecast_lines(forecast: Forecast) -> list[str]:
    def shown(estimate: Estimate) -> str:
        cost = "cost unknown" if estimate.cost is None else f"${estimate.cost:,.2f}"
        return f"{estimate.calls:,} calls, {estimate.tokens:,} tokens, {cost}"

    most, least = max(0, forecast.iterations_fit), max(0, forecast.iterations_fit_at_length_cap)
    return [
        f"Forecast (an estimate before cache discounts; price table of {prices_date()}):",
        f"  baseline        {shown(forecast.baseline)}",
        f"  each iteration  {shown(forecast.iteration)}",
        f"  iterations that fit the limits: {most}"
        + f", or {least} if the prompt grows to its length cap" * (least < most),
    ]


class RunDisplay(Observer):
    def __init__(self) -> None:
        self.log: Path | None = None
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

    def notice(self, text: str) -> None:
        warn(f"notice: {text}")

    def planned(self, metadata: RunMetadata, forecast: Forecast | None) -> None:
        sizes = ", ".join(f"{split} {len(rows):,}" for split, rows in (metadata.rows or {}).items())
        warn(f"{metadata.task} on {metadata.model}, macro-F1 of {metadata.primary_axis} ({sizes})")
        if metadata.model_note:
            warn(metadata.model_note)
        for notice in metadata.notices:
            self.notice(notice)
        if metadata.target and metadata.target > 1:
            self.notice("macro-F1 is at most 1, so the target will never be reached")
        if forecast:
            warn("\n".join(forecast_lines(forecast)))

    def writing(self, log: Path) -> None:
        self.log = log

    def working(self, purpose: str, rows: int | None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(purpose, total=rows)
        self._bar.start()

    def advance(self, rows: int) -> None:
        self._bar.advance(self._task, rows)

    def scored(self, iteration: Iteration) -> None:
        self.clear()
        if iteration.iteration == 0:
            say(_COLUMNS.format("iter", *SPLITS, "guardrail", "tokens", "edit"))
        edit = "baseline" if iteration.parent is None else iteration.edit_summary or ""
        if iteration.parent not in (None, iteration.iteration - 1):
            edit = f"(from {iteration.parent}) {edit}"
        say(
            _COLUMNS.format(
                iteration.iteration,
                *(f"{iteration.scores[split].macro_f1:.3f}" for split in SPLITS),
                " ".join(f"{score.macro_f1:.3f}" for score in iteration.guardrails.values()) or "-",
                f"{iteration.tokens_spent:,}",
                edit if len(edit) <= _LONGEST_EDIT else edit[: _LONGEST_EDIT - 1] + "…",
            )
        )

    def clear(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def watched() -> Iterator[RunDisplay]:
    """Whatever breaks a run off, the user is told how to go on."""
    display = RunDisplay()
    try:
        yield display
    except (LoopError, KeyboardInterrupt) as error:
        display.clear()
        if display.log is None:
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        paused = isinstance(error, Outage | BudgetReached)
        warn("interrupted" if interrupted else f"{'paused' if paused else 'error'}: {error}")
        command = f"{program()} resume {quoted(display.log)}"
        if isinstance(error, BudgetReached):
            command += (
                " --token-budget N" if error.signal == "budget_tokens" else " --cost-budget USD"
            )
        warn(f"Nothing paid for is lost. To go on: {command}")
        raise typer.Exit(130 if interrupted else 1) from None
    finally:
        display.clear()
