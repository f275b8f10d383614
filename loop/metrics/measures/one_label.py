"""Measures of one label against all the others."""

from loop.metrics.counts import Counts, Floats, ratio
from loop.metrics.measures.measure import Focus, Measure


def _precision(counts: Counts, focus: Focus) -> Floats:
    return ratio(counts.hits[:, focus.label], counts.given[:, focus.label])


def _recall(counts: Counts, focus: Focus) -> Floats:
    return ratio(counts.hits[:, focus.label], counts.support[:, focus.label])


def _f_beta(counts: Counts, focus: Focus) -> Floats:
    at, weight = focus.label, focus.beta**2
    return ratio(
        (1 + weight) * counts.hits[:, at], weight * counts.support[:, at] + counts.given[:, at]
    )


PRECISION = Measure("precision on {label}", _precision)
RECALL = Measure("recall on {label}", _recall)
F_BETA = Measure("F{beta:g} on {label}", _f_beta)
