"""`python -m benchmarks.search defaults` chooses on validation rows; `compare` then reads C."""

from math import inf
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from benchmarks.search.summary import Traces, mean_and_interval, plot, print_table, table_row
from benchmarks.search.trial import Trial

TASKS = ["defense-news-public=10", "banking77=3"]
OURS, SINGLE, PLAIN = "loop-replay", "loop-replay, one candidate", "Plain loop"
GEPA, MATCHED = "GEPA", "GEPA, large minibatch"
PLAIN_FAILURES = 15
HEADER = ["Gain (95% interval)", "B minus C", "Row evaluations", "Prompt characters"]

app = typer.Typer(add_completion=False)
Tasks = Annotated[list[str], typer.Option("--task", metavar="TASK=SEEDS")]
TokenBudget = Annotated[int, typer.Option(help="For each run, on a paid model.")]


def trials(task: str, model: str, validation: bool, token_budget: int) -> list[Trial]:
    name, _, seeds = task.rpartition("=")
    return [Trial(name, seed, model, validation, token_budget) for seed in range(int(seeds))]


@app.command()
def defaults(tasks: Tasks = TASKS, model: str = "local", token_budget: TokenBudget = 10**7) -> None:
    """Each policy and number of candidates. The test files are never read."""
    for task in tasks:
        rows = []
        for candidates in (1, 4):
            for policy in ("last", "best", "pareto"):
                seeded = trials(task, model, True, token_budget)
                traces = [trial.run(policy=policy, candidates=candidates) for trial in seeded]
                rows.append(table_row(f"{policy}, {candidates}", traces, [inf] * len(traces)))
        print_table(f"{task}, validation rows", ["Policy, candidates", *HEADER], rows)


@app.command()
def compare(
    tasks: Tasks = TASKS,
    model: str = "local",
    token_budget: TokenBudget = 10**7,
    validation: Annotated[bool, typer.Option(help="Leave the test files unread.")] = False,
    chart: Annotated[Path | None, typer.Option(help="Write the chart to this HTML file.")] = None,
) -> None:
    """The defaults against the plain loop, and against GEPA at equal and double budget."""
    from benchmarks.search.gepa_peer import run_gepa

    results: dict[str, Traces] = {}
    for task in tasks:
        seeded = trials(task, model, validation, token_budget)
        ours = [trial.run() for trial in seeded]
        traces = {
            OURS: ours,
            SINGLE: [trial.run(candidates=1) for trial in seeded],
            PLAIN: [trial.run(PLAIN_FAILURES, policy="last", candidates=1) for trial in seeded],
        }
        for name in (GEPA, MATCHED):
            traces[name] = [
                run_gepa(trial, 2 * trace.evaluations, matched=name == MATCHED)
                for trial, trace in zip(seeded, ours, strict=True)
            ]
        _print_comparison(f"{task}{', validation rows' * validation}", traces)
        results[seeded[0].task] = traces
    if chart:
        plot(results, OURS, chart)


def _print_comparison(title: str, traces: Traces) -> None:
    ours, rows = traces[OURS], []
    arms = [(name, inf) for name in (OURS, SINGLE, PLAIN)]
    arms += [(name, multiple) for name in (GEPA, MATCHED) for multiple in (1, 2)]
    for name, multiple in arms:
        budgets = [multiple * trace.evaluations for trace in ours]
        leads = [
            own.gain(inf) - other.gain(budget)
            for own, other, budget in zip(ours, traces[name], budgets, strict=True)
        ]
        label = name + {1: ", equal budget", 2: ", double budget", inf: ""}[multiple]
        lead = "" if name == OURS else mean_and_interval(leads)
        rows.append([*table_row(label, traces[name], budgets), lead])
    baseline = fmean(trace.points[0].c for trace in ours)
    print_table(f"{title}, from {baseline:.3f}", ["Method", *HEADER, "loop-replay's lead"], rows)


app()
