"""The share of rows that are right, plain or with each label weighing the same."""

from loop.metrics.counts import Counts, Floats, ratio
from loop.metrics.measures.measure import Focus, Measure


def _plain(counts: Counts, _: Focus) -> Floats:
    return ratio(counts.right, counts.rows)


def _balanced(counts: Counts, _: Focus) -> Floats:
    return counts.mean_over_present(counts.recall)


ACCURACY = Measure("accuracy", _plain)
# On several labels a row, answering with all of them would score 1.
BALANCED_ACCURACY = Measure("balanced accuracy", _balanced, kinds=("single", "ordinal"))
