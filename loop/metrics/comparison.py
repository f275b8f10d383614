"""Two sets of answers to the same rows: the change in an objective, its interval, the verdict.

How small a change a set of rows could show, and how many rows a change needs.

Whether a model disagrees with its logged answers more than it disagrees with itself.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import ceil, floor, log10, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from loop.metrics.counts import Answers, Counts, Floats, Integers, Tally, Value
from loop.metrics.intervals import CELLS_AT_ONCE, DRAWS, Z_95, PairedChange, paired_change, spanning
from loop.metrics.objectives import Objective, round_score

Verdict = Literal["improved", "worse", "not_worse", "no_detectable_change", "not_measurable"]

# Fixed, so that a run's own seed cannot be chosen to flatter it.
SEED = 0
# The rule of three: a kind of row this common, in rows per sample, is missed in 5% of samples.
UNSEEN_ROWS = 3

# A row's truth and its two answers.
_Triple = tuple[Value, Value | None, Value | None]


# The share of rows that an edit is taken to turn from right to wrong or back.
CHANGED_SHARE = 0.15
# With fewer rows in a split, one of them moves the label's F1 there by 0.1 or more.
MEASURABLE_ROWS = 5
# With fewer rows changed, all in one direction, an exact test cannot reach 5%.
_FEWEST_CHANGED_ROWS = 6
_Z_80_POWER = Z_95 + NormalDist().inv_cdf(0.8)


class AnsweredRows(NamedTuple):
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
) -> PairedChange:
    """From a to b. The rows of a group are not independent, so they are resampled together."""
    kinds, sizes = _kinds_of_unit(list(zip(truth, answers_a, answers_b, strict=True)), groups)
    a = Tally(objective.axis, ([(label, old) for label, old, _ in unit] for unit in kinds))
    b = Tally(objective.axis, ([(label, new) for label, _, new in unit] for unit in kinds))

    both = a.sums(sizes[None]) + b.sums(sizes[None])

    def gain(kept: Integers, swapped: Integers) -> Floats:
        before = a.sums(kept) + b.sums(swapped)
        # Swaps only move units from one variant to the other.
        after = both - before if swapped.any() else b.sums(kept)
        return objective(b.counts(after)) - objective(a.counts(before))

    change = paired_change(sizes, gain, SEED, a.size, draws)
    return _with_unseen_rows(change, min(sizes.sum(), rows_that_count(truth, objective)), objective)


def compare_unpaired(
    before: AnsweredRows, after: AnsweredRows, objective: Objective
) -> PairedChange:
    """Between scores on two different sets of rows, each with luck of its own.

    It spans the bootstrap interval and the reach of chance when the rows are dealt out anew.
    """
    kinds, sizes = zip(*(_kinds_of_sample(each) for each in (before, after)), strict=True)
    units = ([(label, given) for label, given, _ in unit] for unit in (*kinds[0], *kinds[1]))
    tally, random = Tally(objective.axis, units), np.random.default_rng(SEED)
    pooled = np.concatenate(sizes)
    old = np.concatenate([sizes[0], np.zeros_like(sizes[1])])
    new = pooled - old

    def gain(first: Integers, second: Integers) -> Floats:
        scores = [objective(tally.counts(tally.sums(weights))) for weights in (first, second)]
        return scores[1] - scores[0]

    resampled, chance, step = [], [], max(1, CELLS_AT_ONCE // tally.size)
    for size in (min(step, DRAWS - start) for start in range(0, DRAWS, step)):
        drawn = [random.multinomial(own.sum(), own / own.sum(), size) for own in (old, new)]
        resampled.append(gain(*drawn))
        dealt = random.multivariate_hypergeometric(pooled, old.sum(), size)
        chance.append(gain(dealt, pooled - dealt))
    delta = float(gain(old[None], new[None])[0])
    change = spanning(delta, np.concatenate(resampled), np.concatenate(chance))
    counted = (rows_that_count(each.truth, objective) for each in (before, after))
    return _with_unseen_rows(change, min(old.sum(), new.sum(), *counted), objective)


def verdict_of(change: PairedChange, margin: float | None = None) -> Verdict:
    """The one rule. A fall that is certain, and certainly within the margin, is `not_worse`."""
    if change.low > 0:
        return "improved"
    if margin and change.low > -margin:
        return "not_worse"
    return "worse" if change.high < 0 else "no_detectable_change"


def rows_that_count(truth: Sequence[Value], objective: Objective) -> int:
    """An objective of one label rests on that label's rows."""
    if objective.label is None:
        return len(truth)
    support = Counts.of(objective.axis, truth, truth).support
    return int(support[0, objective.axis.labels.index(objective.label)])


def _with_unseen_rows(change: PairedChange, units: int, objective: Objective) -> PairedChange:
    unseen = UNSEEN_ROWS / max(1, units)
    widest = 1.0 - objective.measure.lowest
    return replace(
        change,
        low=max(-widest, min(change.low, round_score(change.delta - unseen))),
        high=min(widest, max(change.high, round_score(change.delta + unseen))),
    )


def _kinds_of_sample(sample: AnsweredRows) -> tuple[list[list[_Triple]], Integers]:
    rows = zip(sample.truth, sample.answers, strict=True)
    return _kinds_of_unit([(label, given, None) for label, given in rows], sample.groups)


def _kinds_of_unit(
    rows: list[_Triple], groups: Sequence[Hashable] | None
) -> tuple[list[list[_Triple]], Integers]:
    """Units that agree in labels and answers are drawn as one kind, which is much faster."""
    units: dict[Hashable, list[_Triple]] = defaultdict(list)
    for group, row in zip(groups or range(len(rows)), rows, strict=True):
        units[group].append(row)
    # This order fixes the draws, and so the interval that a stored log is given.
    codes = {name: at for at, name in enumerate(sorted({str(label) for label, _, _ in rows}))}
    keys = [
        tuple(sorted((tuple(codes.get(str(value), -1) for value in row), str(row)) for row in unit))
        for unit in units.values()
    ]
    examples, sizes = dict(zip(keys, units.values(), strict=True)), Counter(keys)
    order = sorted(sizes)
    return [examples[key] for key in order], np.array([sizes[key] for key in order])


def detectable_change(rows: int) -> float:
    """The true change that a paired test at 5% would find with 80% power."""
    rows = max(1, rows)
    spread = _Z_80_POWER * sqrt(CHANGED_SHARE / rows)
    return min(1.0, max(spread, _FEWEST_CHANGED_ROWS / rows))


def chance_change(rows: int) -> float:
    """What an edit that is no better reaches by luck, one time in twenty."""
    return min(1.0, Z_95 * sqrt(CHANGED_SHARE / max(1, rows)))


def rows_to_settle(change: PairedChange, n: int) -> int | None:
    """About how many rows would show a true change of this size with 80% power."""
    if change.delta == 0:
        return None
    size = abs(change.delta)
    rows = max(n * (_Z_80_POWER * change.standard_error / size) ** 2, UNSEEN_ROWS / size)
    step: int = 10 ** max(0, floor(log10(rows)) - 1)
    return ceil(rows / step) * step


class AskedAgain(NamedTuple):
    """Rows that were drawn at random from one part of a log."""

    weight: float
    """That part's share of the log."""
    rows: int
    differed: int
    """From the log."""


def chance_of_sampling(parts: Sequence[AskedAgain], wavered: int) -> float:
    """A one-sided p-value. `wavered` rows, of all these, got two different answers just now.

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
