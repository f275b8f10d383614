"""Works out how much each row of a pool moves the change from a to b, whatever its truth may be.

A row's influence is the slope of the change at a smooth estimate of the pool's counts. A bootstrap
of those counts then shows where the change bends away from that slope.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from loop.metrics.comparison import SEED, batches, extreme_rows
from loop.metrics.counts import Countable, Floats, Integers, Tally, Value, key_of
from loop.metrics.objectives import Objective

# At most this many pairs of a usual label and a given answer are worked out.
_MOST_PAIRS = 30_000
_FEWEST_USUAL = 5
_STEP = 1e-5


class Answered(NamedTuple):
    """The rows of a pool that got the same answers."""

    a: Value | None
    b: Value | None
    judge: Value | None
    rows: int


@dataclass(frozen=True)
class Influences:
    """The change at the smooth counts, and what rows add to it on average."""

    change: float
    observed: Floats
    """The influence of each labelled row. The next three arrays are by pattern."""
    expected: Floats
    variance: Floats
    judged: Floats
    """The influence if the judge is right, or as expected where it gave no answer."""
    sums: tuple[Floats, Floats]
    """The smooth counts of a and of b."""
    slopes: tuple[Floats, Floats]
    """How the change moves with each of those counts, times the rows of the pool."""
    labelled: tuple[Tally, Tally]
    """What each labelled row adds to those counts."""
    modelled: Floats
    """The rows of each pattern that the model gave a's answer as their truth, b's, or neither."""


class _Pairs(Tally):
    """A tally in which each unit is one row, with a truth and an answer."""

    def __init__(self, axis: Countable, pairs: Sequence[tuple[Value, Value | None]]) -> None:
        super().__init__(axis, ([(truth, answer, 1)] for truth, answer in pairs))
        self.length = len(pairs)

    def total(self, weights: Floats) -> Floats:
        sums = np.bincount(self._columns, weights[self._units] * self._values, self.width)
        return sums.astype(np.float64)

    def totals_by_truth(self, by_answer: Floats) -> Floats:
        """Total each truth's pairs apart, where the pairs are every answer with every truth."""
        truths = self.length // len(by_answer)
        answer, truth = np.divmod(self._units, truths)
        cells = truth * self.width + self._columns
        sums = np.bincount(cells, by_answer[answer] * self._values, truths * self.width)
        return sums.astype(np.float64).reshape(truths, self.width)

    def along(self, slope: Floats) -> Floats:
        sums = np.bincount(self._units, slope[self._columns] * self._values, self.length)
        return sums.astype(np.float64)


class _VariantModel:
    """The counts of one variant's answers, under each truth that the model allows."""

    def __init__(
        self,
        axis: Countable,
        answers: Sequence[Value | None],
        candidates: Iterable[Sequence[Value]],
        usual: Sequence[Value],
    ) -> None:
        self.answers = answers
        distinct = {key_of(answer): answer for answer in answers}
        places = {key: at for at, key in enumerate(distinct)}
        self.place = np.array([places[key_of(answer)] for answer in answers])
        self.candidates = [_Pairs(axis, [*zip(c, answers, strict=True)]) for c in candidates]
        self.usual = _Pairs(axis, [(y, answer) for answer in distinct.values() for y in usual])


class PoolModel:
    """A row's truth is a's answer, b's answer, or else one of the usual labels.

    The model only steadies the estimate. The labelled rows correct whatever it gets wrong.
    """

    def __init__(
        self, objective: Objective, patterns: Sequence[Answered], usual: Sequence[tuple[Value, int]]
    ) -> None:
        self._objective, self._patterns = objective, patterns
        self.rows = np.array([pattern.rows for pattern in patterns], np.float64)
        given = [[p.a for p in patterns], [p.b for p in patterns], [p.judge for p in patterns]]
        distinct = len({key_of(answer) for answers in given[:2] for answer in answers})
        usual = usual[: max(_FEWEST_USUAL, _MOST_PAIRS // distinct)]
        labels, sizes = [label for label, _ in usual], np.array([size for _, size in usual])
        self._usual_shares = sizes / sizes.sum()
        self._has_answer = np.array([[answer is not None for answer in own] for own in given])
        # No answer is never the truth. What stands in for it here gets no weight.
        candidates = [[labels[0] if x is None else x for x in answers] for answers in given]
        self._variants = [
            _VariantModel(objective.axis, own, candidates, labels) for own in given[:2]
        ]

    def influences(
        self,
        patterns: Sequence[int],
        truth: Sequence[Value],
        strata: Integers,
        weights: Floats,
        modelled: Floats,
    ) -> Influences:
        """Make the change linear around the smooth counts.

        In those, each labelled row, which has one of `patterns`, counts as its weight. The model
        stands in for the `modelled` rows of each pattern.
        """
        chances = self._chances(patterns, truth, strata)
        change, observed = 0.0, np.zeros(len(truth))
        by_candidate = np.zeros((3, len(self.rows)))
        by_usual = np.zeros((len(self.rows), len(self._usual_shares)))
        sums, slopes, labelled = [], [], []
        for sign, variant in zip((-1, 1), self._variants, strict=True):
            answers = [variant.answers[at] for at in patterns]
            seen = _Pairs(self._objective.axis, [*zip(truth, answers, strict=True)])
            smooth = seen.total(weights) + self._expected_sums(variant, chances * modelled)
            value, slope = self._linear(seen, smooth)
            slope *= sign * self.rows.sum()
            change += sign * value
            sums.append(smooth)
            slopes.append(slope)
            labelled.append(seen)
            observed += seen.along(slope)
            by_candidate += [pairs.along(slope) for pairs in variant.candidates]
            by_usual += variant.usual.along(slope).reshape(-1, by_usual.shape[1])[variant.place]
        expected, squares = (
            (chances * [*by_candidate[:2] ** power, by_usual**power @ self._usual_shares]).sum(0)
            for power in (1, 2)
        )
        judged = np.where(self._has_answer[2], by_candidate[2], expected)
        return Influences(
            change,
            observed,
            expected,
            np.maximum(squares - expected**2, 0),
            judged,
            (sums[0], sums[1]),
            (slopes[0], slopes[1]),
            (labelled[0], labelled[1]),
            chances * modelled,
        )

    def expected_sums(self, modelled: Floats) -> tuple[Floats, Floats]:
        """Return a's and b's counts of some of the rows that the model stands in for."""
        a, b = (self._expected_sums(variant, modelled) for variant in self._variants)
        return a, b

    def if_labelled(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return a's and b's counts of some rows of each pattern, for each truth that all may have.

        The first truth is a's own answer, and the others are the usual labels.
        """
        sums = []
        for variant in self._variants:
            by_place = np.bincount(variant.place, rows).astype(np.float64)
            as_usual = variant.usual.totals_by_truth(by_place)
            sums.append(np.vstack([variant.candidates[0].total(rows), as_usual]))
        return sums[0], sums[1]

    def _chances(self, patterns: Sequence[int], truth: Sequence[Value], strata: Integers) -> Floats:
        """Return each pattern's chances that the truth is a's answer, b's, or neither."""
        own, length = strata[list(patterns)], int(strata.max()) + 1
        answers = (self._patterns[at][:2] for at in patterns)
        missed = [label not in pair for label, pair in zip(truth, answers, strict=True)]
        misses = np.bincount(own, np.array(missed, np.float64), length)
        neither = (misses + 1) / (np.bincount(own, minlength=length) + 4)
        each = self._has_answer[:2] * (1 - neither[strata]) / 2
        return np.vstack([each, 1 - each.sum(axis=0)])

    def _expected_sums(self, variant: _VariantModel, rows: Floats) -> Floats:
        by_place = np.bincount(variant.place, rows[2]).astype(np.float64)
        by_usual = np.outer(by_place, self._usual_shares)
        as_a, as_b, _ = variant.candidates
        return as_a.total(rows[0]) + as_b.total(rows[1]) + variant.usual.total(by_usual.ravel())

    def _linear(self, tally: Tally, sums: Floats) -> tuple[float, Floats]:
        """Return the objective and its slope. A zero count stays so, or a label would appear."""
        steps = np.diag(sums * _STEP)
        up, down = (self._objective(tally.counts(sums + sign * steps)) for sign in (1, -1))
        slope = np.divide(up - down, 2 * _STEP * sums, out=np.zeros(len(sums)), where=sums > 0)
        return float(self._objective(tally.counts(sums[None]))[0]), slope


class UnseenRow(NamedTuple):
    """A kind of row that a stratum's sample may have missed."""

    effect: Floats
    """The change in a's and b's counts, if all the stratum's unlabelled rows were of this kind."""
    labelled: int
    """The size of the stratum's sample."""


@dataclass(frozen=True)
class PoolBootstrap:
    """A Bayesian bootstrap of the smooth counts, which resamples within each pattern."""

    objective: Objective
    found: Influences
    patterns: Integers
    weights: Floats
    """Each labelled row's weight in the counts. One that was sure to be drawn has none here."""
    slopes: Floats
    """How the linear estimate moves with each of those weights."""

    def reach(
        self, mean: float, reach: float, unseen: Sequence[UnseenRow], alpha: float, draws: int
    ) -> tuple[float, float]:
        """Return how far the interval reaches below and above the estimate.

        The linear part takes the `mean` and `reach` of the linear estimate, which also knows of
        the judge, groups and bursts. Each end allows for the two rows that would move it most: one
        of those `unseen` by the sample, and one of a rare label that the whole pool lacks.
        """
        random, found = np.random.default_rng(SEED), self.found
        missed, (rarity, extremes) = self._most_telling(unseen), self._rarest_rows()
        linear, changes, stretches = [], [], []
        for size in batches(draws, len(self.weights) + found.labelled[0].size):
            moved = self._reweighting(size, random)
            sums = np.array([tally.sums(moved) for tally in found.labelled])
            sums += np.array(found.sums)[:, None]
            ends = [sums + random.gamma(rarity, size=(size, 1)) * x[:, None] for x in extremes]
            for end, row in zip(ends, missed, strict=False):
                end += random.beta(1, row.labelled + 1, (size, 1)) * row.effect[:, None]
            linear.append(moved @ self.slopes)
            changes.append([self._change(end) for end in ends])
            stretches.append([self._stretch(end, extremes) for end in ends])
        straight, wanted = np.concatenate(linear), reach / NormalDist().inv_cdf(1 - alpha / 2)
        if (spread := straight.std()) > wanted:
            correction = straight * (wanted / spread - 1)
        else:
            correction = random.normal(0, sqrt(wanted**2 - spread**2), draws)
        replicates = np.hstack(changes) + (mean + correction) * np.hstack(stretches)
        low, high = replicates - found.change - mean
        return -float(np.quantile(low, alpha / 2)), float(np.quantile(high, 1 - alpha / 2))

    def _reweighting(self, draws: int, random: np.random.Generator) -> Floats:
        """Return random changes in the rows' weights that keep each pattern's total."""
        _, places = np.unique(self.patterns, return_inverse=True)
        members = np.eye(places.max() + 1)[places] * (self.weights > 0)[:, None]
        luck = random.standard_exponential((draws, len(places)))
        scale = members.sum(axis=0) / np.maximum(luck @ members, 1e-300)
        return np.asarray(self.weights * (luck * scale[:, places] - 1))

    def _most_telling(self, unseen: Sequence[UnseenRow]) -> list[UnseenRow]:
        """Return the kinds of row that would most lower the change, and most raise it."""
        gains = [(row.effect * self.found.slopes).sum() / (row.labelled + 2) for row in unseen]
        # Rounding makes a tie go the same way on every processor.
        rounded = np.round(gains, 4)
        return [unseen[int(at)] for at in (rounded.argmin(), rounded.argmax())] if unseen else []

    def _rarest_rows(self) -> tuple[float, Floats]:
        """Return how rare the rarest label is, from 0 to 1, and its two most extreme rows."""
        objective, sums = self.objective, self.found.sums
        counted = self.found.labelled[0].counts(sums[0][None]).support[0].round(6)
        support = dict(zip(objective.axis.labels, counted.tolist(), strict=True))
        rarest = objective.label or min(support, key=lambda label: support[label] or inf)
        common = max((x for x in support if x != rarest), key=support.__getitem__, default=rarest)
        typical = counted @ counted / max(1, counted.sum())
        rarity = max(0, 1 - 2 * support[rarest] / max(1, typical))
        return rarity, extreme_rows(objective, rarest, common, sums)

    def _stretch(self, sums: Floats, extremes: Floats) -> Floats:
        """Return how much one row moves a score of one label at these counts, against the usual.

        More rows that both variants miss shrink such a change and its error alike.
        """
        if self.objective.label is None:
            return np.ones(sums.shape[1])
        counts = np.concatenate([np.array(self.found.sums)[:, None], sums], axis=1)
        low, high = (self._change(counts + row[:, None]) for row in extremes)
        worth = high - low
        return np.asarray(worth[1:] / worth[0] if worth[0] > 0 else np.ones(sums.shape[1]))

    def _change(self, sums: Floats) -> Floats:
        # A count that should be zero may be off by a rounding error, and make a label appear.
        a, b = (self.found.labelled[0].counts(np.where(own > 1e-9, own, 0)) for own in sums)
        return self.objective(b) - self.objective(a)
