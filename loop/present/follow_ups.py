"""What was learned after a log was written: its settlements and rechecks, in words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from loop.analysis.follow_ups import LaterLog, later_logs
from loop.metrics.comparison import Verdict
from loop.present.decision import Decision
from loop.present.settlement import settle_result
from loop.present.versus import versus_result
from loop.runlog.comparison_logs import ComparisonLog, SettlementLog
from loop.runlog.reader import RunLog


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
