"""Reads the log of a run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from loop.errors import LoopError
from loop.rules.selection import best_iteration
from loop.runlog.assemble import with_held_out
from loop.runlog.decisions import validation_scores
from loop.runlog.dialects import NATIVE, Dialect, dialect_of
from loop.runlog.lines import LogFile, read_lines
from loop.runlog.records import (
    AnyRecord,
    Budgets,
    Iteration,
    OutsideProposal,
    ProposalRequest,
    RunMetadata,
    RunResumed,
    RunSummary,
)
from loop.runlog.shape import check_shape

R = TypeVar("R", bound=AnyRecord)

_RECORD_TYPES: dict[str, type[AnyRecord]] = {
    "run_metadata": RunMetadata,
    "iteration": Iteration,
    "proposal_request": ProposalRequest,
    "proposal": OutsideProposal,
    "run_resumed": RunResumed,
    "run_summary": RunSummary,
}


@dataclass(frozen=True)
class RunLog(LogFile):
    metadata: RunMetadata
    records: dict[int, AnyRecord]
    """Every known record, by line number."""
    dialect: Dialect = NATIVE

    def every(self, kind: type[R]) -> list[R]:
        return [record for record in self.records.values() if isinstance(record, kind)]

    @cached_property
    def iterations(self) -> list[Iteration]:
        """A winner that was scored on C at the end has that score here, like any other."""
        steps = self.every(Iteration)
        for summary in self.every(RunSummary):
            best = summary.best_iteration
            steps[best] = with_held_out(steps[best], summary.held_out)
        return steps

    @property
    def best(self) -> int:
        """The iteration that is best on B so far. Needs one."""
        return best_iteration(validation_scores(self.iterations))

    @property
    def fingerprint(self) -> str | None:
        """The classifier's, as it was last vouched for."""
        vouched = [record.fingerprint for record in self.every(RunResumed) if record.fingerprint]
        return vouched[-1] if vouched else self.metadata.fingerprint

    @property
    def waiting_request(self) -> ProposalRequest | None:
        last = next(reversed(self.records.values()))
        return last if isinstance(last, ProposalRequest) else None

    @property
    def summary(self) -> RunSummary | None:
        """`None` while the run is unfinished."""
        last = next(reversed(self.records.values()))
        return last if isinstance(last, RunSummary) else None

    @property
    def budgets(self) -> Budgets:
        """The limits in force at the end of the log."""
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))

    @property
    def is_mock(self) -> bool:
        """Unversioned logs do not declare it, so a dry run is known by its traces."""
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
        return bool(self.iterations) and all(step.predictions for step in self.iterations)


def read_log(path: Path) -> RunLog:
    run = _RunCollector()
    file = read_lines(path, run.collect)
    if run.metadata is None:
        raise LoopError(f"{path}, line 1: not a run log, which starts with a run_metadata record")
    return RunLog(run.metadata, run.records, run.dialect, **vars(file))


class _RunCollector:
    def __init__(self) -> None:
        self.records: dict[int, AnyRecord] = {}
        self.metadata: RunMetadata | None = None
        self.dialect = NATIVE
        self._iterations = 0

    def collect(self, number: int, fields: dict[str, Any]) -> None:
        if self.metadata is None:
            if fields.get("type") in ("comparison_metadata", "settlement_metadata"):
                kind = fields["type"].removesuffix("_metadata")
                raise ValueError(f"this is the log of a {kind}, and that of a run is needed")
            self.dialect = dialect_of(fields)
        if record := _parse(fields, self.dialect):
            check_shape(record, self.metadata, self._iterations)
            self.records[number] = record
            self.metadata = record if isinstance(record, RunMetadata) else self.metadata
            self._iterations += isinstance(record, Iteration)


def _parse(fields: dict[str, Any], dialect: Dialect) -> AnyRecord | None:
    try:
        fields = dialect.translate(fields)
    except KeyError as error:
        raise ValueError(f"{error.args[0]}: missing") from None
    except (AttributeError, TypeError):
        raise ValueError(f"the fields do not have the types of {dialect.name}") from None
    record_type = _RECORD_TYPES.get(str(fields.get("type")))
    return record_type.model_validate(fields) if record_type else None
