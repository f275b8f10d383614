"""The change in macro-F1 between two sets of answers to the same rows, with its interval."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, floor, log10
from statistics import NormalDist

import numpy as np

from loop.metrics.classification import Answers
from loop.metrics.intervals import Z_95, Counts, Floats, PairedChange, paired_change

# The rule of three: a kind of row this common, in rows per sample, is missed in 5% of samples.
_UNSEEN_ROWS = 3
_Z_POWER_80 = NormalDist().inv_cdf(0.8)


def macro_f1_change(
    truth: Sequence[str], before: Answers, after: Answers, seed: int = 0
) -> PairedChange:
    codes: dict[str | None, int] = {label: code for code, label in enumerate(sorted(set(truth)))}
    coded = [[codes.get(label, -1) for label in column] for column in (truth, before, after)]
    # Rows that agree in label and in both answers are drawn as one kind, which is much faster.
    kinds, counts = np.unique(np.array(coded), axis=1, return_counts=True)
    labels, old, new = kinds
    support = _Tally(labels, len(codes))
    given = [_Tally(side, len(codes)) for side in (old, new)]
    hits = [_Tally(np.where(side == labels, side, -1), len(codes)) for side in (old, new)]

    def statistic(kept: Counts, swapped: Counts) -> Floats:
        present = support(kept + swapped)
        gain = np.zeros(present.shape)
        for sign, own, other in ((1, 1, 0), (-1, 0, 1)):
            right = hits[own](kept) + hits[other](swapped)
            answered = given[own](kept) + given[other](swapped)
            gain += sign * 2 * right / np.maximum(present + answered, 1)
        mean: Floats = gain.sum(axis=1) / np.count_nonzero(present, axis=1)
        return mean

    change = paired_change(counts, statistic, seed)
    unseen = _UNSEEN_ROWS / len(truth)
    return replace(
        change,
        low=max(-1.0, min(change.low, round(change.delta - unseen, 12))),
        high=min(1.0, max(change.high, round(change.delta + unseen, 12))),
    )


def rows_to_settle(change: PairedChange, n: int) -> int | None:
    """About how many rows would show a true change of this size four times in five."""
    if change.delta == 0:
        return None
    size = abs(change.delta)
    rows = max(n * ((Z_95 + _Z_POWER_80) * change.standard_error / size) ** 2, _UNSEEN_ROWS / size)
    step: int = 10 ** max(0, floor(log10(rows)) - 1)
    return ceil(rows / step) * step


class _Tally:
    """Sums columns by label code. Columns coded -1 belong to no label."""

    def __init__(self, codes: Counts, size: int) -> None:
        order = np.argsort(codes, kind="stable")
        self._columns = order[codes[order] >= 0]
        self._codes, self._starts = np.unique(codes[self._columns], return_index=True)
        self._size = size

    def __call__(self, counts: Counts) -> Counts:
        sums = np.zeros((len(counts), self._size), dtype=np.int64)
        if len(self._columns) and counts.any():
            sums[:, self._codes] = np.add.reduceat(counts[:, self._columns], self._starts, axis=1)
        return sums
