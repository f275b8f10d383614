"""Computes 95% intervals and paired tests. docs/methods.md gives their measured error rates."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import NormalDist

import numpy as np

from loop.metrics.counts import Floats, Integers
from loop.metrics.objectives import round_score

Z_95 = NormalDist().inv_cdf(0.975)
# One less than a multiple of 20, so that 5% of the draws plus the observation is a whole number.
DRAWS = 3999
CELLS_AT_ONCE = 2_000_000

# Both arguments have a row per draw and a column per kind of pair: how many pairs of that kind
# keep their sides, and how many have before and after swapped.
Statistic = Callable[[Integers, Integers], Floats]


@dataclass(frozen=True)
class PairedChange:
    """A change in a score, with the ends of its interval and its standard error."""

    delta: float
    low: float
    high: float
    standard_error: float


def wilson(right: int, n: int) -> tuple[float, float]:
    """Return the Wilson score interval of a proportion."""
    if n == 0:
        return 0.0, 1.0
    centre = (right + Z_95**2 / 2) / (n + Z_95**2)
    reach = Z_95 * sqrt(right * (n - right) / n + Z_95**2 / 4) / (n + Z_95**2)
    return (centre - reach if right else 0.0), (centre + reach if right < n else 1.0)


def mcnemar(fixed: int, broken: int) -> float:
    """Return the exact two-sided p-value that a changed row is as likely fixed as broken."""
    changed = fixed + broken
    term = tail = comb(changed, min(fixed, broken))
    for count in range(min(fixed, broken), 0, -1):
        term = term * count // (changed - count + 1)
        tail += term
    return min(1.0, 2 * tail / (1 << changed))


def paired_mean_interval(
    differences: Sequence[float], groups: Sequence[Hashable] | None = None
) -> tuple[float, float]:
    """Return the interval of a mean of paired differences, no wider than the largest of them."""
    if len(differences) == 0:
        raise ValueError("an interval needs at least one difference")
    places: dict[Hashable, int] = {}
    units = [places.setdefault(x, len(places)) for x in groups or range(len(differences))]
    by_unit = np.stack([np.bincount(units, differences), np.bincount(units)], axis=1)
    kinds, counts = np.unique(by_unit, axis=0, return_counts=True)
    totals, sizes = kinds.T
    change = paired_change(
        counts, lambda kept, swapped: (kept - swapped) @ totals / ((kept + swapped) @ sizes), 0
    )
    largest = float(np.abs(differences).max())
    return max(change.low, -largest) + 0.0, min(change.high, largest)


def paired_change(
    counts: Integers, statistic: Statistic, seed: int, cells: int = 0, draws: int = DRAWS
) -> PairedChange:
    """Return a statistic's interval, which spans a bootstrap and a permutation test.

    The bootstrap alone is too narrow when few pairs differ. With the swaps, the interval leaves out
    zero only where a permutation test rejects at 5%. `cells` is how many numbers the statistic
    works on for each draw, which bounds the memory and changes no result.
    """
    random = np.random.default_rng(seed)
    total = int(counts.sum())
    delta = float(statistic(counts[None], np.zeros_like(counts)[None])[0])

    def in_parts(kept: Integers, swapped: Integers) -> Floats:
        step = max(1, CELLS_AT_ONCE // max(cells, 1))
        parts = (slice(at, at + step) for at in range(0, len(kept), step))
        return np.concatenate([statistic(kept[part], swapped[part]) for part in parts])

    resampled, chance = np.empty(draws), np.empty(draws)
    batch = max(1, CELLS_AT_ONCE // len(counts))
    for start in range(0, draws, batch):
        size = min(batch, draws - start)
        drawn = random.multinomial(total, counts / total, size=size)
        resampled[start : start + size] = in_parts(drawn, np.zeros_like(drawn))
        swapped = random.binomial(counts, 0.5, size=(size, len(counts)))
        chance[start : start + size] = in_parts(counts - swapped, swapped)
    return spanning(delta, resampled, chance)


def spanning(delta: float, resampled: Floats, chance: Floats) -> PairedChange:
    """Return the interval that holds the bootstrap's and the permutation test's."""
    reach = float(np.sort(np.abs(chance))[(len(chance) + 1) * 19 // 20 - 1])
    low, high = np.quantile(resampled, [0.025, 0.975])
    return PairedChange(
        delta=round_score(delta),
        low=round_score(min(low, delta - reach)),
        high=round_score(max(high, delta + reach)),
        standard_error=round_score(max(resampled.std(), chance.std())),
    )
