"""Asks entrants about rows: with a forecast, within the budgets, and never paying twice."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import Field

from loop.decide.checkpoints import Checkpoints
from loop.decide.contenders import Entrant
from loop.errors import LoopError
from loop.events import Callbacks
from loop.metrics.objective import round_score
from loop.models.budget import CHARS_PER_TOKEN, Amount, Meter, likely_input_tokens
from loop.models.cache import ReplyCache, reply_key
from loop.models.classifier import Answer, Classifier, Progress, no_progress
from loop.models.client import DEFAULT_CONCURRENCY, Client, require_price
from loop.models.language import LanguageModel, as_counted
from loop.models.language_classifier import LanguageClassifier
from loop.models.messages import Reply, Request
from loop.models.model import Connections, Model
from loop.models.prices import cost_of, prices_date
from loop.models.registry import open_provider
from loop.optimize.forecast import Estimate
from loop.optimize.settings import Limits, Runtime
from loop.present.numbers import dollars
from loop.runlog.comparisons import Paid
from loop.runlog.items import Item
from loop.runlog.records import Usage

SPENDING_SETTINGS = ("token_budget", "cost_budget", "batch", "concurrency", "retries")

_ROWS_AT_ONCE = 500
_ROWS_IN_A_BATCH = 10_000


class CallLimits(Runtime):
    """The limits of any command that pays, as for a run."""

    token_budget: int = Field(default=Limits().token_budget, ge=1)
    cost_budget: float | None = Field(default=None, gt=0)
    batch: bool = False


@dataclass
class Bill:
    """What the replies that were used cost when they were made, in the cache or not."""

    tokens: int = 0
    dollars: float | None = 0

    def add(self, reply: Reply) -> None:
        self.tokens += reply.usage.tokens
        if reply.usage.calls and self.dollars is not None:
            self.dollars = None if reply.cost is None else self.dollars + reply.cost


class _BilledClient(Client):
    """Keeps a bill. Under a sample number of its own, no earlier reply in the cache answers."""

    def __init__(self, model: Model, connections: Connections, sample: int) -> None:
        super().__init__(
            open_provider(model.name),
            model.price,
            connections.meter,
            connections.concurrency or DEFAULT_CONCURRENCY,
            connections.retries,
            connections.callbacks,
            connections.batch and model.has_batches,
        )
        connections.on_close(self.close)
        self.bill = Bill()
        self._sample = sample

    def complete(
        self,
        requests: Sequence[Request],
        progress: Progress = no_progress,
        usable: Callable[[Reply], bool] | None = None,
    ) -> list[Reply]:
        replies = super().complete(self._sampled(requests), progress, usable)
        for reply in replies:
            self.bill.add(reply)
        return replies

    def forget(self, requests: Iterable[Request]) -> None:
        super().forget(self._sampled(requests))

    def key(self, request: Request) -> str:
        return reply_key(self.provider.endpoint, self.body(request), self._sample)

    def _sampled(self, requests: Iterable[Request]) -> list[Request]:
        return [replace(request, sample=self._sample) for request in requests]


class Asker:
    """One entrant, opened."""

    def __init__(self, entrant: Entrant, desk: "Desk") -> None:
        self.entrant = entrant
        self._desk = desk
        self._client: _BilledClient | None = None
        self._classifier: Classifier
        if isinstance(entrant.model, LanguageModel):
            self._client = _BilledClient(entrant.model, desk.connections, desk.sample)
            self._classifier = LanguageClassifier(self._client, entrant.call_format)
        else:
            self._classifier = entrant.model.classifier(entrant.call_format, desk.connections)

    @property
    def bill(self) -> Bill | None:
        """`None` for a model whose calls are not counted."""
        return self._client.bill if self._client else None

    def ask(self, items: Sequence[Item]) -> list[Answer]:
        step = self._desk.rows_at_once
        parts = (items[start : start + step] for start in range(0, len(items), step))
        return [answer for part in parts for answer in self._ask_once_each(part)]

    def forecast(self, items: Iterable[Item]) -> Estimate:
        """Of the calls that the cache cannot answer."""
        if self._client is None:
            return Estimate(0, 0, 0)
        call_format, cache = self.entrant.call_format, self._desk.cache
        calls = input_tokens = 0
        for item in items:
            request = call_format.request(self.entrant.prompt, item)
            if cache.get(self._client.key(request), "") is None:
                calls += 1
                input_tokens += likely_input_tokens(as_counted(self.entrant.model, request))
        answer = json.dumps({name: axis.labels[0] for name, axis in call_format.axes.items()})
        output_tokens = calls * len(answer) // CHARS_PER_TOKEN
        usage = Usage(calls=calls, input_tokens=input_tokens, output_tokens=output_tokens)
        cost = cost_of(usage, self.entrant.model.price, batched=self._client.batched)
        return Estimate(calls, usage.tokens, cost)

    def _ask_once_each(self, items: Sequence[Item]) -> list[Answer]:
        callbacks, distinct = self._desk.callbacks, list(dict.fromkeys(items))
        callbacks.check()
        callbacks.advance(len(items) - len(distinct))
        answers = self._desk.checkpoints.answers(
            self.entrant, distinct, self._classifier, callbacks
        )
        known = dict(zip(distinct, answers, strict=True))
        return [known[item] for item in items]


class Desk:
    """What the entrants of one piece of work share."""

    def __init__(self, connections: Connections, job: str) -> None:
        self.connections = connections
        self.callbacks = connections.callbacks
        self.sample = 0
        """Set before opening. Under any other number, the cache starts empty."""
        self.checkpoints = Checkpoints(job)
        self.rows_at_once = _ROWS_IN_A_BATCH if connections.batch else _ROWS_AT_ONCE
        self._models: list[Model] = []

    @cached_property
    def cache(self) -> ReplyCache:
        cache = ReplyCache()
        self.connections.on_close(cache.close)
        return cache

    def open(self, entrants: Iterable[Entrant]) -> list[Asker]:
        entrants = list(entrants)
        self._models = [entrant.model for entrant in entrants]
        if self.connections.meter.cost_budget is not None:
            for model in self._models:
                require_price(model.name, model.price)
        if self.connections.batch and not any(model.has_batches for model in self._models):
            raise LoopError("--batch uses Message Batches, so it needs an anthropic model")
        return [Asker(entrant, self) for entrant in entrants]

    def announce(self, work: str, estimates: Iterable[Estimate]) -> Estimate:
        total = sum(estimates, Estimate(0, 0, 0))
        note = None
        if any(model.is_metered for model in self._models):
            cost = "cost unknown" if total.cost is None else dollars(total.cost)
            note = (
                f"Forecast (of what is not in the reply cache; price table of {prices_date()}): "
                f"{total.calls:,} calls, {total.tokens:,} tokens, {cost}"
            )
        self.callbacks.tell("planned", work, note=note, estimate=total)
        return total

    def require_room(self, expected: Estimate) -> None:
        """Part of the answers would be of no use, so work that cannot finish does not start."""
        amount = Amount(expected.tokens, expected.cost or 0)
        if expected.calls and (refusal := self.connections.meter.refusal(amount)):
            raise refusal

    def charge_to(self, payer: str, earlier: Amount) -> None:
        """What this payer spent before it was cut short still counts."""
        is_metered = any(model.is_metered for model in self._models)
        usage, cost = self.cache.paid_by(payer) if is_metered else (Usage(), 0)
        self.connections.meter.begin(payer, earlier, usage, cost)

    def paid(self) -> Paid:
        meter = self.connections.meter
        is_known = all(model.price for model in self._models)
        return Paid(usage=meter.usage, cost=round_score(meter.dollars) if is_known else None)


@contextmanager
def open_desk(spending: CallLimits, callbacks: Callbacks, job: str) -> Iterator[Desk]:
    """`job` names the work, so that it is taken up where it was cut short."""
    meter = Meter(spending.token_budget, spending.cost_budget)
    meter.payer = job
    runtime = spending.concurrency, spending.retries, spending.batch
    with Connections(meter, callbacks, *runtime) as connections:
        desk = Desk(connections, job)
        yield desk
        desk.checkpoints.discard()
