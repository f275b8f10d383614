"""Reads a log. A torn last line is tolerated; damage before it is an error."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.rules.standing import best_iteration
from loop.runlog.assemble import with_held_out
from loop.runlog.decisions import standings
from loop.runlog.dialects import NATIVE, Dialect, dialect_of
from loop.runlog.records import (
    FORMAT_VERSION,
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

MAX_LOG_BYTES = 2**30
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")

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
class RunLog:
    path: Path
    metadata: RunMetadata
    records: dict[int, AnyRecord]
    """Every known record, by line number."""
    torn_line: int | None
    whole_bytes: int
    """The length of the file without a torn last line."""
    dialect: Dialect = NATIVE
    file_bytes: int = 0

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
        return best_iteration(standings(self.iterations))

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
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_LOG_BYTES // 2**20:,} MiB for a log")
        with path.open("rb") as file:
            return _read(path, file)
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None


def _read(path: Path, file: BinaryIO) -> RunLog:
    records: dict[int, AnyRecord] = {}
    metadata, dialect, torn_line = None, NATIVE, None
    whole_bytes = iterations = 0
    for number, line in enumerate(file, 1):
        try:
            if fields := _decode(line):
                dialect = dialect if metadata else dialect_of(fields)
                if record := _parse(fields, dialect):
                    check_shape(record, metadata, iterations)
                    records[number] = record
                    metadata = record if isinstance(record, RunMetadata) else metadata
                    iterations += isinstance(record, Iteration)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            # A line without its newline ends the file, even if a writer has added more since.
            if not metadata or (line.endswith(b"\n") and file.read().strip()):
                raise LoopError(f"{path}, line {number}: not JSON in UTF-8") from None
            torn_line = number
            break
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise LoopError(f"{path}, line {number}: {cause}") from None
        whole_bytes += len(line)
    if metadata is None:
        raise LoopError(f"{path}, line 1: not a run log, which starts with a run_metadata record")
    return RunLog(path, metadata, records, torn_line, whole_bytes, dialect, file.tell())


def _decode(line: bytes) -> dict[str, Any]:
    text = line.decode("utf-8-sig").strip()
    fields = json.loads(text) if text else {}
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object")
    if _ESCAPED_SURROGATE.search(text):
        # Half of a pair is not text, and could be neither shown nor written again.
        fields = dict(json.loads(_SURROGATE.sub("\ufffd", json.dumps(fields, ensure_ascii=False))))
    return fields


def _parse(fields: dict[str, Any], dialect: Dialect) -> AnyRecord | None:
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"format_version {version} is newer than {FORMAT_VERSION}; upgrade loop-replay"
        )
    try:
        fields = dialect.translate(fields)
    except KeyError as error:
        raise ValueError(f"{error.args[0]}: missing") from None
    except (AttributeError, TypeError):
        raise ValueError(f"the fields do not have the types of {dialect.name}") from None
    record_type = _RECORD_TYPES.get(str(fields.get("type")))
    return record_type.model_validate(fields) if record_type else None
