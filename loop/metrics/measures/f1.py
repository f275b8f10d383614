"""F1 over all labels."""

from loop.metrics.counts import Counts, Floats, ratio
from loop.metrics.measures.measure import Focus, Measure


def _macro(counts: Counts, _: Focus) -> Floats:
    return counts.mean_over_present(counts.f1)


def _micro(counts: Counts, _: Focus) -> Floats:
    return ratio(2 * counts.hits.sum(axis=1), (counts.support + counts.given).sum(axis=1))


MACRO_F1 = Measure("macro-F1", _macro)
MICRO_F1 = Measure("micro-F1", _micro)
