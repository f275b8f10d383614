"""`loop versus`, `loop settle`, `loop label` and `loop rerun`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from loop.api import decide
from loop.axes.axis import shown
from loop.cli import options
from loop.cli.console import print_json, say, warn
from loop.cli.display import Display, watched
from loop.cli.report import print_decision
from loop.decide.asking import SPENDING_SETTINGS
from loop.decide.rerun import DEFAULT_ROWS
from loop.errors import LoopError
from loop.models.budget import BudgetReached
from loop.models.retry import Outage
from loop.present.next_steps import FIRST_SHEET_ROWS
from loop.present.numbers import count, dollars, listing
from loop.present.wording import causes_in_words
from loop.task.spec import DEFAULT_TASK

commands = typer.Typer()
_pays = options.with_settings(*SPENDING_SETTINGS)

_LISTED = 10
_X = "a prompt file, a log (its winner) or LOG:N"
_Text = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="The pile's text column, if not the task's. Repeatable."),
]
_Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of the file that is read.")]
_Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Of the workbook that is read.")]


def _named(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@commands.command()
@_pays
def versus(
    task: options.Task = DEFAULT_TASK,
    a: Annotated[str | None, _named("X", f"What you have: {_X}. Default: the task's.")] = None,
    b: Annotated[str | None, _named("X", "What might replace it. Default: --a.")] = None,
    model: Annotated[str | None, _named("M", "For both. Default: a log's own, or local.")] = None,
    model_a: Annotated[str | None, _named("M", "For A.")] = None,
    model_b: Annotated[str | None, _named("M", "For B. Default: its log's, or A's.")] = None,
    test: Annotated[Path | None, _named("FILE", "Labelled rows, in place of C.")] = None,
    margin: Annotated[float | None, _named("F", "Ask if B is within this much of A.")] = None,
    seed: Annotated[int | None, _named("N", "Fixes C. Default: a log's own, or 42.")] = None,
    out: Annotated[Path | None, _named("LOG", "A new file. Default: one in runs/.")] = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Compare two prompts, or two models, on the same labelled rows."""
    given = {"model": model, "model_a": model_a, "model_b": model_b, "seed": seed, **limits}
    with watched(as_json) as display:
        result = decide.versus(
            task, a, b, test=test, margin=margin, out=out, on_event=display, **given
        )
    print_decision(result, as_json)


@commands.command()
@_pays
def settle(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="Of a run or a comparison.")],
    pile: Annotated[Path | None, _named("FILE", "Unlabelled rows to draw from.")] = None,
    rows: Annotated[int, typer.Option(metavar="N", help="How many to draw.")] = FIRST_SHEET_ROWS,
    out: Annotated[Path | None, _named("SHEET", "A new .csv or .xlsx, to fill in.")] = None,
    labels: Annotated[Path | None, _named("SHEET", "The sheet, filled in.")] = None,
    objective: Annotated[str | None, _named("NAME", "Or NAME:LABEL. Default: the log's.")] = None,
    margin: Annotated[float | None, _named("F", "Ask if B is within this much of A.")] = None,
    judge: Annotated[str | None, _named("M", "A model that labels the whole pile.")] = None,
    model: options.OwnModel = None,
    text: _Text = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Settle an open verdict with as few new labels as possible."""
    limits |= {"objective": objective, "margin": margin, "judge": judge, "model": model}
    limits |= {"text": text, "encoding": encoding, "sheet": sheet}
    with _repeatable() as display:
        result = decide.settle(
            log, pile=pile, rows=rows, out=out, labels=labels, on_event=display, **limits
        )
    print_decision(result, as_json)


@commands.command()
@_pays
def rerun(
    log: options.Log,
    rows: Annotated[int, typer.Option(metavar="N", help="How many to ask about.")] = DEFAULT_ROWS,
    model: options.OwnModel = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Ask the model again about a sample of a log's rows, past the cache."""
    with _repeatable() as display:
        result = decide.rerun(log, rows=rows, model=model, on_event=display, **limits)
    if as_json:
        return print_json(result.to_dict())
    say(f"{result.agreed:,} of {count(result.rows, 'row')} got the log's answers again.")
    for row in result.disagreements[:_LISTED]:
        say(f"  {row.id}, {row.source}: the log has {shown(row.logged)}, and now {shown(row.now)}")
    if result.disagreements:
        say(
            "A hosted model wavers on a few rows, and a local one on none. More than that means "
            "that the model has changed, or that the log's answers are not its own."
        )
    return _say_paid(result.tokens, result.cost)


@commands.command()
@_pays
def label(
    pile: Annotated[Path, typer.Argument(metavar="PILE", help="A table of rows to label.")],
    log: Annotated[
        Path, typer.Option("--with", metavar="LOG", help="The run whose winner labels.")
    ],
    out: Annotated[Path, _named("FILE", "A new .csv, .tsv, .jsonl, .json or .xlsx.")],
    model: Annotated[str | None, _named("M", "Default: the run's.")] = None,
    text: _Text = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Label a pile of any length with a run's winning prompt."""
    reading: dict[str, Any] = {"text": text, "encoding": encoding, "sheet": sheet}
    with _repeatable() as display:
        result = decide.label(pile, log, out, model=model, on_event=display, **reading, **limits)
    if as_json:
        return print_json(result.to_dict())
    say(f"Wrote {count(result.rows, 'row')} to {result.out}, model-labelled.")
    if result.counts:
        say(f"Labels: {listing([f'{name} ({n:,})' for name, n in result.counts.items()], 8)}.")
    if result.blank:
        say(f"No text, and so no label: {count(result.blank, 'row')}.")
    if result.unanswered:
        say(f"Left without a label: {causes_in_words(result.unanswered)}.")
    return _say_paid(result.tokens, result.cost)


def _say_paid(tokens: int, cost: float | None) -> None:
    if tokens:
        say(f"Paid: {tokens:,} tokens, {dollars(cost)}.")


@contextmanager
def _repeatable() -> Iterator[Display]:
    """For work that is taken up again by giving the same command."""
    with watched(aside=True) as display:
        try:
            yield display
        except (Outage, BudgetReached, KeyboardInterrupt) as error:
            display.clear()
            warn(f"paused: {error}" if isinstance(error, LoopError) else "interrupted")
            larger = ""
            if isinstance(error, BudgetReached):
                budget = "token" if error.signal == "budget_tokens" else "cost"
                larger = f" with a larger --{budget}-budget"
            warn(f"To go on, give the same command{larger}. No reply is paid for twice.")
            raise typer.Exit(1 if isinstance(error, LoopError) else 130) from None
