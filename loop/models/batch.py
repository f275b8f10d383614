"""Message Batches: half the price, and no batch is submitted twice."""

import json
from collections.abc import Mapping
from time import sleep
from typing import Protocol, cast

from loop.errors import LoopError
from loop.models.budget import Amount
from loop.models.cache import OpenBatch
from loop.models.client import Client, Progress
from loop.models.messages import Reply, Request
from loop.models.provider import Body
from loop.models.retry import Outage

# The service takes 100,000 requests or 256 MB.
MOST_REQUESTS = 100_000
MOST_BYTES = 200_000_000
FRUITLESS_BATCHES = 3
LONGEST_POLL = 60
CLOCK_SKEW = 300


class BatchService(Protocol):
    def submit_batch(self, bodies: Mapping[str, Body]) -> str: ...

    def recent_batches(self, size: int, since: float) -> list[str]: ...

    def batch_results(self, batch_id: str) -> dict[str, Reply | LoopError] | None: ...


class BatchClient(Client):
    batched = True

    @property
    def _service(self) -> BatchService:
        return cast(BatchService, self.provider)

    def _buy(self, unpaid: dict[str, Request], progress: Progress) -> None:
        for batch in self._cache.open_batches():
            if not unpaid.keys().isdisjoint(batch.keys):
                self._collect(batch, batch.batch_id or self._find_lost(batch), progress)
        fruitless = 0
        while unpaid := self._unpaid(unpaid):
            if fruitless == FRUITLESS_BATCHES:
                raise Outage(f"{fruitless} batches in a row expired or failed")
            self._refuse_if_hopeless(unpaid.values())
            bodies = self._affordable(unpaid)
            batch = self._cache.announce_batch(list(bodies))
            answered = self._collect(batch, self._submit(batch, bodies), progress)
            fruitless = 0 if answered else fruitless + 1

    def _affordable(self, unpaid: dict[str, Request]) -> dict[str, Body]:
        """As many requests as fit in one batch, with the worst case of all of them in budget."""
        bodies: dict[str, Body] = {}
        worst, size = Amount(), 0
        for key, request in unpaid.items():
            body = self.body(request)
            worst, size = worst + self._worst_case(request), size + len(json.dumps(body))
            refusal = self._meter.refusal(worst)
            if refusal and not bodies:
                raise refusal
            if refusal or size > MOST_BYTES or len(bodies) == MOST_REQUESTS:
                break
            bodies[key] = body
        return bodies

    def _submit(self, batch: OpenBatch, bodies: dict[str, Body]) -> str:
        tried = False

        def attempt() -> str:
            # The API has no idempotency key, and an attempt that failed may have been accepted.
            nonlocal tried
            accepted = self._unclaimed(batch) if tried else None
            tried = True
            return accepted or self._service.submit_batch(bodies)

        return self._retrier.call(attempt)

    def _find_lost(self, batch: OpenBatch) -> str | None:
        return self._retrier.call(lambda: self._unclaimed(batch))

    def _unclaimed(self, batch: OpenBatch) -> str | None:
        """A wrong guess costs only time, since results are matched by their request's key."""
        recent = self._service.recent_batches(len(batch.keys), batch.submitted - CLOCK_SKEW)
        known = self._cache.known_batch_ids()
        return next((batch_id for batch_id in recent if batch_id not in known), None)

    def _collect(self, batch: OpenBatch, batch_id: str | None, progress: Progress) -> int:
        results: dict[str, Reply | LoopError] = {}
        if batch_id:
            self._cache.name_batch(batch.number, batch_id)
            results = self._await(batch_id)
        outcomes = {key: results[key] for key in batch.keys if key in results}
        replies = {key: reply for key, reply in outcomes.items() if isinstance(reply, Reply)}
        for key, reply in replies.items():
            if not self._cache.get(key, self._meter.payer):
                self._meter.charge(self._keep(key, reply))
                progress(1)
        self._cache.close_batch(batch.number)
        for outcome in outcomes.values():
            if isinstance(outcome, LoopError):
                raise outcome
        return len(replies)

    def _await(self, batch_id: str) -> dict[str, Reply | LoopError]:
        pause = 0.25
        while True:
            results = self._retrier.call(lambda: self._service.batch_results(batch_id))
            if results is not None:
                return results
            sleep(pause)
            pause = min(LONGEST_POLL, pause * 1.5)
