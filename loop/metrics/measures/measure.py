"""What a way of scoring must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from loop.metrics.counts import Counts, Floats


class Focus(NamedTuple):
    """For a measure of one label: its place in the axis, and recall's weight against precision."""

    label: int
    beta: float


@dataclass(frozen=True)
class Measure:
    title: str
    """As it reads inside a sentence. It may hold `{label}` and `{beta}`."""
    function: Callable[[Counts, Focus], Floats]
    """Higher is better, and 1 is perfect."""
    lowest: float = 0
    kinds: tuple[str, ...] = ("single", "multi", "ordinal")
    """The kinds of axis that it can score."""

    @property
    def takes_label(self) -> bool:
        return "{label}" in self.title

    @property
    def takes_beta(self) -> bool:
        return "{beta" in self.title
