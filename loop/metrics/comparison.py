"""Compares two sets of answers: the change in an objective, its interval and the verdict.

It also estimates how small a change a set of rows could show, and tests whether a model
disagrees with its logged answers more than with itself. docs/methods.md gives the methods.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from math import ceil, floor, log10, sqrt
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

import numpy as np

from loop.metrics.counts import Answers, Floats, Integers, Tally, Value, key_of
from loop.metrics.intervals import CELLS_AT_ONCE, DRAWS, Z_95, PairedChange, paired_change, spanning
from loop.metrics.objectives import WEIGHTED_KAPPA, Objective, round_score

Verdict = Literal[
    "improved", "worse", "not_worse", "no_detectable_change", "not_measurable", "unconfirmed"
]

# The seed is fixed, so that a run's own seed cannot be chosen to flatter it.
SEED = 0
# The rule of three: a kind of row this common, in rows per sample, is missed in 5% of samples.
UNSEEN_ROWS = 3
# With fewer rows in a split, one of them moves the label's F1 there by 0.1 or more.
MEASURABLE_ROWS = 5
# A sample this large seldom lacks a label of 1%, so one that it lacks is taken not to occur.
ROWS_TO_SHOW_EVERY_LABEL = 400

# The edit that power is estimated for loses this share of the rows, besides those that it gains.
_FORGOTTEN_SHARE = 0.07
# The share of rows that an edit which is no better turns from right to wrong or back.
_CHANGED_SHARE = 0.15
_Z_80 = NormalDist().inv_cdf(0.8)
# Each round of trials aims nearer to the answer. It stops early once it has this many rows.
_POWER_TRIALS, _POWER_ROWS, _POWER_DRAWS = (1, 2, 8), 3000, 199

# A row's truth, its two answers and its weight.
_Row = tuple[Value, Value | None, Value | None, float]
_Unit = list[_Row]


class AnsweredRows(NamedTuple):
    """One classifier's answers to a sample of labelled rows."""

    truth: Sequence[Value]
    answers: Answers
    groups: Sequence[Hashable] | None = None


def compare(
    truth: Sequence[Value],
    answers_a: Answers,
    answers_b: Answers,
    objective: Objective,
    groups: Sequence[Hashable] | None = None,
    draws: int = DRAWS,
    weights: Sequence[float] | None = None,
) -> PairedChange:
    """Return the change from a to b on the same rows. A group's rows are resampled together."""
    rows = zip(truth, answers_a, answers_b, weights or [1] * len(truth), strict=True)
    kinds, sizes = _kinds_of_unit(list(rows), groups)
    a, b = _tallies(objective, kinds)
    both = a.sums(sizes[None]) + b.sums(sizes[None])

    def gain(kept: Integers, swapped: Integers) -> Floats:
        before = a.sums(kept) + b.sums(swapped)
        # Swaps only move units from one variant to the other.
        after = both - before if swapped.any() else b.sums(kept)
        return objective(b.counts(after)) - objective(a.counts(before))

    change = paired_change(sizes, gain, SEED, a.size, draws)
    change = _with_rare_labels(
        change, objective, [(kinds, sizes)], lambda w: (a.sums(w), b.sums(w)), draws
    )
    return _with_unseen_rows(change, min(sizes.sum(), rows_that_count(truth, objective)), objective)


def compare_unpaired(
    before: AnsweredRows, after: AnsweredRows, objective: Objective, draws: int = DRAWS
) -> PairedChange:
    """Return the change between scores on two different samples, each with luck of its own.

    The interval spans a bootstrap, and a permutation test that deals the rows out anew.
    """
    samples = [
        _kinds_of_unit(
            [(y, given, None, 1) for y, given in zip(*each[:2], strict=True)], each.groups
        )
        for each in (before, after)
    ]
    (old_kinds, old_sizes), (new_kinds, new_sizes) = samples
    tally, _ = _tallies(objective, old_kinds + new_kinds)
    pooled = np.concatenate([old_sizes, new_sizes])
    is_old = np.arange(len(pooled)) < len(old_sizes)
    old, new = pooled * is_old, pooled * ~is_old

    def gain(first: Integers, second: Integers) -> Floats:
        scores = [objective(tally.counts(tally.sums(weights))) for weights in (first, second)]
        return scores[1] - scores[0]

    random = np.random.default_rng(SEED)
    resampled, chance = [], []
    for size in batches(draws, tally.size):
        drawn = [random.multinomial(own.sum(), own / own.sum(), size) for own in (old, new)]
        resampled.append(gain(*drawn))
        dealt = random.multivariate_hypergeometric(pooled, old.sum(), size)
        chance.append(gain(dealt, pooled - dealt))
    delta = float(gain(old[None], new[None])[0])
    change = spanning(delta, np.concatenate(resampled), np.concatenate(chance))
    change = _with_rare_labels(
        change,
        objective,
        samples,
        lambda w: (tally.sums(w * is_old), tally.sums(w * ~is_old)),
        draws,
    )
    counted = (rows_that_count(each.truth, objective) for each in (before, after))
    return _with_unseen_rows(change, min(old.sum(), new.sum(), *counted), objective)


def verdict_of(
    change: PairedChange, margin: float | None = None, *, is_unseen: bool = True
) -> Verdict:
    """Apply the one rule. A fall that is certain, and within the margin, is `not_worse`.

    Good news is only `unconfirmed` unless the rows are known to be unseen by whoever tuned b.
    """
    if change.low > -(margin or 0):
        return "unconfirmed" if not is_unseen else "improved" if change.low > 0 else "not_worse"
    return "worse" if change.high < 0 else "no_detectable_change"


def rows_that_count(truth: Sequence[Value], objective: Objective) -> int:
    """Return the number of rows that a score rests on: for one label, that label's rows."""
    if objective.label is None:
        return len(truth)
    return sum(objective.label in _labels_of(value) for value in truth)


def batches(draws: int, cells: int) -> list[int]:
    """Divide draws into batches that fit in memory, where each draw takes `cells` numbers."""
    step = max(1, CELLS_AT_ONCE // max(1, cells))
    return [min(step, draws - start) for start in range(0, draws, step)]


def extreme_rows(objective: Objective, rare: str, common: str, sums: Sequence[Floats]) -> Floats:
    """Return what one more row adds to a's and b's `sums`, if it most favours a, and if b.

    The candidates are the rows on which one of the two misses a rare label, or wrongly gives it.
    """
    own: Value = [rare] if objective.axis.takes_several else rare
    other: Value = [] if objective.axis.takes_several else common
    rows: list[_Row] = []
    for truth, wrong in ((own, other), (other, own)):
        rows += [(truth, truth, wrong, 1), (truth, wrong, truth, 1)]
    if objective.measure is WEIGHTED_KAPPA:  # On a scale, no answer is the farthest miss.
        rows += [(own, own, None, 1), (own, None, own, 1)]
    a, b = _tallies(objective, [[row] for row in rows])
    added = np.stack([tally.sums(np.eye(len(rows))) for tally in (a, b)], axis=1)
    gains = objective(b.counts(sums[1] + added[:, 1])) - objective(a.counts(sums[0] + added[:, 0]))
    # Rounding makes a tie go the same way on every processor.
    return added[[gains.round(9).argmin(), gains.round(9).argmax()]]


def _with_rare_labels(
    change: PairedChange,
    objective: Objective,
    samples: Sequence[tuple[list[_Unit], Integers]],
    sums_under: Callable[[Floats], tuple[Floats, Floats]],
    draws: int,
) -> PairedChange:
    """Widen an interval for a rare label's rows, or a much-copied text, that the sample lacks.

    Each end comes from a Bayesian bootstrap with one more row, of the kind that would move that
    end the most. For a proportion, this gives the exact Clopper-Pearson interval.
    """
    rare = max((_RareLabels.of(objective, *sample) for sample in samples), key=lambda x: x.rarity)
    if not rare.rarity:
        return change
    sizes = np.concatenate([sizes for _, sizes in samples]).astype(np.float64)
    observed = sums_under(sizes[None])
    extremes = np.sum(
        [extreme_rows(objective, x, rare.commonest, observed) for x in rare.labels],
        axis=0,
    )
    layout, random = Tally(objective.axis, []), np.random.default_rng(SEED)
    gains: list[list[Floats]] = [[], []]
    for size in batches(draws, len(sizes) + layout.width):
        old, new = sums_under(random.standard_gamma(sizes, (size, len(sizes))))
        extra = rare.rows_per_unit * random.standard_gamma(rare.rarity, (size, 1))
        for side, (to_a, to_b) in zip(gains, extremes, strict=True):
            before, after = layout.counts(old + extra * to_a), layout.counts(new + extra * to_b)
            side.append(objective(after) - objective(before))
    low, high = (np.concatenate(side) for side in gains)
    return replace(
        change,
        low=min(change.low, round_score(np.quantile(low, 0.025))),
        high=max(change.high, round_score(np.quantile(high, 0.975))),
    )


class _RareLabels(NamedTuple):
    """The rarest labels that an objective rests on, in one sample."""

    rarity: float
    """The extra row's weight. It is 0 for even labels and copies, and nears 1 as they skew."""
    labels: Sequence[str] = ()
    """Those that get an extra row."""
    commonest: str = ""
    rows_per_unit: float = 1
    """The rows of the rarest label that come together, in a group or as copies."""

    @classmethod
    def of(cls, objective: Objective, kinds: Sequence[_Unit], sizes: Integers) -> "_RareLabels":
        rows: dict[str, float] = defaultdict(float)
        units = Counter[str]()
        for unit, size in zip(kinds, sizes.tolist(), strict=True):
            labels = [(label, weight) for truth, *_, weight in unit for label in _labels_of(truth)]
            units.update({label: size for label, _ in labels})
            for label, weight in labels:
                rows[label] += size * weight
        shows_all = sizes.sum() >= ROWS_TO_SHOW_EVERY_LABEL
        possible = [
            label
            for label in ([objective.label] if objective.label else objective.axis.labels)
            if label not in objective.unused_labels and (units[label] or not shows_all)
        ]
        if not (possible and rows):
            return cls(0)
        rarest = sorted(possible, key=rows.__getitem__)
        least = rows[rarest[0]]
        together = least / units[rarest[0]] if least else 1
        # The size of a typical row's label, against the most that the rarest might well have.
        typical = sum(n * n for n in rows.values()) / sum(rows.values()) - 1
        at_most = least + 2 * sqrt(least + 1)
        others = (label for label in objective.axis.labels if label != rarest[0])
        commonest = max(others, key=rows.__getitem__, default=rarest[0])
        rarity = 0 if objective.measure.weighs_rows_alike else max(0, 1 - at_most / max(1, typical))
        # The unknown scores of several absent labels partly cancel out.
        absent = sum(not units[label] for label in possible)
        extra = rarest[: max(1, round(min(1, 2 * rarity) * sqrt(absent)))]
        # Where a few texts have many copies, a sample can as easily lack one of those.
        copies = np.array([len(x) if all(row[0] == x[0][0] for row in x) else 1 for x in kinds])
        typical_copies = float(sizes @ copies**2 / (sizes @ copies))
        unevenness = round(1 - sizes @ copies / sizes.sum() / typical_copies, 9)
        if unevenness > rarity:
            return cls(unevenness, extra, commonest, typical_copies)
        return cls(rarity, extra, commonest, together)


def _with_unseen_rows(change: PairedChange, units: int, objective: Objective) -> PairedChange:
    """Widen an interval by the rule of three, and keep it within the objective's range."""
    unseen = UNSEEN_ROWS / max(1, units)
    widest = 1.0 - objective.measure.lowest
    return replace(
        change,
        low=max(-widest, min(change.low, round_score(change.delta - unseen))),
        high=min(widest, max(change.high, round_score(change.delta + unseen))),
    )


def _labels_of(value: Value) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _tallies(objective: Objective, units: Sequence[_Unit]) -> tuple[Tally, Tally]:
    a = Tally(objective.axis, ([(y, old, weight) for y, old, _, weight in x] for x in units))
    b = Tally(objective.axis, ([(y, new, weight) for y, _, new, weight in x] for x in units))
    return a, b


def _kinds_of_unit(
    rows: list[_Row], groups: Sequence[Hashable] | None
) -> tuple[list[_Unit], Integers]:
    """Return the distinct units of rows and their numbers, since drawing by kind is much faster."""
    units: dict[Hashable, _Unit] = defaultdict(list)
    for group, row in zip(groups or range(len(rows)), rows, strict=True):
        units[group].append(row)
    # This order fixes the draws, and so the interval that a stored log is given.
    codes = {name: at for at, name in enumerate(sorted({str(row[0]) for row in rows}))}
    written = {repr(row): row[:3] for row in rows}
    ranks = {
        text: (tuple(codes.get(str(value), -1) for value in row), str(row), text)
        for text, row in written.items()
    }
    keys = [tuple(sorted([ranks[repr(row)] for row in unit])) for unit in units.values()]
    examples, sizes = dict(zip(keys, units.values(), strict=True)), Counter(keys)
    order = sorted(sizes)
    return [examples[key] for key in order], np.array([sizes[key] for key in order])


def detectable_change(
    truth: Sequence[Value], objective: Objective, groups: Sequence[Hashable] | None = None
) -> float:
    """Return the true change in an objective that these rows would show with 80% power.

    It simulates edits on the rows' own labels and groups, and judges them as a verdict would.
    It returns 1 if the rows are too few to show any change that often.
    """
    edits = _SimulatedEdits(truth, objective, groups)
    most = 1 - 2 * _FORGOTTEN_SHARE
    gain = min(most, 1.5 / sqrt(len(truth)))
    for most_trials in _POWER_TRIALS:
        trials = min(most_trials, ceil(_POWER_ROWS / len(truth)))
        random = np.random.default_rng(SEED)
        changes = [edits.trial(gain, random) for _ in range(trials)]
        needed = fmean(x.delta - x.low + _Z_80 * x.standard_error for x in changes)
        gain = min(most, gain * needed / max(edits.true_change(gain), 1e-9))
    return round(needed, 3) if needed <= edits.true_change(most) else 1.0


class _SimulatedEdits:
    """A classifier knows some rows, and guesses the others in proportion to the labels' sizes.

    An edit makes it forget `_FORGOTTEN_SHARE` of the rows, and learn that share plus its gain.
    """

    def __init__(
        self, truth: Sequence[Value], objective: Objective, groups: Sequence[Hashable] | None
    ) -> None:
        self._truth, self._objective, self._groups = truth, objective, groups
        members = defaultdict(list)
        for at, group in enumerate(groups or range(len(truth))):
            members[group].append(at)
        # A group with one label, such as the copies of a text, is answered as one row.
        self._leaders = np.arange(len(truth))
        for rows in members.values():
            if len({key_of(truth[at]) for at in rows}) == 1:
                self._leaders[rows] = rows[0]
        rounds = ceil(_POWER_ROWS / len(truth))
        guesses = np.random.default_rng(SEED).permutation(len(truth) * rounds) % len(truth)
        known = [(label, label, 1.0) for label in truth]
        guessed = [(truth[at % len(truth)], truth[x], 1 / rounds) for at, x in enumerate(guesses)]
        self._tally = Tally(objective.axis, [known, guessed])

    def true_change(self, gain: float) -> float:
        known = self._known_to_both(gain) + _FORGOTTEN_SHARE + np.array([0, gain])
        sums = self._tally.sums(np.stack([known, 1 - known], axis=1))
        before, after = self._objective(self._tally.counts(sums))
        return float(after - before)

    def trial(self, gain: float, random: np.random.Generator) -> PairedChange:
        rows = np.arange(len(self._truth))
        luck = random.random(len(rows))[self._leaders]
        guesses = random.integers(len(rows), size=len(rows))[self._leaders]
        known_to_a = self._known_to_both(gain) + _FORGOTTEN_SHARE
        knows = (
            luck < known_to_a,
            (luck >= _FORGOTTEN_SHARE) & (luck < known_to_a + _FORGOTTEN_SHARE + gain),
        )
        a, b = ([self._truth[at] for at in np.where(own, rows, guesses)] for own in knows)
        return compare(self._truth, a, b, self._objective, self._groups, _POWER_DRAWS)

    @staticmethod
    def _known_to_both(gain: float) -> float:
        return 0.7 * (1 - 2 * _FORGOTTEN_SHARE - gain)


def rows_to_detect(change: float, detectable: float, rows: int) -> int:
    """Scale a number of rows, which can detect one change, to about that which detects another."""
    ratio = detectable / abs(change)
    needed = max(1, rows * max(ratio, ratio**2))
    step: int = 10 ** max(0, floor(log10(needed)) - 1)
    return ceil(needed / step) * step


def chance_change(rows: int) -> float:
    """Return the gain that an edit which is no better reaches by luck, one time in twenty."""
    return min(1.0, Z_95 * sqrt(_CHANGED_SHARE / max(1, rows)))


class AskedAgain(NamedTuple):
    """Rows that were drawn at random from one part of a log, and asked again."""

    weight: float
    """That part's share of the log."""
    rows: int
    differed: int
    """The number whose answer was not the logged one."""


def chance_of_sampling(parts: Sequence[AskedAgain], wavered: int) -> float:
    """Return a one-sided p-value, where `wavered` rows got two different answers just now.

    Each rate is taken at its exact (Clopper-Pearson) bound, against the finding. The parts are
    weighted because rows where two prompts differ are drawn more often, and hold more flukes.
    """
    random, rows = np.random.default_rng(SEED), sum(part.rows for part in parts)
    if wavered == rows:
        return 1.0
    with_log = np.zeros(DRAWS)
    for part in parts:
        if part.differed:
            with_log += part.weight * random.beta(
                part.differed, part.rows - part.differed + 1, DRAWS
            )
    with_itself = random.beta(wavered + 1, rows - wavered, DRAWS)
    total = sum(part.weight for part in parts)
    return float(np.mean(with_itself >= with_log / total))
