"""The eval commands. Exit codes: 0 passed, 2 did not pass, 1 invalid input or evidence."""

import json
import math
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError

commands = typer.Typer()


class _Command(TyperCommand):
    """A usage error exits with 1. Typer's 2 would tell CI that the prompt had failed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            error.exit_code = 1
            raise


Adapter = Annotated[
    str | None, typer.Option(help="`builtin`, or an adapter's file or its id in harnesses/.")
]
Approved = Annotated[
    str | None, typer.Option(help="Admit only a run that this adapter (or `builtin`) produced.")
]
Judge = Annotated[str | None, typer.Option(help="The language model that grades judged checks.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Junit = Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")]
Markdown = Annotated[Path | None, typer.Option(help="Write a Markdown summary to this file.")]
_RUNS_MODELS: dict[str, Any] = {"cls": _Command, "context_settings": {"allow_extra_args": True}}


@commands.command(
    "quick-eval", help="Run a file that holds a prompt, cases and assertions.", **_RUNS_MODELS
)
@commands.command("eval", help="Run a suite, and apply its thresholds.", **_RUNS_MODELS)
def evaluate(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="Its path, its file name or its id.")],
    adapter: Adapter = None,
    models: Annotated[
        list[str] | None, typer.Option(help="The models to run, separated by spaces or commas.")
    ] = None,
    output_dir: Annotated[
        Path | None, typer.Option(help="An empty folder. By default, a new one in promptops/runs/.")
    ] = None,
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
    from loop.cli.eval_outcome import Outcome
    from loop.evals.inputs.resolve import Overrides
    from loop.evals.running.runner import run_source

    # CI cancels a job with SIGTERM, which would otherwise leave the adapter running, and spending.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    outcome = Outcome(as_json, junit, markdown)
    with outcome.reporting_errors():
        if timeout is not None and not 0 < timeout < math.inf:
            raise LoopError("--timeout must be a number of seconds above 0")
        overrides = Overrides(_model_names(models or [], context.args), trials, timeout, judge)
        flags = [f"--concurrency={concurrency}"] * bool(concurrency)
        flags += ["--keep-requests"] * keep_requests
        kind: Literal["suites", "evals"] = "suites" if context.info_name == "eval" else "evals"
        run = run_source(kind, source, overrides, adapter, flags, output_dir)
    outcome.finish(run)


def _model_names(given: list[str], following: list[str]) -> list[str]:
    """In `--models a b`, the parser leaves `b` over."""
    if following and not given:
        raise LoopError(f"unexpected argument {following[0]}")
    names = [name.strip() for names in given + following for name in names.split(",")]
    if not all(names):
        raise LoopError("--models has an empty name")
    return names


@commands.command(cls=_Command)
def score(
    output: Annotated[Path, typer.Argument(help="A file that holds a model's output.")],
    assertions: Annotated[Path, typer.Argument(help="A JSON or YAML list of assertions.")],
    measurements: Annotated[
        Path | None, typer.Argument(help="A JSON file with `latency` in ms and `cost` in dollars.")
    ] = None,
    judge: Judge = None,
) -> None:
    """Score one output against assertions."""
    from loop.evals.checks.assertions import exit_code
    from loop.evals.running.scoring import score_files

    outcomes = score_files(output, assertions, measurements, judge)
    print(json.dumps([outcome.row for outcome in outcomes]))
    for position, outcome in enumerate(outcomes, 1):
        if outcome.error:
            warn(f"error: assertion {position}: {outcome.error}")
    if not outcomes:
        warn(f"error: {assertions} has no assertions")
    raise typer.Exit(exit_code(outcomes))


@commands.command(cls=_Command)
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
    from loop.evals.gating.baselines import set_baseline
    from loop.evals.gating.gate import admit_from
    from loop.evals.inputs.problems import shown_path
    from loop.evals.inputs.project import Project

    if len(words) not in (2, 3) or not Path(words[-1]).is_dir():
        raise LoopError("give a name and then a run's folder: loop baseline [SUITE] NAME RUN")
    *suite, name, folder = words
    project = Project.for_run(Path(folder))
    run = admit_from(Path(folder), adapter, project)
    if suite and suite != [run.suite_id]:
        raise LoopError(f"{folder} is a run of {run.suite_id}, not of {suite[0]}")
    record = set_baseline(run, name, project)
    say(f"Baseline {name} of {run.suite_id} is set. Commit {shown_path(record.parent)}.")


@commands.command(cls=_Command)
def gate(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="An eval run's folder.")],
    baseline: Annotated[
        str | None,
        typer.Option(help="A baseline's name or a run folder. By default, the policy's."),
    ] = None,
    policy: Annotated[str | None, typer.Option(help="A policy's file or name.")] = None,
    adapter: Approved = None,
    as_json: AsJson = False,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    """Recompute a stored run's verdict, and hold it against a baseline."""
    from loop.cli.eval_outcome import Outcome
    from loop.evals.gating.gate import admit_from, gate_against, keep_record
    from loop.evals.inputs.project import Project

    outcome = Outcome(as_json, junit, markdown)
    with outcome.reporting_errors():
        # An unset shell variable must not turn a check off.
        if "" in (baseline, policy, adapter):
            raise LoopError("--baseline, --policy and --adapter cannot be empty")
        if baseline and not policy:
            raise LoopError("--baseline needs --policy, which says how much change is allowed")
        project = Project.for_run(folder)
        run = admit_from(folder, adapter, project)
        if policy:
            gated = gate_against(run, baseline, policy, project)
            run = gated.run
            try:
                keep_record(gated)
            except OSError as error:
                warn(f"warning: the comparison was not saved in {folder}: {error.strerror}")
    outcome.finish(run)


@commands.command(cls=_Command)
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Eval run folders.")],
    as_json: AsJson = False,
) -> None:
    """Set eval runs, or the models of one run, side by side."""
    from loop.evals.evidence.stored import admit_run
    from loop.evals.gating.compare import compare
    from loop.evals.reports.layout import table_as_text
    from loop.evals.reports.tables import comparison_table

    entries = compare([admit_run(folder) for folder in folders])
    if as_json:
        print_json([asdict(entry) for entry in entries])
    else:
        say(table_as_text(comparison_table(entries)))


@commands.command(cls=_Command)
def validate(
    path: Annotated[
        Path | None, typer.Argument(help="A project, a folder or a file. By default, this project.")
    ] = None,
) -> None:
    """Check a promptops/ tree without running anything."""
    from loop.evals.inputs.validate import validate

    findings = validate(path)
    for warning in findings.warnings:
        warn(f"warning: {warning}")
    for problem in findings.problems:
        say(str(problem))
    say(f"Files checked: {findings.files:,}. Problems: {len(findings.problems):,}.")
    raise typer.Exit(1 if findings.problems else 0)


@commands.command(cls=_Command)
def scaffold(
    folder: Annotated[Path, typer.Argument(help="Where promptops/ goes.")] = Path(),
) -> None:
    """Write a starter promptops/ tree that runs with no key."""
    from loop.evals.starting.scaffold import scaffold

    say(scaffold(folder))


@commands.command(cls=_Command)
def digest(file: Annotated[Path, typer.Argument(help="A JSON, JSONL or YAML file.")]) -> None:
    """Print the digest of a file's content."""
    from loop.evals.inputs.documents import digest_file

    say(digest_file(file))
