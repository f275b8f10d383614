"""This module prints for the eval commands, and gives their exit codes.

They exit with 0 after a pass, with 2 after any other verdict, and with 1 if the input or the
evidence is invalid.
"""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import loop
from loop.cli.builder import ERROR, NOT_PASSED, PASSED, AsJson, Call, Commands
from loop.cli.console import print_json, say, warn
from loop.errors import LoopError
from loop.evals.results import EvalResult, ModelComparison, status_of
from loop.evals.runner import AdapterCrashed, NoAdapter
from loop.events import Event, OnEvent
from loop.options import Argument, Option

commands = Commands()

# In `--models a b`, the parser leaves `b` over.
_TAKES_MODELS = {"allow_extra_args": True}
_SCORE_EXITS = {"pass": PASSED, "fail": NOT_PASSED, "error": ERROR}


@commands.add("quick-eval", "quick_eval", context_settings=_TAKES_MODELS)
@commands.add("eval", "evaluate", context_settings=_TAKES_MODELS)
def evaluate(call: Call[EvalResult], context: typer.Context, as_json: AsJson = False) -> None:
    exit_on_termination()
    with errors_as_text(as_json):
        models = _all_models(call.keywords.get("models"), context.args)
        result = call(models=models, on_event=print_notice)
    exit_with(result, as_json)


@commands.add("score", "score")
def score(call: Call["loop.AssertionScores"]) -> None:
    scores = call(on_event=print_notice)
    print(json.dumps(scores.rows))
    for error in scores.errors:
        warn(f"error: {error}")
    raise typer.Exit(_SCORE_EXITS[scores.status])


@commands.add("compare", "compare_models")
def compare(
    call: Call[ModelComparison],
    folders: Annotated[
        list[str], Argument("Eval run folders. With --adapter or --models, one suite.", "RUN...")
    ],
    as_json: AsJson = False,
) -> None:
    """With no option but --json, it sets stored eval runs side by side instead."""
    if not call.keywords:
        compared = loop.compare(folders)
        if as_json:
            print_json(compared.to_dict()["entries"])
        else:
            say(str(compared))
        return
    exit_on_termination()
    suite, *following = folders
    with errors_as_json() as on_event:
        models = _all_models(call.keywords.get("models"), following)
        comparison = call(suite, models=models, on_event=on_event)
    exit_with(comparison, as_json=True)


@commands.add("baseline", "baseline")
def baseline(
    call: Call["loop.SavedBaseline"],
    words: Annotated[
        list[str], Argument("The new name, and a passing run's folder.", "[SUITE] NAME RUN")
    ],
) -> None:
    if len(words) not in (2, 3) or not Path(words[-1]).is_dir():
        raise LoopError("give a name and then a run's folder: loop baseline [SUITE] NAME RUN")
    *suite, name, folder = words
    say(str(call(name, folder, suite=suite[0] if suite else None)))


@commands.add("gate", "gate")
def gate(call: Call[EvalResult], as_json: AsJson = False) -> None:
    with errors_as_text(as_json):
        result = call(on_event=print_notice)
    exit_with(result, as_json)


@commands.add("ci-gate", "ci_gate")
def ci_gate(
    call: Call[EvalResult],
    _: Annotated[bool, Option("Has no effect: the output is always JSON.", flag="--json")] = False,
) -> None:
    exit_on_termination()
    with errors_as_json() as on_event:
        result = call(on_event=on_event)
    exit_with(result, as_json=True)


@commands.add("validate", "validate")
def validate(
    call: Call["loop.Validation"],
    file: Annotated[
        str | None, Argument("Check only that it fits its kind, such as `suite`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    if file:
        with errors_as_json():
            found = call(path=file, kind=call.keywords["path"])
            if found.problems:
                raise LoopError(found.reason)
        print(json.dumps({"status": found.status}))
        return
    found = call()
    if as_json:
        print_json(found.to_dict())
    else:
        for warning in found.warnings:
            warn(f"warning: {warning}")
        for problem in found.problems:
            say(str(problem))
        say(f"Files checked: {found.files:,}. Problems: {len(found.problems):,}.")
    raise typer.Exit(ERROR if found.problems else PASSED)


@commands.add("scaffold", "scaffold")
@commands.add("digest", "digest")
def print_as_text(call: Call[object]) -> None:
    say(str(call()))


def print_notice(event: Event) -> None:
    if event.kind == "notice":
        warn(f"warning: {event.message}")


def exit_with(result: EvalResult | ModelComparison, as_json: bool) -> NoReturn:
    if as_json:
        print_json(result.to_dict())
    else:
        say(str(result))
    raise typer.Exit(PASSED if result.passed else NOT_PASSED)


def exit_on_termination() -> None:
    """CI cancels a job with a signal. Leaving by an exception ends the adapter before we exit."""
    for name in ("SIGTERM", "SIGHUP"):
        ending = getattr(signal, name, None)
        if ending and signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))


@contextmanager
def errors_as_text(as_json: bool) -> Iterator[None]:
    try:
        yield
    except (LoopError, OSError) as error:
        warn(f"{status_of(error)}: {error}")
        if as_json:
            print_json({"status": status_of(error), "reason": str(error)})
        not_run = isinstance(error, NoAdapter | AdapterCrashed)
        raise typer.Exit(NOT_PASSED if not_run else ERROR) from None


@contextmanager
def errors_as_json() -> Iterator[OnEvent]:
    """For the protocol's own forms. After an error, stderr holds one JSON object and no more."""
    notices: list[Event] = []
    try:
        yield lambda event: notices.append(event) if event.kind == "notice" else None
    except (LoopError, OSError) as error:
        print(json.dumps({"status": "error", "reason": str(error)}), file=sys.stderr)
        raise typer.Exit(ERROR) from None
    for notice in notices:
        print_notice(notice)


def _all_models(given: list[str] | None, following: list[str]) -> list[str]:
    if following and not given:
        raise LoopError(f"unexpected argument {following[0]}")
    return [*(given or []), *following]
