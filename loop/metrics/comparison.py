"""Two sets of answers to the same rows: the change in an objective, its interval, the verdict."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from loop.metrics.counts import Answers, Counts, Floats, Integers, Tally, Value
from loop.metrics.intervals import CELLS_AT_ONCE, DRAWS, PairedChange, paired_change, spanning
from loop.metrics.objective import Objective, round_score

Verdict = Literal["improved", "worse", "not_worse", "no_detectable_change", "not_measurable"]

# Fixed, so that a run's own seed cannot be chosen to flatter it.
SEED = 0
# The rule of three: a kind of row this common, in rows per sample, is missed in 5% of samples.
UNSEEN_ROWS = 3

# A row's truth and its two answers.
_Triple = tuple[Value, Value | None, Value | None]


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
