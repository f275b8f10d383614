"""Reads the log of a comparison or of a settlement, and a log of whichever kind."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from loop.runlog.comparisons import (
    VARIANT_IDS,
    Comparison,
    ComparisonMetadata,
    ComparisonRecord,
    ComparisonSummary,
    DrawnRow,
    InterimAnalysis,
    SettlementMetadata,
    SettlementRecord,
    Sheet,
    VariantAnswers,
    VariantId,
)
from loop.runlog.lines import LogFile, log_kind, read_lines
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import Budgets
from loop.runlog.setup import Record


@dataclass(frozen=True)
class ComparisonLog(LogFile):
    metadata: ComparisonMetadata
    records: dict[int, ComparisonRecord]
    """By line number."""

    @property
    def answers(self) -> dict[VariantId, VariantAnswers]:
        """Of the sides that have been asked."""
        return {r.side: r for r in self.records.values() if isinstance(r, VariantAnswers)}

    @property
    def summary(self) -> ComparisonSummary | None:
        return next((r for r in self.records.values() if isinstance(r, ComparisonSummary)), None)

    @property
    def budgets(self) -> Budgets:
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))


@dataclass(frozen=True)
class SettlementLog(LogFile):
    metadata: SettlementMetadata
    records: dict[int, SettlementRecord]
    """By line number."""

    @property
    def sheets(self) -> list[Sheet]:
        return [record for record in self.records.values() if isinstance(record, Sheet)]

    @property
    def looks(self) -> list[InterimAnalysis]:
        return [record for record in self.records.values() if isinstance(record, InterimAnalysis)]

    @cached_property
    def drawn(self) -> dict[str, DrawnRow]:
        """By id."""
        return {row.id: row for sheet in self.sheets for row in sheet.rows}


AnyLog = RunLog | ComparisonLog | SettlementLog


def read_any_log(path: Path) -> AnyLog:
    match log_kind(path):
        case "comparison":
            return read_comparison(path)
        case "settlement":
            return read_settlement(path)
    return read_log(path)


def read_comparison(path: Path) -> ComparisonLog:
    records, file = _read(path, ComparisonRecord, _check_comparison)
    return ComparisonLog(records[1], records, **vars(file))


def read_settlement(path: Path) -> SettlementLog:
    records, file = _read(path, SettlementRecord, _check_settlement)
    return SettlementLog(records[1], records, **vars(file))


def _read(
    path: Path, union: Any, check: Callable[[Record, list[Any]], None]
) -> tuple[dict[int, Any], LogFile]:
    """The first of the union's types is that of the first record, and of no other."""
    kinds = {kind.model_fields["type"].default: kind for kind in get_args(union)}
    first = next(iter(kinds))
    records: dict[int, Any] = {}

    def collect(number: int, fields: dict[str, Any]) -> None:
        if (fields.get("type") == first) != (number == 1):
            raise ValueError(f"type: the first line, and no other, is the {first} record")
        if kind := kinds.get(str(fields.get("type"))):
            record = kind.model_validate(fields)
            if isinstance(record, Comparison):
                _check_question(record)
            check(record, list(records.values()))
            records[number] = record

    return records, read_lines(path, collect)


def _check_question(question: Comparison) -> None:
    if [axis.role for axis in question.axes.values()].count("primary") != 1:
        raise ValueError("axes: exactly one must have the role primary")
    question.open_objective()


def _check_comparison(record: Record, earlier: list[Any]) -> None:
    asked = [each.side for each in earlier if isinstance(each, VariantAnswers)]
    if any(isinstance(each, ComparisonSummary) for each in earlier):
        raise ValueError("type: a record after the summary")
    if isinstance(record, ComparisonMetadata):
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
    elif isinstance(record, ComparisonSummary) and len(asked) < len(VARIANT_IDS):
        raise ValueError("type: a summary before both sides have answered")


def _check_settlement(record: Record, earlier: list[Any]) -> None:
    drawn = [row.id for each in earlier if isinstance(each, Sheet) for row in each.rows]
    if isinstance(record, Sheet):
        for index, row in enumerate(record.rows):
            if row.pattern >= len(earlier[0].patterns):
                raise ValueError(f"rows.{index}.pattern: there is no such pattern")
        if len({*drawn, *(row.id for row in record.rows)}) < len(drawn) + len(record.rows):
            raise ValueError("rows: an id is used twice")
    elif isinstance(record, InterimAnalysis) and not (
        record.labels and record.labels.keys() <= set(drawn)
    ):
        raise ValueError("labels: they are not of rows in the sheets")
