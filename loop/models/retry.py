"""Retries with bounded waits, and fewer calls at once while a provider is crowded."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from loop.errors import Paused
from loop.models.failures import ServiceFault

DEFAULT_RETRIES = 7
# A provider that asks for a longer wait is having an outage.
LONGEST_WAIT = 120

T = TypeVar("T")
_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)


class Outage(Paused):
    """A fault of the service outlasted the retries."""


class CalledOff(Exception):
    """The work was called off before this call went out."""


class Retrier:
    """Halves the calls at once on a rate limit, then regains one with each full round of them."""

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
            return retrying(lambda: self._in_turn(attempt))
        except ServiceFault as fault:
            raise Outage(f"the provider is unavailable: {fault}") from None

    def _in_turn(self, attempt: Callable[[], T]) -> T:
        with self._turn:
            self._turn.wait_for(lambda: self._active < int(self._limit))
            self._active += 1
        try:
            self._sleep(self._quiet_until - time.monotonic())
            return self._observed(attempt)
        finally:
            with self._turn:
                self._active -= 1
                self._turn.notify_all()

    def _observed(self, attempt: Callable[[], T]) -> T:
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
