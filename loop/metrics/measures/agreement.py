"""Agreement beyond chance. Each is 0 where chance alone would agree on every row."""

import numpy as np

from loop.metrics.counts import Counts, Floats, ratio
from loop.metrics.measures.measure import Focus, Measure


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
