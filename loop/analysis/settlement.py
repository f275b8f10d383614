"""What the log of a settlement shows, and what each of its fields must be."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from loop.analysis.expectations import Expectation, holds
from loop.analysis.verification import Verification, first_mismatch
from loop.analysis.versus import conclude
from loop.metrics.counts import Value
from loop.metrics.influence import Answered
from loop.metrics.stratified import DIFFER, STRATA, AnsweredPool, Labelled, alpha_of_look
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.comparisons import InterimAnalysis, SettlementMetadata, Sheet

# Slopes are taken numerically, so their last digits depend on the processor.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Stratum:
    """The rows of the pile where the two sides differ, or where they agree."""

    rows: int
    drawn: int
    labelled: int
    a_right: int
    b_right: int
    judge_agreed: int | None
    """With the person, on the labelled rows. `None` without a judge."""


def answered_pool(metadata: SettlementMetadata) -> AnsweredPool:
    patterns = [Answered(p.a, p.b, p.judge, p.rows) for p in metadata.patterns]
    return AnsweredPool(metadata.open_objective(), patterns, metadata.usual_labels)


class Settlement:
    def __init__(self, log: SettlementLog) -> None:
        self._log = log
        self._metadata = log.metadata

    @cached_property
    def pile(self) -> AnsweredPool:
        return answered_pool(self._metadata)

    def look(
        self, labels: Mapping[str, Value], earlier_looks: int, timestamp: str
    ) -> InterimAnalysis:
        drawn, alpha = self._log.drawn, alpha_of_look(earlier_looks + 1)
        rows = [Labelled(drawn[x].pattern, labels[x], drawn[x].group) for x in sorted(labels)]
        estimate = self.pile.estimate(rows, alpha)
        return InterimAnalysis(
            **dict(conclude(estimate.change, self._metadata.margin, len(rows))),
            timestamp=timestamp,
            labels=dict(labels),
            earlier_looks=earlier_looks,
            alpha=alpha,
            judge_weight=estimate.judge_weight if self._metadata.judge else None,
        )

    def taken(self) -> list[int]:
        """The rows of each stratum that are in a sheet."""
        strata = Counter(self.pile.strata[row.pattern] for row in self._log.drawn.values())
        return [strata[stratum] for stratum in STRATA]

    def stratum(self, *, differ: bool) -> Stratum:
        labels = self._log.looks[-1].labels if self._log.looks else {}
        is_inside = (self.pile.strata == DIFFER) == differ
        patterns = self._metadata.patterns
        drawn = [row for row in self._log.drawn.values() if is_inside[row.pattern]]
        seen = [(labels[row.id], patterns[row.pattern]) for row in drawn if row.id in labels]
        judge_agreed = sum(truth == given.judge for truth, given in seen)
        return Stratum(
            rows=sum(p.rows for p, inside in zip(patterns, is_inside, strict=True) if inside),
            drawn=len(drawn),
            labelled=len(seen),
            a_right=sum(truth == given.a for truth, given in seen),
            b_right=sum(truth == given.b for truth, given in seen),
            judge_agreed=judge_agreed if self._metadata.judge else None,
        )

    def verify(self) -> Verification:
        checked = ["the sheets against the pile's counts"]
        if self._log.looks:
            checked += ["each look's share of the 5%", "its interval", "its verdict"]
        return Verification(first_mismatch(self._expectations(), _TOLERANCE), checked, [])

    def _expectations(self) -> Iterator[tuple[int, Expectation]]:
        axis, patterns = self._metadata.open_primary_axis(), self._metadata.patterns
        given = (answer for p in patterns for answer in (p.a, p.b, p.judge) if answer is not None)
        yield 1, holds("patterns", all(map(axis.holds, given)), "hold an answer outside the labels")
        drawn, looks = Counter[int](), 0
        for line, record in self._log.records.items():
            if isinstance(record, Sheet):
                drawn.update(row.pattern for row in record.rows)
                fits = all(size <= patterns[at].rows for at, size in drawn.items())
                yield line, holds("rows", fits, "are more than the pile has with these answers")
            elif isinstance(record, InterimAnalysis):
                are_known = all(map(axis.holds, record.labels.values()))
                yield line, holds("labels", are_known, "hold one that the axis lacks")
                is_counted = record.earlier_looks >= looks
                yield line, holds("earlier_looks", is_counted, "leaves out a look of this log")
                looks = record.earlier_looks + 1
                for field, value in self.look(record.labels, looks - 1, record.timestamp):
                    yield line, Expectation(field, getattr(record, field), value)
