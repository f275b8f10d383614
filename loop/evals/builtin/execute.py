"""Runs every trial of a plan on its models, then scores it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from loop.evals.builtin import prompts
from loop.evals.builtin.judge import is_readable, judge_request, judge_score
from loop.evals.builtin.plan import EvalPlan
from loop.evals.builtin.tools import output_of
from loop.evals.checks.assertions import Sample
from loop.evals.evidence.results import WITHOUT_REPLY
from loop.evals.inputs.specs import Case
from loop.evals.inputs.template import as_text
from loop.events import Watch
from loop.models.budget import Meter
from loop.models.client import Progress, no_progress, open_client
from loop.models.messages import Reply, Request
from loop.models.registry import is_local


@dataclass
class Attempt:
    """One trial of one case on one model."""

    model: str
    case: Case
    trial: int
    sample: Sample
    finish: str = "complete"
    judgements: list[str] = field(default_factory=list)

    @property
    def has_reply(self) -> bool:
        return self.finish not in WITHOUT_REPLY


class Execution:
    def __init__(self, plan: EvalPlan, concurrency: int, watch: Watch) -> None:
        self.bodies: list[dict[str, Any]] = []
        self._plan = plan
        self._concurrency = concurrency
        self._watch = watch
        self._meter = Meter(cost_budget=plan.request.suite.budgets.cost_budget)
        self._costs: list[float | None] = []
        trials = range(1, plan.request.suite.trials + 1)
        self._slots = [(case, trial) for case in plan.request.cases for trial in trials]

    @property
    def total_cost(self) -> float | None:
        """At the replies' original prices, so that a warm cache cannot change a verdict."""
        return None if None in self._costs else sum(cost or 0 for cost in self._costs)

    def run(self) -> list[Attempt]:
        attempts = [
            attempt
            for model in self._plan.request.model_matrix
            for attempt in (self._classify(model) if is_local(model) else self._generate(model))
        ]
        if judge := self._plan.sampling.judge:
            self._judge(judge, attempts)
        return attempts

    def _generate(self, model: str) -> list[Attempt]:
        prompt, sampling = self._plan.request.prompt, self._plan.sampling
        calls = [
            (case, prompts.language_request(prompt, case, sampling, trial))
            for case, trial in self._slots
        ]
        replies, attempts = self._call(model, calls, progress=self._watch.advance), []
        for (case, trial), reply in zip(self._slots, replies, strict=True):
            latency = None if reply.seconds is None else round(reply.seconds * 1000, 3)
            sample = Sample(output_of(reply), latency, reply.cost)
            attempts.append(Attempt(model, case, trial, sample, reply.finish))
        return attempts

    def _classify(self, model: str) -> list[Attempt]:
        from loop.models.local.classifier import LocalClassifier
        from loop.models.local.embedders import load_embedder

        request = self._plan.request
        classifier = LocalClassifier(load_embedder(model), prompts.local_labels(request))
        instructions = prompts.local_instructions(request.prompt)
        # Together is much faster, but gives no case a latency of its own.
        timed = self._plan.needs("latency")
        samples = {}
        for cases in [[case] for case in request.cases] if timed else [request.cases]:
            started = time.perf_counter()
            answers = classifier.classify(instructions, [*map(prompts.local_text, cases)])
            latency = (time.perf_counter() - started) * 1000 if timed else None
            for case, answer in zip(cases, answers, strict=True):
                samples[case.case_id] = Sample(as_text(answer), latency, cost=0)
        self._watch.advance(len(self._slots))
        # A local model is deterministic, so its one answer stands for every trial.
        return [Attempt(model, case, trial, samples[case.case_id]) for case, trial in self._slots]

    def _judge(self, model: str, attempts: list[Attempt]) -> None:
        attempts = [attempt for attempt in attempts if attempt.has_reply]
        asked = [self._plan.questions(attempt.case, attempt.sample) for attempt in attempts]
        calls = [
            (attempt.case, judge_request(question, attempt.trial))
            for attempt, questions in zip(attempts, asked, strict=True)
            for question in questions
        ]
        replies = iter(self._call(model, calls, usable=is_readable) if calls else [])
        for attempt, questions in zip(attempts, asked, strict=True):
            answered = [(question, next(replies)) for question in questions]
            scores = {question: judge_score(reply) for question, reply in answered}
            attempt.sample = replace(attempt.sample, judge=scores.get)
            attempt.judgements = [reply.text for _, reply in answered]

    def _call(
        self,
        model: str,
        calls: list[tuple[Case, Request]],
        progress: Progress = no_progress,
        usable: Callable[[Reply], bool] | None = None,
    ) -> list[Reply]:
        with open_client(
            model, meter=self._meter, concurrency=self._concurrency, watch=self._watch
        ) as client:
            replies = client.complete([request for _, request in calls], progress, usable)
            self.bodies += [
                {
                    "model_id": model,
                    "case_id": case.case_id,
                    "trial_id": request.sample,
                    "body": client.body(request),
                }
                for case, request in calls
            ]
        # Equal requests share one call.
        distinct = {
            (request.system, request.turns, request.sample): reply.cost
            for (_, request), reply in zip(calls, replies, strict=True)
        }
        self._costs += distinct.values()
        return replies
