"""The one reader of logs. A new kind of log is a class in `LOG_KINDS`."""

from pathlib import Path
from typing import Any, TypeVar, cast

from loop.errors import LoopError
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.dialects import NATIVE, Dialect, dialect_of
from loop.runlog.lines import log_kind, read_lines
from loop.runlog.log import Log
from loop.runlog.run_log import RunLog
from loop.runlog.setup import Record

__all__ = ["AnyLog", "RunLog", "log_kind", "read_any_log", "read_as", "read_log"]

AnyLog = RunLog | ComparisonLog | SettlementLog
LOG_KINDS: dict[str, type[Log]] = {log.kind: log for log in (RunLog, ComparisonLog, SettlementLog)}

L = TypeVar("L", bound=Log)


def read_any_log(path: Path) -> AnyLog:
    return cast(AnyLog, read_as(LOG_KINDS.get(log_kind(path) or "", RunLog), path))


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
