"""What the log of a settlement shows, and what each of its fields must be."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from loop.analysis.expectations import Expectation, holds
from loop.analysis.verification import Verification, first_mismatch
from loop.analysis.versus import conclude
from loop.metrics.counts import Value
from loop.metrics.influence import Answered
from loop.metrics.stratified import DIFFER, STRATA, AnsweredPool, Drawn, alpha_of_look
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.comparisons import InterimAnalysis, SettlementMetadata, Sheet

# Slopes are taken numerically, so their last digits depend on the processor.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Stratum:
    """The rows of the pool where the two variants differ, or where they agree."""

    rows: int
    drawn: int
    labelled: int
    a_right: int
    b_right: int
    judge_agreed: int | None
    """With the person, on the labelled rows. `None` without a judge."""
    rows_drawn: int
    """`drawn`, with every repeat of those texts."""


def answered_pool(metadata: SettlementMetadata) -> AnsweredPool:
    patterns = [Answered(p.a, p.b, p.judge, p.rows) for p in metadata.patterns]
    return AnsweredPool(metadata.open_objective(), patterns, metadata.usual_labels)


class Settlement:
    def __init__(self, log: SettlementLog) -> None:
        self._log = log
        self._metadata = log.metadata

    @cached_property
    def pool(self) -> AnsweredPool:
        return answered_pool(self._metadata)

    def interim_analysis(
        self,
        labels: Mapping[str, Value],
        earlier_looks: int,
        timestamp: str,
        *,
        drawn: Collection[str] | None = None,
        flips_groups: bool = True,
    ) -> InterimAnalysis:
        """`drawn` are the ids that had been drawn by then."""
        rows = [
            Drawn(row.pattern, labels.get(name), row.group, row.repeats, row.copies)
            for name, row in sorted(self._log.drawn.items())
            if drawn is None or name in drawn
        ]
        alpha = alpha_of_look(earlier_looks + 1)
        estimate = self.pool.estimate(rows, alpha, flips_groups=flips_groups)
        return InterimAnalysis(
            **dict(conclude(estimate.change, self._metadata.margin, len(labels))),
            timestamp=timestamp,
            labels=dict(labels),
            earlier_looks=earlier_looks,
            alpha=alpha,
            flips_groups=flips_groups,
            judge_weight=estimate.judge_weight if self._metadata.judge else None,
        )

    def taken(self) -> list[int]:
        """The rows of each stratum that are in a sheet."""
        strata = Counter(self.pool.strata[row.pattern] for row in self._log.drawn.values())
        return [strata[stratum] for stratum in STRATA]

    def stratum(self, *, differ: bool) -> Stratum:
        labels = self._log.labels
        is_inside = (self.pool.strata == DIFFER) == differ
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
            rows_drawn=sum(row.repeats for row in drawn),
        )

    def verify(self) -> Verification:
        checked = ["the sheets against the pile's counts"]
        if self._log.interim_analyses:
            checked += ["each look's share of the 5%", "its interval", "its verdict"]
        return Verification(first_mismatch(self._expectations(), _TOLERANCE), checked, [])

    def _expectations(self) -> Iterator[tuple[int, Expectation]]:
        axis, patterns = self._metadata.open_primary_axis(), self._metadata.patterns
        given = (answer for p in patterns for answer in (p.a, p.b, p.judge) if answer is not None)
        yield 1, holds("patterns", all(map(axis.holds, given)), "hold an answer outside the labels")
        drawn, ids, looks = Counter[int](), set[str](), 0
        for line, record in self._log.records.items():
            if isinstance(record, Sheet):
                for row in record.rows:
                    drawn[row.pattern] += row.repeats
                    ids.add(row.id)
                fits = all(size <= patterns[at].rows for at, size in drawn.items())
                yield line, holds("rows", fits, "are more than the pile has with these answers")
            elif isinstance(record, InterimAnalysis):
                are_known = all(map(axis.holds, record.labels.values()))
                yield line, holds("labels", are_known, "hold one that the axis lacks")
                is_counted = record.earlier_looks >= looks
                yield line, holds("earlier_looks", is_counted, "leaves out a look of this log")
                looks = record.earlier_looks + 1
                expected = self.interim_analysis(
                    record.labels,
                    looks - 1,
                    record.timestamp,
                    drawn=ids,
                    flips_groups=record.flips_groups,
                )
                for field, value in expected:
                    yield line, Expectation(field, getattr(record, field), value)
