"""How often the verdict cries wolf on equally good prompts, and how often it finds a real gain."""

import sys
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from loop.axes.axis import AXIS_KINDS
from loop.metrics.comparison import compare, verdict_of
from loop.metrics.counts import Value
from loop.metrics.objectives import DEFAULT_MEASURE, MEASURES, Objective

SIZES = (54, 150, 600)
NULL_RUNS, POWER_RUNS = 200, 100
_ACCURACY = 0.75
# On this share of rows, the second prompt's luck is its own. On the rest it is the first one's.
_INDEPENDENT = 0.4


@dataclass(frozen=True)
class World:
    name: str
    shares: tuple[float, ...]
    """An objective of one label is about the last, which is the rarest."""
    tilt: float = 0
    """One prompt is this much better on the first label, and the other on the second."""

    def verdict(self, measure: str, n: int, gain: float, random: np.random.Generator) -> str:
        labels = len(self.shares)
        truth = random.choice(labels, n, p=self.shares)
        first = random.random(n), random.integers(1, labels, n)
        own = random.random(n) < _INDEPENDENT
        luck = np.where(own, random.random(n), first[0])
        miss = np.where(own, random.integers(1, labels, n), first[1])

        def answers(luck: NDArray[np.float64], miss: NDArray[np.int64], side: int) -> list[Value]:
            is_right = luck < _ACCURACY + side * gain + self.tilt * (truth == side)
            return list(map(str, np.where(is_right, truth, (truth + miss) % labels)))

        axis = AXIS_KINDS["ordinal"]("label", list(map(str, range(labels))))
        objective = Objective(
            axis, measure, axis.labels[-1] if MEASURES[measure].takes_label else None
        )
        before, after = answers(*first, 0), answers(luck, miss, 1)
        return verdict_of(compare(list(map(str, truth)), before, after, objective))

    def rate(self, measure: str, n: int, gain: float, runs: int) -> float:
        """Of any verdict but no change when the gain is 0, and else of `improved`."""
        random = np.random.default_rng([n, round(gain * 100)])
        counted = {"improved"} if gain else {"improved", "worse"}
        return sum(self.verdict(measure, n, gain, random) in counted for _ in range(runs)) / runs


BALANCED = World("5 equal labels", (0.2,) * 5)
IMBALANCED = World("5 labels, 60/25/10/3/2", (0.6, 0.25, 0.1, 0.03, 0.02))
RARE = World("2 labels, 90/10", (0.9, 0.1))
# The two prompts are equally good only by an objective that treats its labels alike.
TILTED = World("5 equal labels, unlike strengths", (0.2,) * 5, tilt=0.2)
WORLDS = (BALANCED, IMBALANCED, RARE, TILTED)


def tolerated_rate(runs: int) -> float:
    """5%, plus two standard errors of sampling."""
    return 0.05 + 2 * sqrt(0.05 * 0.95 / runs)


def main(runs: int = NULL_RUNS) -> int:
    """Each rate pools the sizes, so that it rests on three times the runs."""
    pooled, worst = runs * len(SIZES), 0.0
    limit = tolerated_rate(pooled)
    print(f"False verdicts in {pooled} runs at n = {SIZES} (target 5%; {limit:.1%} with chance)")
    print(f"  {'':18} {' | '.join(world.name for world in WORLDS)}")
    for measure in MEASURES:
        worlds = WORLDS if measure == DEFAULT_MEASURE else WORLDS[:-1]
        rates = [
            sum(world.rate(measure, n, 0, runs) for n in SIZES) / len(SIZES) for world in worlds
        ]
        worst = max(worst, *rates)
        print(f"  {measure:18} {' | '.join(f'{rate:.1%}' for rate in rates)}", flush=True)
    print(f"Power of {DEFAULT_MEASURE} in {POWER_RUNS} runs, at each n (no target)")
    for world in (BALANCED, IMBALANCED):
        for gain in (0.05, 0.1, 0.2):
            powers = (f"{world.rate(DEFAULT_MEASURE, n, gain, POWER_RUNS):.0%}" for n in SIZES)
            print(f"  {world.name}, accuracy +{gain}: {', '.join(powers)}")
    return int(worst > limit)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
