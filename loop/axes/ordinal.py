"""One label a row, from a scale. A near miss is still wrong, but an objective may weigh it less."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import gcd
from statistics import fmean

from loop.axes.single import SingleAxis
from loop.metrics.counts import Answers, RowCount, Value

# Counts are whole numbers, so a scale is cut into at most this many equal steps.
_MOST_STEPS = 10**5
_FINEST_STEP = 1e-6


class OrdinalAxis(SingleAxis):
    kind = "ordinal"
    how_to_answer = "exactly one label from the ordered scale"

    def count(self, truth: Value, answer: Value | None) -> RowCount:
        true, given = self._places_of(truth, answer)
        return replace(super().count(truth, answer), ranks=(self._steps[true], self._steps[given]))

    def mean_error(self, truth: Sequence[Value], answers: Answers) -> float:
        """The mean absolute error, in the labels' numbers, or in places if they have none."""
        pairs = (self._places_of(*pair) for pair in zip(truth, answers, strict=True))
        return fmean([abs(self.values[true] - self.values[given]) for true, given in pairs] or [0])

    def _places_of(self, truth: Value, answer: Value | None) -> tuple[int, int]:
        """No answer is as far off as an answer could be, so that a prompt gains nothing by it."""
        true = self._places.get(str(truth), 0)
        ends = (0, len(self.labels) - 1)
        farthest = max(ends, key=lambda end: abs(self.values[end] - self.values[true]))
        return true, self._places.get(answer, farthest) if isinstance(answer, str) else farthest

    @cached_property
    def _steps(self) -> list[int]:
        """Each label's distance from the lowest. Weighted kappa is the same in any unit."""
        lowest = min(self.values)
        fine = [round((value - lowest) / _FINEST_STEP) for value in self.values]
        step = max(gcd(*fine), max(fine) / _MOST_STEPS) or 1
        return [round(distance / step) for distance in fine]
