"""`loop report`, `loop verify` and `loop export`: what a log shows, and what it gives.

`loop calibrate`.

`loop versus`, `loop settle`, `loop recheck`, `loop rerun` and `loop label`.
"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from loop.cli import options
from loop.cli.console import print_json, print_result, say, say_verbatim, warn
from loop.cli.display import program, quoted, watched
from loop.comparisons import decision
from loop.comparisons import rerun as rerun_api
from loop.comparisons import settle as settle_api
from loop.comparisons import versus as versus_api
from loop.comparisons.rerun import DEFAULT_ROWS
from loop.errors import LoopError
from loop.inference.limits import CallLimits
from loop.reports import kinds
from loop.reports.names import FIRST_SHEET_ROWS
from loop.ship import calibrate as calibrate_api
from loop.ship import export as export_api
from loop.ship import label as label_api
from loop.ship.export import ExportFormat
from loop.task.spec import DEFAULT_TASK

commands = typer.Typer()

_pays = options.with_settings(*CallLimits.model_fields)

_DID_NOT_HOLD = 2
_X = "a prompt file, a log (its winner) or LOG:N"
_Text = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="The text column, if it is not the task's. Repeatable."),
]
_Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The input file's encoding.")]
_Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="The sheet to read from a workbook.")
]


@commands.command()
def report(
    path: options.Log,
    as_json: options.AsJson = False,
    suspects: Annotated[
        Path | None,
        typer.Option(metavar="CSV", help="Write the suspect labels to this new file."),
    ] = None,
) -> None:
    """Say whether the prompt got better on held-out rows, and how sure that is."""
    result = kinds.report(path, suspects=suspects)
    if result.verification.mismatch:
        warn(f"warning: {path} fails `loop verify` at {result.verification.mismatch}")
    if isinstance(result, decision.Decision):
        return print_result(result, as_json)
    if suspects:
        warn(f"Wrote {len(result.suspects):,} suspect labels to {suspects}")
    if as_json:
        if result.torn_line:
            warn(f"warning: {path}, line {result.torn_line}: torn, and left out")
        return print_json(result.to_dict())
    return say(result.text)


def print_decision(result: decision.Decision, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        say(f"{result.text}\nLog: {result.log}")


@commands.command()
def verify(path: options.Log, as_json: options.AsJson = False) -> None:
    """Recompute a log from its own rows and answers. Needs no model and no other file."""
    verification = kinds.verify(path)
    if as_json:
        print_json(verification.to_dict())
    if verification.mismatch:
        raise LoopError(f"{path}, {verification.mismatch}")
    if not as_json:
        say(kinds.verification_text(path, verification))


@commands.command()
def export(
    log: options.Log,
    form: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            help="request: the JSON that the model was sent. python: a module that sends it. "
            "promptops: an eval suite, with a dataset from B and a policy.",
        ),
    ] = "text",
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new file, or the folder for promptops.")
    ] = None,
) -> None:
    """Print the winning prompt: the one that scored best on B."""
    exported = export_api.export(
        log, format=form, out=out, on_event=lambda event: warn(f"warning: {event.message}")
    )
    if form == "promptops":
        say(exported)
    elif not out:
        say_verbatim(exported)


@commands.command()
def calibrate(
    log: options.Log,
    min_accuracy: Annotated[
        float | None,
        typer.Option(metavar="F", help="Leave uncertain rows unanswered, to reach this accuracy."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="LOG", help="The log to write. Default: a new one beside LOG."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a temperature and a bias per label to a run's probabilities. Calls no model."""
    result = calibrate_api.calibrate(log, min_accuracy=min_accuracy, out=out)
    print_result(result, as_json)
    if not as_json:
        say(f"Log: {result.log}")
        say(f"Next: {program()} label ROWS.csv --with {quoted(result.log)} --out labelled.csv")


class _UsageIsAnError(TyperCommand):
    """A misspelt flag usually exits 2, which here would tell CI that the score had dropped."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", None) == _DID_NOT_HOLD:
                vars(error)["exit_code"] = 1
            raise


def _named(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@commands.command()
@_pays
def versus(
    task: options.Task = DEFAULT_TASK,
    a: Annotated[str | None, _named("X", f"What you have: {_X}. Default: the task's.")] = None,
    b: Annotated[
        str | None, _named("X", "What might replace it, in the same forms. Default: --a.")
    ] = None,
    model: Annotated[
        str | None, _named("M", "The model for both. Default: a log's own, or local.")
    ] = None,
    model_a: Annotated[str | None, _named("M", "The model for --a.")] = None,
    model_b: Annotated[
        str | None, _named("M", "The model for --b. Default: its log's, or that of --a.")
    ] = None,
    test: Annotated[Path | None, _named("FILE", "Labelled rows to test on, in place of C.")] = None,
    margin: Annotated[
        float | None, _named("F", "The largest drop that still counts as `not_worse`.")
    ] = None,
    seed: Annotated[
        int | None, _named("N", "The seed of the splits. Default: a log's own, or 42.")
    ] = None,
    out: Annotated[
        Path | None, _named("LOG", "The log to write. Default: a new one in runs/.")
    ] = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Compare two prompts, or two models, on the same labelled rows."""
    given = {"model": model, "model_a": model_a, "model_b": model_b, "seed": seed, **limits}
    with watched(as_json) as display:
        result = versus_api.versus(
            task, a, b, test=test, margin=margin, out=out, on_event=display, **given
        )
    print_decision(result, as_json)


@commands.command()
@_pays
def settle(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="The log of a run or a comparison.")],
    pile: Annotated[
        Path | None, _named("FILE", "A table of unlabelled rows to sample from.")
    ] = None,
    rows: Annotated[
        int, typer.Option(metavar="N", help="How many rows to sample.")
    ] = FIRST_SHEET_ROWS,
    out: Annotated[
        Path | None, _named("SHEET", "The .csv or .xlsx to write, for a person to label.")
    ] = None,
    labels: Annotated[Path | None, _named("SHEET", "That sheet, once it has its labels.")] = None,
    objective: Annotated[
        str | None, _named("NAME", "The metric, as NAME or NAME:LABEL. Default: the log's.")
    ] = None,
    margin: Annotated[
        float | None, _named("F", "The largest drop that still counts as `not_worse`.")
    ] = None,
    judge: Annotated[
        str | None, _named("M", "A model that also labels every row, to save labels.")
    ] = None,
    model: options.OwnModel = None,
    text: _Text = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Settle an unclear result by labelling a few well-chosen new rows."""
    limits |= {"objective": objective, "margin": margin, "judge": judge, "model": model}
    limits |= {"text": text, "encoding": encoding, "sheet": sheet}
    with watched(aside=True) as display:
        result = settle_api.settle(
            log, pile=pile, rows=rows, out=out, labels=labels, on_event=display, **limits
        )
    print_decision(result, as_json)


@commands.command()
@_pays
def rerun(
    log: options.Log,
    rows: Annotated[int, typer.Option(metavar="N", help="How many rows to check.")] = DEFAULT_ROWS,
    model: options.OwnModel = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Check a sample of a log's answers against the model, bypassing the cache.

    It exits 2 if more answers differ than the model's own sampling explains.
    """
    with watched(aside=True) as display:
        result = rerun_api.rerun(log, rows=rows, model=model, on_event=display, **limits)
    print_result(result, as_json)
    if not result.ok:
        raise typer.Exit(_DID_NOT_HOLD)


@commands.command(cls=_UsageIsAnError)
@_pays
def recheck(
    log: options.Log,
    prompt: Annotated[str | None, _named("FILE", "An edited prompt. Default: the winner.")] = None,
    model: Annotated[str | None, _named("M", "Another model to test. Default: the run's.")] = None,
    test: Annotated[Path | None, _named("FILE", "New labelled rows, in place of C.")] = None,
    margin: Annotated[
        float | None, _named("F", "Pass a drop that is surely smaller than this.")
    ] = None,
    out: Annotated[
        Path | None, _named("LOG", "The log to write. Default: a new one beside LOG.")
    ] = None,
    junit: Annotated[Path | None, _named("FILE", "Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, _named("FILE", "Write a Markdown summary here.")] = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Score a run's best prompt again, and fail if it is worse than its log says.

    It exits 0 if the result held, 2 after a drop or a missed floor, and 1 on an error.
    """
    from loop.comparisons import recheck as recheck_api

    limits |= {"prompt": prompt, "model": model, "test": test, "margin": margin}
    with watched(aside=True) as display:
        result = recheck_api.recheck(
            log, out=out, junit=junit, markdown=markdown, on_event=display, **limits
        )
    print_decision(result, as_json)
    if not result.held:
        raise typer.Exit(_DID_NOT_HOLD)


@commands.command()
@_pays
def label(
    pile: Annotated[Path, typer.Argument(metavar="PILE", help="A table of rows to label.")],
    log: Annotated[
        Path, typer.Option("--with", metavar="LOG", help="The run whose best prompt to use.")
    ],
    out: Annotated[Path, _named("FILE", "A new .csv, .tsv, .jsonl, .json or .xlsx.")],
    model: Annotated[str | None, _named("M", "The model that labels. Default: the run's.")] = None,
    text: _Text = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    as_json: options.AsJson = False,
    **limits: Any,
) -> None:
    """Label a table of any length with a run's winning prompt."""
    reading: dict[str, Any] = {"text": text, "encoding": encoding, "sheet": sheet}
    with watched(aside=True) as display:
        result = label_api.label(pile, log, out, model=model, on_event=display, **reading, **limits)
    print_result(result, as_json)
