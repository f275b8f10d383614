"""Defines what a run tries to raise: a measure on one axis, and floors that come before it.

Logs name their measure, so no measure may ever change its values. The measures of agreement are 0
where chance alone would agree on every row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from loop.metrics.counts import Answers, Countable, Counts, Floats, Value, ratio

DEFAULT_MEASURE = "macro_f1"

# Rounding makes equal scores tie, whichever way their fractions were summed.
DECIMALS = 12

Rate = Literal["precision", "recall"]


class Focus(NamedTuple):
    """The index of the label that a measure is about, and recall's weight against precision."""

    label: int
    beta: float


@dataclass(frozen=True)
class Measure:
    """A way of turning counts into a score."""

    title: str
    """The name as it reads inside a sentence. It may hold `{label}` and `{beta}`."""
    function: Callable[[Counts, Focus], Floats]
    """Higher is better, and 1 is perfect."""
    lowest: float = 0
    kinds: tuple[str, ...] = ("single", "multi", "ordinal")
    """The kinds of axis that it can score."""
    weighs_rows_alike: bool = False
    """A row of a rare label moves the score no more than any other row does."""

    @property
    def takes_label(self) -> bool:
        return "{label}" in self.title

    @property
    def takes_beta(self) -> bool:
        return "{beta" in self.title


def _accuracy(counts: Counts, _: Focus) -> Floats:
    return ratio(counts.right, counts.rows)


def _balanced_accuracy(counts: Counts, _: Focus) -> Floats:
    return counts.mean_over_present(counts.recall)


ACCURACY = Measure("accuracy", _accuracy, weighs_rows_alike=True)
# On several labels a row, answering with all of them would score 1.
BALANCED_ACCURACY = Measure("balanced accuracy", _balanced_accuracy, kinds=("single", "ordinal"))


def _kappa(counts: Counts, _: Focus) -> Floats:
    by_chance = (counts.support * counts.given).sum(axis=1)
    return ratio(counts.right * counts.rows - by_chance, counts.rows**2 - by_chance)


def _quadratic_kappa(counts: Counts, _: Focus) -> Floats:
    by_chance = counts.squared_ranks * counts.rows - 2 * counts.true_ranks * counts.given_ranks
    return ratio(by_chance - counts.squared_misses * counts.rows, by_chance)


def _mcc(counts: Counts, _: Focus) -> Floats:
    unanswered = counts.rows - counts.given.sum(axis=1)
    covariance = counts.right * counts.rows - (counts.support * counts.given).sum(axis=1)
    true_spread = counts.rows**2 - (counts.support**2).sum(axis=1)
    given_spread = counts.rows**2 - (counts.given**2).sum(axis=1) - unanswered**2
    return ratio(covariance, np.sqrt(np.maximum(true_spread * given_spread, 0)))


KAPPA = Measure("Cohen's kappa", _kappa, lowest=-1, kinds=("single", "ordinal"))
WEIGHTED_KAPPA = Measure("weighted kappa", _quadratic_kappa, lowest=-1, kinds=("ordinal",))
MCC = Measure("MCC", _mcc, lowest=-1, kinds=("single", "ordinal"))


def _macro_f1(counts: Counts, _: Focus) -> Floats:
    return counts.mean_over_present(counts.f1)


def _micro_f1(counts: Counts, _: Focus) -> Floats:
    return ratio(2 * counts.hits.sum(axis=1), (counts.support + counts.given).sum(axis=1))


MACRO_F1 = Measure("macro-F1", _macro_f1)
MICRO_F1 = Measure("micro-F1", _micro_f1, weighs_rows_alike=True)


def _precision(counts: Counts, focus: Focus) -> Floats:
    return ratio(counts.hits[:, focus.label], counts.given[:, focus.label])


def _recall(counts: Counts, focus: Focus) -> Floats:
    return ratio(counts.hits[:, focus.label], counts.support[:, focus.label])


def _f_beta(counts: Counts, focus: Focus) -> Floats:
    at, weight = focus.label, focus.beta**2
    return ratio(
        (1 + weight) * counts.hits[:, at], weight * counts.support[:, at] + counts.given[:, at]
    )


PRECISION = Measure("precision on {label}", _precision)
RECALL = Measure("recall on {label}", _recall)
F_BETA = Measure("F{beta:g} on {label}", _f_beta)

MEASURES: dict[str, Measure] = {
    "macro_f1": MACRO_F1,
    "micro_f1": MICRO_F1,
    "accuracy": ACCURACY,
    "balanced_accuracy": BALANCED_ACCURACY,
    "kappa": KAPPA,
    "weighted_kappa": WEIGHTED_KAPPA,
    "mcc": MCC,
    "precision": PRECISION,
    "recall": RECALL,
    "f_beta": F_BETA,
}


class Floor(NamedTuple):
    """The least precision or recall that a prompt must reach on one label."""

    label: str
    rate: Rate
    least: float


class RankKey(NamedTuple):
    """Orders prompts. One that meets every floor beats any that does not, then the nearest wins."""

    floor_margin: float
    """The total shortfall from the floors, negated, so that 0 is best."""
    value: float


@dataclass(frozen=True)
class Objective:
    """A measure with its settings, on the axis that it scores."""

    axis: Countable
    name: str = DEFAULT_MEASURE
    label: str | None = None
    beta: float | None = None
    floors: tuple[Floor, ...] = ()
    unused_labels: frozenset[str] = frozenset()
    """An interval allows for rows of every other label, even where its sample has none."""

    @property
    def measure(self) -> Measure:
        return MEASURES[self.name]

    @property
    def title(self) -> str:
        return self.measure.title.format(label=self.label, beta=self._focus.beta)

    def __call__(self, counts: Counts) -> Floats:
        """Return the objective's value for each sample in the counts."""
        return self.measure.function(counts, self._focus)

    def value(self, counts: Counts) -> float:
        return round_score(self(counts)[0])

    def score(self, truth: Sequence[Value], answers: Answers) -> float:
        return self.value(Counts.of(self.axis, truth, answers))

    def reached(self, counts: Counts) -> dict[Floor, float]:
        """Return the rate that each floor is about. One whose label has no row is not measured."""
        return {
            floor: self._rate(floor, counts)
            for floor in self.floors
            if counts.support[0, self.axis.labels.index(floor.label)]
        }

    def rank_key(self, counts: Counts) -> RankKey:
        margins = (min(0, self._rate(floor, counts) - floor.least) for floor in self.floors)
        return RankKey(round_score(sum(margins)), self.value(counts))

    def _rate(self, floor: Floor, counts: Counts) -> float:
        return round_score(getattr(counts, floor.rate)[0, self.axis.labels.index(floor.label)])

    @property
    def _focus(self) -> Focus:
        return Focus(self.axis.labels.index(self.label) if self.label else 0, self.beta or 1)


def round_score(value: float) -> float:
    """Round away floating-point noise, so that equal scores tie and a zero stays zero."""
    return round(float(value), DECIMALS) + 0.0
