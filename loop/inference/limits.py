"""These are the limits of any command that calls a model, and the estimate of what it
will spend.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import Field

from loop.inference.classifier import Predictor
from loop.models.budget import CHARS_PER_TOKEN, likely_input_tokens
from loop.models.live import DEFAULT_RETRIES
from loop.models.model import LanguageModel
from loop.models.prices import cost_of
from loop.runlog.records import Item
from loop.runlog.setup import Price, Usage
from loop.task.spec import SettingsGroup
from loop.text import count, duration


class CallLimits(SettingsGroup):
    token_budget: int | None = Field(default=2_000_000, ge=1, title="N")
    """The most tokens to pay for."""
    cost_budget: float | None = Field(default=None, gt=0, title="USD")
    """The most US dollars to spend."""
    batch: bool = False
    """Use Anthropic's Message Batches, at half price."""
    concurrency: int | None = Field(default=None, ge=1, le=256, title="N")
    """The most calls at once. Default: 8."""
    retries: int = Field(default=DEFAULT_RETRIES, ge=0, title="N")
    """How often to retry a failed call before pausing."""


UNLIMITED = CallLimits(token_budget=None)


@dataclass(frozen=True)
class Estimate:
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0
    seconds: float | None = None
    """A model that runs on this machine will take this long."""

    @classmethod
    def of(cls, usage: Usage, price: Price | None, *, batched: bool = False) -> "Estimate":
        return cls(usage.calls, usage.tokens, cost_of(usage, price, batched=batched))

    def __add__(self, other: "Estimate") -> "Estimate":
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        seconds = (self.seconds or 0) + (other.seconds or 0) or None
        return Estimate(self.calls + other.calls, self.tokens + other.tokens, cost, seconds)

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:,.2f}"
        if self.seconds:
            time = f"about {duration(self.seconds)}"
            cost = time if self.cost == 0 else f"{cost}, {time}"
        return f"{count(self.calls, 'call')}, {count(self.tokens, 'token')}, {cost}"


def likely_usage(
    predictor: Predictor, asked: Iterable[Item], reply_tokens: float | None = None
) -> Usage:
    """Estimates a call for each item, at four characters a token. It needs no key.

    A reply is taken to have `reply_tokens`, or as many as the classifier's log shows, or else
    nothing but the labels.
    """
    if not isinstance(model := predictor.model, LanguageModel):
        return Usage()
    calls = input_tokens = shared = 0
    for item in asked:
        request = model.as_counted(predictor.request(item))
        calls += 1
        input_tokens += likely_input_tokens(request)
        shared = likely_input_tokens(request) - len(item.text) // CHARS_PER_TOKEN
    axes = predictor.template.axes
    answer = len(json.dumps({name: axis.labels[0] for name, axis in axes.items()}))
    if model.runs_here and calls:
        # It reads what the rows share once, and after each row the tree of all the labels.
        labels = sum(len(label) for axis in axes.values() for label in axis.labels)
        input_tokens += calls * ((labels + answer) // CHARS_PER_TOKEN) - (calls - 1) * shared
    each_reply = reply_tokens or predictor.reply_tokens or answer / CHARS_PER_TOKEN
    output_tokens = 0 if model.scores_labels else int(calls * each_reply)
    return Usage(calls=calls, input_tokens=input_tokens, output_tokens=output_tokens)
