"""How small a change a set of rows could show, and how many rows a change needs."""

from math import ceil, floor, log10, sqrt
from statistics import NormalDist

from loop.metrics.comparison import UNSEEN_ROWS
from loop.metrics.intervals import Z_95, PairedChange

# The share of rows that an edit is taken to turn from right to wrong or back.
CHANGED_SHARE = 0.15
# With fewer rows in a split, one of them moves the label's F1 there by 0.1 or more.
MEASURABLE_ROWS = 5
# With fewer rows changed, all in one direction, an exact test cannot reach 5%.
_FEWEST_CHANGED_ROWS = 6
_Z_80_POWER = Z_95 + NormalDist().inv_cdf(0.8)


def detectable_change(rows: int) -> float:
    """The true change that a paired test at 5% would find with 80% power."""
    rows = max(1, rows)
    spread = _Z_80_POWER * sqrt(CHANGED_SHARE / rows)
    return min(1.0, max(spread, _FEWEST_CHANGED_ROWS / rows))


def chance_change(rows: int) -> float:
    """What an edit that is no better reaches by luck, one time in twenty."""
    return min(1.0, Z_95 * sqrt(CHANGED_SHARE / max(1, rows)))


def rows_to_settle(change: PairedChange, n: int) -> int | None:
    """About how many rows would show a true change of this size with 80% power."""
    if change.delta == 0:
        return None
    size = abs(change.delta)
    rows = max(n * (_Z_80_POWER * change.standard_error / size) ** 2, UNSEEN_ROWS / size)
    step: int = 10 ** max(0, floor(log10(rows)) - 1)
    return ceil(rows / step) * step
