"""False verdicts, coverage and power of every verdict, on one grid of populations.

python -m benchmarks.verdicts [TRIALS [METHOD...]]

Each cell calls the function that decides a verdict. `paired` decides those of `run`, `versus`,
`recheck`, `calibrate` and `import`, and those of `gate` on a metric of labels. `unpaired` is for
`recheck --test`, and `mean` for the gate's other metrics.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from benchmarks.populations import TRAFFIC, Edit, Population, Traffic, settle
from loop.evals.gate import mean_interval
from loop.metrics.comparison import AnsweredRows, compare, compare_unpaired
from loop.metrics.intervals import PairedChange

TRIALS = 200
# A tenth of the usual draws. Such a test is as valid, and its interval a little more variable.
DRAWS = 399
_PILE_ROWS, _LOGGED_ROWS = 2000, 150

Method = Callable[[Population, int, np.random.Generator], list[PairedChange]]


def paired(population: Population, rows: int, random: np.random.Generator) -> list[PairedChange]:
    truth, a, b, groups = population.rows_of(population.sample(rows, random))
    return [compare(truth, a, b, population.objective, groups, DRAWS)]


def unpaired(population: Population, rows: int, random: np.random.Generator) -> list[PairedChange]:
    truth, a, _, groups = population.rows_of(population.sample(rows, random))
    before = AnsweredRows(truth, a, groups)
    truth, _, b, groups = population.rows_of(population.sample(rows, random))
    return [compare_unpaired(before, AnsweredRows(truth, b, groups), population.objective, DRAWS)]


def mean(population: Population, rows: int, random: np.random.Generator) -> list[PairedChange]:
    truth, a, b, groups = population.rows_of(population.sample(rows, random))
    gains = [(new == label) - (old == label) for label, old, new in zip(truth, a, b, strict=True)]
    low, high = mean_interval(gains, groups, is_share=True) or (-1, 1)
    return [PairedChange(sum(gains) / len(gains), low, high, 0)]


def settled(*shares: float, has_judge: bool = False) -> Method:
    """Return a settlement whose sheets have these shares of the labels."""

    def method(
        population: Population, rows: int, random: np.random.Generator
    ) -> list[PairedChange]:
        logged = Counter(population.sample(_LOGGED_ROWS, random).truth.tolist())
        usual = [(population.values[label], n) for label, n in logged.most_common()]
        pile = population.sample(max(_PILE_ROWS, 2 * rows), random)
        # The judge takes b's word for a third of the rows.
        judge = np.where(random.random(len(pile.b)) < 1 / 3, pile.b, pile.truth)
        return settle(
            pile,
            population.values,
            population.objective,
            usual,
            [round(share * rows) for share in shares],
            random,
            has_groups=bool(population.traffic.groups),
            judge=judge if has_judge else None,
            draws=DRAWS,
        )

    return method


METHODS: dict[str, Method] = {
    "paired": paired,
    "unpaired": unpaired,
    "mean": mean,
    "settle": settled(1),
    "settle, judged and twice": settled(0.5, 0.5, has_judge=True),
}
# One of each kind. Micro-F1 is scored on rows with several labels, and weighted kappa on a scale.
_MEASURES = (
    "accuracy",
    "balanced_accuracy",
    "mcc",
    "weighted_kappa",
    "micro_f1",
    "precision",
    "recall",
    "f_beta",
)


class Cell(NamedTuple):
    method: str
    traffic: Traffic
    measure: str
    rows: int

    def __str__(self) -> str:
        return f"{self.method}, {self.traffic.name}, {self.measure}, {self.rows:,} rows"

    def rates(self, edit: Edit, trials: int, gain: float = 0.15) -> tuple[float, float]:
        """Return how often any interval leaves out the true change, and any is above zero."""
        population = Population(self.traffic, self.measure, edit, gain)
        random = np.random.default_rng(list(f"{self} {edit}".encode()))
        missed = found = 0
        for _ in range(trials):
            looks = METHODS[self.method](population, self.rows, random)
            missed += any(not look.low <= population.change <= look.high for look in looks)
            found += any(look.low > 0 for look in looks)
        return missed / trials, found / trials


def grid() -> Iterator[Cell]:
    """Yield macro-F1 at every size, and each other kind of objective at 200 rows."""
    for traffic in TRAFFIC:
        for method, rows in product(("paired", "settle"), (30, 200, 2000)):
            yield Cell(method, traffic, "macro_f1", rows)
        for method, measure in product(("paired", "settle"), _MEASURES):
            yield Cell(method, traffic, measure, 200)
        for rows in (30, 200):
            yield Cell("unpaired", traffic, "macro_f1", rows)
            yield Cell("mean", traffic, "accuracy", rows)
        yield Cell("settle, judged and twice", traffic, "macro_f1", 200)


def tolerated_rate(trials: int, figures: int = 1) -> float:
    """Return 5%, plus what chance adds to the worst of so many figures one time in forty."""
    return 0.05 + NormalDist().inv_cdf(1 - 0.025 / figures) * sqrt(0.05 * 0.95 / trials)


def main(trials: int, methods: list[str]) -> bool:
    """Run the grid. A figure that seems too high is taken anew from five times the trials."""
    cells = [cell for cell in grid() if cell.method in (methods or METHODS)]
    print(f"{len(cells)} cells. The targets are at most 5% false and at least 95% covered.")
    is_met = True
    for cell in cells:
        figures = []
        for edit in ("traded", "gain"):
            own = trials
            missed, found = cell.rates(edit, own)
            if missed > tolerated_rate(own):
                missed, found = cell.rates(edit, own := 5 * trials)
            is_met &= missed <= tolerated_rate(own, len(cells))
            figures.append((missed, found, own))
        (false, _, first), (missed, found, second) = figures
        print(
            f"{cell!s:<68} false {false:5.1%} of {first:<5} covered {1 - missed:6.1%} of "
            f"{second:<5} found {found:4.0%}",
            flush=True,
        )
    return is_met


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else TRIALS, sys.argv[2:]))
