"""False verdicts and coverage of `versus` and `settle`, on made-up classifiers.

python -m benchmarks.verdicts [TRIALS]
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks import traffic
from benchmarks.calibration import tolerated_rate
from benchmarks.settle_trials import Population, settle
from loop.axes.axis import AXIS_KINDS, AxisKind
from loop.metrics.comparison import compare
from loop.metrics.counts import Integers, Value
from loop.metrics.intervals import PairedChange
from loop.metrics.objectives import Objective

LEAST_COVERAGE = 0.93
TRIALS = 1000
_POPULATION, _POOL, _TEST_ROWS = 3000, 2000, 200


class Scenario(NamedTuple):
    objective: str
    labels: int
    judge: str | None
    sheets: list[int]
    """Empty for `versus`."""
    kind: AxisKind = "single"


SCENARIOS = [
    Scenario("accuracy", 4, None, []),
    Scenario("macro_f1", 4, None, []),
    Scenario("accuracy", 4, None, [30]),
    Scenario("accuracy", 4, None, [150]),
    Scenario("accuracy", 4, None, [50, 50, 100, 200]),
    Scenario("accuracy", 4, "favours b", [100]),
    Scenario("accuracy", 4, "nearly perfect", [100]),
    Scenario("macro_f1", 4, None, [100]),
    Scenario("macro_f1", 4, "favours b", [100, 100]),
    Scenario("macro_f1", 30, None, [150]),
    Scenario("precision", 4, None, [100]),
    Scenario("recall", 4, "favours b", [100]),
    Scenario("weighted_kappa", 5, None, [100], "ordinal"),
    Scenario("micro_f1", 4, None, [100], "multi"),
]
# Rows that are not independent, by command.
TRAFFIC: list[tuple[str, str, traffic.Maker]] = [
    ("versus", "near-duplicates", traffic.near_duplicates),
    ("versus", "50 very unequal groups", traffic.customers(50, 1.5)),
    ("versus", "8 equal groups", traffic.customers(8, 0)),
    ("versus", "20 equal groups", traffic.customers(20, 0)),
    ("settle", "near-duplicates", traffic.near_duplicates),
    ("settle", "repeated texts", traffic.repeated),
    ("settle", "50 unequal groups", traffic.customers(50, 1)),
    ("settle", "50 very unequal groups", traffic.customers(50, 1.5)),
    ("settle", "8 equal groups", traffic.customers(8, 0)),
    ("settle", "12 equal groups", traffic.customers(12, 0)),
    ("settle", "20 equal groups", traffic.customers(20, 0)),
]


def made_up(case: Scenario, gain: float, random: np.random.Generator) -> Population:
    """With no gain, each row has a twin with its answers swapped, so the change is exactly 0."""
    shares = 1 / np.arange(1, case.labels + 1)
    truth = random.choice(case.labels, _POPULATION, p=shares / shares.sum())

    def answers(right: float) -> Integers:
        wrong = (truth + random.integers(1, case.labels, _POPULATION)) % case.labels
        return np.where(random.random(_POPULATION) < right, truth, wrong)

    a = answers(0.7)
    b = np.where(random.random(_POPULATION) < 0.3, answers(0.7 + gain), a)
    if not gain:
        truth, a, b = np.r_[truth, truth], np.r_[a, b], np.r_[b, a]
    lean = {"favours b": 0.4, "nearly perfect": 0.05}.get(case.judge or "", 0)
    judge = np.where(random.random(len(b)) < lean, b, truth)

    def values(numbers: Integers) -> list[Value]:
        if case.kind == "multi":
            return [[str(x) for x in sorted({n // 2, n})] for n in numbers]
        return [str(n) for n in numbers]

    judged = [*values(judge)] if case.judge else [None] * len(b)
    return Population(values(truth), [*values(a)], [*values(b)], [*judged])


def _trials(
    case: Scenario, objective: Objective, rows: Population, trials: int, random: np.random.Generator
) -> Iterator[list[PairedChange]]:
    # Every label alike, which is wrong: the estimate must not depend on it.
    usual = [(value, 1) for value in {str(value): value for value in rows.truth}.values()]
    for _ in range(trials):
        if case.sheets:
            yield settle(rows, objective, usual, _POOL, case.sheets, random)
        else:
            drawn = rows.sample(random.integers(len(rows.truth), size=_TEST_ROWS))
            yield [compare(drawn.truth, drawn.a, drawn.b, objective)]


def misses(case: Scenario, gain: float, trials: int) -> float:
    """The share of trials in which any look's interval leaves out the true change."""
    random = np.random.default_rng(SCENARIOS.index(case))
    axis = AXIS_KINDS[case.kind]("label", [str(n) for n in range(case.labels)])
    label = "2" if case.objective in ("precision", "recall") else None
    objective, rows = Objective(axis, case.objective, label), made_up(case, gain, random)
    true = rows.change(objective)
    every = _trials(case, objective, rows, trials, random)
    return sum(any(not x.low <= true <= x.high for x in looks) for looks in every) / trials


def traffic_misses(command: str, make: traffic.Maker, gain: float, trials: int) -> float:
    random, missed = np.random.default_rng(0), 0
    for _ in range(trials):
        if command == "versus":
            change = traffic.versus(make(_TEST_ROWS, gain, random), random)
        else:
            change = traffic.settle(make(_POOL, gain, random), _TEST_ROWS, random)
        missed += not change.low <= gain <= change.high
    return missed / trials


def _rates(trials: int) -> Iterator[tuple[str, float, float]]:
    """Each case's name, its false verdicts and its coverage."""
    for case in SCENARIOS:
        how = f"settle {'+'.join(map(str, case.sheets))}" if case.sheets else f"versus {_TEST_ROWS}"
        judge = f", judge {case.judge}" if case.judge else ""
        name = f"{how}, {case.objective}, {case.labels} labels{judge}"
        yield name, misses(case, 0, trials), 1 - misses(case, 0.15, trials)
    for command, kind, make in TRAFFIC:
        false, missed = (traffic_misses(command, make, gain, trials) for gain in (0, 0.1))
        yield f"{command} {_TEST_ROWS}, accuracy, {kind}", false, 1 - missed


def main() -> int:
    trials, missed = int(sys.argv[1]) if sys.argv[1:] else TRIALS, False
    most_false = tolerated_rate(trials)
    print(
        f"{trials:,} trials a figure. Targets: 5% false ({most_false:.1%} with chance), "
        f"{LEAST_COVERAGE:.0%} covered"
    )
    for name, false, coverage in _rates(trials):
        missed |= false > most_false or coverage < LEAST_COVERAGE
        print(f"{name:<62} false {false:5.1%}  coverage {coverage:5.1%}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
