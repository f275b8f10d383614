"""Defines what goes to a language model and what comes back, whoever provides it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from loop.metrics.counts import Value
from loop.request_forms import attachments
from loop.runlog.setup import Usage

# The server would not take this one request, though it takes others.
RejectionCause = Literal["filtered", "too_long", "rejected"]
# `garbled` is a reply that is not valid Unicode, or whose tool calls are not valid JSON.
# `off_schema` is the server's word that it could not hold the model to the schema.
Finish = Literal["complete", "truncated", "refused", "garbled", "off_schema", RejectionCause]
# These are keyed by axis and label. They sum to 1, except on a multi-label axis.
LabelProbabilities = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant"]
    text: str
    labels: dict[str, Value] | None = field(default=None, compare=False)
    """If this turn is an example's answer, these are its labels by axis."""


@dataclass(frozen=True)
class AskedAxis:
    """An axis that a request asks about, for a model that gives the labels' probabilities."""

    name: str
    path: tuple[str, ...]
    """This is where a JSON reply holds the axis."""
    labels: tuple[str, ...]
    several: bool


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """This is a JSON Schema."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any
    """These are parsed JSON, or the model's own text where that is not JSON."""


@dataclass(frozen=True)
class Request:
    """One call to a language model, before a provider writes it in its own format."""

    system: str
    """This may be empty."""
    user: str
    max_tokens: int
    """This is the room for the answer. A provider adds room for thinking where it is needed."""
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    """This is sent only to servers that accept it."""
    sample: int = 0
    """Equal requests with different sample numbers are called and cached apart."""
    history: tuple[Turn, ...] = ()
    """These turns come between `system` and `user`."""
    tools: tuple[Tool, ...] = ()
    effort: str | None = None
    exact_max_tokens: bool = False
    """`max_tokens` is the user's own, and is sent as it is."""
    exact_temperature: bool = False
    """`temperature` is the user's own: it is sent, or the request is an error."""
    axes: tuple[AskedAxis, ...] = ()
    """A classifier is asked about these axes. The primary one is first."""
    is_free_text: bool = False
    logprobs: bool = False
    own_body: dict[str, Any] | None = None
    """This is the application's request, which a provider of its form sends as it is."""
    body_with_text_examples: Callable[[], dict[str, Any]] | None = field(
        default=None, compare=False
    )
    """This writes `own_body` again, for a server that rejects the example turns that it has."""
    read: Callable[..., Mapping[str, object]] | None = field(default=None, compare=False)
    """This takes a reply's text and its `finish`, and returns the answers by axis."""

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.history, Turn("user", self.user))

    @property
    def prose(self) -> str:
        """Returns the system text and every turn as one text."""
        return self.system + "".join(turn.text for turn in self.turns)

    @property
    def input_text(self) -> str:
        """Returns all the text that a provider may count as input, without attachments."""
        if self.own_body:
            text = json.dumps(self.own_body, ensure_ascii=False)
            for attachment, _ in attachments(self.own_body):
                text = text.replace(attachment, "")
            return text
        definitions = filter(None, [self.schema, *map(asdict, self.tools)])
        return self.prose + "".join(json.dumps(each, ensure_ascii=False) for each in definitions)

    def with_schema_in_words(self) -> "Request":
        """Returns the same request, with instructions that end in the format of the reply."""
        schema = json.dumps(self.schema, ensure_ascii=False, separators=(",", ":"))
        words = f"\n\nReply with JSON and nothing else. It must fit this JSON Schema:\n{schema}"
        if (self.system or self.user).endswith(words):
            return self
        if self.system:
            return replace(self, system=self.system + words)
        return replace(self, user=self.user + words)


@dataclass(frozen=True)
class Reply:
    """A model's reply, as the cache stores it."""

    text: str
    finish: Finish
    usage: Usage
    seconds: float | None = None
    """This is the latency of the original call, also on a cache hit. A batch has none."""
    cost: float | None = None
    """The original call cost this many dollars. It is `None` if the price is unknown."""
    tool_calls: tuple[ToolCall, ...] = ()
    detail: str = ""
    """This is the server's reason, where it rejected the request."""
    served_model: str | None = None
    """The server named this model in its reply."""
    probabilities: LabelProbabilities = field(default_factory=dict)
    reasoning: str = ""
    """This is the model's thinking, where the server sends it apart from the text."""
