"""What a run tries to raise: a measure on one axis, and floors that come before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loop.metrics.counts import Answers, Countable, Counts, Floats, Value
from loop.metrics.measures import DEFAULT_MEASURE, MEASURES
from loop.metrics.measures.measure import Focus, Measure

# Rounding makes equal scores tie, whichever way their fractions were summed.
DECIMALS = 12

Rate = Literal["precision", "recall"]


class Floor(NamedTuple):
    label: str
    rate: Rate
    least: float


class RankKey(NamedTuple):
    """Orders prompts. One that meets every floor beats any that does not, then the nearest wins."""

    floor_margin: float
    """Minus the shortfall, so 0 at best."""
    value: float


@dataclass(frozen=True)
class Objective:
    axis: Countable
    name: str = DEFAULT_MEASURE
    label: str | None = None
    beta: float | None = None
    floors: tuple[Floor, ...] = ()

    @property
    def measure(self) -> Measure:
        return MEASURES[self.name]

    @property
    def title(self) -> str:
        return self.measure.title.format(label=self.label, beta=self._focus.beta)

    def __call__(self, counts: Counts) -> Floats:
        """A value for each sample in the counts."""
        return self.measure.function(counts, self._focus)

    def value(self, counts: Counts) -> float:
        return round_score(self(counts)[0])

    def score(self, truth: Sequence[Value], answers: Answers) -> float:
        return self.value(Counts.of(self.axis, truth, answers))

    def reached(self, counts: Counts) -> dict[Floor, float]:
        """The rate that each floor is about."""
        return {
            floor: round_score(getattr(counts, floor.rate)[0, self.axis.labels.index(floor.label)])
            for floor in self.floors
        }

    def rank_key(self, counts: Counts) -> RankKey:
        margins = (min(0, rate - floor.least) for floor, rate in self.reached(counts).items())
        return RankKey(round_score(sum(margins)), self.value(counts))

    @property
    def _focus(self) -> Focus:
        return Focus(self.axis.labels.index(self.label) if self.label else 0, self.beta or 1)


def round_score(value: float) -> float:
    """Also keeps a value that equals zero from passing it by a rounding error."""
    return round(float(value), DECIMALS) + 0.0
