"""Sums rows into the counts that every score is computed from, for many resamples at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# One label, or a list of them on a multi-label axis.
Value = str | list[str]
# `None` is no answer, which is wrong and makes no new class.
Answers = Sequence[Value | None]


@dataclass(frozen=True)
class RowCount:
    """What one row adds to the counts. Labels are given by their index in the axis."""

    truth: Sequence[int]
    given: Sequence[int]
    right: bool
    ranks: tuple[int, int] = (0, 0)
    """On an ordinal axis, where the truth and the answer stand, in equal steps."""


class Countable(Protocol):
    """An axis of labels, as far as counting needs one."""

    @property
    def labels(self) -> Sequence[str]: ...

    def count(self, truth: Value, answer: Value | None) -> RowCount: ...


@dataclass(frozen=True)
class Counts:
    """The sufficient statistics of every objective, for one or more samples of rows.

    Each array has a row for each sample. The first three also have a column for each label.
    """

    support: Floats
    given: Floats
    hits: Floats
    rows: Floats
    right: Floats
    true_ranks: Floats
    given_ranks: Floats
    squared_ranks: Floats
    squared_misses: Floats

    @classmethod
    def of(cls, axis: Countable, truth: Sequence[Value], answers: Answers) -> "Counts":
        tally = Tally(axis, [zip(truth, answers, strict=True)])
        return tally.counts(tally.sums(np.ones((1, 1), dtype=np.int64)))

    @property
    def precision(self) -> Floats:
        return ratio(self.hits, self.given)

    @property
    def recall(self) -> Floats:
        return ratio(self.hits, self.support)

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.hits, self.support + self.given)

    def mean_over_present(self, by_label: Floats) -> Floats:
        """Average a figure over the labels, leaving out those that are no row's truth."""
        return ratio(by_label.sum(axis=1), np.count_nonzero(self.support, axis=1))


def ratio(numerator: Floats, denominator: Floats | NDArray[np.intp]) -> Floats:
    """Divide elementwise, giving zero where the denominator is zero."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator != 0)


def distinct_pairs(
    pairs: Iterable[tuple[Value, Value | None]],
) -> Iterable[tuple[tuple[Value, Value | None], int]]:
    """Return each distinct pair of a truth and an answer, with how often it occurs."""
    listed = list(pairs)
    try:
        return Counter(listed).items()
    except TypeError:  # Lists of labels cannot be hashed.
        return ((pair, 1) for pair in listed)


class Tally:
    """A sparse matrix of what each unit of rows adds to the counts, to be summed under weights."""

    _TOTALS = 6

    def __init__(
        self, axis: Countable, units: Iterable[Iterable[tuple[Value, Value | None]]]
    ) -> None:
        self._labels = len(axis.labels)
        entries = [
            (column, at, amount)
            for at, pairs in enumerate(units)
            for column, amount in self._amounts(axis, pairs).items()
            if amount
        ]
        columns, self._units, self._values = np.array(sorted(entries), np.int64).reshape(-1, 3).T
        self._columns, self._starts = np.unique(columns, return_index=True)

    @property
    def size(self) -> int:
        return len(self._units) + 3 * self._labels

    def sums(self, weights: Integers) -> Floats:
        """Sum the units under `weights`, which has a row per sample and a column per unit."""
        sums = np.zeros((3 * self._labels + self._TOTALS, len(weights)))
        if len(self._units) and weights.any():
            by_unit = np.ascontiguousarray(weights.T, dtype=np.float64)
            amounts, ends = self._values.astype(np.float64), [*self._starts[1:], len(self._units)]
            for column, start, end in zip(self._columns, self._starts, ends, strict=True):
                # Whole numbers, so the product is exact in whatever order it is summed.
                sums[column] = amounts[start:end] @ by_unit[self._units[start:end]]
        return np.ascontiguousarray(sums.T)

    def counts(self, sums: Floats) -> Counts:
        by_label, totals = np.hsplit(sums, [3 * self._labels])
        return Counts(*np.hsplit(by_label, 3), *totals.T)

    def _amounts(
        self, axis: Countable, pairs: Iterable[tuple[Value, Value | None]]
    ) -> dict[int, int]:
        amounts: dict[int, int] = {}
        for pair, times in distinct_pairs(pairs):
            row = axis.count(*pair)
            hits = [label for label in row.given if label in row.truth]
            for block, labels in enumerate((row.truth, row.given, hits)):
                for label in labels:
                    column = block * self._labels + label
                    amounts[column] = amounts.get(column, 0) + times
            true, given = row.ranks
            totals = (1, row.right, true, given, true**2 + given**2, (true - given) ** 2)
            for column, amount in enumerate(totals, 3 * self._labels):
                amounts[column] = amounts.get(column, 0) + amount * times
        return amounts
