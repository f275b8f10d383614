"""What a pass over rows will spend, estimated before any call."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from loop.inference.predictor import Predictor
from loop.models.budget import CHARS_PER_TOKEN, likely_input_tokens
from loop.models.language import LanguageModel
from loop.models.prices import cost_of
from loop.runlog.items import Item
from loop.runlog.records import Price, Usage


@dataclass(frozen=True)
class Estimate:
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0

    @classmethod
    def of(cls, usage: Usage, price: Price | None, *, batched: bool = False) -> "Estimate":
        return cls(usage.calls, usage.tokens, cost_of(usage, price, batched=batched))

    def __add__(self, other: "Estimate") -> "Estimate":
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Estimate(self.calls + other.calls, self.tokens + other.tokens, cost)

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:,.2f}"
        return f"{self.calls:,} calls, {self.tokens:,} tokens, {cost}"


def likely_usage(predictor: Predictor, items: Iterable[Item]) -> Usage:
    """At four characters a token. It needs no key."""
    if not isinstance(model := predictor.model, LanguageModel):
        return Usage()
    calls = input_tokens = 0
    for item in items:
        calls += 1
        input_tokens += likely_input_tokens(model.as_counted(predictor.request(item)))
    answer = json.dumps({name: axis.labels[0] for name, axis in predictor.template.axes.items()})
    output_tokens = calls * len(answer) // CHARS_PER_TOKEN
    return Usage(calls=calls, input_tokens=input_tokens, output_tokens=output_tokens)
