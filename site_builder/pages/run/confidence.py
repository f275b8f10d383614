"""What a run's probabilities add to its page: calibration's share of the gain, and abstention."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from loop.analysis.calibration import GainShares, abstention, confidences, gain_shares
from loop.present.calibration import abstention_sentence
from loop.runlog.reader import RunLog
from site_builder.charts.chart import Scale, fitted_scale, scale_around_zero

_MOST_POINTS = 200


class Threshold(NamedTuple):
    """templates/scripts/coverage.js reads these by position."""

    confidence: float
    answered: int
    right: int

    @property
    def accuracy(self) -> float:
        return self.right / self.answered


@dataclass(frozen=True)
class Coverage:
    """The winner on C, answering only the rows that it is surest of."""

    thresholds: list[Threshold]
    """From the fewest rows answered to all of them."""
    rows: int
    scale: Scale
    chosen: int
    """The place of the threshold that B chose, or else of the lowest."""
    min_accuracy: float | None
    promise: str | None


@dataclass(frozen=True)
class Confidence:
    shares: GainShares | None
    coverage: Coverage | None

    @property
    def share_scale(self) -> Scale:
        edits, rule = (
            (self.shares.from_edits, self.shares.from_calibration) if self.shares else (0, 0)
        )
        return scale_around_zero([edits, edits + rule])


def confidence_of(log: RunLog) -> Confidence | None:
    """`None` unless the winner has probabilities on C."""
    winner = log.iterations[log.best]
    if not any(winner.probabilities.get("C", ())):
        return None
    return Confidence(gain_shares(log), _coverage(log))


def _coverage(log: RunLog) -> Coverage | None:
    rows = confidences(log.metadata, log.iterations[log.best], "C")
    every = _thresholds(rows)
    if len(every) < 2:
        return None
    promised = abstention(log)
    least = (promised and promised.min_confidence) or 0
    chosen = next((x for x in reversed(every) if x.confidence >= least), every[0])
    kept = {*every[:: ceil(len(every) / _MOST_POINTS)], chosen, every[-1]}
    thresholds = sorted(kept, key=lambda threshold: threshold.answered)
    min_accuracy = promised.min_accuracy if promised else None
    heights = [*(threshold.accuracy for threshold in thresholds), *filter(None, [min_accuracy])]
    return Coverage(
        thresholds,
        rows=len(rows),
        scale=fitted_scale(heights, 4, 0.05, (0, 1)),
        chosen=thresholds.index(chosen),
        min_accuracy=min_accuracy,
        promise=abstention_sentence(log, promised) if promised else None,
    )


def _thresholds(rows: Sequence[tuple[float, bool]]) -> list[Threshold]:
    """One for each confidence that occurs, since rows that tie are answered together."""
    surest_first = sorted(rows, reverse=True)
    rights = accumulate(int(is_right) for _, is_right in surest_first)
    counted = enumerate(zip(surest_first, rights, strict=True), start=1)
    return list({sure: Threshold(sure, n, right) for n, ((sure, _), right) in counted}.values())
