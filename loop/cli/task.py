"""`loop init`, `loop check` and `loop classify`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from loop.api import tasks
from loop.api.options import DEFAULT_TASK, MEASURES, model_choices
from loop.cli import options
from loop.cli.console import print_json, say, warn
from loop.cli.display import Display, program, quoted
from loop.errors import LoopError

commands = typer.Typer()

_Model = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help=f"{model_choices()}. Default: local, or local:words for texts in another script.",
    ),
]


def _column(help: str) -> Any:
    return typer.Option(metavar="COL", help=help)


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


@commands.command()
def init(
    context: typer.Context,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="Labelled rows: CSV, TSV, JSON, JSON Lines, xlsx, Parquet or fastText lines, "
            "gzipped or not. Label Studio exports and chat messages are recognized.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The task folder to make.")],
    label: Annotated[
        list[str] | None, _column("A label column. With several, the first is optimized.")
    ] = None,
    multi: Annotated[
        list[str] | None, _column("A label column with any number of labels a row.")
    ] = None,
    ordinal: Annotated[
        list[str] | None,
        _column("A label column that is a scale: of numbers, or COL=low,mid,high."),
    ] = None,
    one_hot: Annotated[
        list[str] | None,
        typer.Option(metavar="COL,COL,...", help="Columns of 0 and 1, one for each label."),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option(metavar="COL=a,b,c", help="The names of a column's codes, lowest first."),
    ] = None,
    text: Annotated[
        list[str] | None,
        _column("A text column. Repeat it for several. Any COL may be a path, as data.text."),
    ] = None,
    test: Annotated[Path | None, _file("Your own test rows, which become C.")] = None,
    prompt: Annotated[Path | None, _file("Your start prompt.")] = None,
    template: Annotated[Path | None, _file("Your user message, with {{column}} in it.")] = None,
    request: Annotated[
        Path | None, _file("The JSON body that your application sends, with {{column}} in it.")
    ] = None,
    reply_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the reply's JSON holds the label.")
    ] = None,
    reply_format: Annotated[
        Literal["tool", "json", "text"] | None,
        typer.Option(help="What holds the label, where the request does not say."),
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(MEASURES)}. For one label, NAME:LABEL."),
    ] = None,
    notes: Annotated[str | None, _column("A column of reviewers' notes, for the proposer.")] = None,
    group: Annotated[str | None, _column("Rows that share a value stay in one split.")] = None,
    time: Annotated[str | None, _column("The oldest rows become A, and the newest C.")] = None,
    split: Annotated[
        str | None, _column("Each row's split: A, B, C, or train, validation, test.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Needed unless it is UTF-8, UTF-16 or Windows-1252."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The sheet of a workbook. Default: the first visible."),
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Allow published pages to show these rows.")
    ] = False,
) -> None:
    """Make a task from a table of labelled texts. Overwrites nothing."""
    tasks.init(**context.params)
    say(f"Wrote {out / 'task.toml'}, with its other files beside it.")
    preview = tasks.check(out)
    say(tasks.columns_sentence(preview))
    _print_preview(preview)
    run = f"{program()} run {quoted(out)}"
    if model := tasks.request_model(out):
        option = f"--model {shlex.quote(model)}"
        say(f"To estimate the cost, with no call: {program()} check {quoted(out)} {option}")
        say(f"To try the loop with no key, on an embedding model: {run}")
        run += f" {option}"
    say(f"Next: {run}")


@commands.command()
@options.with_settings(
    "seed",
    "max_iterations",
    "token_budget",
    "cost_budget",
    "batch",
    "candidates",
    "max_prompt_chars",
    "held_out",
    "sample",
    "examples",
)
def check(
    task: options.Task = DEFAULT_TASK,
    as_json: options.AsJson = False,
    model: _Model = None,
    proposer: options.Proposer = None,
    **settings: Any,
) -> None:
    """Validate a task, show its splits and estimate a run's cost. It calls no model."""
    preview = tasks.check(task, model=model, proposer=proposer, **settings)
    if as_json:
        _print_notices(preview)
        print_json(preview.to_dict())
        return
    _print_preview(preview)
    name = model or "the local model"
    free = f"Forecast: {name} makes no paid calls. --model gives the forecast for another."
    say(str(preview.forecast or free))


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
    prompt: Annotated[Path | None, _file("The prompt. Default: the task's.")] = None,
    log: Annotated[
        Path | None,
        typer.Option("--with", metavar="LOG", help="Use this run's winner, in place of a task."),
    ] = None,
    model: _Model = None,
) -> None:
    """Classify a few texts. It prints a line of JSON for each."""
    for text in filter(_names_a_file, texts):
        raise LoopError(
            f"{text} is a file's name, and classify takes texts. For its rows: "
            f"{program()} label {quoted(Path(text))} --with LOG --out FILE"
        )
    for answer in tasks.classify_all(
        texts, prompt, task=task, log=log, model=model, on_event=Display()
    ):
        say(json.dumps(answer, ensure_ascii=False))


def _names_a_file(text: str) -> bool:
    """A table's name counts even where it is mistyped, and any other only if the file is there."""
    is_table = re.fullmatch(r"[^\s:]+\.(csv|tsv|jsonl?|xlsx|parquet)(\.gz)?", text, re.IGNORECASE)
    return bool(is_table) or ("." in text and os.path.isfile(text))  # noqa: PTH113


def _print_notices(preview: tasks.Preview) -> None:
    for notice in preview.notices:
        warn(f"notice: {notice}")


def _print_preview(preview: tasks.Preview) -> None:
    _print_notices(preview)
    say(tasks.preview_text(preview))
