"""Made-up traffic whose rows are not independent: customers, repeated texts and near-duplicates.

Each kind has a true change of exactly `gain` in accuracy, over all the traffic that could come.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from loop.axes.axis import AXIS_KINDS
from loop.metrics.comparison import compare
from loop.metrics.counts import Floats, Integers, Value
from loop.metrics.influence import Answered
from loop.metrics.intervals import PairedChange
from loop.metrics.objectives import Objective
from loop.metrics.stratified import STRATA, AnsweredPool, Drawn, alpha_of_look, draw_order

LABELS = ["0", "1", "2"]
ACCURACY = Objective(AXIS_KINDS["single"]("label", LABELS), "accuracy")
# The share of rows that one variant gets right and the other wrong.
_DIFFERING = 0.3


@dataclass(frozen=True)
class Traffic:
    """One entry for each distinct text."""

    outcome: Integers
    """1 where only b is right, -1 where only a is, and 0 where they agree."""
    repeats: Integers
    copies: Integers
    units: Integers
    """The customer, or the family of near-duplicates."""
    has_groups: bool


Maker = Callable[[int, float, np.random.Generator], Traffic]


def _outcomes(lean: Floats, random: np.random.Generator) -> Integers:
    """`lean` is each row's expected change."""
    signs = np.where(random.random(len(lean)) < (1 + lean / _DIFFERING) / 2, 1, -1)
    return signs * (random.random(len(lean)) < _DIFFERING)


def customers(number: int, unequal: float) -> Maker:
    """The nth has a share of n to the power of minus `unequal`. An edit suits some, not others."""

    def make(rows: int, gain: float, random: np.random.Generator) -> Traffic:
        shares = np.arange(1.0, number + 1) ** -unequal
        units = random.choice(number, rows, p=shares / shares.sum())
        lean = gain + random.uniform(-1, 1, number) * (_DIFFERING - gain)
        ones = np.ones(rows, np.int64)
        return Traffic(_outcomes(lean[units], random), ones, ones, units, has_groups=True)

    return make


def near_duplicates(rows: int, gain: float, random: np.random.Generator) -> Traffic:
    """Each ticket comes with up to seven replies and forwards, which are answered as it is."""
    sizes = random.integers(1, 9, int(rows / 4.5))
    units = np.repeat(np.arange(len(sizes)), sizes)
    outcome = _outcomes(np.full(len(sizes), gain), random)[units]
    return Traffic(outcome, np.ones(len(units), np.int64), sizes[units], units, has_groups=False)


def repeated(rows: int, gain: float, random: np.random.Generator) -> Traffic:
    """b breaks one text that is a fifth of the traffic, and makes up for it on the others."""
    common = random.binomial(rows, 0.2)
    sizes = random.geometric(0.5, (rows - common) // 2)
    others = (gain + 0.2) / 0.8
    outcome = np.r_[-1, (random.random(len(sizes)) < others).astype(np.int64)]
    repeats = np.r_[common, sizes]
    return Traffic(outcome, repeats, repeats, np.arange(len(repeats)), has_groups=False)


def _answers(outcome: Integers, random: np.random.Generator) -> list[list[Value]]:
    truth = random.integers(3, size=len(outcome))
    both_wrong = (outcome == 0) & (random.random(len(outcome)) < 0.2)
    a, b = ((truth + (both_wrong | (outcome == loser))) % 3 for loser in (1, -1))
    return [[LABELS[x] for x in column] for column in (truth, a, b)]


def versus(traffic: Traffic, random: np.random.Generator) -> PairedChange:
    """Near-duplicates are a group, as they are in any split."""
    truth, a, b = _answers(traffic.outcome, random)
    return compare(truth, a, b, ACCURACY, traffic.units.tolist())


def settle(traffic: Traffic, sheet: int, random: np.random.Generator) -> PairedChange:
    truth, a, b = _answers(traffic.outcome, random)
    kinds = [(x, y) for x in LABELS for y in LABELS]
    places = np.array([kinds.index((str(x), str(y))) for x, y in zip(a, b, strict=True)])
    sizes = np.bincount(places, traffic.repeats, len(kinds))
    patterns = [Answered(*kind, None, int(n)) for kind, n in zip(kinds, sizes, strict=True)]
    pool = AnsweredPool(ACCURACY, patterns, [(label, 1) for label in LABELS])
    order = draw_order(random.random(len(places)), traffic.repeats)
    strata = pool.strata[places[order]]
    wanted = pool.allocation(sheet, texts=np.bincount(strata, minlength=len(STRATA)).tolist())
    drawn = [
        Drawn(
            places[at],
            truth[at],
            traffic.units[at] if traffic.has_groups else None,
            traffic.repeats[at],
            traffic.copies[at],
        )
        for stratum, texts in enumerate(wanted)
        for at in order[strata == stratum][:texts]
    ]
    return pool.estimate(drawn, alpha_of_look(1)).change
