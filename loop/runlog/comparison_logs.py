"""The logs of a comparison and of a settlement."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from loop.metrics.counts import Value
from loop.runlog.comparisons import (
    AnswersVoided,
    Comparison,
    ComparisonMetadata,
    ComparisonRecord,
    ComparisonSummary,
    DrawnRow,
    InterimAnalysis,
    Paid,
    SettlementMetadata,
    SettlementRecord,
    Sheet,
    VariantAnswers,
    VariantId,
)
from loop.runlog.log import Log
from loop.runlog.records import Budgets
from loop.runlog.setup import Record


@dataclass(frozen=True)
class ComparisonLog(Log):
    kind = "comparison"
    record_types = get_args(ComparisonRecord)

    metadata: ComparisonMetadata
    records: dict[int, ComparisonRecord]

    @staticmethod
    def check(record: Record, earlier: list[Any]) -> None:
        _check_comparison(record, earlier)

    @property
    def answers(self) -> dict[VariantId, VariantAnswers]:
        """Of the variants that have been asked."""
        return _standing_answers(self.records.values())

    @property
    def payments(self) -> list[Paid]:
        check = [self.summary.model_check] if self.summary else []
        return [*self.every(Paid), *check]

    @property
    def summary(self) -> ComparisonSummary | None:
        return next((r for r in self.records.values() if isinstance(r, ComparisonSummary)), None)

    @property
    def budgets(self) -> Budgets:
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))


@dataclass(frozen=True)
class SettlementLog(Log):
    kind = "settlement"
    record_types = get_args(SettlementRecord)

    metadata: SettlementMetadata
    records: dict[int, SettlementRecord]

    @staticmethod
    def check(record: Record, earlier: list[Any]) -> None:
        _check_settlement(record, earlier)

    @property
    def sheets(self) -> list[Sheet]:
        return self.every(Sheet)

    @property
    def interim_analyses(self) -> list[InterimAnalysis]:
        return self.every(InterimAnalysis)

    @property
    def labels(self) -> dict[str, Value]:
        """By id, as of the latest interim analysis."""
        return self.interim_analyses[-1].labels if self.interim_analyses else {}

    @cached_property
    def drawn(self) -> dict[str, DrawnRow]:
        """By id."""
        return {row.id: row for sheet in self.sheets for row in sheet.rows}


def _standing_answers(records: Iterable[Record]) -> dict[VariantId, VariantAnswers]:
    answers: dict[VariantId, VariantAnswers] = {}
    for record in records:
        if isinstance(record, AnswersVoided):
            answers.clear()
        elif isinstance(record, VariantAnswers):
            answers[record.side] = record
    return answers


def _check_setup(setup: Comparison) -> None:
    if [axis.role for axis in setup.axes.values()].count("primary") != 1:
        raise ValueError("axes: exactly one must have the role primary")
    setup.open_objective()


def _check_comparison(record: Record, earlier: list[Any]) -> None:
    asked = _standing_answers(earlier)
    if any(isinstance(each, ComparisonSummary) for each in earlier):
        raise ValueError("type: a record after the summary")
    if isinstance(record, ComparisonMetadata):
        _check_setup(record)
        for index, row in enumerate(record.rows):
            if record.primary_axis not in row.labels:
                raise ValueError(f"rows.{index}.labels: no label for {record.primary_axis}")
    elif isinstance(record, VariantAnswers):
        if record.side in asked:
            raise ValueError(f"side: {record.side} has answered already")
        rows, primary = len(earlier[0].rows), earlier[0].primary_axis
        if primary not in record.predictions:
            raise ValueError(f"predictions.{primary}: missing")
        for axis, answers in record.predictions.items():
            if len(answers) != rows:
                raise ValueError(f"predictions.{axis}: {len(answers)} answers for {rows} rows")
    elif isinstance(record, ComparisonSummary) and set(asked) != set(earlier[0].answering):
        raise ValueError("type: a summary before both variants have answered")


def _check_settlement(record: Record, earlier: list[Any]) -> None:
    drawn = [row.id for each in earlier if isinstance(each, Sheet) for row in each.rows]
    if isinstance(record, SettlementMetadata):
        _check_setup(record)
    elif isinstance(record, Sheet):
        for index, row in enumerate(record.rows):
            if row.pattern >= len(earlier[0].patterns):
                raise ValueError(f"rows.{index}.pattern: there is no such pattern")
        if len({*drawn, *(row.id for row in record.rows)}) < len(drawn) + len(record.rows):
            raise ValueError("rows: an id is used twice")
        if not set(record.ids) <= {*drawn, *(row.id for row in record.rows)}:
            raise ValueError("asked: they are not rows that were drawn")
    elif isinstance(record, InterimAnalysis) and not (
        record.labels and record.labels.keys() <= set(drawn)
    ):
        raise ValueError("labels: they are not of rows in the sheets")
