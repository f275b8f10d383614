"""This is the one reader of logs. It gives a run, a comparison or a settlement as a class.

A new kind of log is a class in `LOG_KINDS`.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, get_args

from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.classifier import ClassifierSpec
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
from loop.runlog.decisions import best_of
from loop.runlog.derived import with_held_out
from loop.runlog.dialects import NATIVE, Dialect, dialect_of
from loop.runlog.journal import MAX_LOG_BYTES, LogFile, read_lines
from loop.runlog.records import (
    AnyRecord,
    Budgets,
    Iteration,
    ProposalRequest,
    Provenance,
    RunMetadata,
    RunResumed,
    RunSummary,
    SecondRequest,
    Trial,
)
from loop.runlog.schema import check_shape
from loop.runlog.setup import Record

# An unversioned log of settings calls the key `record`.
_FIRST_RECORD = re.compile(rb'"(?:type|record)"\s*:\s*"([a-z]+)_metadata"')

_SECOND_REQUEST_NOTICES: dict[SecondRequest, str] = {
    "more_room": "is asked for again with room for",
    "schema_in_words": "does not enforce the reply's schema",
}

R = TypeVar("R", bound=Record)


class Followed(NamedTuple):
    id: str
    file: str


@dataclass(frozen=True)
class Log(LogFile):
    """Every kind of log has a first record that describes it, and then records by line."""

    kind: ClassVar[str]
    record_types: ClassVar[tuple[type[Record], ...]]
    """The first of these types is that of the first record, and of no other."""

    metadata: Any
    records: Mapping[int, Any]
    """These are the known records, by line number."""
    dialect: Dialect = NATIVE

    @staticmethod
    def check(record: Any, earlier: list[Any]) -> None:
        """Raises `ValueError`, naming the field, unless the record can follow the earlier ones."""

    @classmethod
    def is_in(cls, path: Path) -> bool:
        """Says whether the file is a log of this kind, from its first line alone."""
        return log_kind(path) is cls

    @property
    def id(self) -> str:
        """Returns the name by which later logs refer to this one, whatever its file is called."""
        return self.metadata.run_id or f"{self.metadata.timestamp} {self.metadata.task}"

    @property
    def follows(self) -> Followed | None:
        """Returns the earlier log that this one settles or rechecks."""
        return None

    @property
    def margin(self) -> float | None:
        """Returns the largest drop that its verdict counts as not worse."""
        return getattr(self.metadata, "margin", None)

    def every(self, kind: type[R]) -> list[R]:
        return [record for record in self.records.values() if isinstance(record, kind)]


@dataclass(frozen=True)
class RunLog(Log):
    """This is the log of a run, a calibration or an imported run."""

    kind = "run"
    record_types = get_args(AnyRecord)

    metadata: RunMetadata
    records: dict[int, AnyRecord]

    @staticmethod
    def check(record: AnyRecord, earlier: list[Any]) -> None:
        iterations = sum(isinstance(each, Iteration) for each in earlier)
        check_shape(record, earlier[0] if earlier else None, iterations)

    @cached_property
    def iterations(self) -> list[Iteration]:
        """Returns the iterations. A winner that was scored on C at the end has that score here."""
        steps = self.every(Iteration)
        for summary in self.every(RunSummary):
            best = summary.best_iteration
            steps[best] = with_held_out(steps[best], summary.held_out)
        return steps

    @property
    def best(self) -> int:
        """Returns the iteration that is best on B so far, or that another optimizer chose."""
        if self.summary and self.summary.winner_is_declared:
            return self.summary.best_iteration
        return best_of(self.iterations)

    def classifier(self, iteration: int) -> ClassifierSpec:
        """Returns the whole classifier that an iteration measured."""
        metadata, step = self.metadata, self.iterations[iteration]
        return ClassifierSpec(
            **dict(metadata.without_rows()),
            model=metadata.model,
            fingerprint=self.fingerprint,
            prompt=step.prompt,
            examples=metadata.rows_of_a(step.examples),
            calibration=step.calibration,
        )

    @property
    def second_requests(self) -> set[SecondRequest]:
        """Returns the ways in which rows were asked again. Before format 4, only notices say."""
        notices = " ".join(notice for step in self.iterations for notice in step.notices)
        noticed = {kind for kind, words in _SECOND_REQUEST_NOTICES.items() if words in notices}
        logged = {kind for step in self.iterations for kind in step.second_requests}
        return logged if self.metadata.format_version >= 4 else noticed

    @property
    def served_models(self) -> list[str]:
        """Returns the models that the server named, in order."""
        names = (name for step in self._provenances for name in step.served_models)
        return list(dict.fromkeys(names))

    @property
    def replies_reused(self) -> int | None:
        counts = [s.replies_reused for s in self._provenances if s.replies_reused is not None]
        return sum(counts) if counts else None

    @property
    def _provenances(self) -> list[Provenance]:
        held_out = (summary.held_out for summary in self.every(RunSummary))
        return [*self.every(Iteration), *filter(None, held_out)]

    @property
    def fingerprint(self) -> str | None:
        """Returns the model's fingerprint, as the user last vouched for it."""
        vouched = [record.fingerprint for record in self.every(RunResumed) if record.fingerprint]
        return vouched[-1] if vouched else self.metadata.fingerprint

    @property
    def waiting_request(self) -> ProposalRequest | None:
        last = next(r for r in reversed(self.records.values()) if not isinstance(r, Trial))
        return last if isinstance(last, ProposalRequest) else None

    @property
    def summary(self) -> RunSummary | None:
        """Returns the last record, or `None` while the run is unfinished."""
        last = next(reversed(self.records.values()))
        return last if isinstance(last, RunSummary) else None

    @property
    def budgets(self) -> Budgets:
        """Returns the limits in force at the end of the log."""
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))

    @property
    def is_mock(self) -> bool:
        """Says whether the answers were made up. An unversioned dry run is known by its traces."""
        if self.metadata.mock or self.dialect is NATIVE:
            return self.metadata.mock
        steps = self.iterations
        if any((step.agent_rationale or "").startswith("[dry-run]") for step in steps):
            return True
        # Only a baseline of settings is scored without a language model.
        paid = steps if self.dialect.subject == "prompt" else steps[1:]
        return bool(paid) and all(step.tokens_spent == 0 for step in paid)

    @property
    def has_predictions(self) -> bool:
        """Says whether the log holds the answers behind every one of its scores."""
        scored = [step for step in self.iterations if step.scores]
        return bool(scored) and all(step.predictions for step in scored)


@dataclass(frozen=True)
class ComparisonLog(Log):
    """This is the log of `loop versus` or `loop recheck`."""

    kind = "comparison"
    record_types = get_args(ComparisonRecord)

    metadata: ComparisonMetadata
    records: dict[int, ComparisonRecord]

    @staticmethod
    def check(record: Record, earlier: list[Any]) -> None:
        _check_comparison(record, earlier)

    @property
    def follows(self) -> Followed | None:
        recheck = self.metadata.recheck
        return Followed(recheck.log_id, recheck.log) if recheck else None

    @property
    def answers(self) -> dict[VariantId, VariantAnswers]:
        """Returns the answers of the variants that have been asked."""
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
    """This is the log of `loop settle`."""

    kind = "settlement"
    record_types = get_args(SettlementRecord)

    metadata: SettlementMetadata
    records: dict[int, SettlementRecord]

    @staticmethod
    def check(record: Record, earlier: list[Any]) -> None:
        _check_settlement(record, earlier)

    @property
    def follows(self) -> Followed:
        return Followed(self.metadata.settles_id, self.metadata.settles)

    @property
    def sheets(self) -> list[Sheet]:
        return self.every(Sheet)

    @property
    def interim_analyses(self) -> list[InterimAnalysis]:
        return self.every(InterimAnalysis)

    @property
    def labels(self) -> dict[str, Value]:
        """Returns the labels of the latest interim analysis, by row id."""
        return self.interim_analyses[-1].labels if self.interim_analyses else {}

    @cached_property
    def drawn(self) -> dict[str, DrawnRow]:
        """Returns the rows of every sheet, by id."""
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
    for side, variant in setup.variants.items():
        if variant.setup and variant.setup.primary_axis is None:
            raise ValueError(f"{side}.setup.axes: one must have the role primary")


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
        if len(record.confidences) not in (0, rows):
            raise ValueError(f"confidences: {len(record.confidences)} for {rows} rows")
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


AnyLog = RunLog | ComparisonLog | SettlementLog
LOG_KINDS: dict[str, type[Log]] = {log.kind: log for log in (RunLog, ComparisonLog, SettlementLog)}

L = TypeVar("L", bound=Log)


def log_kind(path: Path) -> type[Log] | None:
    """Returns the kind of log that a file starts as, or `None` for any other file."""
    found = _FIRST_RECORD.search(_first_line(path))
    return LOG_KINDS.get(found[1].decode()) if found else None


def is_foreign(path: Path) -> bool:
    """Says whether a file is empty or another program's JSON, and so not even a damaged log."""
    try:
        first = json.loads(_first_line(path) or b"null")
    except (ValueError, RecursionError):
        return False
    own = [each.model_fields["type"].default for x in LOG_KINDS.values() for each in x.record_types]
    is_own = isinstance(first, dict) and first.get("type", first.get("record")) in own
    return os.access(path, os.R_OK) and not is_own


def _first_line(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        lines = iter(partial(file.readline, MAX_LOG_BYTES), b"")
        return next(filter(bytes.strip, lines), b"")
    return b""


def read_any_log(path: Path) -> AnyLog:
    return cast(AnyLog, read_as(log_kind(path) or RunLog, path))


def read_log(path: Path) -> RunLog:
    return read_as(RunLog, path)


def read_as(kind: type[L], path: Path) -> L:
    types = {each.model_fields["type"].default: each for each in kind.record_types}
    first, records, dialect = next(iter(types)), dict[int, Record](), NATIVE

    def collect(number: int, fields: dict[str, Any]) -> None:
        nonlocal dialect
        if not records:
            other = str(fields.get("type")).removesuffix("_metadata")
            if other != kind.kind and other in LOG_KINDS:
                raise ValueError(
                    f"this is the log of a {other}, and that of a {kind.kind} is needed"
                )
            dialect = dialect_of(fields)
        fields = _translated(fields, dialect)
        if (record_type := types.get(str(fields.get("type")))) is None:
            return
        record = record_type.model_validate(fields)
        if records and fields["type"] == first:
            raise ValueError(f"type: a second {first} record; keep one {kind.kind} in a file")
        if not records and fields["type"] != first:
            raise ValueError(f"type: a {kind.kind} log starts with a {first} record")
        kind.check(record, list(records.values()))
        records[number] = record

    file = read_lines(path, collect)
    if not records:
        raise LoopError(
            f"{path}, line 1: not a {kind.kind} log, which starts with a {first} record"
        )
    return kind(next(iter(records.values())), records, dialect, **vars(file))


def _translated(fields: dict[str, Any], dialect: Dialect) -> dict[str, Any]:
    try:
        return dialect.translate(fields)
    except KeyError as error:
        raise ValueError(f"{error.args[0]}: missing") from None
    except (AttributeError, TypeError):
        raise ValueError(f"the fields do not have the types of {dialect.name}") from None
