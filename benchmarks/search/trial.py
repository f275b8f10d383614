"""One seeded run of the loop, reduced to what the comparison needs."""

import tempfile
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from loop.optimize.observer import Observer
from loop.optimize.plan import Plan
from loop.optimize.settings import parse_settings
from loop.optimize.start import plan_run, start_run
from loop.runlog.reader import read_log
from loop.task.load import split_task
from loop.task.spec import find_task, read_spec


@dataclass(frozen=True)
class Point:
    """A scored prompt, and the row evaluations spent by the time it was."""

    evaluations: int
    b: float
    c: float
    length: int


@dataclass(frozen=True)
class Trace:
    points: list[Point]
    evaluations: int

    def chosen(self, budget: float) -> Point:
        """The best on B within the budget. The baseline costs nothing to keep."""
        within = [self.points[0], *(p for p in self.points if p.evaluations <= budget)]
        return max(within, key=lambda point: point.b)

    def gain(self, budget: float) -> float:
        return self.chosen(budget).c - self.points[0].c


@dataclass(frozen=True)
class Trial:
    task: str
    seed: int
    model: str
    validation: bool
    """Leaves the test file unread, and carves a stand-in for C from the train file."""
    token_budget: int

    def plan(self, **options: Any) -> Plan:
        folder = find_task(self.task)
        spec = read_spec(folder)
        if self.validation:
            spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test": None})})
        settings = parse_settings(seed=self.seed, token_budget=self.token_budget, **options)
        return plan_run(split_task(folder, spec, self.seed), self.model, None, settings)

    def run(self, feedback_rows: int | None = None, **options: Any) -> Trace:
        """Every row is counted, the races and the report-only passes over C included."""
        plan = self.plan(**options)
        if feedback_rows:
            plan = Plan.of(plan.metadata.model_copy(update={"feedback_rows": feedback_rows}))
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "run.jsonl")
            start_run(plan, parse_settings(**options), out, None, Observer())
            steps = read_log(out).iterations
        spent = list(accumulate(step.row_evaluations or 0 for step in steps))
        points = [
            Point(total, step.scores["B"].macro_f1, step.scores["C"].macro_f1, len(step.prompt))
            for total, step in zip(spent, steps, strict=True)
        ]
        return Trace(points, spent[-1])
