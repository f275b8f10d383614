"""`loop init`, `loop check` and `loop classify`."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from loop.api import tasks
from loop.cli import options
from loop.cli.console import out as stdout
from loop.cli.console import plain, print_json, say, warn
from loop.cli.display import Display, forecast_lines, program, quoted
from loop.errors import LoopError
from loop.metrics.measures import MEASURES
from loop.metrics.power import CHANGED_SHARE, MEASURABLE_ROWS
from loop.optimize.preview import Preview
from loop.optimize.settings import Limits
from loop.present.numbers import listing
from loop.tables.text_files import read_prompt
from loop.task.spec import DEFAULT_TASK

commands = typer.Typer()


def _column(help: str) -> Any:
    return typer.Option(metavar="COL", help=help)


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


@commands.command()
def init(
    context: typer.Context,
    data: Annotated[
        Path,
        typer.Argument(metavar="DATA", help="Labelled rows: CSV, TSV, JSON, JSON Lines or xlsx."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The task folder to make.")],
    label: Annotated[
        list[str] | None, _column("A label column. Repeat it; the first drives the loop.")
    ] = None,
    multi: Annotated[
        list[str] | None, _column("A label column with any number of labels a row.")
    ] = None,
    ordinal: Annotated[
        list[str] | None,
        _column("A label column that is a scale: of numbers, or COL=low,mid,high."),
    ] = None,
    text: Annotated[list[str] | None, _column("A text column. Repeat it for several.")] = None,
    test: Annotated[Path | None, _file("Held-out rows, for C.")] = None,
    prompt: Annotated[Path | None, _file("Your start prompt.")] = None,
    template: Annotated[Path | None, _file("Your user message, with {{column}} in it.")] = None,
    objective: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(MEASURES)}. For one label, NAME:LABEL."),
    ] = None,
    notes: Annotated[str | None, _column("A reviewer's reasons, for the proposer.")] = None,
    group: Annotated[str | None, _column("Rows that share a value stay in one split.")] = None,
    time: Annotated[str | None, _column("The oldest rows become A, and the newest C.")] = None,
    split: Annotated[
        str | None, _column("Each row's split: A, B, C, or train, validation, test.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="For any but UTF-8, UTF-16 and Windows-1252.")
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The sheet of a workbook. Default: the first visible."),
    ] = None,
) -> None:
    """Make a task from a table of labelled texts. Overwrites nothing."""
    tasks.init(**context.params)
    say(f"Wrote {out / 'task.toml'}, with the prompt and the data beside it.")
    preview = tasks.check(out)
    columns = [*map(repr, preview.text_columns)]
    texts = f"the column{'s' * (len(columns) > 1)} {listing(columns)}"
    say(f"The text is {texts}, and the label to tune is {preview.axis!r}.")
    _print_preview(preview)
    say(f"Next: {program()} run {quoted(out)}")


@commands.command()
@options.with_settings(
    "seed", *Limits.model_fields, "batch", "candidates", "max_prompt_chars", "held_out", "sample"
)
def check(
    task: options.Task = DEFAULT_TASK,
    as_json: options.AsJson = False,
    model: options.Model = "local",
    proposer: options.Proposer = None,
    **settings: Any,
) -> None:
    """Validate a task, show its splits and forecast a run. Calls no model."""
    preview = tasks.check(task, model=model, proposer=proposer, **settings)
    if as_json:
        _print_notices(preview)
        print_json(preview.to_dict())
        return
    _print_preview(preview)
    free = f"Forecast: {model} makes no paid calls. --model gives the forecast for another."
    say("\n".join(forecast_lines(preview.forecast)) if preview.forecast else free)


@commands.command()
def classify(
    texts: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT...", help="The texts, each quoted. Give several columns as a JSON object."
        ),
    ],
    task: Annotated[
        str, typer.Option("--task", metavar="TASK", help="The task that gives the labels.")
    ] = DEFAULT_TASK,
    prompt: Annotated[Path | None, _file("Default: the task's start prompt.")] = None,
    model: options.Model = "local",
) -> None:
    """Label texts on every axis of a task. Prints a line of JSON for each."""
    for text in filter(_names_a_file, texts):
        raise LoopError(
            f"{text} is a file's name, and classify takes texts. For its rows: "
            f"{program()} label {quoted(Path(text))} --with LOG --out FILE"
        )
    own_prompt = read_prompt(prompt) if prompt else None
    for answer in tasks.classify_all(texts, own_prompt, task=task, model=model, on_event=Display()):
        say(json.dumps(answer, ensure_ascii=False))


def _names_a_file(text: str) -> bool:
    """A table's name counts even where it is mistyped, and any other only if the file is there."""
    is_table = re.fullmatch(r"[^\s:]+\.(csv|tsv|jsonl?|xlsx)", text, re.IGNORECASE)
    return bool(is_table) or ("." in text and os.path.isfile(text))  # noqa: PTH113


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
