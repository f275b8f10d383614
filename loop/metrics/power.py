"""How small a change a test set could show, known before any answer is."""

from math import sqrt
from statistics import NormalDist

from loop.metrics.intervals import Z_95

# The share of rows that an edit is taken to turn from right to wrong or back.
CHANGED_SHARE = 0.15
# With fewer rows changed, all in one direction, an exact test cannot reach 5%.
_FEWEST_CHANGED_ROWS = 6


def detectable_change(rows: int) -> float:
    """The true change that a paired test at 5% would find four times in five."""
    spread = (Z_95 + NormalDist().inv_cdf(0.8)) * sqrt(CHANGED_SHARE / rows)
    return min(1.0, max(spread, _FEWEST_CHANGED_ROWS / rows))
