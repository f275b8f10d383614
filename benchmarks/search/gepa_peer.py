"""GEPA with this project's classifier, proposer, guards and splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from benchmarks.search.trial import Point, Trace, Trial
from loop.metrics.classification import macro_f1
from loop.models.budget import Meter
from loop.optimize.equipment import Equipment
from loop.optimize.feedback import Feedback, sample_failures
from loop.optimize.guards import Guards
from loop.optimize.plan import Plan
from loop.optimize.proposers import Proposal
from loop.optimize.settings import Settings
from loop.runlog.derived import confusion_stats
from loop.runlog.records import Row, Split


class Adapter:
    def __init__(self, plan: Plan, equipment: Equipment) -> None:
        self._plan = plan
        self._classifier = equipment.classifier(plan.metadata.model, plan.labels, None)
        self._proposer = equipment.proposer(plan.proposer)
        self._guards = Guards.of(plan.metadata, plan.constraints)
        self._draws = 0

    def answers(self, prompt: str, rows: Sequence[Row]) -> list[str | None]:
        given = self._classifier.classify(prompt, [row.text for row in rows])
        return [answer[self._plan.axis] for answer in given]

    def score(self, prompt: str, split: Split) -> float:
        rows = self._plan.rows[split]
        return macro_f1(self._truth(rows), self.answers(prompt, rows))

    def evaluate(
        self, batch: list[Row], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        answers = self.answers(candidate["prompt"], batch)
        scores = [float(a == b) for a, b in zip(answers, self._truth(batch), strict=True)]
        traces = list(zip(batch, answers, strict=True)) if capture_traces else None
        return EvaluationBatch(outputs=answers, scores=scores, trajectories=traces)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, Any]]]:
        return {"prompt": [{"row": row, "answer": given} for row, given in eval_batch.trajectories]}

    def propose_new_texts(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        """The proposer reads every failure in the minibatch, and gets the loop's retries."""
        plan, parent = self._plan, candidate["prompt"]
        rows = [entry["row"] for entry in reflective_dataset["prompt"]]
        answers = [entry["answer"] for entry in reflective_dataset["prompt"]]
        confusions = confusion_stats(self._truth(rows), answers)
        feedback = Feedback(parent, plan.axis, plan.labels, [], confusions, plan.constraints)
        for _ in range(plan.attempts):
            self._draws += 1
            failures = sample_failures(rows, plan.axis, answers, len(rows), self._draws)
            feedback = replace(feedback, failures=failures, draw=self._draws)
            (outcome,) = self._proposer.propose([feedback])
            if not isinstance(outcome, Proposal):
                reason = outcome.reason
            elif not (reason := self._guards.violation(parent, outcome.prompt, ()) or ""):
                return {"prompt": outcome.prompt}
            feedback = replace(feedback, rejections=[reason])
        return {"prompt": parent}

    def _truth(self, rows: Sequence[Row]) -> list[str]:
        return [row.labels[self._plan.axis] for row in rows]


class _Silent:
    def log(self, message: str) -> None:
        pass


def run_gepa(trial: Trial, budget: int, *, matched: bool) -> Trace:
    """`matched` sizes the minibatch to hold as many failures as the loop's proposer reads."""
    plan = trial.plan()
    start, a_rows = plan.metadata.start_prompt, plan.rows["A"]
    with Equipment(Settings(), plan.metadata.prices, Meter(trial.token_budget)) as equipment:
        adapter: Any = Adapter(plan, equipment)
        wrong = len(a_rows) - sum(adapter.evaluate(a_rows, {"prompt": start}).scores)
        minibatch = min(len(a_rows), round(plan.feedback_rows * len(a_rows) / max(1, wrong)))
        result: Any = optimize(
            seed_candidate={"prompt": start},
            trainset=a_rows,
            valset=plan.rows["B"],
            adapter=adapter,
            reflection_minibatch_size=minibatch if matched else None,
            max_metric_calls=budget,
            cache_evaluation=True,
            track_best_outputs=False,
            logger=_Silent(),
            seed=trial.seed,
        )
        # Scored here for the comparison, at no charge to GEPA's budget.
        prompts = [candidate["prompt"] for candidate in result.candidates]
        points = [
            Point(spent, adapter.score(prompt, "B"), adapter.score(prompt, "C"), len(prompt))
            for spent, prompt in zip(result.discovery_eval_counts, prompts, strict=True)
        ]
    return Trace(points, result.total_metric_calls)
