"""Finds the settlements and rechecks of a log. They name it by id, so any file may be renamed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from loop.errors import LoopError
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.comparisons import SettlementMetadata
from loop.runlog.reader import RunLog, log_kind, read_as

LaterLog = SettlementLog | ComparisonLog
L = TypeVar("L", bound=LaterLog)


def log_id(log: RunLog | ComparisonLog) -> str:
    metadata = log.metadata
    return metadata.run_id or f"{metadata.timestamp} {metadata.task}"


def followed_id(log: LaterLog) -> str | None:
    metadata = log.metadata
    if isinstance(metadata, SettlementMetadata):
        return metadata.settles_id
    return metadata.recheck.log_id if metadata.recheck else None


def settlements_in(folder: Path) -> list[SettlementLog]:
    """Of any log, the oldest first, copies included."""
    found = _readable(folder.glob("*.jsonl"), "settlement")
    settlements = [log for log in found if isinstance(log, SettlementLog)]
    return sorted(settlements, key=lambda log: log.metadata.timestamp)


def later_logs(log: RunLog | ComparisonLog, paths: Iterable[Path]) -> list[LaterLog]:
    """Those among `paths` that follow this log, the oldest first, and one of any copies."""
    found = _readable(paths, "settlement", "comparison")
    own = [each for each in found if followed_id(each) == log_id(log)]
    return without_copies(own, log.path)


def without_copies(logs: Iterable[L], source: Path) -> list[L]:
    """Of a log and its copies, the one that `source` is, or else the one that is named after it."""

    def claim(log: LaterLog) -> tuple[bool, bool, int, int]:
        is_own_name = re.fullmatch(rf"{re.escape(source.stem)}\.settle(-\d+)?", log.path.stem)
        return log.path == source, bool(is_own_name), len(log.records), -len(log.path.name)

    by_id = {log.metadata.run_id: log for log in sorted(logs, key=claim)}
    return sorted(by_id.values(), key=lambda log: log.metadata.timestamp)


def _readable(paths: Iterable[Path], *kinds: str) -> Iterator[LaterLog]:
    """A damaged file beside a log is no fault of that log."""
    for path in sorted(set(paths)):
        if path.is_file() and (kind := log_kind(path)) in kinds:
            with suppress(LoopError):
                if kind == "settlement":
                    yield read_as(SettlementLog, path)
                else:
                    yield read_as(ComparisonLog, path)
