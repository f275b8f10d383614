"""Estimates the change in an objective on a pool that two variants answered, from a few labels.

The labelled rows are a random sample within strata. The objective is made linear around a smooth
estimate of the pool's counts, which gives each row an influence. The mean influence is estimated
with the help of all that is known of the unlabelled rows. A Bayesian bootstrap then adds what the
straight line leaves out, which matters where a label is rare. docs/methods.md has more.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import ceil, floor, inf, log2, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loop.metrics.comparison import SEED, UNSEEN_ROWS, batches
from loop.metrics.counts import Floats, Integers, Value, ratio
from loop.metrics.influence import Answered, Influences, PoolBootstrap, PoolModel, UnseenRow
from loop.metrics.intervals import DRAWS, PairedChange
from loop.metrics.objectives import Objective, round_score

# The first two strata are for common labels, and the others for rare ones and very rare ones.
DIFFER, AGREE = 0, 1
_AGREE_ON_RARE, _RARE_BY_A, _RARE_BY_B = 2, 3, 4
_TO_VERY_RARE = 3
STRATA = range(8)
_AGREEING = np.isin(STRATA, [AGREE, _AGREE_ON_RARE, _AGREE_ON_RARE + _TO_VERY_RARE])
# A typical row's label is this many times as common as a rare one, and that as a very rare one.
_RARE_RATIO = 3

# `linear` is the interval of format 2, and `flipped` that of format 3, which allows for groups.
Method = Literal["linear", "flipped", "bootstrap"]

_FIRST_LOOK, _LATER_LOOKS = 0.035, 0.015
# So many imagined rows vary as the model expects, so that a few alike labels prove nothing.
_DOUBTING_ROWS = 3
_FEWEST_TO_WEIGH_A_JUDGE = 20
# In the smooth counts, the model counts as so many labelled rows of each pattern.
_MODEL_ROWS = 2
# Up to format 3, it counted as so many rows for each label, over the whole pool.
_ROWS_PER_LABEL = 10
# Each stratum gets some share of a sheet, or nothing would check what both variants say.
_LEAST_SHARE, _MOST_SHARE_AGREEING = 0.04, 0.45
_LEAST_SHARE_IF_RARE = 0.12
# The copies of a text may be one burst, which later traffic will not repeat. With this share of
# a pool they are a standing part of the traffic, and count as several bursts of the longest size.
_STANDING_SHARE, _LONGEST_BURST = 0.05, 10


def shared_squares(values: Floats, groups: Sequence[Hashable | None]) -> float:
    """Return what the rows of each group add to a total's variance by moving together."""
    totals: Counter[Hashable] = Counter()
    alone = 0.0
    for group, value in zip(groups, values, strict=True):
        if group is not None:
            totals[group] += value
            alone += value**2
    return float(max(0, sum(total**2 for total in totals.values()) - alone))


def fewest_groups(alpha: float) -> int:
    """Return the fewest groups whose all moving one way could not be chance."""
    return floor(log2(2 / alpha)) + 1


def reach_over_groups(
    totals: Floats, sizes: Floats, alpha: float, everywhere: tuple[float, float] = (0, 0)
) -> tuple[float, float]:
    """Return how far below and above the mean an interval reaches, given each group's total.

    It holds the means that a test by flipping the groups' signs would not reject. They are
    quantiles of the mean over a random half of the groups, and hold however unequal the sizes are.
    `everywhere` is the total and the size of rows that belong to all the groups alike.
    """
    if len(sizes) < fewest_groups(alpha):
        return inf, inf
    random, means = np.random.default_rng(SEED), []
    mean = (totals.sum() + everywhere[0]) / (sizes.sum() + everywhere[1])
    for batch in batches(DRAWS, len(sizes)):
        halves = random.integers(2, size=(batch, len(sizes))).astype(np.float64)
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
    """Its label, or `None` until it has one."""
    group: Hashable | None = None
    repeats: int = 1
    """The rows of the pool that have this text."""
    copies: int = 1
    """The rows that have this text or a near-duplicate."""


@dataclass(frozen=True)
class PoolEstimate:
    change: PairedChange
    judge_weight: float
    """How far the judge was relied on where the two variants differ, from 0 to 1."""


@dataclass(frozen=True)
class _WeightedSample:
    """The labelled rows, and the part of the pool that they stand for."""

    rows: list[Drawn]
    patterns: Integers
    weights: Floats
    is_certain: NDArray[np.bool_]
    """The text is so common that it was sure to be drawn, and stands only for its own copies."""
    waiting: list[Drawn]
    """The texts that are as common, and not labelled yet."""
    sampled_rows: Floats
    """The number of each pattern's rows that have no such text."""


def alpha_of_look(number: int) -> float:
    """Return the error rate of the nth interim analysis. All of them together spend 5%."""
    return _FIRST_LOOK if number == 1 else _LATER_LOOKS / (number * (number - 1))


def draw_order(luck: Floats, repeats: Integers) -> Integers:
    """Order texts so that any leading part has each with a chance in proportion to its count.

    This is priority sampling. `luck` is uniform between 0 and 1.
    """
    return np.argsort(luck / repeats, kind="stable")


def strata_of(objective: Objective, patterns: Sequence[Answered], *, by_rarity: bool) -> Integers:
    """Return each pattern's stratum, by whether the two differ and how rare their labels are.

    For an objective of one label, two answers differ only if they differ on that label.
    """
    answers = [[{x} if isinstance(x, str) else {*(x or ())} for x in p[:2]] for p in patterns]
    if objective.label is not None:
        said = (sum(objective.label in own for own in pair) for pair in answers)
        return np.array([(AGREE, DIFFER, _AGREE_ON_RARE)[n] for n in said])
    strata = np.array([AGREE if p.a == p.b else DIFFER for p in patterns])
    if not by_rarity or objective.measure.weighs_rows_alike:
        return strata
    sizes = Counter[str]()
    for pattern, (a, b) in zip(patterns, answers, strict=True):
        sizes.update(dict.fromkeys(a, pattern.rows))
        sizes.update(dict.fromkeys(b, pattern.rows))
    typical = sum(size**2 for size in sizes.values()) / max(1, sizes.total())
    for at, (a, b) in enumerate(answers):
        rarest = min(sorted(a ^ b or a), key=sizes.__getitem__, default=None)
        if rarest is not None and sizes[rarest] * _RARE_RATIO < typical:
            stratum = _AGREE_ON_RARE if a == b else _RARE_BY_A if rarest in a else _RARE_BY_B
            strata[at] = stratum + _TO_VERY_RARE * (sizes[rarest] * _RARE_RATIO**2 < typical)
    return strata


class AnsweredPool:
    """The answers of two variants to a pool, from which samples are drawn and analysed."""

    def __init__(
        self,
        objective: Objective,
        patterns: Sequence[Answered],
        usual: Sequence[tuple[Value, int]],
        method: Method = "bootstrap",
    ) -> None:
        """`usual` is how common each true label is thought to be. It need not be right."""
        self._objective, self._method = objective, method
        if method == "bootstrap" and not objective.axis.takes_several:
            known = objective.unused_labels.union(str(label) for label, _ in usual)
            usual = [*usual, *((x, 1) for x in objective.axis.labels if x not in known)]
        self._model = PoolModel(objective, patterns, usual)
        self._has_judge = any(pattern.judge is not None for pattern in patterns)
        self._rows = self._model.rows
        self.strata = strata_of(objective, patterns, by_rarity=method == "bootstrap")
        self.differs: NDArray[np.bool_] = ~_AGREEING[self.strata]
        self.sizes = self._by_stratum(self._rows)

    @cached_property
    def _shares(self) -> Floats:
        """Return each stratum's share of a sheet: Neyman's allocation, within some limits."""
        influences = self._model.influences([], [], self.strata, np.zeros(0), self._rows)
        worth = np.sqrt(self.sizes * self._by_stratum(self._rows * influences.variance))
        has_rare = self._objective.label is None and self.sizes[_AGREE_ON_RARE:].any()
        least = np.where(_AGREEING & has_rare, _LEAST_SHARE_IF_RARE, _LEAST_SHARE)
        shares = np.maximum(ratio(worth, worth.sum(keepdims=True)), least) * (self.sizes > 0)
        agreeing = shares[_AGREEING].sum()
        wanted = min(agreeing, _MOST_SHARE_AGREEING)
        scales = wanted / (agreeing or 1), (1 - wanted) / (shares[~_AGREEING].sum() or 1)
        return np.asarray(shares * np.where(_AGREEING, *scales))

    def allocation(self, rows: int, taken: Sequence[int], texts: Sequence[int]) -> list[int]:
        """Return how many more texts to draw from each stratum, which has `texts` distinct ones."""
        # Sainte-Laguë: each next text goes to the stratum that is furthest below its share.
        claims = [
            (-share / (drawn + 0.5), stratum)
            for stratum, share in enumerate(self._shares.tolist())
            for drawn in range(taken[stratum], min(texts[stratum], taken[stratum] + rows))
        ]
        granted = Counter(stratum for _, stratum in sorted(claims)[:rows])
        return [granted[stratum] for stratum in STRATA]

    def estimate(self, drawn: Sequence[Drawn], alpha: float, draws: int = DRAWS) -> PoolEstimate:
        """Estimate the change in the traffic that the pool came from, at the level 1 - `alpha`."""
        sample, total = self._sample(drawn), self.sizes.sum()
        truth = [row.truth for row in sample.rows if row.truth is not None]
        is_current = self._method == "bootstrap"
        weights, modelled = (self._by_pattern if is_current else self._by_trust)(sample)
        found = self._model.influences(
            sample.patterns.tolist(), truth, self.strata, weights, modelled
        )
        parts = {at: self._in_stratum(at, found, sample) for at in STRATA if self.sizes[at]}
        mean = sum(self.sizes[at] / total * part.mean for at, part in parts.items())
        of_sample = sum((self.sizes[at] / total) ** 2 * part.variance for at, part in parts.items())
        residuals = found.observed - mean
        error, freedom = self._standard_error(sample, residuals, of_sample)
        reach = _t_quantile(1 - alpha / 2, freedom) * error
        # Each of these says how far the interval must reach below the estimate, and above it.
        reaches = [(UNSEEN_ROWS / total, UNSEEN_ROWS / total)]
        if is_current and not self._objective.measure.weighs_rows_alike:
            # The rows on which neither gives a label only scale the change in that label's score.
            only_scales = bool(self._objective.label) and AGREE in parts
            if only_scales:
                of_scale = (self.sizes[AGREE] / total) ** 2 * parts[AGREE].variance
                reach *= sqrt(max(0, 1 - of_scale / max(error**2, 1e-30)))
            is_linear = ~(only_scales & (self.strata[sample.patterns] == AGREE))
            bootstrap = PoolBootstrap(
                self._objective,
                found,
                sample.patterns,
                weights * ~sample.is_certain,
                found.observed * is_linear / total,
            )
            unseen = self._unseen_agreements(found, sample, weights)
            reaches.append(bootstrap.reach(mean, reach, unseen, alpha, draws))
        else:
            reaches.append((reach, reach))
        if self._method != "linear" and any(row.group is not None for row in sample.rows):
            reaches.append(_reach_over_groups(sample, residuals, alpha))
            if is_current:
                reaches.append(_reach_of_unseen_groups(sample, residuals))
        below, above = map(max, zip(*reaches, strict=True))
        widest = 1.0 - self._objective.measure.lowest
        delta = float(np.clip(found.change + mean, -widest, widest))
        low, high = max(-widest, delta - below), min(widest, delta + above)
        differing = [at for at in parts if not _AGREEING[at]]
        judge_weight = parts[max(differing, key=self.sizes.__getitem__)].weight if differing else 0
        return PoolEstimate(
            PairedChange(*map(round_score, (delta, low, high, error))), round_score(judge_weight)
        )

    def _standard_error(
        self, sample: _WeightedSample, residuals: Floats, of_sample: float
    ) -> tuple[float, int]:
        """Add the pool's own luck to the sample's variance, and give the degrees of freedom."""
        total, is_current = self.sizes.sum(), self._method == "bootstrap"
        copies = np.array([row.copies for row in sample.rows])
        is_burst = is_current & (copies < _STANDING_SHARE * total)
        bursts = np.where(is_burst, copies, np.minimum(copies, _LONGEST_BURST))
        shared = shared_squares(residuals * sample.weights, [row.group for row in sample.rows])
        variance = of_sample + ((sample.weights * bursts) @ residuals**2 + shared) / total**2
        freedom = self._freedom(sample)
        if is_current and bursts.max() > 1:
            # Satterthwaite's rule: a few large bursts leave the error itself uncertain.
            squares = (sample.weights * bursts**3) @ residuals**4 / total**4
            freedom = min(freedom, int(variance**2 / max(squares, 1e-30)))
        return sqrt(variance), freedom

    def _by_pattern(self, sample: _WeightedSample) -> tuple[Floats, Floats]:
        """Share each pattern's rows between its labelled rows and the model, for the smooth counts.

        So those counts have the pool's own answers, whichever of them the sample happens to lack.
        """
        patterns, is_drawn = sample.patterns, ~sample.is_certain
        labelled = np.bincount(patterns, is_drawn, len(self._rows))
        covered = np.bincount(patterns, [row.repeats for row in sample.rows], len(self._rows))
        rest = self._rows - np.bincount(patterns, sample.weights * ~is_drawn, len(self._rows))
        prior = _MODEL_ROWS * (1 - covered / self._rows)
        each = ratio(rest, labelled + prior)
        return np.where(is_drawn, each[patterns], sample.weights), each * prior

    def _by_trust(self, sample: _WeightedSample) -> tuple[Floats, Floats]:
        """Share the rows as formats 2 and 3 did: in one proportion for the whole pool."""
        strata, labelled = self.strata[sample.patterns], len(sample.rows)
        filled = ratio(self.sizes, np.bincount(strata, sample.weights, len(STRATA)))[strata]
        needed = _ROWS_PER_LABEL * len(self._objective.axis.labels)
        trust = 1 - max(0, 1 - labelled / self._rows.sum()) * needed / (needed + labelled)
        is_sampled = np.isin(self.strata, strata)
        return trust * sample.weights * filled, self._rows * (1 - trust * is_sampled)

    def _unseen_agreements(
        self, found: Influences, sample: _WeightedSample, weights: Floats
    ) -> list[UnseenRow]:
        """Return each kind of row that the sample of an agreeing stratum may have missed."""
        candidates = []
        for stratum in np.flatnonzero(_AGREEING & (self.sizes > 0)):
            inside = self.strata == stratum
            chosen = inside[sample.patterns] & ~sample.is_certain
            modelled = found.modelled * inside
            rows = np.bincount(sample.patterns, weights * chosen, len(inside)) + modelled.sum(0)
            now = np.array([tally.sums((weights * chosen)[None])[0] for tally in found.labelled])
            now += self._model.expected_sums(modelled)
            covered = sum(row.repeats for row in compress(sample.rows, chosen))
            unlabelled = max(0, 1 - covered / max(1, rows.sum()))
            effects = unlabelled * (np.stack(self._model.if_labelled(rows), axis=1) - now)
            candidates += [UnseenRow(effect, int(chosen.sum())) for effect in effects]
        return candidates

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
        own, judge_gains = sample.patterns[chosen], found.judged - found.expected
        sampled = powered_mean(
            found.observed[chosen] - found.expected[own],
            judge_gains[own] * self._has_judge,
            shares @ judge_gains,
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
        """Return the degrees of freedom, which are few with few groups or few differing rows."""
        bursts = np.array([ceil(row.repeats / _LONGEST_BURST) for row in sample.rows])
        is_alone = [row.group is None for row in sample.rows]
        units = len({row.group for row in sample.rows} - {None}) + int(bursts[is_alone].sum())
        differing = int(bursts[self.differs[sample.patterns]].sum())
        return min(units, differing or units) - 1

    def _by_stratum(self, values: Floats) -> Floats:
        return np.bincount(self.strata, values, len(STRATA)).astype(np.float64)


class PoweredMean(NamedTuple):
    mean: float
    variance: float
    weight: float


def powered_mean(observed: Floats, predicted: Floats, predicted_mean: float) -> PoweredMean:
    """Return a prediction-powered mean: the predictions' mean, less their bias in the sample.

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
    """Flip the groups' signs. A row without one is its own, unless many groups repeat it."""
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


def _reach_of_unseen_groups(sample: _WeightedSample, residuals: Floats) -> tuple[float, float]:
    """Apply the rule of three to groups, of which the pool may lack a kind that fares otherwise.

    In such a group, the two may differ on twice the usual share of rows, all in one direction.
    """
    groups = [row.group for row in sample.rows]
    units = len(set(groups) - {None}) + groups.count(None)
    usual = float(np.abs(residuals) @ sample.weights / sample.weights.sum())
    reach = UNSEEN_ROWS / units * min(1, 2 * usual)
    return reach, reach


def _t_quantile(share: float, freedom: int) -> float:
    """Return a quantile of Student's t, by the Cornish-Fisher series."""
    z, n = NormalDist().inv_cdf(share), max(1, freedom)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / n**power for power, term in enumerate(terms, 1))
