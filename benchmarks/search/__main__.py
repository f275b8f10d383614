"""`python -m benchmarks.search` measures the search on validation rows. Its contests read C."""

import json
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from benchmarks.search import parts
from benchmarks.search.small_tasks import CONTEST_SEED, CONTESTS, NAMES, contest_task
from benchmarks.search.summary import Traces, mean_and_interval, plot, print_table, table_row
from benchmarks.search.trial import SearchTrial
from loop.optimize.proposers.command import Command

TASKS = ["defense-news=10", "defense-news-public=10", "banking77=2"]
EMBEDDING_MODELS = ["local", "local:words"]
OURS = "loop-replay"
GEPA, GEPA_ALL_OF_A = "GEPA", "GEPA, proposer reads all of A"
BUDGETS = (10_000, 15_000, 20_000, 25_000)
HEADER = ["Gain (95% interval)", "B minus C", "Row evaluations", "Prompt characters"]

app = typer.Typer(add_completion=False)
Tasks = Annotated[list[str], typer.Option("--task", metavar="TASK=SEEDS")]
TokenBudget = Annotated[int, typer.Option(help="For each run, on a paid model.")]


@app.callback(invoke_without_command=True)
def each_part(context: typer.Context, runs: int = 200, seeds: int = 5) -> None:
    """Without a command, measure each part of the search. No test file is read."""
    if context.invoked_subcommand is None:
        parts.reading_and_calls()
        parts.choosing_and_stopping(runs)
        parts.examples(list(NAMES), EMBEDDING_MODELS, seeds)


@app.command()
def examples(
    model: str,
    tasks: Annotated[list[str], typer.Option("--task", help=", ".join(NAMES))] = [*NAMES],  # noqa: B006
    seeds: int = 1,
) -> None:
    """The loop's own choice of examples against a random one, on any model."""
    parts.examples(tasks, [model], seeds)


@app.command()
def compare(
    tasks: Tasks = TASKS,
    model: str = "local",
    token_budget: TokenBudget = 10**7,
    validation: Annotated[bool, typer.Option(help="Leave the test files unread.")] = False,
    chart: Annotated[Path | None, typer.Option(help="Write the chart to this HTML file.")] = None,
) -> None:
    """The defaults against GEPA, which gets as many row evaluations."""
    from benchmarks.search.gepa_peer import run_gepa

    results: dict[str, Traces] = {}
    for task in tasks:
        name, _, seeds = task.rpartition("=")
        seeded = [
            SearchTrial(name, seed, model, validation, token_budget) for seed in range(int(seeds))
        ]
        ours = [trial.run() for trial in seeded]
        traces = {OURS: ours}
        for peer in (GEPA, GEPA_ALL_OF_A):
            traces[peer] = [
                run_gepa(trial, own.evaluations, reads_all_of_a=peer == GEPA_ALL_OF_A)
                for trial, own in zip(seeded, ours, strict=True)
            ]
        _print_comparison(f"{task}{', validation rows' * validation}", traces)
        results[name] = traces
    if chart:
        plot(results, chart)


@app.command()
def contest(
    proposer: Annotated[str, typer.Option(help="A program, such as 'command:claude -p'.")],
    number: Annotated[int, typer.Option(min=1, max=len(CONTESTS), help="Chooses the tasks.")] = 1,
    model: str = "hf:HuggingFaceTB/SmolLM3-3B+int8",
    folder: Annotated[Path, typer.Option(help="Keeps the work.")] = Path("build/contest"),
    token_budget: TokenBudget = 10**8,
) -> None:
    """Against GEPA on a language model, with another one writing the edits for both."""
    from benchmarks.search.contest import Contest
    from benchmarks.search.standings import draw_chart, figures_of, print_figures

    outcomes = {}
    for name in CONTESTS[number]:
        task = contest_task(name, folder / "tasks" / name)
        trial = SearchTrial(task, CONTEST_SEED, model, False, token_budget)
        outcomes[name] = Contest(trial, Command.parse(proposer), folder / name).outcome()
    print_figures(figures := figures_of(outcomes))
    (folder / f"contest-{number}.json").write_text(
        json.dumps(figures, indent=1) + "\n", encoding="utf-8"
    )
    draw_chart(figures, folder / f"contest-{number}.png")


def _print_comparison(title: str, traces: Traces) -> None:
    ours, rows = traces[OURS], []
    for name, own in traces.items():
        leads = [one.gain(inf) - other.gain(inf) for one, other in zip(ours, own, strict=True)]
        lead = "" if name == OURS else mean_and_interval(leads)
        rows.append([*table_row(name, own), lead])
    baseline = fmean(trace.points[0].c for trace in ours)
    print_table(f"{title}, from {baseline:.3f}", ["Method", *HEADER, "loop-replay's lead"], rows)
    if ours[0].evaluations > BUDGETS[0]:
        by_budget = [
            [name, *(f"{fmean(trace.gain(budget) for trace in own):+.3f}" for budget in BUDGETS)]
            for name, own in traces.items()
        ]
        print_table("By row evaluations", ["Method", *(f"{n:,}" for n in BUDGETS)], by_budget)


if __name__ == "__main__":
    app()
