"""Finds the settlements and rechecks of a log. They name it by id, so any file may be renamed.

What was learned after a log was written: its settlements and rechecks, in words.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from loop.comparisons.decision import Decision
from loop.comparisons.settle_result import settle_result
from loop.comparisons.versus_result import versus_result
from loop.errors import LoopError
from loop.metrics.comparison import Verdict
from loop.runlog.reader import ComparisonLog, RunLog, SettlementLog, read_as

LaterLog = SettlementLog | ComparisonLog
L = TypeVar("L", bound=LaterLog)


def settlements_in(folder: Path) -> list[SettlementLog]:
    """Of any log, the oldest first, copies included."""
    settlements = _readable(SettlementLog, folder.glob("*.jsonl"))
    return sorted(settlements, key=lambda log: log.metadata.timestamp)


def later_logs(log: RunLog | ComparisonLog, paths: Iterable[Path]) -> list[LaterLog]:
    """Those among `paths` that follow this log, the oldest first, and one of any copies."""
    paths = list(paths)
    found: list[LaterLog] = [*_readable(SettlementLog, paths), *_readable(ComparisonLog, paths)]
    own = [each for each in found if each.follows and each.follows.id == log.id]
    return without_copies(own, log.path)


def without_copies(logs: Iterable[L], source: Path) -> list[L]:
    """Of a log and its copies, the one that `source` is, or else the one that is named after it."""

    def claim(log: LaterLog) -> tuple[bool, bool, int, int]:
        is_own_name = re.fullmatch(rf"{re.escape(source.stem)}\.settle(-\d+)?", log.path.stem)
        return log.path == source, bool(is_own_name), len(log.records), -len(log.path.name)

    by_id = {log.metadata.run_id: log for log in sorted(logs, key=claim)}
    return sorted(by_id.values(), key=lambda log: log.metadata.timestamp)


def _readable(kind: type[L], paths: Iterable[Path]) -> list[L]:
    """A damaged file beside a log is no fault of that log."""
    logs = []
    for path in sorted(set(paths)):
        if path.is_file() and kind.is_in(path):
            with suppress(LoopError):
                logs.append(read_as(kind, path))
    return logs


@dataclass(frozen=True)
class FollowUp:
    kind: Literal["settlement", "recheck"]
    log: Path
    timestamp: str
    objective: str
    verdict: Verdict | None
    """`None` for a settlement whose sheet is still out."""
    headline: str


def follow_ups(log: RunLog | ComparisonLog, paths: Iterable[Path] | None = None) -> list[FollowUp]:
    """Those that verify, the oldest first. By default they are looked for beside the log."""
    later = later_logs(log, log.path.parent.glob("*.jsonl") if paths is None else paths)
    return [*filter(None, map(_follow_up, later))]


def latest(found: Sequence[FollowUp], kind: str) -> FollowUp | None:
    """One that has a verdict comes before a later one that has none yet."""
    own = [each for each in found if each.kind == kind]
    return next(reversed([each for each in own if each.verdict] or own), None)


def follow_up_notes(found: Sequence[FollowUp]) -> list[str]:
    notes = []
    if settlement := latest(found, "settlement"):
        opening = "Settled later" if settlement.verdict else "Being settled"
        notes.append(f"{opening}, in {settlement.log.name}: {settlement.headline}")
    if recheck := latest(found, "recheck"):
        date = recheck.timestamp[:10]
        notes.append(f"Rechecked on {date}, in {recheck.log.name}: {recheck.headline}")
    return notes


def _follow_up(log: LaterLog) -> FollowUp | None:
    kind: Literal["settlement", "recheck"]
    result: Decision
    if isinstance(log, SettlementLog):
        kind, result = "settlement", settle_result(log)
    else:
        kind, result = "recheck", versus_result(log)
    if not result.verification.ok or (kind == "recheck" and not result.verdict):
        return None
    began = log.metadata.timestamp
    return FollowUp(kind, log.path, began, result.objective, result.verdict, result.headline)
