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

from loop.metrics.comparison import SEED, UNSEEN_ROWS, batches, extreme_rows
from loop.metrics.counts import Floats, Integers, Value, ratio
from loop.metrics.influence import Answered, Influences, PoolModel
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
# Imagined rows that vary as the model expects, so that a few alike labels prove nothing.
_DOUBTING_ROWS = 3
_FEWEST_TO_WEIGH_A_JUDGE = 20
# In the smooth counts, the model counts as so many labelled rows of each pattern.
_MODEL_ROWS = 2
# Up to format 3, it counted as so many rows for each label, over the whole pool.
_ROWS_PER_LABEL = 10
# Of a sheet, for each stratum that agrees. Without any, nothing would check what both variants say.
_LEAST_SHARE, _MOST_SHARE_AGREEING = 0.04, 0.45
_LEAST_SHARE_IF_RARE = 0.12
# The copies of a text may be one burst, which later traffic will not repeat. With this share of
# a pool they are a standing part of the traffic, and count as several bursts of the longest size.
_STANDING_SHARE, _LONGEST_BURST = 0.05, 10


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


class _UnseenRow(NamedTuple):
    """A kind of row that a stratum's sample may have missed."""

    effect: Floats
    """How a's and b's counts would change if all the stratum's unlabelled rows were of
    this kind.
    """
    labelled: int
    """The size of the stratum's sample."""


def alpha_of_look(number: int) -> float:
    """Counted from 1. However many there are, together they spend 5%."""
    return _FIRST_LOOK if number == 1 else _LATER_LOOKS / (number * (number - 1))


def draw_order(luck: Floats, repeats: Integers) -> Integers:
    """Priority sampling: any leading part has each text with a chance in proportion to its count.

    `luck` is uniform between 0 and 1.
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
        self._takes_several = isinstance(usual[0][0], list)
        if method == "bootstrap" and not self._takes_several:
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
        copies = np.array([row.copies for row in sample.rows])
        is_burst = is_current & (copies < _STANDING_SHARE * total)
        bursts = np.where(is_burst, copies, np.minimum(copies, _LONGEST_BURST))
        shared = shared_squares(residuals * sample.weights, [row.group for row in sample.rows])
        error = sqrt(of_sample + ((sample.weights * bursts) @ residuals**2 + shared) / total**2)
        freedom = self._freedom(sample)
        if is_current and bursts.max() > 1:
            # Satterthwaite's rule: a few large bursts leave the error itself uncertain.
            squares = (sample.weights * bursts**3) @ residuals**4 / total**4
            freedom = min(freedom, int(error**4 / max(squares, 1e-30)))
        reach = _t_quantile(1 - alpha / 2, freedom) * error
        # Each of these says how far the interval must reach below the estimate, and above it.
        reaches = [(UNSEEN_ROWS / total, UNSEEN_ROWS / total)]
        if is_current and not self._objective.measure.weighs_rows_alike:
            if self._objective.label and AGREE in parts:
                # These rows only scale a change in one label, so the bootstrap alone covers them.
                of_scale = (self.sizes[AGREE] / total) ** 2 * parts[AGREE].variance
                reach *= sqrt(max(0, 1 - of_scale / max(error**2, 1e-30)))
            reaches.append(self._bootstrap(found, sample, weights, (mean, reach), alpha, draws))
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
        return trust * sample.weights * filled, self._rows * (
            1 - trust * np.isin(self.strata, strata)
        )

    def _bootstrap(
        self,
        found: Influences,
        sample: _WeightedSample,
        weights: Floats,
        linear_estimate: tuple[float, float],
        alpha: float,
        draws: int,
    ) -> tuple[float, float]:
        """Return how far a Bayesian bootstrap within the patterns reaches below and above.

        Its linear part is given the mean and the reach of the linear estimate, which also knows of
        the judge, groups and bursts.
        Each end allows for the two unseen rows that would move it most: one on which the
        variants agree that the sample lacks, and one of a rare label that the whole pool lacks.
        """
        random = np.random.default_rng(SEED)
        _, places = np.unique(sample.patterns, return_inverse=True)
        members = np.eye(places.max() + 1)[places] * ~sample.is_certain[:, None]
        unseen = self._unseen_agreements(found, sample, weights)
        rarity, extremes = self._unseen_in_pool(found)
        is_matched = (self.strata[sample.patterns] != AGREE) | (self._objective.label is None)
        straight, curved, stretched = [], [], []
        for size in batches(draws, len(weights) + found.labelled[0].size):
            luck = random.standard_exponential((size, len(weights)))
            scale = members.sum(axis=0) / np.maximum(luck @ members, 1e-300)
            moved = weights * np.where(sample.is_certain, 0, luck * scale[:, places] - 1)
            sums = (
                np.array([tally.sums(moved) for tally in found.labelled])
                + np.array(found.sums)[:, None]
            )
            straight.append(moved @ (found.observed * is_matched) / self.sizes.sum())
            ends = [sums + random.gamma(rarity, size=(size, 1)) * x[:, None] for x in extremes]
            for end, row in zip(ends, unseen, strict=False):
                end += random.beta(1, row.labelled + 1, (size, 1)) * row.effect[:, None]
            curved.append([self._change(found, end) for end in ends])
            stretched.append([self._stretch(found, end, extremes) for end in ends])
        mean, reach = linear_estimate
        linear, wanted = np.concatenate(straight), reach / NormalDist().inv_cdf(1 - alpha / 2)
        if (spread := linear.std()) > wanted:
            correction = linear * (wanted / spread - 1)
        else:
            correction = random.normal(0, sqrt(wanted**2 - spread**2), draws)
        low, high = (
            np.hstack(curved) + (mean + correction) * np.hstack(stretched) - found.change - mean
        )
        return -float(np.quantile(low, alpha / 2)), float(np.quantile(high, 1 - alpha / 2))

    def _unseen_agreements(
        self, found: Influences, sample: _WeightedSample, weights: Floats
    ) -> list[_UnseenRow]:
        """Return the rows on which the two agree that would most lower the change, and raise it."""
        candidates, gains = [], []
        for stratum in np.flatnonzero(_AGREEING & (self.sizes > 0)):
            inside = self.strata == stratum
            beside = inside[sample.patterns] & ~sample.is_certain
            modelled = found.modelled * inside
            rows = np.bincount(sample.patterns, weights * beside, len(inside)) + modelled.sum(
                axis=0
            )
            now = np.array([tally.sums((weights * beside)[None])[0] for tally in found.labelled])
            now += self._model.expected_sums(modelled)
            covered = sum(row.repeats for row in compress(sample.rows, beside))
            unlabelled = max(0, 1 - covered / max(1, rows.sum()))
            effects = unlabelled * (np.stack(self._model.if_labelled(rows), axis=1) - now)
            candidates += [_UnseenRow(effect, int(beside.sum())) for effect in effects]
            gains += [*(effects * found.slopes).sum(axis=(1, 2)) / (beside.sum() + 2)]
        # Rounding makes a tie go the same way on every processor.
        rounded = np.round(np.array(gains) / self.sizes.sum(), 7)
        return [candidates[rounded.argmin()], candidates[rounded.argmax()]] if candidates else []

    def _unseen_in_pool(self, found: Influences) -> tuple[float, Floats]:
        """Return how rare the rarest label is, from 0 to 1, and its two most extreme rows."""
        objective = self._objective
        counted = found.labelled[0].counts(found.sums[0][None]).support[0].round(6)
        support = dict(zip(objective.axis.labels, counted.tolist(), strict=True))
        rarest = objective.label or min(support, key=lambda label: support[label] or inf)
        common = max((x for x in support if x != rarest), key=support.__getitem__, default=rarest)
        typical = counted @ counted / max(1, counted.sum())
        rows = extreme_rows(objective, rarest, common, found.sums, several=self._takes_several)
        return max(0, 1 - 2 * support[rarest] / max(1, typical)), rows

    def _stretch(self, found: Influences, sums: Floats, extremes: Floats) -> Floats:
        """Return how much one row moves a score of one label at these counts, against the usual.

        More rows that both variants miss shrink such a change and its error alike.
        """
        if self._objective.label is None:
            return np.ones(sums.shape[1])
        counts = np.concatenate([np.array(found.sums)[:, None], sums], axis=1)
        low, high = (self._change(found, counts + row[:, None]) for row in extremes)
        worth = high - low
        return np.asarray(worth[1:] / worth[0] if worth[0] > 0 else np.ones(sums.shape[1]))

    def _change(self, found: Influences, sums: Floats) -> Floats:
        # A count that should be zero may be off by a rounding error, and make a label appear.
        a, b = (found.labelled[0].counts(np.where(own > 1e-9, own, 0)) for own in sums)
        return self._objective(b) - self._objective(a)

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
        differing = int(bursts[self.differs[sample.patterns]].sum())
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
    """Student's, by the Cornish-Fisher series."""
    z, n = NormalDist().inv_cdf(share), max(1, freedom)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / n**power for power, term in enumerate(terms, 1))
