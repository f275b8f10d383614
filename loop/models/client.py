"""A provider behind the reply cache, the budget and the retries."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Self, cast

from loop.errors import LoopError
from loop.events import Callbacks
from loop.models.account import Account, Bill
from loop.models.batch import BatchSender
from loop.models.budget import Meter
from loop.models.cache import reply_key
from loop.models.calls import Call, Progress, Sender, no_progress
from loop.models.cut_prompts import CutPromptDetector
from loop.models.failures import RequestRejected
from loop.models.live import LiveSender
from loop.models.messages import Reply, Request
from loop.models.prices import price_of
from loop.models.providers.protocol import BatchProvider, Body, Provider
from loop.models.registry import full_name, open_provider
from loop.models.rejections import Delivery
from loop.models.retry import DEFAULT_RETRIES
from loop.runlog.records import Price

DEFAULT_CONCURRENCY = 8


class Client:
    def __init__(
        self,
        provider: Provider,
        price: Price | None,
        meter: Meter,
        concurrency: int,
        retries: int,
        callbacks: Callbacks | None = None,
        batched: bool = False,
        sample: int = 0,
    ) -> None:
        """Under a `sample` number of its own, no earlier reply in the cache answers."""
        self.provider = provider
        self.batched = batched
        self.bill = Bill()
        self._sample = sample
        self.callbacks = callbacks or Callbacks()
        self._account = Account(meter, price, batched)
        self._sender: Sender = (
            BatchSender(cast(BatchProvider, provider), self._account, self.callbacks, retries)
            if batched
            else LiveSender(provider, self._account, self.callbacks, concurrency, retries)
        )
        self._cut_prompts = CutPromptDetector()
        self._last_answered: Call | None = None
        # By a schema's JSON: whether the server takes it. One that is not listed is untried.
        self._takes_schema: dict[str, bool] = {}

    def body(self, request: Request) -> Body:
        """Exactly what is sent for this request, after any fallback."""
        return self.provider.body(self._as_sent(request))

    def complete(
        self,
        requests: Sequence[Request],
        progress: Progress = no_progress,
        usable: Callable[[Reply], bool] | None = None,
    ) -> list[Reply]:
        """A reply to every request, or an error. Replies that arrived stay in the cache.

        A reply that `usable` rejects is charged and returned, but never taken from the cache.
        """
        replies: dict[int, Reply] = {}

        def deliver(position: int, reply: Reply) -> None:
            replies[position] = reply
            self.bill.add(reply)
            progress(1)

        def answer_the_rest() -> None:
            rest = {at: request for at, request in enumerate(requests) if at not in replies}
            self._answer(rest, usable or (lambda _: True), deliver)

        self._with_fallbacks(answer_the_rest, requests)
        return [replies[position] for position in range(len(requests))]

    def is_cached(self, request: Request) -> bool:
        return self._account.cache.get(self._key(request, self.body(request)), "") is not None

    def forget(self, requests: Iterable[Request]) -> None:
        """Takes the replies to these requests out of use, so that they are asked for again."""
        self._account.cache.forget(self._key(r, self.body(r)) for r in requests)

    def close(self) -> None:
        self.provider.close()
        if lost := self._account.close():
            self.callbacks.notice(lost)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_fallbacks(self, attempt: Callable[[], None], requests: Sequence[Request]) -> None:
        """Where the server rejects every request, tries the other ways to write them."""
        try:
            attempt()
        except RequestRejected as rejection:
            if change := self.provider.adapt(rejection):
                self.callbacks.notice(f"the server said {rejection.reason}. From now on, {change}")
                return self._with_fallbacks(attempt, requests)
            # A schema that has worked stays, or one run's scores would come from two classifiers.
            untried = {_schema_key(r) for r in requests if r.schema} - self._takes_schema.keys()
            if not untried:
                raise
            self._takes_schema |= dict.fromkeys(untried, False)
            try:
                self._with_fallbacks(attempt, requests)
            except RequestRejected:
                for schema in untried:
                    del self._takes_schema[schema]
                raise
            self.callbacks.notice(
                f"the server rejects the reply's schema ({rejection.reason}), so JSON is asked "
                "for in words, and nothing enforces it"
            )

    def _answer(
        self,
        requests: dict[int, Request],
        usable: Callable[[Reply], bool],
        deliver: Callable[[int, Reply], None],
    ) -> None:
        calls: dict[str, Call] = {}
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for position, request in requests.items():
            body = self.body(request)
            key = self._key(request, body)
            calls[key] = Call(key, self._as_sent(request), body, usable)
            positions[key].append(position)

        def deliver_to_all(call: Call, reply: Reply) -> None:
            if reply.usage.calls:
                self._learn_from(call, reply)
            for position in positions[call.key]:
                deliver(position, reply)

        if isinstance(self._sender, BatchSender):
            self._sender.collect_earlier(calls)
        unanswered = []
        for call in calls.values():
            reply = self._account.cache.get(call.key, self._account.meter.payer)
            if reply and call.may_reuse(reply):
                deliver_to_all(call, reply)
            else:
                unanswered.append(call)
        if unanswered:
            self._account.refuse_if_hopeless(call.request for call in unanswered)
            some_answered = len(unanswered) < len(calls)
            Delivery(
                unanswered, self._sender, deliver_to_all, self._last_answered, some_answered
            ).run()

    def _learn_from(self, call: Call, reply: Reply) -> None:
        self._last_answered = call
        if call.request.schema:
            self._takes_schema[_schema_key(call.request)] = True
        if warning := self._cut_prompts.warning(call.request, reply):
            self.callbacks.notice(warning)

    def _as_sent(self, request: Request) -> Request:
        if all(self._takes_schema.values()) or self._takes_schema.get(_schema_key(request), True):
            return request
        return replace(request.with_schema_in_words(), schema=None)

    def _key(self, request: Request, body: Body) -> str:
        return reply_key(self.provider.endpoint, body, request.sample + self._sample)


def _schema_key(request: Request) -> str:
    return json.dumps(request.schema)


def open_client(
    model: str,
    *,
    meter: Meter | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    retries: int = DEFAULT_RETRIES,
    callbacks: Callbacks | None = None,
    batched: bool = False,
) -> Client:
    meter, price = meter or Meter(), price_of(full_name(model))
    if meter.cost_budget is not None:
        require_price(model, price)
    return Client(open_provider(model), price, meter, concurrency, retries, callbacks, batched)


def require_price(model: str, price: Price | None) -> None:
    if price is None:
        raise LoopError(
            f"the price of {model} is unknown, so a cost budget cannot be kept. "
            "Give its price in a file named by LOOP_PRICES, or use a token budget"
        )
