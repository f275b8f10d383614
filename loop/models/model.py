"""A model, resolved once: it knows its name, price and fingerprint, and how to open itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from loop.events import Callbacks
from loop.models.budget import Meter
from loop.models.call_format import CallFormat
from loop.models.classifier import Classifier
from loop.models.retry import DEFAULT_RETRIES
from loop.runlog.records import Price


@dataclass
class Connections:
    """What the models of one piece of work share. Leaving it closes all that they opened."""

    meter: Meter = field(default_factory=Meter)
    callbacks: Callbacks = field(default_factory=Callbacks)
    concurrency: int | None = None
    """`None` leaves it to each kind of model."""
    retries: int = DEFAULT_RETRIES
    batch: bool = False
    _opened: ExitStack = field(default_factory=ExitStack)

    def on_close(self, close: Callable[[], object]) -> None:
        self._opened.callback(close)

    def __enter__(self) -> "Connections":
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()


@dataclass(frozen=True)
class Model(ABC):
    name: str
    price: Price | None
    """`None` if it is unknown."""
    fingerprint: str
    note: str | None = None
    """What a reader must know about it as a classifier."""
    description: str = ""
    """For a proposer: how this classifier reads a prompt."""
    is_metered: bool = False
    """Its calls are counted, cached and held to the budgets."""
    has_batches: bool = False

    @abstractmethod
    def classifier(self, call_format: CallFormat, connections: Connections) -> Classifier: ...
