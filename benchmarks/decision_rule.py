"""Calibration on simulated models: false gains, the promises of accuracy and floors, and the time
of a fit.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np

from loop.axes.axis import AXIS_KINDS
from loop.metrics.calibration import abstention_threshold
from loop.metrics.comparison import compare, verdict_of
from loop.metrics.counts import Counts, Value
from loop.metrics.objectives import Floor, Objective
from loop.runlog.probabilities import (
    as_flags,
    as_logged,
    calibrated,
    confidence,
    fit_calibration,
    validation_of,
    with_floors_promised,
)
from loop.runlog.records import Probabilities, Row

MOST_FALSE_GAINS, LEAST_KEPT, MOST_SECONDS = 0.05, 0.90, 5


@dataclass(frozen=True)
class SimulatedRows:
    truth: list[Value]
    logged: Probabilities
    answers: list[Value | None]


class UnbiasedModel:
    """It sees each label's logit through the same noise, and is too sure of itself."""

    def __init__(self, labels: int, skill: float, seed: int) -> None:
        self.axis = AXIS_KINDS["single"]("label", [f"label {at}" for at in range(labels)])
        self.objective = Objective(self.axis)
        self._skill, self._chance = skill, np.random.default_rng(seed)

    def sample(self, rows: int) -> SimulatedRows:
        labels = self.axis.labels
        truth = self._chance.integers(len(labels), size=rows)
        logits = self._skill * np.eye(len(labels))[truth] + self._chance.normal(
            size=(rows, len(labels))
        )
        odds = np.exp(2 * self._skill * logits)
        chances = (odds / odds.sum(axis=1, keepdims=True)).tolist()
        return SimulatedRows(
            [labels[at] for at in truth],
            [as_logged(dict(zip(labels, row, strict=True)), several=False) for row in chances],
            [labels[at] for at in logits.argmax(axis=1)],
        )

    def decide(
        self, a: SimulatedRows, b: SimulatedRows, c: SimulatedRows
    ) -> tuple[bool, SimulatedRows, SimulatedRows]:
        """As `loop calibrate` does: whether the fit is kept, and B and C under the winner."""
        rows = [Row(id="", text="", labels={"label": label}) for label in a.truth]
        rule = fit_calibration(self.objective, self.axis, rows, a.logged)
        fitted = []
        for part in (b, c):
            answers, chances = calibrated(rule, self.axis, part.logged, part.answers)
            fitted.append(SimulatedRows(part.truth, chances, answers))
        before, after = (Counts.of(self.axis, b.truth, x.answers) for x in (b, fitted[0]))
        is_kept = self.objective.rank_key(after) > self.objective.rank_key(before)
        return (True, fitted[0], fitted[1]) if is_kept else (False, b, c)


def false_gains(runs: int, labels: int, sizes: tuple[int, int, int]) -> float:
    gains = 0
    for seed in range(runs):
        model = UnbiasedModel(labels, 1.6, seed)
        a, b, c = map(model.sample, sizes)
        is_kept, _, after = model.decide(a, b, c)
        if is_kept:
            change = compare(c.truth, c.answers, after.answers, model.objective)
            gains += verdict_of(change) == "improved"
    return gains / runs


def promises(runs: int, skill: float, least: float, sizes: tuple[int, int, int]) -> list[bool]:
    """For each run that made the promise, whether C kept it."""
    kept = []
    for seed in range(runs):
        model = UnbiasedModel(5, skill, seed)
        _, b, c = model.decide(*map(model.sample, sizes))
        on_b, on_c = (
            [
                (confidence(own, answer) or 0, answer == truth)
                for truth, own, answer in zip(part.truth, part.logged, part.answers, strict=True)
            ]
            for part in (b, c)
        )
        sure, is_right = zip(*on_b, strict=True)
        if (threshold := abstention_threshold(sure, is_right, least, sizes[2])) is not None:
            answered = [right for own, right in on_c if own >= threshold]
            kept.append(sum(answered) >= least * len(answered))
    return kept


def floor_promises(
    runs: int, labels: int, floor: Floor, sizes: tuple[int, int, int]
) -> list[tuple[bool, bool]]:
    """For each run that promised the floor, whether C kept it, and whether far more rows did."""
    kept = []
    for seed in range(runs):
        model = UnbiasedModel(labels, 2, seed)
        axis, objective = model.axis, Objective(model.axis, floors=(floor,))
        a, b, *new = map(model.sample, (*sizes, 2000))
        rows_a, rows_b = (
            [Row(id="", text="", labels={"label": x}) for x in y.truth] for y in (a, b)
        )
        fitted = fit_calibration(objective, axis, rows_a, a.logged)
        assert fitted
        on_b = validation_of(axis, rows_b, sizes[2])
        rule = with_floors_promised(fitted, objective, axis, on_b, b.logged)
        answers = [calibrated(rule, axis, part.logged, part.answers)[0] for part in (b, *new)]
        if on_b.promises(floor, as_flags(axis, answers[0])):
            counts = (Counts.of(axis, x.truth, y) for x, y in zip(new, answers[1:], strict=True))
            on_c, on_more = (objective.reached(each)[floor] >= floor.least for each in counts)
            kept.append((on_c, on_more))
    return kept


def seconds_to_fit() -> float:
    model = UnbiasedModel(77, 3, 0)
    a = model.sample(10_000)
    rows = [Row(id="", text="", labels={"label": label}) for label in a.truth]
    started = time.process_time()
    fit_calibration(model.objective, model.axis, rows, a.logged)
    return time.process_time() - started


def main(runs: int) -> bool:
    met = []
    for labels, sizes in ((2, (210, 90, 180)), (5, (210, 90, 180)), (5, (60, 30, 54))):
        rate = false_gains(runs, labels, sizes)
        print(f"False gains, {labels} labels, rows {sizes}: {rate:.1%} of {runs:,} runs")
        met.append(rate <= MOST_FALSE_GAINS)
    for skill, least, sizes in (
        (2.2, 0.9, (210, 90, 180)),
        (1.6, 0.8, (210, 90, 180)),
        (2.2, 0.9, (400, 400, 400)),
        (2.2, 0.95, (400, 750, 200)),
    ):
        kept = promises(runs, skill, least, sizes)
        share = sum(kept) / max(1, len(kept))
        print(
            f"Accuracy {least}, rows {sizes}: promised in {len(kept):,} runs, kept in {share:.1%}"
        )
        met.append(share >= LEAST_KEPT)
    for labels, floor, sizes in (
        (2, Floor("label 0", "recall", 0.93), (210, 120, 180)),
        (2, Floor("label 0", "recall", 0.9), (400, 400, 400)),
        (5, Floor("label 0", "recall", 0.8), (400, 200, 200)),
        (2, Floor("label 0", "precision", 0.9), (400, 400, 400)),
    ):
        held = floor_promises(runs, labels, floor, sizes)
        on_c, on_more = np.mean(held, axis=0)
        print(
            f"{floor.rate.capitalize()} {floor.least}, {labels} labels, rows {sizes}: promised in "
            f"{len(held):,} runs, kept on C in {on_c:.1%} and on 2,000 new rows in {on_more:.1%}"
        )
        met.append(min(on_c, on_more) >= LEAST_KEPT)
    seconds = seconds_to_fit()
    print(f"A fit on 10,000 rows by 77 labels: {seconds:.1f} s of processor time")
    return all(met) and seconds <= MOST_SECONDS


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 200))
