"""One seeded run of the loop, reduced to what the comparison needs."""

import tempfile
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.session import Session
from loop.metrics.counts import Answers
from loop.models.resolution import resolve_model
from loop.optimize.plan import RunPlan, plan_run
from loop.optimize.proposers.sources import resolve_proposer
from loop.optimize.runner import Start, open_run
from loop.optimize.settings import Settings
from loop.runlog.derived import truth_of
from loop.runlog.reader import read_log
from loop.runlog.records import Item, Split
from loop.task.loading import split_task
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
class SearchTrial:
    task: str | Path
    seed: int
    model: str
    validation: bool
    """Leaves the test file unread, and carves a stand-in for C from the train file."""
    token_budget: int

    def plan(self, settings: Settings | None = None) -> RunPlan:
        folder = find_task(self.task)
        spec = read_spec(folder)
        if self.validation:
            spec = spec.model_copy(update={"data": spec.data.model_copy(update={"test": None})})
        model, task = resolve_model(self.model), split_task(folder, spec, self.seed)
        # Without settings it is the plan of a peer, which may train on all of a small A.
        whole = len(task.rows["A"]) if model.is_metered else None
        return plan_run(
            task, model, resolve_proposer(None, model), settings or self.settings(sample=whole)
        )

    def session(self) -> Session:
        return Session(CallLimits(token_budget=self.token_budget))

    def run(self, **options: Any) -> Trace:
        """Every row is counted, the losing candidates' and the passes over C included."""
        settings = self.settings(**options)
        plan = self.plan(settings)
        with tempfile.TemporaryDirectory() as folder:
            open_run(out := Path(folder, "run.jsonl"), plan, settings, Callbacks(), Start())
            steps = read_log(out).iterations
        # A run that stopped at any point would still have to score its winner on C.
        at_the_end = len(plan.rows["C"]) if settings.held_out == "end" else 0
        spent = [at_the_end + n for n in accumulate(step.row_evaluations or 0 for step in steps)]
        with self.session() as session:
            on_c = [
                step.scores["C"].objective
                if "C" in step.scores
                else score(plan, session, plan.predictor(step.prompt, step.examples), "C")
                for step in steps
            ]
        points = [
            Point(total, step.scores["B"].objective, c, len(step.prompt))
            for total, step, c in zip(spent, steps, on_c, strict=True)
            if not step.dropped
        ]
        return Trace(points, spent[-1])

    def settings(self, **options: Any) -> Settings:
        return Settings.parse(seed=self.seed, token_budget=self.token_budget, **options)


def answers_on(plan: RunPlan, session: Session, predictor: Predictor, split: Split) -> Answers:
    """Classifies a split for the comparison alone, at no charge to either method's budget."""
    answers = session.predict(predictor, [Item.of(row) for row in plan.rows[split]])
    return [answer.labels[plan.axis.name] for answer in answers]


def score(plan: RunPlan, session: Session, predictor: Predictor, split: Split) -> float:
    given = answers_on(plan, session, predictor, split)
    return plan.objective.score(truth_of(plan.rows[split], plan.axis), given)
