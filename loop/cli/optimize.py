"""`loop init`, `loop check` and `loop classify`.

`loop run`, `loop resume`, `loop ask` and `loop tell`.

`loop import`.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from loop.cli import options
from loop.cli.console import print_json, say, say_verbatim, warn
from loop.cli.decide import print_decision
from loop.cli.display import Display, program, quoted, watched
from loop.errors import LoopError
from loop.inference.limits import CallLimits
from loop.metrics.objectives import MEASURES
from loop.models.resolution import model_choices
from loop.optimize import commands as commands_api
from loop.optimize import preview
from loop.optimize import preview as preview_api
from loop.optimize.commands import calibrate_hint
from loop.optimize.preview import columns_sentence, preview_text, request_model
from loop.optimize.settings import Changeable, Settings
from loop.optimize.status import RunStatus
from loop.ship import label
from loop.task import init as init_api
from loop.task.spec import DEFAULT_TASK

commands = typer.Typer()

_Model = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help=f"{model_choices()}. Default: local, or local:words for texts in another script.",
    ),
]


_MOST_PIPED_BYTES = 2**28
_RAISE = {
    "budget_iterations": "--max-iterations N",
    "budget_tokens": "--token-budget N",
    "budget_cost": "--cost-budget USD",
}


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
    init_api.init(**context.params)
    say(f"Wrote {out / 'task.toml'}, with its other files beside it.")
    preview = preview_api.check(out)
    say(columns_sentence(preview))
    _print_preview(preview)
    run = f"{program()} run {quoted(out)}"
    if model := request_model(out):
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
    preview = preview_api.check(task, model=model, proposer=proposer, **settings)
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
    for answer in label.classify_all(
        texts, prompt, task=task, log=log, model=model, on_event=Display()
    ):
        say(json.dumps(answer, ensure_ascii=False))


def _names_a_file(text: str) -> bool:
    """A table's name counts even where it is mistyped, and any other only if the file is there."""
    is_table = re.fullmatch(r"[^\s:]+\.(csv|tsv|jsonl?|xlsx|parquet)(\.gz)?", text, re.IGNORECASE)
    return bool(is_table) or ("." in text and os.path.isfile(text))  # noqa: PTH113


def _print_notices(preview: preview.Preview) -> None:
    for notice in preview.notices:
        warn(f"notice: {notice}")


def _print_preview(preview: preview.Preview) -> None:
    _print_notices(preview)
    say(preview_text(preview))


@commands.command()
@options.with_settings(*Settings.model_fields)
def run(
    task: options.Task = DEFAULT_TASK,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="M", help=f"{model_choices()}. Default: a local model, or that of --from."
        ),
    ] = None,
    proposer: options.Proposer = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="The log to write. Default: runs/TASK-TIME.jsonl."),
    ] = None,
    from_log: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="LOG", help="Start from an earlier run's best prompt and its rows."
        ),
    ] = None,
    corrections: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --from: a table of corrected labels."),
    ] = None,
    add: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --from: new labelled rows.")
    ] = None,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Revise the task's prompt until it stops improving, and log every step."""
    settings |= {"from_log": from_log, "corrections": corrections, "add": add}
    with watched(as_json) as display:
        log = commands_api.run(
            task, model=model, proposer=proposer, out=out, on_event=display, **settings
        )
    _print_status(commands_api.ask(log), as_json)


@commands.command()
@options.with_settings(
    *(name for name in Changeable.model_fields if name != "batch"), defaults=False
)
def resume(
    log: options.Log,
    model: options.OwnModel = None,
    proposer: Annotated[
        str | None, typer.Option(metavar="M", help="Your proposer program, if the run used one.")
    ] = None,
    same_classifier: options.SameClassifier = False,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Continue a run or a comparison, without paying again for any reply."""
    given: dict[str, Any] = {
        "model": model,
        "proposer": proposer,
        "same_classifier": same_classifier,
    }
    with watched(as_json) as display:
        commands_api.resume(log, on_event=display, **given, **settings)
    if isinstance(outcome := commands_api.outcome(log), RunStatus):
        _print_status(outcome, as_json)
    else:
        print_decision(outcome, as_json)


@commands.command()
def ask(
    log: options.Log,
    page: Annotated[
        int | None,
        typer.Option(metavar="N", help="Print more of A, with the current prompt's answers."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Print the request that a run with `--proposer agent` is waiting on."""
    _print_status(commands_api.ask(log, page=page), as_json, with_request=True)


@commands.command()
@options.with_settings("concurrency", "retries", defaults=False)
def tell(
    log: options.Log,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="JSON of revised_prompt, rationale, edit_summary and any examples; - for stdin.",
        ),
    ],
    trial: Annotated[
        bool, typer.Option("--trial", help="Score it on A only, and use no iteration.")
    ] = False,
    model: options.OwnModel = None,
    same_classifier: options.SameClassifier = False,
    as_json: options.AsJson = False,
    **settings: Any,
) -> None:
    """Score a proposal for a waiting run, then ask again or finish."""
    proposal = sys.stdin.buffer.read(_MOST_PIPED_BYTES) if str(file) == "-" else file
    with watched(aside=True) as display:
        status = commands_api.tell(
            log,
            proposal,
            trial=trial,
            model=model,
            same_classifier=same_classifier,
            on_event=display,
            **settings,
        )
    _print_status(status, as_json, with_request=True)


def _print_status(status: RunStatus, as_json: bool, *, with_request: bool = False) -> None:
    log = quoted(status.log)
    if as_json:
        print_json(status.to_dict())
    elif status.trial:
        say_verbatim(f"{status.trial['text']}\n")
    elif status.status == "finished":
        _print_ending(status)
    elif status.request is None:
        raise LoopError(
            f"this run is being scored, or was cut short. To go on: {program()} resume {log}"
        )
    elif with_request:
        if status.rejected:
            warn(f"The last proposal was rejected unscored: {status.rejected}.")
        say_verbatim(f"{status.request}\n")
    else:
        say(f"\nThe run is waiting for a proposal. Log: {status.log}")
        say(f"Next: {program()} ask {log}")
        say(f"      {program()} tell {log} proposal.json")
        say("The log and the task's data hold B and C, so the proposer must read neither.")


def _print_ending(status: RunStatus) -> None:
    log = quoted(status.log)
    say(f"\nStopped: {status.done_signal}. {status.stopped}")
    if status.stop_detail:
        say(f"Cause: {status.stop_detail}.")
    say(f"Best on B: iteration {status.best_iteration}. Proposals tried: {status.proposals_tried}.")
    for line in (status.headline, *status.notes):
        say(line or "")
    say(f"Log: {status.log}")
    in_runs = status.log.resolve().parent == Path("runs").resolve()
    say(f"Next: {program()} report {log}")
    say(f"      {program('loop-site')} build{'' if in_runs else ' ' + log}")
    if status.next_command:
        say(f"      {program()}{status.next_command.removeprefix('loop')}")
    if command := calibrate_hint(status.log):
        say(f"      {program()}{command.removeprefix('loop')}")
    if flag := _RAISE.get(status.done_signal or ""):
        say(f"      {program()} resume {log} {flag}")


@commands.command("import")
@options.with_settings(*CallLimits.model_fields)
def import_run(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="A GEPA result as JSON, a GEPA run folder, or a DSPy program saved as JSON.",
        ),
    ],
    task: Annotated[
        str, typer.Option("--task", metavar="TASK", help="The task whose held-out rows judge it.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="The model that it was tuned for. Default: local."),
    ] = None,
    seen: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Rows that it trained or validated on. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="The log to write. Default: a new one in runs/."),
    ] = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Give another optimizer's finished run a verdict on held-out rows, and a log to replay."""
    from loop.importing import measuring
    from loop.reports import kinds

    with watched(aside=True) as display:
        log = measuring.import_run(
            source, task, model=model, seen=seen or None, out=out, on_event=display, **limits
        )
    result = kinds.report(log)
    if as_json:
        print_json(result.to_dict() | {"log": str(log)})
    else:
        say(f"{result.text}\nLog: {log}")
