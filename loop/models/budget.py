"""Hard caps on tokens and dollars. A call goes out only if its worst case fits."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from loop.errors import Paused
from loop.models.messages import Request
from loop.models.prices import cost_of
from loop.runlog.usage import Price, Usage

CHARS_PER_TOKEN = 4
# Chat templates and the instructions that a provider adds for a schema.
_MOST_HIDDEN_TOKENS = 512


@dataclass(frozen=True)
class Amount:
    tokens: int = 0
    dollars: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.dollars + other.dollars)


class BudgetReached(Paused):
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
        """Why this much more cannot be spent, if it cannot."""
        spent = self.spent
        if self.token_budget is not None and spent.tokens + amount.tokens > self.token_budget:
            return BudgetReached("budget_tokens", amount.tokens, self.token_budget - spent.tokens)
        if self.cost_budget is not None and spent.dollars + amount.dollars > self.cost_budget:
            return BudgetReached("budget_cost", amount.dollars, self.cost_budget - spent.dollars)
        return None


def likely_input_tokens(request: Request) -> int:
    return len(request.input_text) // CHARS_PER_TOKEN


def likely_least(request: Request, price: Price | None, batched: bool) -> Amount:
    """A low estimate: no output, and the whole system text read from the prompt cache."""
    cached = len(request.system) // CHARS_PER_TOKEN
    usage = Usage(input_tokens=likely_input_tokens(request) - cached, cache_read_tokens=cached)
    return Amount(usage.tokens, cost_of(usage, price, batched=batched) or 0)


def worst_case(request: Request, output_limit: int, price: Price | None, batched: bool) -> Amount:
    """No tokenizer makes more than a token of each byte."""
    most = len(request.input_text.encode(errors="replace")) + _MOST_HIDDEN_TOKENS
    if request.schema:  # It may be sent in words as well.
        most += len(json.dumps(request.schema, ensure_ascii=False).encode())
    usages = (
        Usage(input_tokens=most, output_tokens=output_limit),
        Usage(cache_write_tokens=most, output_tokens=output_limit),
    )
    dollars = max(cost_of(usage, price, batched=batched) or 0 for usage in usages)
    return Amount(most + output_limit, dollars)
