"""This module prints for the commands that make a task and optimize its prompt."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import loop
from loop.cli.builder import AsJson, Call, Commands
from loop.cli.console import print_json, print_logged, say, say_verbatim, warn
from loop.cli.display import program, quoted, watched
from loop.errors import LoopError
from loop.optimize.commands import calibrate_hint, outcome
from loop.optimize.preview import Preview, columns_sentence, preview_text, request_model
from loop.optimize.status import RunStatus, TrimResult
from loop.options import Argument
from loop.task.classifier_setup import task_request
from loop.task.spec import read_spec

commands = Commands()

_MOST_PIPED_BYTES = 2**28
_RAISE = {
    "budget_iterations": "--max-iterations N",
    "budget_tokens": "--token-budget N",
    "budget_cost": "--cost-budget USD",
}


@commands.add("init", "init")
def init(call: Call[Path]) -> None:
    out = call()
    say(f"Wrote {out / 'task.toml'}, with its other files beside it.")
    preview = loop.check(out)
    say(columns_sentence(preview))
    if request := task_request(out, read_spec(out)):
        say("\n".join(request.instructions_lines()))
    _print_notices(preview)
    say(preview_text(preview))
    run = f"{program()} run {quoted(out)}"
    if model := request_model(out):
        option = f"--model {shlex.quote(model)}"
        say(f"To estimate the cost, with no call: {program()} check {quoted(out)} {option}")
        say(f"To try the loop with no key, on an embedding model: {run}")
        run += f" {option}"
    say(f"Next: {run}")


@commands.add("check", "check")
def check(call: Call[Preview], as_json: AsJson = False) -> None:
    preview = call()
    _print_notices(preview)
    if as_json:
        return print_json(preview.to_dict())
    say(preview_text(preview))
    name = call.keywords.get("model") or "the local model"
    free = f"Forecast: {name} makes no paid calls. --model gives the forecast for another."
    return say(str(preview.forecast or free))


def _print_notices(preview: Preview) -> None:
    for notice in preview.notices:
        warn(f"notice: {notice}")


@commands.add("run", "run")
def run(call: Call[Path], as_json: AsJson = False) -> None:
    with watched(as_json) as display:
        log = call(on_event=display)
    _print_status(loop.ask(log), as_json)


@commands.add("resume", "resume")
def resume(call: Call[Path], as_json: AsJson = False) -> None:
    with watched(as_json) as display:
        log = call(on_event=display)
    if isinstance(result := outcome(log), RunStatus):
        _print_status(result, as_json)
    else:
        print_logged(result, as_json)


@commands.add("trim", "trim")
def trim(call: Call[TrimResult], as_json: AsJson = False) -> None:
    with watched(aside=True) as display:
        result = call(on_event=display)
    print_logged(result, as_json)
    if not as_json:
        log = quoted(result.log)
        say(f"Next: {program()} report {log}")
        say(f"      {program()} export {log}{':0' * (result.verdict == 'worse')}")


@commands.add("ask", "ask")
def ask(call: Call[RunStatus], as_json: AsJson = False) -> None:
    _print_status(call(), as_json, with_request=True)


@commands.add("tell", "tell")
def tell(
    call: Call[RunStatus],
    file: Annotated[
        str,
        Argument(
            "JSON of revised_prompt, rationale, edit_summary and any examples; - for stdin.", "FILE"
        ),
    ],
    as_json: AsJson = False,
) -> None:
    proposal = sys.stdin.buffer.read(_MOST_PIPED_BYTES) if file == "-" else Path(file)
    with watched(aside=True) as display:
        status = call(proposal=proposal, on_event=display)
    _print_status(status, as_json, with_request=True)


@commands.add("import", "import_run")
def import_run(call: Call[Path], as_json: AsJson = False) -> None:
    with watched(aside=True) as display:
        log = call(on_event=display)
    result = loop.report(log)
    if as_json:
        print_json(result.to_dict() | {"log": str(log)})
    else:
        say(f"{result.text}\nLog: {log}")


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
