"""`loop run`, `loop resume` and `loop export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from loop import analysis
from loop.analysis import wording
from loop.api import optimize as api
from loop.cli import options
from loop.cli.console import out as stdout
from loop.cli.console import plain, say
from loop.cli.display import program, quoted, watched
from loop.cli.options import DEFAULTS
from loop.errors import LoopError
from loop.runlog.reader import read_log
from loop.task.spec import DEFAULT_TASK

commands = typer.Typer()

_RAISE = {
    "budget_iterations": "--max-iterations N",
    "budget_tokens": "--token-budget N",
    "budget_cost": "--cost-budget USD",
}


@commands.command()
def run(
    task: options.Task = DEFAULT_TASK,
    model: options.Model = "local",
    proposer: options.Proposer = None,
    out: Annotated[
        Path | None, typer.Option(metavar="LOG", help="A new file. Default: runs/TASK-TIME.jsonl.")
    ] = None,
    seed: options.Seed = DEFAULTS.seed,
    max_iterations: options.MaxIterations = DEFAULTS.max_iterations,
    target: Annotated[
        float, typer.Option(metavar="F", help="Stop when macro-F1 on B reaches this.")
    ] = DEFAULTS.target,
    plateau: Annotated[
        int,
        typer.Option(metavar="N", help="Stop after this many iterations with no new best on B."),
    ] = DEFAULTS.plateau,
    token_budget: options.TokenBudget = DEFAULTS.token_budget,
    cost_budget: options.CostBudget = None,
    concurrency: options.Concurrency = DEFAULTS.concurrency,
    retries: options.Retries = DEFAULTS.retries,
    batch: options.Batch = False,
    policy: options.Policy = None,
    candidates: options.Candidates = None,
    max_prompt_chars: options.MaxPromptChars = None,
) -> None:
    """Revise the task's prompt until a done-signal fires, and log every step."""
    with watched() as display:
        log = api.run(
            task,
            model=model,
            proposer=proposer,
            out=out,
            seed=seed,
            max_iterations=max_iterations,
            target=target,
            plateau=plateau,
            token_budget=token_budget,
            cost_budget=cost_budget,
            concurrency=concurrency,
            retries=retries,
            batch=batch,
            policy=policy,
            candidates=candidates,
            max_prompt_chars=max_prompt_chars,
            _observer=display,
        )
    _print_ending(log)


@commands.command()
def resume(
    log: options.Log,
    token_budget: options.TokenBudget = None,
    cost_budget: options.CostBudget = None,
    max_iterations: options.MaxIterations = None,
    concurrency: options.Concurrency = None,
    retries: options.Retries = DEFAULTS.retries,
) -> None:
    """Continue a run from its log, without paying again for any reply."""
    with watched() as display:
        api.resume(
            log,
            token_budget=token_budget,
            cost_budget=cost_budget,
            max_iterations=max_iterations,
            concurrency=concurrency,
            retries=retries,
            _observer=display,
        )
    _print_ending(log)


@commands.command()
def export(
    log: options.Log,
    form: Annotated[
        Literal["text", "promptops"],
        typer.Option(
            "--format", help="promptops also writes a dataset from B, a suite and a policy."
        ),
    ] = "text",
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new file, or the folder for promptops.")
    ] = None,
) -> None:
    """Print the winning prompt: the one that scored best on B."""
    if form == "promptops":
        from loop.evals.starting.export import export_promptops

        if out is None:
            raise LoopError("--format promptops writes a folder; name it with --out DIR")
        say(export_promptops(read_log(log), out))
        return
    prompt = api.export(log)
    if out:
        with out.open("xb") as file:
            file.write(prompt.encode())
    elif stdout.is_terminal:
        say(plain(prompt))
    else:
        sys.stdout.buffer.write(prompt.encode())


def _print_ending(path: Path) -> None:
    log = read_log(path)
    summary = log.summary
    assert summary
    best = summary.best_iteration
    say(f"\nStopped: {summary.done_signal}. {wording.why_it_stopped(log, best)}")
    if summary.stop_detail:
        say(f"Cause: {summary.stop_detail}.")
    say(f"Best on B: iteration {best}. Proposals tried: {summary.proposals_tried}.")
    say(analysis.report(log).headline)
    say(f"Log: {path}")
    in_runs = path.resolve().parent == Path("runs").resolve()
    say(f"Next: {program()} report {quoted(path)}")
    say(f"      {program('loop-site')} build{'' if in_runs else ' ' + quoted(path)}")
    if flag := _RAISE.get(summary.done_signal):
        say(f"      {program()} resume {quoted(path)} {flag}")
