"""Where each call is priced, counted against the budget and written down, used or not."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace

from loop.models.budget import Amount, Meter, likely_least, worst_case
from loop.models.cache import CacheError, PaidCall, ReplyCache
from loop.models.failures import ServiceFault
from loop.models.messages import Reply, Request
from loop.models.prices import cost_of
from loop.runlog.usage import Price


@dataclass
class Bill:
    """What the replies that were used cost when they were made, in the cache or not."""

    tokens: int = 0
    dollars: float | None = 0

    def add(self, reply: Reply) -> None:
        self.tokens += reply.usage.tokens
        if reply.usage.calls and self.dollars is not None:
            self.dollars = None if reply.cost is None else self.dollars + reply.cost


class Account:
    """A cache that fails costs no reply: calls wait in memory until it can be written again."""

    def __init__(self, meter: Meter, price: Price | None, batched: bool) -> None:
        self.meter = meter
        self.cache = ReplyCache()
        self.cache_error: CacheError | None = None
        self._price = price
        self._batched = batched
        self._unstored: list[PaidCall] = []
        self._lock = threading.Lock()

    def worst_case(self, request: Request, output_limit: int) -> Amount:
        return worst_case(request, output_limit, self._price, self._batched)

    def refuse_if_hopeless(self, requests: Iterable[Request]) -> None:
        """Half a scoring pass is worth nothing, so one that cannot finish does not start."""
        least = sum((likely_least(r, self._price, self._batched) for r in requests), Amount())
        if refusal := self.meter.refusal(least):
            raise refusal

    def priced(self, outcome: Reply | ServiceFault) -> Reply:
        """With the server's own charge where it gave one. A fault becomes an empty reply."""
        if isinstance(outcome, ServiceFault):
            outcome = Reply("", "rejected", outcome.usage, cost=outcome.cost)
        if outcome.cost is not None:
            return outcome
        return replace(outcome, cost=cost_of(outcome.usage, self._price, batched=self._batched))

    def pay(self, reply: Reply, key: str | None) -> None:
        """Counts a live call. With a key, its reply will answer that request from now on."""
        self.meter.charge(reply.usage, reply.cost)
        with self._lock:
            self._unstored.append(PaidCall(key, self.meter.payer, reply))
            self._store()

    def close(self) -> str | None:
        """Says what could not be stored, if anything."""
        with self._lock:
            self._store()
            self.cache.close()
            if not self._unstored:
                return None
            tokens = sum(call.reply.usage.tokens for call in self._unstored)
            return (
                f"{self.cache_error}. Replies never stored: {len(self._unstored):,} "
                f"({tokens:,} tokens). They will be paid for again if they are needed again, and "
                "the log counts only those of finished iterations"
            )

    def _store(self) -> None:
        if not self._unstored:
            return
        try:
            self.cache.put(self._unstored, patiently=self.cache_error is None)
        except CacheError as error:
            self.cache_error = error
        else:
            self._unstored, self.cache_error = [], None
