"""A provider behind the reply cache, the budget and the retries."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Self

from loop.errors import LoopError
from loop.models.budget import Amount, Meter, likely_least, worst_case
from loop.models.cache import ReplyCache, reply_key
from loop.models.messages import Reply, Request
from loop.models.prices import cost_of, price_of
from loop.models.provider import Body, Provider
from loop.models.registry import full_name, open_provider
from loop.models.retry import DEFAULT_RETRIES, Retrier
from loop.runlog.records import Price

DEFAULT_CONCURRENCY = 8

# Told how many more rows are done.
Progress = Callable[[int], None]


def no_progress(rows: int) -> None:
    pass


class Client:
    """Makes calls concurrently. `BatchClient` submits them in batches instead."""

    batched = False

    def __init__(
        self, provider: Provider, price: Price | None, meter: Meter, concurrency: int, retries: int
    ) -> None:
        self.provider = provider
        self._price = price
        self._meter = meter
        self._concurrency = concurrency
        self._retrier = Retrier(concurrency, retries)
        self._cache = ReplyCache()
        self._warm_system = ""

    def body(self, request: Request) -> Body:
        return self.provider.body(request)

    def complete(
        self, requests: Sequence[Request], progress: Progress = no_progress
    ) -> list[Reply]:
        """A reply to every request, or an error. Replies that arrived stay in the cache."""
        keys = [reply_key(self.provider.endpoint, self.body(r), r.sample) for r in requests]
        unpaid = self._unpaid(dict(zip(keys, requests, strict=True)))
        progress(len(keys) - len(unpaid))
        if unpaid:
            self._retrier.called_off.clear()
            self._buy(unpaid, progress)
        replies = [reply for key in keys if (reply := self._cache.get(key, self._meter.payer))]
        assert len(replies) == len(keys)
        return replies

    def close(self) -> None:
        self.provider.close()
        self._cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _unpaid(self, requests: dict[str, Request]) -> dict[str, Request]:
        payer = self._meter.payer
        return {key: r for key, r in requests.items() if not self._cache.get(key, payer)}

    def _refuse_if_hopeless(self, requests: Iterable[Request]) -> None:
        """Half a scoring pass is worth nothing, so one that cannot finish does not start."""
        least = sum((likely_least(r, self._price, self.batched) for r in requests), Amount())
        if refusal := self._meter.refusal(least):
            raise refusal

    def _worst_case(self, request: Request) -> Amount:
        return worst_case(request, self.provider.output_limit(request), self._price, self.batched)

    def _keep(self, key: str, reply: Reply) -> Reply:
        reply = replace(reply, cost=cost_of(reply.usage, self._price, batched=self.batched))
        self._cache.put(key, self._meter.payer, reply)
        return reply

    def _buy(self, unpaid: dict[str, Request], progress: Progress) -> None:
        self._refuse_if_hopeless(unpaid.values())
        reserved: dict[Future[Reply], Amount] = {}

        def settle() -> None:
            for call in wait(reserved, return_when=FIRST_COMPLETED).done:
                del reserved[call]
                self._meter.charge(call.result())
                progress(1)

        def room_for(worst: Amount) -> bool:
            fits = not self._meter.refusal(sum(reserved.values(), worst))
            return fits and len(reserved) < self._concurrency

        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                for key, request in unpaid.items():
                    worst = self._worst_case(request)
                    while reserved and not room_for(worst):
                        settle()
                    # Refusing only with nothing in flight makes the stop independent of timing.
                    if refusal := self._meter.refusal(worst):
                        raise refusal
                    reserved[pool.submit(self._call, key, request)] = worst
                    # The first reply fills the provider's prompt cache for all the others.
                    if request.system != self._warm_system and self._shared(request, unpaid):
                        while reserved:
                            settle()
                    self._warm_system = request.system
                while reserved:
                    settle()
            finally:
                self._retrier.called_off.set()

    @staticmethod
    def _shared(request: Request, unpaid: dict[str, Request]) -> bool:
        others = (other for other in unpaid.values() if other is not request)
        return bool(request.system) and any(other.system == request.system for other in others)

    def _call(self, key: str, request: Request) -> Reply:
        def attempt() -> Reply:
            started = time.monotonic()
            reply = self.provider.send(self.body(request))
            return replace(reply, seconds=time.monotonic() - started)

        return self._keep(key, self._retrier.call(attempt))


def open_client(
    model: str,
    *,
    meter: Meter | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    retries: int = DEFAULT_RETRIES,
) -> Client:
    meter, price = meter or Meter(), price_of(full_name(model))
    if meter.cost_budget is not None:
        require_price(model, price)
    return Client(open_provider(model), price, meter, concurrency, retries)


def require_price(model: str, price: Price | None) -> None:
    if price is None:
        raise LoopError(
            f"the price of {model} is unknown, so a cost budget cannot be kept. "
            "Give its price in a file named by LOOP_PRICES, or use a token budget"
        )
