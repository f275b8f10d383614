"""Defines a provider, which writes a request in its server's format and takes a reply apart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from loop.errors import LoopError
from loop.models.failures import RequestRejected
from loop.models.messages import Request
from loop.models.replies import Received
from loop.request_forms import FORM_NAMES, Form, forms_of

Body = dict[str, Any]

# Thinking is paid for out of the output limit, before the first word of the answer.
THINKING_ROOM = 4096


def own_body(request: Request, model_id: str, *forms: Form) -> Body:
    """Returns the application's request for this model, if it has one of these forms."""
    body = request.own_body or {}
    if not set(fits := forms_of(body)) & set(forms):
        other = "anthropic:ID" if fits[0] == "messages" else "openai:ID"
        raise LoopError(
            f"the task's request has the form of {FORM_NAMES[fits[0]]}; use --model {other}"
        )
    return body | {"model": model_id}


class Provider(Protocol):
    endpoint: str
    """This tells servers apart in cache keys. It may hold credentials, so it is never stored."""
    least_cached_tokens: int
    """The provider's prompt cache takes no shorter prefix."""

    def body(self, request: Request) -> Body:
        """Writes the request. Raises `LoopError` for a user's setting that cannot be sent."""

    def output_limit(self, request: Request) -> int: ...

    def send(self, body: Body) -> Received:
        """Makes one attempt. Raises what `failure_of` makes of an HTTP error."""

    def adapt(self, rejection: RequestRejected) -> str | None:
        """Changes later bodies if the rejection shows how, and says what has changed."""

    def close(self) -> None: ...


class BatchProvider(Provider, Protocol):
    def submit_batch(self, bodies: Mapping[str, Body]) -> str: ...

    def recent_batches(self, size: int, since: float) -> list[str]: ...

    def batch_results(self, batch_id: str) -> dict[str, Received | Exception] | None:
        """Returns the results by key, or `None` until the batch ends. Expired ones are left out."""


@dataclass(frozen=True)
class Work:
    """The tokens that a model on this machine will compute, and the time that they will take."""

    tokens: float = 0
    seconds: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.tokens + other.tokens, self.seconds + other.seconds)

    def __mul__(self, factor: float) -> "Work":
        return Work(self.tokens * factor, self.seconds * factor)


class InProcessProvider(Provider, Protocol):
    """A model that runs here, and is faster on many requests at once."""

    pinned_id: str
    """The model's id, with all that was left open in it settled."""
    notices: list[str]
    """The user has yet to be told these."""

    def send_all(
        self, bodies: Sequence[Body], reserve: Callable[[int], None]
    ) -> Iterator[Received | RequestRejected]:
        """Yields the outcomes in order. `reserve` gets each step's most tokens, and may raise."""

    def forecast(self, sample: Sequence[Body], calls: int) -> Work:
        """Estimates so many calls like those of the sample, without loading the weights."""

    def seconds_to_load(self) -> float:
        """Estimates the wait before the first call."""
