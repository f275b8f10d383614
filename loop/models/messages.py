"""What goes to a language model and what comes back, whoever provides it."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from loop.metrics.counts import Value
from loop.runlog.setup import Usage

# The server would not take this one request, though it takes others.
RejectionCause = Literal["filtered", "too_long", "rejected"]
# `garbled` is a reply that is not valid Unicode, or whose tool calls are not valid JSON.
# `off_schema` is the server's word that it could not hold the model to the schema.
Finish = Literal["complete", "truncated", "refused", "garbled", "off_schema", RejectionCause]


# By axis and label. They sum to 1, but on a multi-label axis each is that label's own chance.
LabelProbabilities = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant"]
    text: str
    labels: dict[str, Value] | None = field(default=None, compare=False)
    """By axis, where this turn is an example's answer."""


@dataclass(frozen=True)
class AskedAxis:
    """For a model that gives the labels' probabilities."""

    name: str
    path: tuple[str, ...]
    """Where a JSON reply holds it."""
    labels: tuple[str, ...]
    several: bool


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any
    """Parsed JSON, or the model's own text where that is not JSON."""


@dataclass(frozen=True)
class Request:
    system: str
    """May be empty."""
    user: str
    max_tokens: int
    """Room for the answer. A provider adds room for thinking where the model needs it."""
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    """Sent only to servers that accept it."""
    sample: int = 0
    """Equal requests with different sample numbers are called and cached apart."""
    history: tuple[Turn, ...] = ()
    """The turns between `system` and `user`."""
    tools: tuple[Tool, ...] = ()
    effort: str | None = None
    exact_max_tokens: bool = False
    """`max_tokens` is the user's own, and is sent as it is."""
    exact_temperature: bool = False
    """`temperature` is the user's own: it is sent, or the request is an error."""
    axes: tuple[AskedAxis, ...] = ()
    """What a classifier is asked for. The primary one is first."""
    is_free_text: bool = False
    logprobs: bool = False
    own_body: dict[str, Any] | None = None
    """The application's request, which a provider of its form sends as it is."""

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.history, Turn("user", self.user))

    @property
    def prose(self) -> str:
        """The system text and every turn."""
        return self.system + "".join(turn.text for turn in self.turns)

    @property
    def input_text(self) -> str:
        """All that a provider may count as input."""
        if self.own_body:
            return json.dumps(self.own_body, ensure_ascii=False)
        definitions = filter(None, [self.schema, *map(asdict, self.tools)])
        return self.prose + "".join(json.dumps(each, ensure_ascii=False) for each in definitions)

    def with_schema_in_words(self) -> "Request":
        """The same request, with its instructions ending in the format of the reply."""
        schema = json.dumps(self.schema, ensure_ascii=False, separators=(",", ":"))
        words = f"\n\nReply with JSON and nothing else. It must fit this JSON Schema:\n{schema}"
        if (self.system or self.user).endswith(words):
            return self
        if self.system:
            return replace(self, system=self.system + words)
        return replace(self, user=self.user + words)


@dataclass(frozen=True)
class Reply:
    text: str
    finish: Finish
    usage: Usage
    seconds: float | None = None
    """Latency of the original call, also on a cache hit. `None` for a batch."""
    cost: float | None = None
    """Dollars for the original call, also on a cache hit. `None` if the price is unknown."""
    tool_calls: tuple[ToolCall, ...] = ()
    detail: str = ""
    """The server's reason, where it rejected the request."""
    served_model: str | None = None
    """The model that the server named."""
    probabilities: LabelProbabilities = field(default_factory=dict)
    reasoning: str = ""
    """The model's thinking, where the server sends it apart from the text."""
