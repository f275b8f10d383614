"""This measures each way in which the search saves calls, and what that costs in quality."""

import json
import random
import tempfile
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from statistics import fmean
from typing import Any

import loop
from benchmarks.search.examples import first_edit_gains
from benchmarks.search.simulated import World
from benchmarks.search.small_tasks import small_task
from benchmarks.search.summary import mean_and_interval, print_table
from loop.optimize.settings import DEFAULT_PLATEAU, DEFAULT_TARGET, target_beyond_noise
from loop.runlog.reader import RunLog, read_log
from loop.task.loading import load_task

# Each is B's size, the labels' shares and the first edit's true effect.
_WORLDS = {
    "90 rows, 10 labels": (90, (0.1,) * 10, 0.4),
    "45 rows, 5 labels": (45, (0.2,) * 5, 0.6),
    "90 rows, a rare label": (90, (0.6, 0.25, 0.1, 0.05), 0.4),
}
# The scripted classifier's accuracy under the start prompt, and then under each edit.
_ACCURACIES = (0.72, 0.84, 0.7, 0.85)


def reading_and_calls() -> None:
    """Prints what a scripted proposer is shown of A, and the rows that a run classifies."""
    rows = []
    for name, options in (("All of A and B", {"sample": 210, "policy": "last"}), ("Default", {})):
        log = _scripted_run(**options)
        calls = [
            (step.row_evaluations or 0) - len(log.metadata.scored_rows["C"]) * ("C" in step.scores)
            for step in log.iterations
        ]
        listed = ", ".join(str(step.rows_listed) for step in log.iterations[1:])
        rows.append([name, listed, f"{sum(calls[:2]):,}", f"{sum(calls):,}"])
    header = ["Scoring", "Rows listed in each request", "Calls with one edit", "With three"]
    print_table("Calls on A (210 rows) and B (90 rows), with a scripted classifier", header, rows)


def _scripted_run(**options: Any) -> RunLog:
    task = load_task(Path("defense-news"), 42)
    truth = {row.text: row.labels["category"] for part in task.rows.values() for row in part}
    labels, edits = sorted(map(str, set(map(str, truth.values())))), iter(range(1, 99))

    def classify(prompt: str, text: str) -> str:
        is_right = random.Random(text).random() < _ACCURACIES[prompt.count("Be careful.")]
        return str(truth[text]) if is_right else labels[labels.index(str(truth[text])) - 1]

    def propose(_: str) -> str:
        revised = "Be careful.\n" * next(edits) + task.prompt
        return json.dumps({"revised_prompt": revised, "rationale": "", "edit_summary": ""})

    with tempfile.TemporaryDirectory() as folder:
        options |= {"max_iterations": 3, "plateau": 3, "target": 2, "out": Path(folder, "run")}
        return read_log(loop.run("defense-news", model=classify, proposer=propose, **options))


def choosing_and_stopping(runs: int) -> None:
    """Prints how each rule changes simulated searches. All the rules meet the same edits."""
    for name, (b_rows, shares, first_gain) in _WORLDS.items():
        old = {"plateau": DEFAULT_PLATEAU, "target": DEFAULT_TARGET}
        new = old | {"target": target_beyond_noise(b_rows), "ties": True, "drops": True}
        arms: dict[str, dict[str, Any]] = {
            "Eight edits, each scored in full": {},
            "and ties broken": {"ties": True},
            "and losers dropped": {"ties": True, "drops": True},
            "Stop at 0.9 or on a plateau, in full": old,
            "The defaults, with `--plateau 3`": new,
            "The defaults": new | {"noise": True},
        }
        worlds = (World(seed, b_rows, shares, first_gain) for seed in range(runs))
        outcomes = [[astuple(world.search(**arm)) for arm in arms.values()] for world in worlds]
        rows = []
        for arm, own in zip(arms, zip(*outcomes, strict=True), strict=True):
            gain, found, edits, calls = map(fmean, zip(*own, strict=True))
            rows.append([arm, f"{gain:+.3f}", f"{found:.1%}", f"{edits:.1f}", f"{calls:.0f}"])
        header = ["Rules", "True gain", "Chose the truly best", "Edits", "Calls on B"]
        print_table(f"{name}, {runs:,} simulated runs", header, rows)


def examples(tasks: list[str], models: list[str], seeds: int) -> None:
    """Prints what a first edit of examples alone gains, by task and model."""
    rows, leads = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in tasks:
            task = small_task(name, Path(folder))
            for model in models:
                results = [first_edit_gains(task, model, seed) for seed in range(seeds)]
                by_arm = list(zip(*(changes for _, changes in results), strict=True))
                show: Callable[[Any], str] = _with_interval if seeds == 1 else _mean
                start = fmean(score for score, _ in results)
                rows.append([name, model, f"{start:.3f}", *map(show, by_arm)])
                leads += [change.delta for change in by_arm[-1]]
    header = ["Task", "Model", "Start", "Random examples", "Chosen examples", "Chosen minus random"]
    print_table("Gains in macro-F1 on a stand-in for C", header, rows)
    print(f"\nChosen minus random, over all of these runs: {mean_and_interval(leads)}")


def _mean(changes: Any) -> str:
    return f"{fmean(change.delta for change in changes):+.3f}"


def _with_interval(changes: Any) -> str:
    (change,) = changes
    return f"{change.delta:+.3f} ({change.low:+.3f} to {change.high:+.3f})"
