"""Holds calls to hard limits on tokens and dollars.

A call goes out only if its worst case fits. Each call is then priced, counted and stored, whether
or not its reply is used.
"""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from loop.errors import Paused
from loop.models.cache import CacheError, PaidCall, ReplyCache
from loop.models.failures import ServiceFault
from loop.models.messages import Reply, Request
from loop.models.prices import cost_of, surcharge
from loop.request_forms import (
    LARGEST_CONTEXT,
    attachments,
    has_server_tools,
    output_limit_of,
    texts_in,
)
from loop.runlog.setup import Price, Usage

CHARS_PER_TOKEN = 4
# This covers a chat template, and the instructions that a provider adds for a schema.
_MOST_HIDDEN_TOKENS = 512


@dataclass(frozen=True)
class Amount:
    """A number of tokens and what they cost."""

    tokens: int = 0
    dollars: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.dollars + other.dollars)


class BudgetReached(Paused):
    """The next step does not fit in what is left of a budget."""

    def __init__(
        self, signal: Literal["budget_tokens", "budget_cost"], needed: float, left: float
    ) -> None:
        if signal == "budget_tokens":
            detail = f"token budget has {left:,.0f} left, and the next step needs {needed:,.0f}"
        else:
            detail = f"cost budget has ${left:,.4f} left, and the next step needs ${needed:,.4f}"
        super().__init__(f"the {detail}")
        self.flag = "--token-budget N" if signal == "budget_tokens" else "--cost-budget USD"
        self.signal = signal
        self.needed = needed


class Meter:
    """Counts what one round of work spends, on top of what was spent before it."""

    def __init__(self, token_budget: int | None = None, cost_budget: float | None = None) -> None:
        self.token_budget = token_budget
        self.cost_budget = cost_budget
        self._reserved: list[Amount] = []
        self._changed = threading.Condition()
        self.begin("", Amount(), Usage(), 0)

    def begin(self, payer: str, earlier: Amount, usage: Usage, dollars: float) -> None:
        """Starts a round, or takes up one that had already spent `usage` and `dollars`."""
        self.payer = payer
        self.usage = usage
        self.dollars = dollars
        self._earlier = earlier

    @property
    def spent(self) -> Amount:
        return self._earlier + Amount(self.usage.tokens, self.dollars)

    def charge(self, usage: Usage, dollars: float | None) -> None:
        with self._changed:
            self.usage += usage
            self.dollars += dollars or 0

    @contextmanager
    def reserve(self, worst: Amount) -> Iterator[None]:
        """Holds room for one attempt, waiting for the calls in flight to give theirs back."""
        with self._changed:
            while refusal := self.refusal(sum(self._reserved, worst)):
                # Refusing only with nothing in flight keeps the stop from depending on timing.
                if not self._reserved:
                    raise refusal
                self._changed.wait()
            self._reserved.append(worst)
        try:
            yield
        finally:
            with self._changed:
                self._reserved.remove(worst)
                self._changed.notify_all()

    def refusal(self, amount: Amount) -> BudgetReached | None:
        """Returns the reason why this much more cannot be spent, or `None` if it can."""
        spent = self.spent
        if self.token_budget is not None and spent.tokens + amount.tokens > self.token_budget:
            return BudgetReached("budget_tokens", amount.tokens, self.token_budget - spent.tokens)
        if self.cost_budget is not None and spent.dollars + amount.dollars > self.cost_budget:
            return BudgetReached("budget_cost", amount.dollars, self.cost_budget - spent.dollars)
        return None


def likely_input_tokens(request: Request) -> int:
    return len(request.input_text) // CHARS_PER_TOKEN


def likely_least(request: Request, price: Price | None, batched: bool) -> Amount:
    """Estimates a call's cost as if it had no output and a cached system text."""
    cached = len(request.system) // CHARS_PER_TOKEN
    usage = Usage(input_tokens=likely_input_tokens(request) - cached, cache_read_tokens=cached)
    return Amount(usage.tokens, cost_of(usage, price, batched=batched) or 0)


def worst_case(
    request: Request, output_limit: int, price: Price | None, batched: bool, attached: int = 0
) -> Amount:
    """Bounds a call's cost from above. No tokenizer makes more than a token of each byte.

    `attached` is the most input tokens that the request has besides its text.
    """
    most = len(request.input_text.encode(errors="replace")) + _MOST_HIDDEN_TOKENS + attached
    if request.schema:  # It may be sent in words as well.
        most += len(json.dumps(request.schema, ensure_ascii=False).encode())
    body = request.own_body or {}
    is_kept_an_hour = any(path[-1] == "ttl" and text == "1h" for path, text in texts_in(body))
    usages = (
        Usage(input_tokens=most, output_tokens=output_limit),
        Usage(
            cache_write_tokens=most,
            cache_write_1h_tokens=most if is_kept_an_hour else 0,
            output_tokens=output_limit,
        ),
    )
    dollars = max(cost_of(usage, price, batched=batched) or 0 for usage in usages)
    return Amount(most + output_limit, dollars * surcharge(body))


@dataclass
class Bill:
    """Adds up what the replies that were used cost when they were made, cached or not."""

    tokens: int = 0
    dollars: float | None = 0

    def add(self, reply: Reply) -> None:
        self.tokens += reply.usage.tokens
        if reply.usage.calls and self.dollars is not None:
            self.dollars = None if reply.cost is None else self.dollars + reply.cost


class Account:
    """Prices calls, charges them to a meter, and stores them in the reply cache.

    If the cache fails, calls wait in memory until it can be written again, so no reply is lost.
    """

    def __init__(self, meter: Meter, price: Price | None, batched: bool) -> None:
        self.meter = meter
        self.cache = ReplyCache()
        self.cache_error: CacheError | None = None
        self._price = price
        self._batched = batched
        self._unstored: list[PaidCall] = []
        self._lock = threading.Lock()
        self._attached_tokens: dict[int, int] = {}
        self._longest_reply = 0

    def worst_case(self, request: Request, output_limit: int) -> Amount:
        """Bounds a call's cost, using what earlier replies showed of the sizes that it hides."""
        attached = 0
        if body := request.own_body:
            files = tuple(attachments(body))
            attached = self._attached_tokens.get(hash(files), sum(most for _, most in files))
            attached = LARGEST_CONTEXT if has_server_tools(body) else min(attached, LARGEST_CONTEXT)
            if output_limit_of(body) is None:
                output_limit = max(output_limit, 2 * self._longest_reply)
        return worst_case(request, output_limit, self._price, self._batched, attached)

    def measure(self, request: Request, usage: Usage) -> None:
        """Learns from a reply how large its request's attachments are, and how long replies get."""
        self._longest_reply = max(self._longest_reply, usage.output_tokens)
        if request.own_body and (files := tuple(attachments(request.own_body))):
            self._attached_tokens[hash(files)] = usage.tokens - usage.output_tokens

    def refuse_if_hopeless(self, requests: Iterable[Request]) -> None:
        """Raises if these requests clearly cannot all be paid for. Half a pass is worthless."""
        least = sum((likely_least(r, self._price, self._batched) for r in requests), Amount())
        if refusal := self.meter.refusal(least):
            raise refusal

    def priced(self, outcome: Reply | ServiceFault, request: Request | None = None) -> Reply:
        """Returns the reply with its cost, which is the server's own charge if it gave one.

        A fault becomes an empty reply.
        """
        if isinstance(outcome, ServiceFault):
            outcome = Reply("", "rejected", outcome.usage, cost=outcome.cost)
        if outcome.cost is not None:
            return outcome
        cost = cost_of(outcome.usage, self._price, batched=self._batched)
        factor = surcharge(request.own_body if request else None)
        return replace(outcome, cost=cost and cost * factor)

    def pay(self, reply: Reply, key: str | None) -> None:
        """Counts a live call. With a key, its reply will answer that request from now on."""
        self.meter.charge(reply.usage, reply.cost)
        with self._lock:
            self._unstored.append(PaidCall(key, self.meter.payer, reply))
            self._store()

    def close(self) -> str | None:
        """Closes the cache, and returns a notice if some replies could not be stored."""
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
            self.cache.put(self._unstored, waits=self.cache_error is None)
        except CacheError as error:
            self.cache_error = error
        else:
            self._unstored, self.cache_error = [], None
