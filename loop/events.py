"""Lets long work tell its caller what is happening, and lets the caller call it off."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from loop.errors import LoopError
from loop.results import Result

EventKind = Literal["notice", "planned", "writing", "working", "progress", "scored"]


@dataclass(frozen=True)
class Event(Result):
    """One thing that long work tells its `on_event` callback, such as a notice or a step done."""

    kind: EventKind
    message: str = ""
    data: dict[str, Any] = field(default_factory=dict)


OnEvent = Callable[[Event], None]


class Cancelled(LoopError):
    """The caller's `cancel` was set. What was paid for is kept."""


@dataclass(frozen=True)
class Callbacks:
    """The caller's listener and cancel flag, either of which may be absent."""

    on_event: OnEvent | None = None
    cancel: threading.Event | None = None

    def tell(self, kind: EventKind, message: str = "", **data: Any) -> None:
        if self.on_event:
            self.on_event(Event(kind, message, data))

    def notice(self, text: str) -> None:
        self.tell("notice", text)

    def warn(self, text: str) -> None:
        """Gives a notice, and raises it as a Python warning too if nobody is listening."""
        if self.on_event is None:
            warnings.warn(text, stacklevel=3)
        self.notice(text)

    def working(self, purpose: str, total: int | None = None) -> None:
        """Announces a stretch of work, which has `total` steps if that is known."""
        self.check()
        self.tell("working", purpose, total=total)

    def advance(self, steps: int) -> None:
        self.tell("progress", steps=steps)

    def check(self) -> None:
        """Raises `Cancelled` if the caller has called the work off."""
        if self.cancel and self.cancel.is_set():
            raise Cancelled("cancelled")
