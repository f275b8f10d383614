"""This module runs every trial of a plan on its models, and asks the judge."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from loop.errors import LoopError
from loop.evals.assertions import Sample
from loop.evals.builtin.plan import (
    EvalPlan,
    Labels,
    exported_change,
    exported_item,
    exported_predictor,
    has_predictor,
    labelling_task,
    writes_text,
)
from loop.evals.builtin.prompts import language_request, output_of
from loop.evals.builtin.scorers import is_readable, judge_request, judge_score
from loop.evals.evidence.results import WITHOUT_REPLY
from loop.evals.inputs.documents import MAX_EVIDENCE_BYTES, to_json
from loop.evals.inputs.specs import Case
from loop.inference.classifier import Predictor
from loop.inference.session import Session
from loop.inference.template import Prediction
from loop.models.calls import Progress, no_progress
from loop.models.messages import Reply, Request
from loop.models.model import LanguageModel, Model
from loop.models.resolution import resolve_model
from loop.placeholders import as_text
from loop.runlog.records import Item

# A case, and the number of one of its trials.
Slot = tuple[Case, int]
_LARGE_RUN = 1000
_SIZE_SAMPLE = 50
_REPEATED = 3


@dataclass
class Attempt:
    """This is one trial of one case on one model."""

    case: Case
    trial: int
    sample: Sample
    labels: Labels
    finish: str = "complete"
    judgements: list[str] = field(default_factory=list)

    @property
    def has_reply(self) -> bool:
        return self.finish not in WITHOUT_REPLY


class Execution:
    def __init__(self, plan: EvalPlan, session: Session) -> None:
        self.bodies: list[dict[str, Any]] = []
        self.served_models: dict[str, list[str]] = {}
        self.replies_reused = 0
        self._plan = plan
        self._session = session
        self._costs: dict[object, float | None] = {}
        self._trials = range(1, plan.request.suite.trials + 1)

    @property
    def total_cost(self) -> float | None:
        """Sums the replies' original prices, so that a warm cache cannot change a verdict."""
        costs = self._costs.values()
        return None if None in costs else sum(cost or 0 for cost in costs)

    def run(self) -> dict[str, list[Attempt]]:
        """Returns the attempts by model, each in the order of its cases and trials."""
        models = {name: resolve_model(name) for name in self._plan.request.model_matrix}
        attempts = {name: self._attempts(name, model) for name, model in models.items()}
        if self._plan.judge:
            answered = [each for own in attempts.values() for each in own if each.has_reply]
            self._judge(self._plan.judge, answered)
        return attempts

    def _attempts(self, name: str, model: Model) -> list[Attempt]:
        request = self._plan.request
        if has_predictor(request.prompt):
            predictor = exported_predictor(request.prompt, self._plan.sampling, model)
            if change := exported_change(request.prompt, predictor):
                self._session.callbacks.notice(f"on {name}, the exported classifier {change}")
            items = [exported_item(request.prompt, predictor, case) for case in request.cases]
            return self._classify(name, predictor, items)
        if writes_text(model):
            return self._generate(name, model)
        task = labelling_task(request)
        return self._classify(
            name, Predictor.of(task.template.setup, model, task.instructions), task.items
        )

    def _generate(self, name: str, model: LanguageModel) -> list[Attempt]:
        plan = self._plan
        calls = [
            ((case, trial), language_request(plan.request.prompt, case, plan.sampling, trial))
            for case in plan.request.cases
            for trial in self._trials
        ]
        if plan.judge:
            self._forget_unless_repeatable(model, [request for _, request in calls])
        replies = self._answer(name, model, calls)
        attempts = []
        for (slot, _), reply in zip(calls, replies, strict=True):
            latency = None if reply.seconds is None else round(reply.seconds * 1000, 3)
            sample = Sample(output_of(reply), latency, reply.cost)
            labels = plan.reader.read(sample.output, reply.finish, slot[0])
            attempts.append(Attempt(*slot, sample, labels, reply.finish))
        return attempts

    def _forget_unless_repeatable(self, model: LanguageModel, requests: list[Request]) -> None:
        """Drops cached replies that the model does not repeat, where only a judge can
        grade them.
        """
        client = self._session.client(model)
        cached = [request for request in requests if client.is_cached(request)]
        sample = cached[:: max(1, len(cached) // _REPEATED)][:_REPEATED]
        before = [*map(output_of, client.complete(sample))]
        with client.afresh():
            now = [*map(output_of, client.complete(sample))]
        if now != before:
            client.forget(cached)

    def _outcome(self, case: Case, reply: Reply) -> object:
        """Returns all that is scored of a reply, which must not change for a cached one
        to stand.
        """
        output = output_of(reply)
        if self._plan.judge:
            return output
        labels = self._plan.reader.read(output, reply.finish, case)
        return labels, self._plan.score(case, Sample(output, latency=0, cost=0))

    def _answer(
        self, name: str, model: LanguageModel, calls: list[tuple[Slot, Request]]
    ) -> list[Reply]:
        """Asks the model. A large run asks a sample first, to learn whether it will fit in its
        files.
        """
        advance, total = self._session.callbacks.advance, self._plan.request.trial_count
        if total < _LARGE_RUN:
            return self._call(name, model, calls, self._outcome, advance)
        step = max(1, len(calls) // _SIZE_SAMPLE)
        sampled = self._call(name, model, calls[::step], self._outcome, advance)
        mean_size = fmean(len(to_json(output_of(reply)).encode()) for reply in sampled)
        if mean_size * total > MAX_EVIDENCE_BYTES:
            raise LoopError(
                f"stopped after {len(sampled):,} calls: {total:,} replies of about "
                f"{mean_size / 1000:,.0f} kB would pass a run's limit of "
                f"{MAX_EVIDENCE_BYTES // 2**20:,} MiB; split the cases, or lower max_tokens"
            )
        others = [call for place, call in enumerate(calls) if place % step]
        rest = iter(self._call(name, model, others, self._outcome, advance))
        return [next(rest) if at % step else sampled[at // step] for at in range(len(calls))]

    def _classify(self, name: str, predictor: Predictor, items: list[Item]) -> list[Attempt]:
        cases, model = self._plan.request.cases, predictor.model
        by_trial = []
        for trial in self._trials:
            # Each trial is cached apart, and the first has the run's own replies.
            asking = replace(predictor, sample=trial - 1)
            predictions = self._predict(asking, items)
            by_trial.append(predictions)
            for item, prediction in zip(items, predictions, strict=True):
                self._costs[name, item, trial] = prediction.cost
            if isinstance(model, LanguageModel):
                calls = [
                    ((case, trial), asking.request(asked))
                    for case, item in zip(cases, items, strict=True)
                    for asked in asking.asked_about([item])
                ]
                self._note_calls(name, model, calls)
        return [
            _attempt(case, trial, predictions[position])
            for position, case in enumerate(cases)
            for trial, predictions in zip(self._trials, by_trial, strict=True)
        ]

    def _predict(self, predictor: Predictor, items: list[Item]) -> list[Prediction]:
        """Predicts with the latency and the cost, which only a language model reports itself."""
        if isinstance(predictor.model, LanguageModel):
            return self._session.predict(predictor, items)
        cost = None if predictor.model.price is None else 0
        # Together is much faster, but gives no case a latency of its own.
        timed = self._plan.needs("latency")
        predictions = []
        for part in [[item] for item in items] if timed else [items]:
            started = time.perf_counter()
            answers = self._session.predict(predictor, part)
            seconds = time.perf_counter() - started if timed else None
            predictions += [
                replace(each, reply=None, seconds=seconds, cost=cost) for each in answers
            ]
        return predictions

    def _judge(self, judge: LanguageModel, attempts: list[Attempt]) -> None:
        asked = [self._plan.questions(attempt.case, attempt.sample) for attempt in attempts]
        calls = [
            ((attempt.case, attempt.trial), judge_request(question, attempt.trial))
            for attempt, questions in zip(attempts, asked, strict=True)
            for question in questions
        ]
        name = self._plan.sampling.judge or judge.name
        replies = iter(self._call(name, judge, calls, _judgement, usable=is_readable))
        for attempt, questions in zip(attempts, asked, strict=True):
            answered = [(question, next(replies)) for question in questions]
            scores = {question: judge_score(reply) for question, reply in answered}
            attempt.sample = replace(attempt.sample, judge=scores.get)
            attempt.judgements = [reply.text for _, reply in answered]

    def _call(
        self,
        name: str,
        model: LanguageModel,
        calls: list[tuple[Slot, Request]],
        outcome: Callable[[Case, Reply], object],
        progress: Progress = no_progress,
        usable: Callable[[Reply], bool] | None = None,
    ) -> list[Reply]:
        """Makes the calls. The client checks by the `outcome` that the model answers as it did."""
        client, cases = self._session.client(model), [case for (case, _), _ in calls]
        requests = [request for _, request in calls]
        replies = client.complete(
            requests, progress, usable, lambda at, reply: outcome(cases[at], reply)
        )
        self._note_calls(name, model, calls)
        # Equal requests share one call.
        self._costs |= {
            (name, request.system, request.turns, request.sample): reply.cost
            for (_, request), reply in zip(calls, replies, strict=True)
        }
        return replies

    def _note_calls(
        self, name: str, model: LanguageModel, calls: list[tuple[Slot, Request]]
    ) -> None:
        provenance = self._session.take_provenance(model)
        self.served_models[name] = provenance.served_models
        self.replies_reused += provenance.replies_reused or 0
        for (case, trial), request in calls:
            place = {"model_id": name, "case_id": case.case_id, "trial_id": trial}
            self.bodies.append(place | {"body": self._session.client(model).body(request)})


def _judgement(_: Case, reply: Reply) -> object:
    return judge_score(reply)


def _attempt(case: Case, trial: int, prediction: Prediction) -> Attempt:
    output = as_text(prediction.labels) if prediction.reply is None else prediction.reply
    latency = None if prediction.seconds is None else prediction.seconds * 1000
    is_cut_short = prediction.cause in (*WITHOUT_REPLY, "refused", "truncated")
    finish = str(prediction.cause) if is_cut_short else "complete"
    return Attempt(case, trial, Sample(output, latency, prediction.cost), prediction.labels, finish)
