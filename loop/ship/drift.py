"""This module notices when a classifier's answers on a pile are unlike its answers on C.

It needs no label. A shift is reported only if chance cannot explain it, and it is large enough to
matter.
"""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from loop.axes.axis import labels_in
from loop.inference.sources import LogSource
from loop.metrics.calibration import log_choose
from loop.metrics.counts import Value
from loop.reports.calibration import confidences
from loop.runlog.records import Item
from loop.text import listing

_FALSE_NOTICES = 0.05
# A share matters if it moves by the first, or by the second while it doubles or halves.
_LARGE_SHIFT, _SMALL_SHIFT = 0.1, 0.03
# The repeats of this many texts are counted, so that memory does not grow with the pile.
_TEXTS_REMEMBERED = 50_000


@dataclass(frozen=True)
class Shift:
    label: str | None
    """`None` stands for the rows that got no answer, as where the classifier abstained."""
    on_c: float
    in_pile: float


class AnswerShares:
    """This counts answers by label. The copies of a text, or a group's rows, count for less."""

    def __init__(self, answers: Iterable[tuple[object, Value | None]] = ()) -> None:
        self.rows = 0
        self.counts = Counter[str | None]()
        self._units = Counter[int]()
        for unit, answer in answers:
            self.add(unit, answer)

    def add(self, unit: Item | object, answer: Value | None) -> None:
        self.rows += 1
        self.counts.update([None] if answer is None else labels_in(answer))
        if len(self._units) < _TEXTS_REMEMBERED or hash(unit) in self._units:
            self._units[hash(unit)] += 1

    def effective(self, label: str | None) -> tuple[int, int]:
        """Returns a label's count and the total, as if every row were independent."""
        repeats = sum(size * (size - 1) for size in self._units.values())
        scale = self.rows / (self.rows + repeats)
        return round(scale * self.counts[label]), round(scale * self.rows)


def shifts(source: LogSource, pile: AnswerShares) -> list[Shift]:
    """Returns the shares that have changed since C, the largest change first."""
    on_c = shares_on_c(source)
    if on_c is None or not pile.rows:
        return []
    labels, found = list(on_c.counts | pile.counts), []
    for label in labels:
        before, now = on_c.counts[label] / on_c.rows, pile.counts[label] / pile.rows
        least = _SMALL_SHIFT if max(before, now) >= 2 * min(before, now) else _LARGE_SHIFT
        chance = _fisher(*on_c.effective(label), *pile.effective(label))
        if abs(now - before) >= least and chance <= _FALSE_NOTICES / len(labels):
            found.append(Shift(label, before, now))
    return sorted(found, key=lambda shift: -abs(shift.in_pile - shift.on_c))


def drift_notice(source: LogSource, found: list[Shift]) -> str | None:
    if not found:
        return None
    moves = [f"{x.label or 'no answer'} from {x.on_c:.0%} to {x.in_pile:.0%}" for x in found]
    log = shlex.quote(source.as_typed)
    return (
        f"The traffic may have changed. The shares of the answers differ from those on C by more "
        f"than chance: {listing(moves)}. So the score on C may not hold here. Label a random "
        f"sample of these rows, and check it: loop recheck {log} --test SAMPLE.csv"
    )


def shares_on_c(source: LogSource) -> AnswerShares | None:
    metadata, step = source.log.metadata, source.step
    if "C" not in (step.predictions or {}):
        return None
    answers = (step.predictions or {})["C"][metadata.primary_axis or ""]
    if step.calibration and (least := step.calibration.min_confidence):
        sure = confidences(metadata, step, "C")
        answers = [x if p >= least else None for x, (p, _) in zip(answers, sure, strict=True)]
    units = (row.group or row.text for row in metadata.scored_rows["C"])
    return AnswerShares(zip(units, answers, strict=True))


def _fisher(hits: int, rows: int, other_hits: int, other_rows: int) -> float:
    """Returns the two-sided p-value of Fisher's exact test, as twice the smaller tail."""
    all_hits = hits + other_hits
    own = np.arange(max(0, all_hits - other_rows), min(rows, all_hits) + 1)
    ways = log_choose(rows, own) + log_choose(other_rows, all_hits - own)
    chances = np.exp(ways - np.logaddexp.reduce(ways))
    return 2 * float(min(chances[own <= hits].sum(), chances[own >= hits].sum()))
