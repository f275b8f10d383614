"""The change in an objective on a pile that both sides answered, from labels for a few rows.

The labelled rows are a random sample within strata. The objective is made linear around a smooth
estimate of the pile's counts, which gives each row an influence, and the mean influence is
estimated with the help of all that is known of the unlabelled rows. docs/decide.md has the method.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from loop.metrics.comparison import UNSEEN_ROWS
from loop.metrics.counts import Floats, Integers, Value, ratio
from loop.metrics.influence import Answered, Influences, PoolModel
from loop.metrics.intervals import PairedChange
from loop.metrics.objective import Objective, round_score

DIFFER, AGREE, AGREE_ON_THE_LABEL = STRATA = range(3)

_FIRST_LOOK, _LATER_LOOKS = 0.035, 0.015
# Imagined rows that vary as the model expects, so that a few alike labels prove nothing.
_DOUBTING_ROWS = 3
_FEWEST_TO_WEIGH_A_JUDGE = 20
# Of a sheet, for each stratum that agrees. Without any, nothing would check what both sides say.
_LEAST_SHARE, _MOST_SHARE_AGREEING = 0.04, 0.45


class Labelled(NamedTuple):
    pattern: int
    truth: Value
    group: Hashable | None = None


@dataclass(frozen=True)
class PileEstimate:
    change: PairedChange
    judge_weight: float
    """From 0 to 1: how far the judge was relied on, where the two sides differ."""


def alpha_of_look(number: int) -> float:
    """Counted from 1. However many there are, together they spend 5%."""
    return _FIRST_LOOK if number == 1 else _LATER_LOOKS / (number * (number - 1))


def stratum_of(objective: Objective, a: Value | None, b: Value | None) -> int:
    """For an objective of one label, two answers differ only if they differ on that label."""
    if objective.label is None:
        return AGREE if a == b else DIFFER
    said = sum(objective.label in ([x] if isinstance(x, str) else x or ()) for x in (a, b))
    return (AGREE, DIFFER, AGREE_ON_THE_LABEL)[said]


class AnsweredPool:
    def __init__(
        self, objective: Objective, patterns: Sequence[Answered], usual: Sequence[tuple[Value, int]]
    ) -> None:
        """`usual` is how common each true label is thought to be. It need not be right."""
        self._objective = objective
        self._model = PoolModel(objective, patterns, usual)
        self._has_judge = any(pattern.judge is not None for pattern in patterns)
        self._rows = self._model.rows
        self.strata: Integers = np.array([stratum_of(objective, p.a, p.b) for p in patterns])
        self.sizes = self._by_stratum(self._rows)

    def allocation(self, rows: int, taken: Sequence[int] = (0, 0, 0)) -> list[int]:
        """How many more rows to draw from each stratum: most where a label tells the most."""
        influences = self._model.influences([], [], np.zeros(0), self.strata)
        worth = np.sqrt(self.sizes * self._by_stratum(self._rows * influences.variance))
        shares = np.maximum(ratio(worth, worth.sum(keepdims=True)), _LEAST_SHARE)
        shares[1:] *= min(1, _MOST_SHARE_AGREEING / shares[1:].sum())
        shares[DIFFER] = 1 - shares[1:] @ (self.sizes[1:] > 0)
        drawn = np.array(taken)
        for _ in range(min(rows, int(self.sizes.sum() - drawn.sum()))):
            drawn[np.argmax(np.where(drawn < self.sizes, shares / (drawn + 0.5), -1))] += 1
        return [int(more) for more in drawn - taken]

    def estimate(self, labelled: Sequence[Labelled], alpha: float) -> PileEstimate:
        """Of the rows that the pile came from, so a pile that is all labelled has an interval."""
        patterns = [row.pattern for row in labelled]
        strata, total = self.strata[patterns], self.sizes.sum()
        counts = np.bincount(strata, minlength=len(STRATA))
        weights = ratio(self.sizes, counts)[strata]
        found = self._model.influences(patterns, [r.truth for r in labelled], weights, self.strata)
        parts = {
            stratum: self._in_stratum(stratum, found, np.array(patterns, np.int64))
            for stratum in STRATA
            if self.sizes[stratum]
        }
        mean = sum(self.sizes[at] / total * part.mean for at, part in parts.items())
        of_sample = sum((self.sizes[at] / total) ** 2 * part.variance for at, part in parts.items())
        groups = [row.group for row in labelled]
        of_pile = _squares_by_group(found.observed - mean, weights, groups) / total**2
        error = sqrt(of_sample + of_pile)
        units = len({at if group is None else (group,) for at, group in enumerate(groups)})
        freedom = min(units, counts[DIFFER] or units) - 1
        reach = max(_t_quantile(1 - alpha / 2, freedom) * error, UNSEEN_ROWS / total)
        widest = 1.0 - self._objective.measure.lowest
        delta = float(np.clip(found.change + mean, -widest, widest))
        low, high = max(-widest, delta - reach), min(widest, delta + reach)
        return PileEstimate(
            PairedChange(
                round_score(delta), round_score(low), round_score(high), round_score(error)
            ),
            round_score(parts[DIFFER].weight) if DIFFER in parts else 0,
        )

    def _in_stratum(self, stratum: int, found: Influences, patterns: Integers) -> "PoweredMean":
        rows = self._rows * (self.strata == stratum) / self.sizes[stratum]
        inside = self.strata[patterns] == stratum
        own, hunches = patterns[inside], found.judged - found.expected
        mean = powered_mean(
            found.observed[inside] - found.expected[own],
            hunches[own] * self._has_judge,
            rows @ hunches,
        )
        doubt = _DOUBTING_ROWS * (rows @ found.variance) / max(1, len(own) - 1) / max(1, len(own))
        unlabelled = max(0, 1 - len(own) / self.sizes[stratum])
        variance = (mean.variance + doubt) * unlabelled
        return PoweredMean(mean.mean + rows @ found.expected, variance, mean.weight)

    def _by_stratum(self, values: Floats) -> Floats:
        return np.bincount(self.strata, values, len(STRATA)).astype(np.float64)


class PoweredMean(NamedTuple):
    mean: float
    variance: float
    weight: float


def powered_mean(observed: Floats, predicted: Floats, predicted_mean: float) -> PoweredMean:
    """Prediction-powered: the predictions' mean, less the bias that the sample shows in them.

    They count for as much as they explain, so a useless judge costs almost nothing.
    """
    n, weight = len(observed), 0.0
    if n >= _FEWEST_TO_WEIGH_A_JUDGE and predicted.var() > 1e-12:
        weight = float(np.clip(np.cov(observed, predicted, ddof=0)[0, 1] / predicted.var(), 0, 1))
    rest = observed - weight * predicted
    if n < 2:
        return PoweredMean(float(rest.sum()), 0, 0)
    variance = rest.var(ddof=1 + bool(weight)) / n
    return PoweredMean(float(rest.mean() + weight * predicted_mean), float(variance), weight)


def _squares_by_group(values: Floats, weights: Floats, groups: Sequence[Hashable | None]) -> float:
    """Estimates the sum, over the pile's groups, of the square of each group's total."""
    totals: Counter[Hashable] = Counter()
    alone = 0.0
    for group, weighted in zip(groups, values * weights, strict=True):
        if group is not None:
            totals[group] += weighted
            alone += weighted**2
    shared = sum(total**2 for total in totals.values()) - alone
    return float(weights @ values**2 + max(0, shared))


def _t_quantile(share: float, freedom: int) -> float:
    """Student's, by the Cornish-Fisher series."""
    z, n = NormalDist().inv_cdf(share), max(1, freedom)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / n**power for power, term in enumerate(terms, 1))
