"""Reads a log. A torn last line is tolerated; damage before it is an error."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.runlog.records import (
    FORMAT_VERSION,
    AnyRecord,
    Budgets,
    Iteration,
    RunMetadata,
    RunResumed,
    RunSummary,
)

MAX_LOG_BYTES = 2**30

_RECORD_TYPES: dict[str, type[AnyRecord]] = {
    "run_metadata": RunMetadata,
    "iteration": Iteration,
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

    @property
    def iterations(self) -> list[Iteration]:
        return [record for record in self.records.values() if isinstance(record, Iteration)]

    @property
    def summary(self) -> RunSummary | None:
        """`None` while the run is unfinished."""
        last = next(reversed(self.records.values()))
        return last if isinstance(last, RunSummary) else None

    @property
    def budgets(self) -> Budgets:
        """The limits in force at the end of the log."""
        return next(r for r in reversed(self.records.values()) if isinstance(r, Budgets))


def read_log(path: Path) -> RunLog:
    records: dict[int, AnyRecord] = {}
    torn_line, whole_bytes = None, 0
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_LOG_BYTES // 2**20:,} MiB for a log")
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    text = line.decode("utf-8-sig").strip()
                    record = _parse(json.loads(text)) if text else None
                except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
                    if file.read().strip() or not records:
                        raise LoopError(f"{path}, line {number}: not JSON in UTF-8") from None
                    torn_line = number
                    break
                except ValueError as error:
                    cause = explain(error) if isinstance(error, ValidationError) else error
                    raise LoopError(f"{path}, line {number}: {cause}") from None
                whole_bytes += len(line)
                if record:
                    records[number] = record
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None
    metadata = next(iter(records.values()), None)
    if not isinstance(metadata, RunMetadata):
        raise LoopError(f"{path} is not a run log: it does not start with a run_metadata record")
    return RunLog(path, metadata, records, torn_line, whole_bytes)


def _parse(fields: Any) -> AnyRecord | None:
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object")
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"format_version {version} is newer than {FORMAT_VERSION}; upgrade loop-replay"
        )
    record_type = _RECORD_TYPES.get(str(fields.get("type")))
    return record_type.model_validate(fields) if record_type else None
