"""What goes to a language model and what comes back, whoever provides it."""

from dataclasses import dataclass
from typing import Any, Literal

from loop.runlog.records import Usage

Finish = Literal["complete", "truncated", "refused"]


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


@dataclass(frozen=True)
class Reply:
    text: str
    finish: Finish
    usage: Usage
    seconds: float | None = None
    """Latency of the original call, also on a cache hit. `None` for a batch."""
    cost: float | None = None
    """Dollars for the original call, also on a cache hit. `None` if the price is unknown."""
