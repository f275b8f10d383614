"""Sums rows into the counts that every score is computed from, for many resamples at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# One label, or a list of them on a multi-label axis.
Value = str | list[str]
# `None` is no answer, which is wrong and makes no new class.
Answers = Sequence[Value | None]
# A row's truth, its answer, and the number of rows that it counts as.
WeightedAnswer = tuple[Value, Value | None, float]

_Key = str | tuple[str, ...] | None
T = TypeVar("T")

# The counts that are not by label, from `rows` on.
_TOTALS = 6
# Up to this size, one matrix product is quicker than a sparse sum.
_MOST_DENSE_CELLS = 30_000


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

    @property
    def takes_several(self) -> bool: ...

    def count(self, truth: Value, answer: Value | None) -> RowCount: ...

    def __hash__(self) -> int: ...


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
    def of(
        cls,
        axis: Countable,
        truth: Sequence[Value],
        answers: Answers,
        weights: Sequence[float] | None = None,
    ) -> "Counts":
        """Count one sample of rows. Those of a stratified sample have `weights`."""
        rows = distinct_pairs(zip(truth, answers, weights or [1] * len(truth), strict=True))
        tally = Tally(axis, [[(y, given, weight * times) for (y, given, weight), times in rows]])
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


def key_of(value: Value | None) -> _Key:
    """Return a label, or a list of them, in a form that can be hashed."""
    return tuple(value) if isinstance(value, list) else value


def distinct_pairs(pairs: Iterable[T]) -> Iterable[tuple[T, int]]:
    """Return each distinct pair of a truth and an answer, with how often it occurs."""
    listed = list(pairs)
    try:
        return Counter(listed).items()
    except TypeError:  # Lists of labels cannot be hashed.
        return ((pair, 1) for pair in listed)


class Tally:
    """A sparse matrix of what each unit of rows adds to the counts, to be summed under weights."""

    def __init__(self, axis: Countable, units: Iterable[Iterable[WeightedAnswer]]) -> None:
        self._labels = len(axis.labels)
        self.width = 3 * self._labels + _TOTALS
        columns: list[int] = []
        amounts: list[int] = []
        rows: list[tuple[int, float, int]] = []
        for at, unit in enumerate(units):
            for truth, answer, weight in unit:
                own_columns, own_amounts = _row_entries(axis, key_of(truth), key_of(answer))
                columns += own_columns
                amounts += own_amounts
                rows.append((at, weight, len(own_columns)))
        places, weights, lengths = np.array(rows, np.float64).reshape(-1, 3).T
        repeats, stride = lengths.astype(np.int64), len(rows) and rows[-1][0] + 1
        cells = np.array(columns, np.int64) * stride + places.astype(np.int64).repeat(repeats)
        cells, entries = np.unique(cells, return_inverse=True)
        self._values = np.bincount(entries, weights.repeat(repeats) * amounts)
        self._columns, self._units = np.divmod(cells, max(1, stride))

    @property
    def size(self) -> int:
        return len(self._units) + 3 * self._labels

    def sums(self, weights: Integers | Floats) -> Floats:
        """Sum the units under `weights`, which has a row per sample and a column per unit."""
        units = weights.shape[1]
        if units * self.width <= _MOST_DENSE_CELLS:
            matrix = np.zeros((units, self.width))
            matrix[self._units, self._columns] = self._values
            return weights @ matrix
        sums = np.zeros((self.width, len(weights)))
        if len(self._units) and weights.any():
            by_unit = np.ascontiguousarray(weights.T, dtype=np.float64)
            columns, starts = np.unique(self._columns, return_index=True)
            for column, start, end in zip(columns, starts, [*starts[1:], None], strict=True):
                sums[column] = self._values[start:end] @ by_unit[self._units[start:end]]
        return np.ascontiguousarray(sums.T)

    def counts(self, sums: Floats) -> Counts:
        size = self._labels
        by_label = (sums[:, start : start + size] for start in range(0, 3 * size, size))
        return Counts(*by_label, *sums[:, 3 * size :].T)


@lru_cache(maxsize=20_000)
def _row_entries(axis: Countable, truth: _Key, answer: _Key) -> tuple[list[int], list[int]]:
    """Return the columns of the counts that one row adds to, and what it adds to each."""
    row = axis.count(
        list(truth) if isinstance(truth, tuple) else truth or "",
        list(answer) if isinstance(answer, tuple) else answer,
    )
    size, (true, given) = len(axis.labels), row.ranks
    hits = [label for label in row.given if label in row.truth]
    blocks = enumerate((row.truth, row.given, hits))
    entries = [(block * size + label, 1) for block, labels in blocks for label in labels]
    totals = (1, int(row.right), true, given, true**2 + given**2, (true - given) ** 2)
    entries += [(column, amount) for column, amount in enumerate(totals, 3 * size) if amount]
    return [column for column, _ in entries], [amount for _, amount in entries]
