"""Lets long work tell its caller what is happening, and lets the caller call it off."""

import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from loop.errors import LoopError
from loop.results import Result, html_text

EventKind = Literal["notice", "planned", "writing", "working", "progress", "scored"]
_LINES_SHOWN = 40
_REDRAW_SECONDS = 0.2


@dataclass(frozen=True)
class Event(Result):
    """One thing that long work tells its `on_event` callback, such as a notice or a step done."""

    kind: EventKind
    message: str = ""
    data: dict[str, Any] = field(default_factory=dict)


OnEvent = Callable[[Event], None]


class Cancelled(LoopError):
    """The caller's `cancel` was set. What was paid for is kept."""


class _NotebookProgress:
    """Shows one call's progress under its cell, with its notices and its scores.

    It is plain HTML that is updated in place, so it needs no widgets. A call that announces no
    stretch of work shows nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: deque[str] = deque(maxlen=_LINES_SHOWN)
        self._purpose, self._done, self._total = "", 0, 0
        self._display: Any = None
        self._drawn_at = 0.0

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._note(event)
            is_early = time.monotonic() - self._drawn_at < _REDRAW_SECONDS
            is_small_step = event.kind == "progress" and self._done != self._total
            if self._purpose and not (is_small_step and is_early):
                self._draw()

    def _note(self, event: Event) -> None:
        data = event.data
        if event.kind == "working":
            self._purpose, self._done, self._total = event.message, 0, data["total"] or 0
        elif event.kind == "progress":
            self._done += data["steps"]
        elif event.kind == "scored":
            scores = "  ".join(f"{split} {score:.3f}" for split, score in data["scores"].items())
            self._lines.append(f"{data['iteration']:>3}  {scores}  {event.message[:100]}")
        elif event.kind != "writing":
            self._lines += map(str, filter(None, [event.message, data.get("forecast")]))

    def _draw(self) -> None:
        status, bar = self._purpose, ""
        if self._total:
            done = min(self._done, self._total)
            status += f": {done:,} of {self._total:,}"
            bar = f'<progress value="{done}" max="{self._total}" style="width:20em"></progress>'
        text = "\n".join([*self._lines, status])
        content = {"text/html": html_text(text) + bar, "text/plain": text}
        if self._display:
            self._display.update(content, raw=True)
        else:
            display = import_module("IPython.display").display
            self._display = display(content, raw=True, display_id=True)
        self._drawn_at = time.monotonic()


def _progress_in_notebook() -> OnEvent | None:
    """Returns a listener if this process is a notebook's kernel. It imports nothing to learn so."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _NotebookProgress() if hasattr(shell, "kernel") else None


@dataclass(frozen=True)
class Callbacks:
    """The caller's listener and cancel flag, either of which may be absent."""

    on_event: OnEvent | None = None
    cancel: threading.Event | None = None
    _in_notebook: OnEvent | None = field(default_factory=_progress_in_notebook, init=False)

    def tell(self, kind: EventKind, message: str = "", **data: Any) -> None:
        if listener := self.on_event or self._in_notebook:
            listener(Event(kind, message, data))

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
