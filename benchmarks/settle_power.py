"""The labels that `settle` saves on Banking77, whose own labels stand in for the person.

python -m benchmarks.settle_power [LOG of a Banking77 run]
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import combinations
from math import inf
from pathlib import Path

import numpy as np

from benchmarks.populations import Texts, settle
from benchmarks.process import measure, public_data
from benchmarks.verdicts import DRAWS
from loop.metrics.counts import Value
from loop.metrics.objectives import Objective
from loop.reports.answers import AnswerSheet, answer_sheets
from loop.runlog.reader import read_log

TARGETS = {"accuracy": 5, "macro_f1": 2}
POWER, TRIALS, PILE = 0.8, 200, 20_000
# Gains in accuracy that a small test set leaves open. Under 0.01, a whole pile may not settle one.
GAINS = (0.01, 0.02, 0.04)
_FEWEST_LABELS, _STEP = 20, 1.3


def labels_needed(power_at: Callable[[int], float]) -> float:
    """For a verdict four times in five, interpolated between the two sizes around that."""
    size, below = float(_FEWEST_LABELS), 0.0
    while (power := power_at(round(size))) < POWER:
        size, below = size * _STEP, power
        if size > PILE:
            return inf
    return float(size / _STEP ** ((power - POWER) / (power - below)))


def drawn(rows: Texts, size: int, random: np.random.Generator) -> Texts:
    at = random.integers(len(rows.truth), size=size)
    return Texts(rows.truth[at], rows.a[at], rows.b[at], np.ones(size, np.int64), np.arange(size))


def change(rows: Texts, objective: Objective) -> float:
    truth, a, b = ([objective.axis.labels[at] for at in x] for x in (rows.truth, rows.a, rows.b))
    return objective.score(truth, b) - objective.score(truth, a)


def power_at_random(rows: Texts, objective: Objective, labels: int) -> float:
    """With the true standard error, which no real test knows. So this flatters random rows."""
    random = np.random.default_rng(labels)
    changes = np.array([change(drawn(rows, labels, random), objective) for _ in range(TRIALS)])
    return float(np.mean(changes > 1.96 * changes.std()))


def power_settled(
    rows: Texts, objective: Objective, usual: list[tuple[Value, int]], labels: int
) -> float:
    random, values = np.random.default_rng(labels), list[Value](objective.axis.labels)
    piles = (drawn(rows, PILE, random) for _ in range(TRIALS))
    looks = (
        settle(pile, values, objective, usual, [labels], random, draws=DRAWS) for pile in piles
    )
    return sum(look.low > 0 for (look,) in looks) / TRIALS


def pair_nearest(on_c: AnswerSheet, gain: float) -> tuple[int, int]:
    """The two iterations whose accuracies differ most nearly by `gain`."""
    accuracy = Objective(on_c.axis, "accuracy")
    scores = {at: accuracy.score(on_c.truth, answers) for at, answers in on_c.answers.items()}
    pairs = combinations(scores, 2)
    return min(pairs, key=lambda pair: abs(scores[pair[1]] - scores[pair[0]] - gain))


def savings(on_c: AnswerSheet, usual: list[tuple[Value, int]], a: int, b: int) -> dict[str, float]:
    columns = on_c.truth, on_c.answers[a], on_c.answers[b]
    truth, old, new = (np.array([on_c.axis.labels.index(str(x)) for x in own]) for own in columns)
    rows = Texts(truth, old, new, np.ones(len(truth), np.int64), np.arange(len(truth)))
    differing = np.mean(old != new)
    print(f"Iteration {a} against {b}, which differ on {differing:.0%} of rows")
    saved = {}
    for name in TARGETS:
        objective = Objective(on_c.axis, name)
        at_random = labels_needed(partial(power_at_random, rows, objective))
        settled = labels_needed(partial(power_settled, rows, objective, usual))
        saved[name] = at_random / settled
        print(
            f"  {name} {change(rows, objective):+.3f}: {at_random:,.0f} labels at random, "
            f"{settled:,.0f} with settle, {saved[name]:.1f} times fewer (target {TARGETS[name]})",
            flush=True,
        )
    return saved


def main(log: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        if log is None:
            log = Path(folder, "run.jsonl")
            measure(
                "run", "banking77", "--out", log, folder=folder, LOOP_DATA_DIR=str(public_data())
            )
        sheets = answer_sheets(read_log(log))
    usual: list[tuple[Value, int]] = [*Counter(map(str, sheets["A"].truth)).most_common()]
    saved = [savings(sheets["C"], usual, *pair_nearest(sheets["C"], gain)) for gain in GAINS]
    return all(each[name] >= target for each in saved for name, target in TARGETS.items())


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]) if sys.argv[1:] else None))
