"""A run as the terminal shows it."""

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
from loop.errors import LoopError
from loop.events import Event
from loop.models.budget import BudgetReached
from loop.models.prices import prices_date
from loop.models.retry import Outage
from loop.optimize.forecast import Estimate, Forecast
from loop.present.numbers import count, listing, score
from loop.present.wording import cause_in_words
from loop.runlog.records import SPLITS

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

    flag = "--" + forecast.binding_limit.replace("_", "-")
    fit, most = max(0, forecast.iterations_fit), forecast.iterations_fit_without_growth
    return [
        f"Forecast (an estimate before cache discounts; price table of {prices_date()}):",
        f"  baseline        {shown(forecast.baseline)}",
        f"  each iteration  {shown(forecast.iteration)}, and more as the prompt grows",
        f"  whole run       {shown(forecast.total)}",
        f"  iterations that fit the limits: {fit}"
        + f" ({most} if the prompt does not grow)" * (most > fit)
        + f"; {flag} is the limit that binds",
    ]


class Display:
    """Shows the events of long work. Its table of scores goes to stdout, unless set aside."""

    def __init__(self, aside: bool = False) -> None:
        self.log: Path | None = None
        self._print = warn if aside else say
        self._has_header = False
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
                forecast = event.data.get("forecast")
                lines = [
                    event.message,
                    event.data.get("note"),
                    *(forecast_lines(forecast) if forecast else ()),
                ]
                warn("\n".join(filter(None, lines)))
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
        if not self._has_header:
            self._print(_COLUMNS.format("iter", *SPLITS, "guardrail", "tokens", "edit"))
            self._has_header = True
        if parent not in (None, iteration - 1):
            edit = f"(from {parent}) {edit}"
        scores = data["scores"]
        self._print(
            _COLUMNS.format(
                iteration,
                *(score(scores[split]) if split in scores else "-" for split in SPLITS),
                " ".join(map(score, data["guardrails"].values())) or "-",
                f"{data['tokens']:,}",
                edit if len(edit) <= _LONGEST_EDIT else edit[: _LONGEST_EDIT - 1] + "…",
            )
        )
        if rows := data["unanswered"]:
            named = [f"{row['split']} {row['id']} ({cause_in_words(row['cause'])})" for row in rows]
            warn(f"notice: no answer for {count(len(rows), 'row')}: {listing(named)}")


@contextmanager
def watched(aside: bool = False) -> Iterator[Display]:
    """Whatever breaks a run off, the user is told how to go on."""
    display = Display(aside)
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
        warn(f"To go on: {command}")
        raise typer.Exit(130 if interrupted else 1) from None
    finally:
        display.clear()
