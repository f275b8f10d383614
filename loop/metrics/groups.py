"""Uncertainty where rows come in groups, such as customers, and so are not independent."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import floor, inf, log2

import numpy as np

from loop.metrics.comparison import SEED
from loop.metrics.counts import Floats
from loop.metrics.intervals import CELLS_AT_ONCE, DRAWS


def shared_squares(values: Floats, groups: Sequence[Hashable | None]) -> float:
    """What the rows of each group add to a total's variance by moving together."""
    totals: Counter[Hashable] = Counter()
    alone = 0.0
    for group, value in zip(groups, values, strict=True):
        if group is not None:
            totals[group] += value
            alone += value**2
    return float(max(0, sum(total**2 for total in totals.values()) - alone))


def fewest_groups(alpha: float) -> int:
    """With fewer, even all of them moving one way could be chance."""
    return floor(log2(2 / alpha)) + 1


def reach_over_groups(
    totals: Floats, sizes: Floats, alpha: float, everywhere: tuple[float, float] = (0, 0)
) -> tuple[float, float]:
    """How far below and above the mean a row's interval reaches, given each group's total.

    These are the means that a test by flipping the groups' signs would not reject. They are
    quantiles of the mean over a random half of the groups, and hold however unequal the sizes
    are. `everywhere` is the total and the size of rows that belong to all the groups alike.
    """
    if len(sizes) < fewest_groups(alpha):
        return inf, inf
    random, means = np.random.default_rng(SEED), []
    mean = (totals.sum() + everywhere[0]) / (sizes.sum() + everywhere[1])
    step = max(1, CELLS_AT_ONCE // len(sizes))
    for start in range(0, DRAWS, step):
        halves = random.integers(2, size=(min(step, DRAWS - start), len(sizes))).astype(np.float64)
        total, size = halves @ totals + everywhere[0] / 2, halves @ sizes + everywhere[1] / 2
        means.append(np.divide(total, size, out=np.full(len(size), np.nan), where=size > 0))
    shifts = np.concatenate(means) - mean
    rank = max(1, floor(alpha / 2 * (DRAWS + 1)))
    # An empty half says nothing, so it counts against both ends.
    below, above = (np.sort(np.nan_to_num(side, nan=inf))[-rank] for side in (-shifts, shifts))
    return float(below), float(above)
