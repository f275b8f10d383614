"""What a classifier gives back, whatever kind of model it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from loop.metrics.counts import Value
from loop.runlog.items import Item

# Told how many more rows are done.
Progress = Callable[[int], None]


def no_progress(rows: int) -> None:
    pass


@dataclass(frozen=True)
class Answer:
    labels: dict[str, Value | None]
    """By axis. `None` is no answer, which is wrong. An axis that is left out is not measured."""
    cause: str | None = None
    """Why the primary axis has no answer: how the reply finished, or `outside_labels`."""


class Classifier(Protocol):
    def classify(
        self, prompt: str, items: Sequence[Item], progress: Progress = no_progress
    ) -> list[Answer]:
        """An answer for every item. A call that failed is an error, never an answer."""
