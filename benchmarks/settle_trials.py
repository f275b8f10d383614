"""Simulated settlements: a pool, a sheet, and known labels standing in for the person."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loop.metrics.counts import Integers, Value
from loop.metrics.influence import Answered, key_of
from loop.metrics.intervals import PairedChange
from loop.metrics.objectives import Objective
from loop.metrics.stratified import AnsweredPool, Drawn, alpha_of_look


@dataclass(frozen=True)
class Population:
    """Pools and samples are drawn from these rows, with replacement."""

    truth: list[Value]
    a: list[Value | None]
    b: list[Value | None]
    judge: list[Value | None]

    @cached_property
    def _kinds(self) -> Integers:
        keys: dict[object, int] = {}
        given = zip(self.a, self.b, self.judge, strict=True)
        return np.array([keys.setdefault(tuple(map(key_of, row)), len(keys)) for row in given])

    def change(self, objective: Objective) -> float:
        return objective.score(self.truth, self.b) - objective.score(self.truth, self.a)

    def sample(self, rows: Integers) -> "Population":
        a, b, judge = ([own[at] for at in rows] for own in (self.a, self.b, self.judge))
        return Population([self.truth[at] for at in rows], a, b, judge)

    def pool(
        self, objective: Objective, rows: Integers, usual: list[tuple[Value, int]]
    ) -> tuple[AnsweredPool, Integers]:
        """With each row's pattern."""
        _, firsts, places, sizes = np.unique(self._kinds[rows], True, True, True)
        examples = zip(rows[firsts], sizes, strict=True)
        patterns = [Answered(self.a[at], self.b[at], self.judge[at], n) for at, n in examples]
        return AnsweredPool(objective, patterns, usual), places


def settle(
    population: Population,
    objective: Objective,
    usual: list[tuple[Value, int]],
    pool_rows: int,
    sheets: list[int],
    random: np.random.Generator,
) -> list[PairedChange]:
    """The interval after each sheet, of a new pool."""
    rows = random.integers(len(population.truth), size=pool_rows)
    pool, patterns = population.pool(objective, rows, usual)
    strata, taken, looks = pool.strata[patterns], np.zeros(3, np.int64), []
    for number, size in enumerate(sheets, 1):
        taken += pool.allocation(size, taken.tolist())
        drawn = [at for s, n in enumerate(taken) for at in np.flatnonzero(strata == s)[:n]]
        labelled = [Drawn(patterns[at], population.truth[rows[at]]) for at in drawn]
        looks.append(pool.estimate(labelled, alpha_of_look(number)).change)
    return looks
