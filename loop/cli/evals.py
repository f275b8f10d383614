"""How an eval command ends: what it prints, and its exit code.

Arguments that the eval commands share.

`eval`, `quick-eval`, `score` and `compare`.

`baseline`, `gate` and `ci-gate`.

`validate`, `scaffold` and `digest`.
"""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperCommand

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

if TYPE_CHECKING:
    from loop.evals.results import EvalResult, ModelComparison
    from loop.events import Event, OnEvent


PASSED, INVALID, NOT_PASSED = 0, 1, 2


ADAPTER_HELP = "`builtin`, or an adapter's file or its id in harnesses/."
Adapter = Annotated[str | None, typer.Option(help=ADAPTER_HELP)]
Approved = Annotated[
    str | None, typer.Option(help="Accept only a run that this adapter (or `builtin`) produced.")
]
Models = Annotated[
    list[str] | None, typer.Option(help="The models to run, separated by spaces or commas.")
]
OutputDir = Annotated[
    Path | None, typer.Option(help="An empty folder. By default, a new one in promptops/runs/.")
]
Judge = Annotated[str | None, typer.Option(help="The language model that grades judged checks.")]
BaselineName = Annotated[
    str | None, typer.Option(help="A baseline's name or a run folder. By default, the policy's.")
]
PolicyName = Annotated[str | None, typer.Option(help="A policy's file or name.")]
SharedCases = Annotated[
    bool,
    typer.Option(
        "--shared-cases", help="If the datasets differ, compare the cases that both have."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Junit = Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")]
Markdown = Annotated[Path | None, typer.Option(help="Write a Markdown summary to this file.")]


commands = typer.Typer()
_SCORE_EXITS = {"pass": PASSED, "fail": NOT_PASSED, "error": INVALID}


def print_notice(event: "Event") -> None:
    if event.kind == "notice":
        warn(f"warning: {event.message}")


def exit_with(result: "EvalResult | ModelComparison", as_json: bool) -> NoReturn:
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
    from loop.evals.results import status_of
    from loop.evals.runner import AdapterCrashed, NoAdapter

    try:
        yield
    except (LoopError, OSError) as error:
        warn(f"{status_of(error)}: {error}")
        if as_json:
            print_json({"status": status_of(error), "reason": str(error)})
        not_run = isinstance(error, NoAdapter | AdapterCrashed)
        raise typer.Exit(NOT_PASSED if not_run else INVALID) from None


@contextmanager
def errors_as_json() -> Iterator["OnEvent"]:
    """For the protocol's own forms. After an error, stderr holds one JSON object and no more."""
    notices: list[Event] = []
    try:
        yield lambda event: notices.append(event) if event.kind == "notice" else None
    except (LoopError, OSError) as error:
        print(json.dumps({"status": "error", "reason": str(error)}), file=sys.stderr)
        raise typer.Exit(INVALID) from None
    for notice in notices:
        print_notice(notice)


class EvalCommand(TyperCommand):
    """A usage error exits with 1. Typer's 2 would tell CI that the prompt had failed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            error.exit_code = 1
            raise


# In `--models a b`, the parser leaves `b` over.
_TAKES_MODELS: dict[str, Any] = {
    "cls": EvalCommand,
    "context_settings": {"allow_extra_args": True},
}


@commands.command(
    "quick-eval", help="Run a file that holds a prompt, cases and assertions.", **_TAKES_MODELS
)
@commands.command("eval", help="Run a suite, and apply its thresholds.", **_TAKES_MODELS)
def evaluate(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="The suite or eval: its path, file name or id.")],
    adapter: Adapter = None,
    models: Models = None,
    output_dir: OutputDir = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Trials of each case.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds that the adapter gets.")] = None,
    judge: Judge = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Calls at once, with the builtin adapter.")
    ] = None,
    keep_requests: Annotated[
        bool, typer.Option("--keep-requests", help="Keep the builtin adapter's request bodies.")
    ] = False,
    as_json: AsJson = False,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    from loop.evals import run_commands

    exit_on_termination()
    run = run_commands.evaluate if context.info_name == "eval" else run_commands.quick_eval
    with errors_as_text(as_json):
        result = run(
            source,
            adapter=adapter,
            models=_all_models(models, context.args),
            output_dir=output_dir,
            trials=trials,
            timeout=timeout,
            judge=judge,
            concurrency=concurrency,
            keep_requests=keep_requests,
            junit=junit,
            markdown=markdown,
            on_event=print_notice,
        )
    exit_with(result, as_json)


@commands.command(cls=EvalCommand)
def score(
    output: Annotated[Path, typer.Argument(help="A file that holds a model's output.")],
    assertions: Annotated[Path, typer.Argument(help="A JSON or YAML list of assertions.")],
    measurements: Annotated[
        Path | None, typer.Argument(help="A JSON file with `latency` in ms and `cost` in dollars.")
    ] = None,
    judge: Judge = None,
) -> None:
    """Score one output against assertions."""
    from loop.evals import run_commands

    scores = run_commands.score(
        output, assertions, measurements, judge=judge, on_event=print_notice
    )
    print(json.dumps(scores.rows))
    for error in scores.errors:
        warn(f"error: {error}")
    raise typer.Exit(_SCORE_EXITS[scores.status])


@commands.command(cls=EvalCommand)
def compare(
    folders: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="Eval run folders. With --adapter or --models, one suite."
        ),
    ],
    adapter: Adapter = None,
    models: Models = None,
    output_dir: OutputDir = None,
    as_json: AsJson = False,
) -> None:
    """Set eval runs side by side, or run a suite on each of several models."""
    from loop.evals import gate_commands, run_commands

    if adapter is None and models is None and output_dir is None:
        compared = gate_commands.compare(folders)
        if as_json:
            print_json(compared.to_dict()["entries"])
        else:
            say(str(compared))
        return
    exit_on_termination()
    suite, *following = folders
    with errors_as_json() as on_event:
        comparison = run_commands.compare_models(
            suite,
            adapter=adapter,
            models=_all_models(models, following),
            output_dir=output_dir,
            on_event=on_event,
        )
    exit_with(comparison, as_json=True)


def _all_models(given: list[str] | None, following: list[str]) -> list[str]:
    if following and not given:
        raise LoopError(f"unexpected argument {following[0]}")
    return [*(given or []), *following]


@commands.command(cls=EvalCommand)
def baseline(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[SUITE] NAME RUN", help="The new name, and a passing run's folder."
        ),
    ],
    adapter: Approved = None,
) -> None:
    """Keep a passing run as a baseline, under a name that cannot change."""
    from loop.evals import gate_commands

    if len(words) not in (2, 3) or not Path(words[-1]).is_dir():
        raise LoopError("give a name and then a run's folder: loop baseline [SUITE] NAME RUN")
    *suite, name, folder = words
    say(
        str(
            gate_commands.baseline(name, folder, suite=suite[0] if suite else None, adapter=adapter)
        )
    )


@commands.command(cls=EvalCommand)
def gate(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="An eval run's folder.")],
    baseline: BaselineName = None,
    policy: PolicyName = None,
    adapter: Approved = None,
    shared_cases: SharedCases = False,
    as_json: AsJson = False,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    """Recompute a stored eval run's verdict, and compare it with a baseline."""
    from loop.evals import gate_commands

    with errors_as_text(as_json):
        result = gate_commands.gate(
            folder,
            baseline=baseline,
            policy=policy,
            adapter=adapter,
            shared_cases=shared_cases,
            junit=junit,
            markdown=markdown,
            on_event=print_notice,
        )
    exit_with(result, as_json)


# The protocol gives this command the usual exit code of 2 for bad usage.
@commands.command("ci-gate")
def ci_gate(
    suite: Annotated[str, typer.Argument(help="The suite or eval: its path, file name or id.")],
    adapter: Annotated[str, typer.Option(help=ADAPTER_HELP)],
    revision: Annotated[
        str, typer.Option(metavar="SHA", help="The full hash of the commit under test.")
    ],
    mode: Annotated[
        Literal["execute", "evidence"],
        typer.Option(help="Run the suite into --run-dir, or check the run that is there."),
    ],
    run_dir: Annotated[Path, typer.Option(help="The run's folder.")],
    baseline: BaselineName = None,
    policy: PolicyName = None,
    shared_cases: SharedCases = False,
    _: Annotated[
        bool, typer.Option("--json", help="Has no effect: the output is always JSON.")
    ] = False,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    """Run the gate in CI, and check that the eval run belongs to this commit."""
    from loop.evals import gate_commands

    exit_on_termination()
    with errors_as_json() as on_event:
        result = gate_commands.ci_gate(
            suite,
            adapter=adapter,
            revision=revision,
            mode=mode,
            run_dir=run_dir,
            baseline=baseline,
            policy=policy,
            shared_cases=shared_cases,
            junit=junit,
            markdown=markdown,
            on_event=on_event,
        )
    exit_with(result, as_json=True)


@commands.command(cls=EvalCommand)
def validate(
    path: Annotated[
        Path | None,
        typer.Argument(
            help="A project, a folder or a file; by default, this project. Or FILE's kind."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Argument(help="Check only that it fits its kind, such as `suite`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a promptops/ tree without running anything."""
    from loop.evals import validation

    if file:
        _validate_kind(str(path), file)
        return
    found = validation.validate(path)
    if as_json:
        print_json(found.to_dict())
    else:
        for warning in found.warnings:
            warn(f"warning: {warning}")
        for problem in found.problems:
            say(str(problem))
        say(f"Files checked: {found.files:,}. Problems: {len(found.problems):,}.")
    raise typer.Exit(INVALID if found.problems else PASSED)


def _validate_kind(kind: str, file: Path) -> None:
    from loop.evals import validation

    with errors_as_json():
        found = validation.validate(file, kind=kind)
        if found.problems:
            raise LoopError(found.reason)
    print(json.dumps({"status": found.status}))


@commands.command(cls=EvalCommand)
def scaffold(
    folder: Annotated[Path, typer.Argument(help="Where promptops/ goes.")] = Path(),
    workflow: Annotated[
        bool,
        typer.Option(
            "--workflow", help="Write a GitHub workflow too, or that alone if there are suites."
        ),
    ] = False,
    suite: Annotated[str | None, typer.Option(help="The suite that the workflow gates.")] = None,
) -> None:
    """Write a starter promptops/ tree that runs with no key."""
    from loop.evals import scaffolding

    say(str(scaffolding.scaffold(folder, workflow=workflow, suite=suite)))


@commands.command(cls=EvalCommand)
def digest(file: Annotated[Path, typer.Argument(help="A JSON, JSONL or YAML file.")]) -> None:
    """Print the digest of a file's content."""
    from loop.evals import validation

    say(str(validation.digest(file)))
