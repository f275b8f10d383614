"""`loop init`, `loop check` and `loop classify`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from loop.api import optimize as api
from loop.cli import options
from loop.cli.console import out as stdout
from loop.cli.console import plain, print_json, say, warn
from loop.cli.display import forecast_lines, program, quoted
from loop.cli.options import DEFAULTS
from loop.metrics.power import CHANGED_SHARE
from loop.optimize.preview import MEASURABLE_ROWS, Preview
from loop.task.spec import DEFAULT_TASK, read_spec
from loop.task.text_files import read_prompt

commands = typer.Typer()


@commands.command()
def init(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="Labelled rows: CSV, TSV, JSON Lines or xlsx.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The task folder to make.")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A label column. Repeat it; the first drives the loop."),
    ] = None,
    text: Annotated[str | None, typer.Option(metavar="COL", help="The text column.")] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Held-out rows, for C.")] = None,
    prompt: Annotated[Path | None, typer.Option(metavar="FILE", help="Your start prompt.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="For any but UTF-8, UTF-16 and Windows-1252.")
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The sheet of a workbook. Default: the first."),
    ] = None,
) -> None:
    """Make a task from a table of labelled texts. Overwrites nothing."""
    api.init(
        data,
        out,
        label=label or (),
        text=text,
        test=test,
        prompt=prompt,
        encoding=encoding,
        sheet=sheet,
    )
    say(f"Wrote {out / 'task.toml'}, with the prompt and the data beside it.")
    say(f"The text is the column {read_spec(out).text_column!r}.")
    _print_preview(api.check(out))
    say(f"Next: {program()} run {quoted(out)}")


@commands.command()
def check(
    task: options.Task = DEFAULT_TASK,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    model: options.Model = "local",
    proposer: options.Proposer = None,
    seed: options.Seed = DEFAULTS.seed,
    max_iterations: options.MaxIterations = DEFAULTS.max_iterations,
    token_budget: options.TokenBudget = DEFAULTS.token_budget,
    cost_budget: options.CostBudget = None,
    batch: options.Batch = False,
    candidates: options.Candidates = None,
    max_prompt_chars: options.MaxPromptChars = None,
) -> None:
    """Validate a task, show its splits and forecast a run. Calls no model."""
    preview = api.check(
        task,
        model=model,
        proposer=proposer,
        seed=seed,
        max_iterations=max_iterations,
        token_budget=token_budget,
        cost_budget=cost_budget,
        batch=batch,
        candidates=candidates,
        max_prompt_chars=max_prompt_chars,
    )
    if as_json:
        _print_notices(preview)
        print_json(asdict(preview))
        return
    _print_preview(preview)
    free = f"Forecast: {model} makes no paid calls. --model gives the forecast for another."
    say("\n".join(forecast_lines(preview.forecast)) if preview.forecast else free)


@commands.command()
def classify(
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="The texts, each quoted.")],
    task: Annotated[
        str, typer.Option("--task", metavar="TASK", help="The task that gives the labels.")
    ] = DEFAULT_TASK,
    prompt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the task's start prompt.")
    ] = None,
    model: options.Model = "local",
) -> None:
    """Label texts on every axis of a task. Prints a line of JSON for each."""
    for answer in api._classify_all(texts, read_prompt(prompt) if prompt else None, task, model):
        say(json.dumps(answer, ensure_ascii=False))


def _print_notices(preview: Preview) -> None:
    for notice in preview.notices:
        warn(f"notice: {notice}")


def _print_preview(preview: Preview) -> None:
    _print_notices(preview)
    table = Table(box=None, pad_edge=False)
    table.add_column(Text(plain(preview.axis)), overflow="fold")
    for heading in (*preview.splits, "all"):
        table.add_column(heading, justify="right")
    splits = preview.splits.values()
    for label, total in preview.labels.items():
        counts = [*(split.labels[label] for split in splits), total]
        table.add_row(Text(plain(label)), *(f"{count:,}" for count in counts))
    table.add_row(
        "rows", *(f"{n:,}" for n in (*(s.rows for s in splits), preview.rows)), style="bold"
    )
    stdout.print(table)
    if preview.small_classes:
        names = ", ".join(preview.small_classes)
        say(f"Too small to measure, with under {MEASURABLE_ROWS} rows in some split: {names}.")
    say(
        f"C could detect a change of about {preview.detectable_change:.2f} or more "
        f"(four times in five, if an edit turns {CHANGED_SHARE:.0%} of its rows)."
    )
