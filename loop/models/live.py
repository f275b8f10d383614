"""Sends calls a few at a time, with retries, and slows down while a provider is crowded.

Calls in flight are paid for, so they are seen to their end whatever stops the rest.
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import tenacity

from loop.errors import Paused
from loop.events import Callbacks, Cancelled
from loop.models.budget import Account
from loop.models.calls import EMPTY_REPLY_ATTEMPTS, Call, Receiver
from loop.models.failures import RequestRejected, ServiceFault
from loop.models.messages import Reply
from loop.models.providers.protocol import Provider
from loop.models.replies import is_empty_or_off_schema, reply_of

DEFAULT_RETRIES = 7
# A provider that asks for a longer wait is having an outage.
LONGEST_WAIT = 120
# This is low, since a needless wait costs less than a prompt that every call in flight pays for.
_BYTES_PER_TOKEN = 3
_CANCEL_POLL_SECONDS = 0.1

T = TypeVar("T")
_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)


class Outage(Paused):
    """A fault of the service outlasted the retries."""


class CalledOff(Exception):
    """The work was called off before this call went out."""


class Retrier:
    """Retries failed calls, and limits how many are out at once.

    A rate limit halves that number, and each full round of successes raises it by one.
    """

    def __init__(
        self, concurrency: int, retries: int, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` is called during each wait, and may raise to end it."""
        self.called_off = threading.Event()
        self._check = check
        self._retries = retries
        self._most = concurrency
        self._limit = float(concurrency)
        self._active = 0
        self._last_cut = 0.0
        self._quiet_until = 0.0
        self._turn = threading.Condition()

    def call(self, attempt: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_worth_waiting_for),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=lambda state: max(_backoff(state), self._quiet_until - time.monotonic()),
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(lambda: self._within_limit(attempt))
        except ServiceFault as fault:
            raise Outage(f"the provider is unavailable: {fault}") from None

    def _within_limit(self, attempt: Callable[[], T]) -> T:
        with self._turn:
            self._turn.wait_for(lambda: self._active < int(self._limit))
            self._active += 1
        try:
            self._sleep(self._quiet_until - time.monotonic())
            return self._adjusting_limit(attempt)
        finally:
            with self._turn:
                self._active -= 1
                self._turn.notify_all()

    def _adjusting_limit(self, attempt: Callable[[], T]) -> T:
        started = time.monotonic()
        try:
            result = attempt()
        except ServiceFault as fault:
            with self._turn:
                now = time.monotonic()
                if _worth_waiting_for(fault):
                    self._quiet_until = max(self._quiet_until, now + fault.retry_after)
                # The calls that were already out when the limit was cut say nothing new.
                if fault.crowded and started > self._last_cut:
                    self._limit, self._last_cut = max(1, self._limit / 2), now
            raise
        with self._turn:
            self._limit = min(self._most, self._limit + 1 / self._limit)
        return result

    def _sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._check()
            if self.called_off.wait(min(left, 0.25)):
                raise CalledOff


def _worth_waiting_for(error: BaseException) -> bool:
    return isinstance(error, ServiceFault) and error.retry_after <= LONGEST_WAIT


class LiveSender:
    """Sends each call on a thread of its own, and pays for every attempt."""

    def __init__(
        self,
        provider: Provider,
        account: Account,
        callbacks: Callbacks,
        concurrency: int,
        retries: int,
    ) -> None:
        self._provider = provider
        self._account = account
        self._callbacks = callbacks
        self._concurrency = concurrency
        self._retrier = Retrier(concurrency, retries)
        self._warm_system: str | None = None
        self._warned_of_cache = False

    def send(self, calls: list[Call], receive: Receiver) -> None:
        self._retrier.called_off.clear()
        flight = _CallsInFlight()
        try:
            for call, following in zip(calls, [*calls[1:], None], strict=True):
                self._collect_until(flight, self._concurrency - 1, receive)
                self._callbacks.check()
                flight.start(call, self._answer)
                if following and self._warms_prompt_cache(call, following):
                    self._collect_until(flight, 0, receive)
            self._collect_until(flight, 0, receive)
        except BaseException as stop:
            self._retrier.called_off.set()
            self._wait_for_paid_calls(flight, stop)
            raise

    def _warms_prompt_cache(self, call: Call, following: Call) -> bool:
        """Says whether to wait for this call's reply before sending the next.

        The first reply shows that the server takes the request, and fills its prompt cache.
        """
        system = call.request.system
        if not system or system != following.request.system or system == self._warm_system:
            return False
        shared = replace(call.request, user="").input_text.encode(errors="replace")
        is_cacheable = len(shared) // _BYTES_PER_TOKEN >= self._provider.least_cached_tokens
        return self._warm_system is None or is_cacheable

    def _collect_until(self, flight: "_CallsInFlight", most: int, receive: Receiver) -> None:
        """Hands over finished calls until at most `most` are in flight."""
        while len(flight) > most:
            self._callbacks.check()
            with suppress(queue.Empty):
                call, outcome = flight.next_finished()
                if not isinstance(outcome, Reply | RequestRejected):
                    raise outcome
                if isinstance(outcome, Reply):
                    self._warm_system = call.request.system
                self._warn_of_cache()
                receive(call, outcome)

    def _wait_for_paid_calls(self, flight: "_CallsInFlight", stop: BaseException) -> None:
        """Waits for the calls in flight, since their replies are paid for."""
        try:
            if isinstance(stop, KeyboardInterrupt | Cancelled) and (out := flight.unfinished()):
                again = " Ctrl-C again gives them up." * isinstance(stop, KeyboardInterrupt)
                self._callbacks.notice(
                    f"waiting for the calls in flight ({out}), which are paid for.{again}"
                )
            flight.join()
        except KeyboardInterrupt:
            self._callbacks.notice(
                f"gave up the calls in flight ({flight.unfinished()}). Their replies are lost, "
                "and the provider may bill them though the log cannot count them"
            )
            raise

    def _warn_of_cache(self) -> None:
        if (error := self._account.cache_error) and not self._warned_of_cache:
            self._warned_of_cache = True
            self._callbacks.notice(
                f"{error}. Replies are still used and counted, and are stored once it works again"
            )

    def _answer(self, call: Call) -> Reply:
        for _ in range(EMPTY_REPLY_ATTEMPTS):
            reply = self._retrier.call(lambda: self._attempt(call))
            if not is_empty_or_off_schema(reply, call.request):
                break
        return reply

    def _attempt(self, call: Call) -> Reply:
        account = self._account
        worst = account.worst_case(call.request, self._provider.output_limit(call.request))
        with account.meter.reserve(worst):
            if self._retrier.called_off.is_set():
                raise CalledOff
            started = time.monotonic()
            try:
                reply = reply_of(self._provider.send(call.body), call.request)
            except ServiceFault as fault:
                if fault.usage.calls:
                    account.pay(account.priced(fault, call.request), None)
                raise
            reply = account.priced(replace(reply, seconds=time.monotonic() - started), call.request)
            account.pay(reply, call.key if call.may_reuse(reply) else None)
            return reply


class _CallsInFlight:
    """Runs calls on daemon threads. A pool's would hold up the exit after a second Ctrl-C."""

    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}
        self._finished: queue.SimpleQueue[tuple[Call, Reply | Exception]] = queue.SimpleQueue()

    def __len__(self) -> int:
        return len(self._threads)

    def start(self, call: Call, answer: Callable[[Call], Reply]) -> None:
        def worker() -> None:
            try:
                self._finished.put((call, answer(call)))
            except Exception as error:
                self._finished.put((call, error))

        self._threads[call.key] = thread = threading.Thread(target=worker, daemon=True)
        thread.start()

    def next_finished(self) -> tuple[Call, Reply | Exception]:
        """Returns a finished call, or soon raises `queue.Empty` so that the caller can cancel."""
        call, outcome = self._finished.get(timeout=_CANCEL_POLL_SECONDS)
        del self._threads[call.key]
        return call, outcome

    def unfinished(self) -> int:
        return len(self._threads) - self._finished.qsize()

    def join(self) -> None:
        for thread in self._threads.values():
            while thread.is_alive():
                thread.join(_CANCEL_POLL_SECONDS)
