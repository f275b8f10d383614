"""`loop run`, `loop resume`, `loop ask` and `loop tell`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from loop.api import runs
from loop.api.options import DEFAULT_TASK, Changeable, Settings, model_choices
from loop.api.runs import RunStatus
from loop.cli import options
from loop.cli.console import print_json, say, say_verbatim, warn
from loop.cli.display import program, quoted, watched
from loop.cli.report import print_decision
from loop.errors import LoopError

commands = typer.Typer()

_MOST_PIPED_BYTES = 2**28
_RAISE = {
    "budget_iterations": "--max-iterations N",
    "budget_tokens": "--token-budget N",
    "budget_cost": "--cost-budget USD",
}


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
        log = runs.run(task, model=model, proposer=proposer, out=out, on_event=display, **settings)
    _print_status(runs.ask(log), as_json)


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
        runs.resume(log, on_event=display, **given, **settings)
    if isinstance(outcome := runs.outcome(log), RunStatus):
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
    _print_status(runs.ask(log, page=page), as_json, with_request=True)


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
        status = runs.tell(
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
    if command := runs.calibrate_hint(status.log):
        say(f"      {program()}{command.removeprefix('loop')}")
    if flag := _RAISE.get(status.done_signal or ""):
        say(f"      {program()} resume {log} {flag}")
