"""Sends calls as Message Batches, at half price.

Each batch is recorded in the cache before it is submitted, so that none is submitted twice, and its
cost is charged to the run that submitted it.
"""

import json
import time
from collections import Counter
from time import sleep

from loop.errors import LoopError
from loop.events import Callbacks
from loop.models.budget import Account, Amount
from loop.models.cache import OpenBatch, PaidCall
from loop.models.calls import EMPTY_REPLY_ATTEMPTS, Call, Receiver
from loop.models.failures import RequestRejected, ServiceFault, UnknownModel
from loop.models.live import Outage, Retrier
from loop.models.messages import Reply
from loop.models.providers.protocol import BatchProvider
from loop.models.replies import Received, is_empty_or_off_schema, reply_of

# The service takes 100,000 requests or 256 MB.
MOST_REQUESTS = 100_000
MOST_BYTES = 200_000_000
MOST_FAILED_BATCHES = 3
LONGEST_POLL = 60
CLOCK_SKEW = 300
RESULTS_KEPT_SECONDS = 29 * 24 * 3600

_Outcomes = dict[str, Reply | Exception]


class BatchSender:
    """Submits calls in batches, waits for them, and submits again those that failed."""

    def __init__(
        self, provider: BatchProvider, account: Account, callbacks: Callbacks, retries: int
    ) -> None:
        self._provider = provider
        self._account = account
        self._cache = account.cache
        self._callbacks = callbacks
        self._retrier = Retrier(1, retries, callbacks.check)

    def collect_earlier(self, calls: dict[str, Call]) -> None:
        """Waits for the batches that are out with any of these calls, whoever submitted them."""
        for batch in self._cache.open_batches():
            if not calls.keys().isdisjoint(batch.keys):
                batch_id = batch.batch_id or self._find_lost(batch)
                self._collect(batch, batch_id, calls)

    def send(self, calls: list[Call], receive: Receiver) -> None:
        waiting = {call.key: call for call in calls}
        empty_replies: Counter[str] = Counter()
        failed_batches, last_fault = 0, ""
        while waiting:
            if failed_batches == MOST_FAILED_BATCHES:
                raise Outage(f"{failed_batches} batches in a row expired or failed{last_fault}")
            failed_batches += 1
            for key, outcome in self._send_batch(self._affordable(waiting)).items():
                if isinstance(outcome, ServiceFault):
                    last_fault = f" ({outcome})"
                    continue
                if not isinstance(outcome, Reply | RequestRejected):
                    raise outcome
                failed_batches = 0
                if isinstance(outcome, Reply) and is_empty_or_off_schema(
                    outcome, waiting[key].request
                ):
                    empty_replies[key] += 1
                    if empty_replies[key] < EMPTY_REPLY_ATTEMPTS:
                        continue
                receive(waiting.pop(key), outcome)

    def _affordable(self, calls: dict[str, Call]) -> dict[str, Call]:
        """Returns as many calls as fit in one batch and, at their worst, in the budget."""
        chosen: dict[str, Call] = {}
        worst, size = Amount(), 0
        for key, call in calls.items():
            worst += self._account.worst_case(
                call.request, self._provider.output_limit(call.request)
            )
            size += len(json.dumps(call.body))
            refusal = self._account.meter.refusal(worst)
            if refusal and not chosen:
                raise refusal
            if refusal or size > MOST_BYTES or len(chosen) == MOST_REQUESTS:
                break
            chosen[key] = call
        return chosen

    def _send_batch(self, calls: dict[str, Call]) -> _Outcomes:
        self._callbacks.check()
        batch = self._cache.announce_batch(list(calls), self._account.meter.payer)
        bodies = {key: call.body for key, call in calls.items()}
        tried = False

        def submit() -> str:
            # The API has no idempotency key, and an attempt that failed may have been accepted.
            nonlocal tried
            accepted = self._unclaimed(batch) if tried else None
            tried = True
            return accepted or self._provider.submit_batch(bodies)

        try:
            batch_id = self._retrier.call(submit)
        except (RequestRejected, UnknownModel) as error:
            raise LoopError(f"the server takes no batch: {error}") from None
        return self._collect(batch, batch_id, calls)

    def _find_lost(self, batch: OpenBatch) -> str | None:
        return self._retrier.call(lambda: self._unclaimed(batch))

    def _unclaimed(self, batch: OpenBatch) -> str | None:
        """Finds a batch on the server that may be this one, whose receipt was lost.

        A wrong guess costs only time, since results are matched by their request's key.
        """
        recent = self._provider.recent_batches(len(batch.keys), batch.submitted - CLOCK_SKEW)
        known = self._cache.known_batch_ids()
        return next((batch_id for batch_id in recent if batch_id not in known), None)

    def _collect(self, batch: OpenBatch, batch_id: str | None, calls: dict[str, Call]) -> _Outcomes:
        """Waits for a batch, stores its replies, and charges them to its submitter."""
        results: dict[str, Received | Exception] = {}
        if batch_id:
            self._cache.name_batch(batch.number, batch_id)
            results = self._await(batch, batch_id)
        outcomes = {
            key: self._outcome(results[key], calls.get(key)) for key in batch.keys if key in results
        }
        meter, payer = self._account.meter, batch.payer
        if not payer:  # A migrated cache names none, so the run that wants the whole batch pays.
            payer = meter.payer if calls.keys() >= set(batch.keys) else "an earlier run"
        paid = []
        for key, outcome in outcomes.items():
            if isinstance(outcome, Reply):
                reusable = key not in calls or calls[key].may_reuse(outcome)
                paid.append(PaidCall(key if reusable else None, payer, outcome))
            elif isinstance(outcome, ServiceFault) and outcome.usage.calls:
                paid.append(PaidCall(None, payer, self._account.priced(outcome)))
        self._cache.close_batch(batch.number, paid)
        if payer == meter.payer:
            for call in paid:
                meter.charge(call.reply.usage, call.reply.cost)
        return outcomes

    def _outcome(self, result: Received | Exception, call: Call | None) -> Reply | Exception:
        if isinstance(result, Exception):
            return result
        try:
            request = call.request if call else None
            return self._account.priced(reply_of(result, request), request)
        except (ServiceFault, LoopError) as failure:
            return failure

    def _await(self, batch: OpenBatch, batch_id: str) -> dict[str, Received | Exception]:
        pause = 0.25
        while (results := self._retrier.call(lambda: self._poll(batch, batch_id))) is None:
            for _ in range(round(pause * 4)):
                self._callbacks.check()
                sleep(0.25)
            pause = min(LONGEST_POLL, pause * 1.5)
        return results

    def _poll(self, batch: OpenBatch, batch_id: str) -> dict[str, Received | Exception] | None:
        try:
            return self._provider.batch_results(batch_id)
        except UnknownModel:
            if time.time() - batch.submitted > RESULTS_KEPT_SECONDS:
                return {}
            raise ServiceFault(
                f"HTTP 404 for the batch {batch_id}, which is paid for. If it is gone for good, "
                "resume with a new LOOP_CACHE_DIR"
            ) from None
        except RequestRejected as error:
            raise LoopError(f"cannot collect the batch {batch_id}: {error}") from None
