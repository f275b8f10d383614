"""Uncertainty where rows come in groups, such as customers, and so are not independent.

The change in an objective on a pool that both variants answered, from labels for a few rows.

The labelled rows are a random sample within strata. The objective is made linear around a smooth
estimate of the pool's counts, which gives each row an influence, and the mean influence is
estimated with the help of all that is known of the unlabelled rows. docs/methods.md has more.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import ceil, floor, inf, log2, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loop.metrics.comparison import SEED, UNSEEN_ROWS
from loop.metrics.counts import Floats, Integers, Value, ratio
from loop.metrics.influence import Answered, Influences, PoolModel
from loop.metrics.intervals import CELLS_AT_ONCE, DRAWS, PairedChange
from loop.metrics.objectives import Objective, round_score

DIFFER, AGREE, AGREE_ON_THE_LABEL = STRATA = range(3)

_FIRST_LOOK, _LATER_LOOKS = 0.035, 0.015
# Imagined rows that vary as the model expects, so that a few alike labels prove nothing.
_DOUBTING_ROWS = 3
_FEWEST_TO_WEIGH_A_JUDGE = 20
# Of a sheet, for each stratum that agrees. Without any, nothing would check what both variants say.
_LEAST_SHARE, _MOST_SHARE_AGREEING = 0.04, 0.45
# Copies of a text may be one burst, which later traffic will not repeat. Past this many, they are
# a standing part of the traffic, and count as several bursts.
_LONGEST_BURST = 10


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


class Drawn(NamedTuple):
    """A text in a sheet. Its chance of being drawn was in proportion to its count."""

    pattern: int
    truth: Value | None
    """`None` until it is labelled."""
    group: Hashable | None = None
    repeats: int = 1
    """The rows of the pool that have this text."""
    copies: int = 1
    """Those that have it or a near-duplicate."""


@dataclass(frozen=True)
class PoolEstimate:
    change: PairedChange
    judge_weight: float
    """From 0 to 1: how far the judge was relied on, where the two variants differ."""


@dataclass(frozen=True)
class _WeightedSample:
    """The labelled rows, and the part of the pool that they stand for."""

    rows: list[Drawn]
    patterns: Integers
    weights: Floats
    is_certain: NDArray[np.bool_]
    """So common that it was sure to be drawn. It stands for its own copies and no others."""
    waiting: list[Drawn]
    """As common, and not labelled yet."""
    sampled_rows: Floats
    """By pattern: the rows of the pool that are neither."""


def alpha_of_look(number: int) -> float:
    """Counted from 1. However many there are, together they spend 5%."""
    return _FIRST_LOOK if number == 1 else _LATER_LOOKS / (number * (number - 1))


def draw_order(luck: Floats, repeats: Integers) -> Integers:
    """Priority sampling: any leading part has each text with a chance in proportion to its count.

    `luck` is uniform between 0 and 1.
    """
    return np.argsort(luck / repeats, kind="stable")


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

    @cached_property
    def _shares(self) -> Floats:
        """Of a sheet, by stratum."""
        influences = self._model.influences([], [], np.zeros(0), self.strata)
        worth = np.sqrt(self.sizes * self._by_stratum(self._rows * influences.variance))
        shares = np.maximum(ratio(worth, worth.sum(keepdims=True)), _LEAST_SHARE)
        shares[1:] *= min(1, _MOST_SHARE_AGREEING / shares[1:].sum())
        shares[DIFFER] = 1 - shares[1:] @ (self.sizes[1:] > 0)
        return shares

    def allocation(
        self, rows: int, taken: Sequence[int] = (0, 0, 0), texts: Sequence[int] | None = None
    ) -> list[int]:
        """How many more texts to draw from each stratum: most where a label tells the most.

        `texts` are the distinct ones in each stratum, where some are repeated.
        """
        available = self.sizes if texts is None else np.array(texts)
        drawn = np.array(taken)
        for _ in range(min(rows, int(available.sum() - drawn.sum()))):
            drawn[np.argmax(np.where(drawn < available, self._shares / (drawn + 0.5), -1))] += 1
        return [int(more) for more in drawn - taken]

    def estimate(
        self, drawn: Sequence[Drawn], alpha: float, *, flips_groups: bool = True
    ) -> PoolEstimate:
        """Of the rows that the pool came from, so a pool that is all labelled has an interval.

        Without `flips_groups`, it is the interval of format 2, too narrow for unequal groups.
        """
        sample, total = self._sample(drawn), self.sizes.sum()
        strata = self.strata[sample.patterns]
        filled = ratio(self.sizes, np.bincount(strata, sample.weights, len(STRATA)))[strata]
        truth = [row.truth for row in sample.rows if row.truth is not None]
        found = self._model.influences(
            sample.patterns.tolist(), truth, sample.weights * filled, self.strata
        )
        parts = {at: self._in_stratum(at, found, sample) for at in STRATA if self.sizes[at]}
        mean = sum(self.sizes[at] / total * part.mean for at, part in parts.items())
        of_sample = sum((self.sizes[at] / total) ** 2 * part.variance for at, part in parts.items())
        residuals = found.observed - mean
        bursts = np.array([min(row.copies, _LONGEST_BURST) for row in sample.rows])
        shared = shared_squares(residuals * sample.weights, [row.group for row in sample.rows])
        error = sqrt(of_sample + ((sample.weights * bursts) @ residuals**2 + shared) / total**2)
        reach = max(_t_quantile(1 - alpha / 2, self._freedom(sample)) * error, UNSEEN_ROWS / total)
        below = above = reach
        if flips_groups and any(row.group is not None for row in sample.rows):
            ends = _reach_over_groups(sample, residuals, alpha)
            below, above = (max(reach, end) for end in ends)
        widest = 1.0 - self._objective.measure.lowest
        delta = float(np.clip(found.change + mean, -widest, widest))
        low, high = max(-widest, delta - below), min(widest, delta + above)
        return PoolEstimate(
            PairedChange(*map(round_score, (delta, low, high, error))),
            round_score(parts[DIFFER].weight) if DIFFER in parts else 0,
        )

    def _sample(self, drawn: Sequence[Drawn]) -> _WeightedSample:
        texts = np.bincount(self.strata[[row.pattern for row in drawn]], minlength=len(STRATA))
        rest, sampled_rows, certain = self.sizes.copy(), self._rows.copy(), set()
        for at, row in sorted(enumerate(drawn), key=lambda entry: -entry[1].repeats):
            stratum = self.strata[row.pattern]
            if row.repeats > 1 and row.repeats * texts[stratum] >= rest[stratum]:
                certain.add(at)
                texts[stratum] -= 1
                rest[stratum] -= row.repeats
                sampled_rows[row.pattern] -= row.repeats
        places = [at for at, row in enumerate(drawn) if row.truth is not None]
        rows = [drawn[at] for at in places]
        patterns = np.array([row.pattern for row in rows], np.int64)
        is_certain, strata = np.array([at in certain for at in places]), self.strata[patterns]
        share = ratio(rest, np.bincount(strata[~is_certain], minlength=len(STRATA)))[strata]
        weights = np.where(is_certain, [row.repeats for row in rows], share)
        waiting = [drawn[at] for at in sorted(certain) if drawn[at].truth is None]
        return _WeightedSample(rows, patterns, weights, is_certain, waiting, sampled_rows)

    def _in_stratum(
        self, stratum: int, found: Influences, sample: _WeightedSample
    ) -> "PoweredMean":
        size, inside = self.sizes[stratum], self.strata[sample.patterns] == stratum
        rows = sample.sampled_rows * (self.strata == stratum)
        share, shares = rows.sum() / size, rows / max(1, rows.sum())
        chosen, certain = inside & ~sample.is_certain, inside & sample.is_certain
        own, hunches = sample.patterns[chosen], found.judged - found.expected
        sampled = powered_mean(
            found.observed[chosen] - found.expected[own],
            hunches[own] * self._has_judge,
            shares @ hunches,
        )
        doubt = _DOUBTING_ROWS * (shares @ found.variance) / max(1, len(own) - 1) / max(1, len(own))
        covered = sum(row.repeats for row in compress(sample.rows, chosen))
        unlabelled = max(0, 1 - covered / max(1, rows.sum()))
        mean = share * (sampled.mean + shares @ found.expected)
        mean += sample.weights[certain] @ found.observed[certain] / size
        variance = share**2 * (sampled.variance + doubt) * unlabelled
        for row in sample.waiting:
            if self.strata[row.pattern] == stratum:
                mean += row.repeats / size * found.expected[row.pattern]
                variance += (row.repeats / size) ** 2 * found.variance[row.pattern]
        return PoweredMean(mean, variance, sampled.weight)

    def _freedom(self, sample: _WeightedSample) -> int:
        """Few groups, or few rows where the variants differ, leave the error itself uncertain."""
        bursts = np.array([ceil(row.repeats / _LONGEST_BURST) for row in sample.rows])
        is_alone = [row.group is None for row in sample.rows]
        units = len({row.group for row in sample.rows} - {None}) + int(bursts[is_alone].sum())
        differing = int(bursts[self.strata[sample.patterns] == DIFFER].sum())
        return min(units, differing or units) - 1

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


def _reach_over_groups(
    sample: _WeightedSample, residuals: Floats, alpha: float
) -> tuple[float, float]:
    """A row without a group is one of its own, unless it is a text that many groups repeat."""
    places: dict[Hashable, int] = {None: 0}
    units = []
    for at, row in enumerate(sample.rows):
        is_alone = row.group is None and row.repeats == 1
        units.append(places.setdefault((at,) if is_alone else row.group, len(places)))
    totals, sizes = (
        np.bincount(units, each, len(places)).astype(np.float64)
        for each in (residuals * sample.weights, sample.weights)
    )
    return reach_over_groups(totals[1:], sizes[1:], alpha, (totals[0], sizes[0]))


def _t_quantile(share: float, freedom: int) -> float:
    """Student's, by the Cornish-Fisher series."""
    z, n = NormalDist().inv_cdf(share), max(1, freedom)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / n**power for power, term in enumerate(terms, 1))
