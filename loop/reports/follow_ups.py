"""This module relates a log to the logs that came after it, and to the run that comes next.

Settlements and rechecks name their log by its id, so any file may be renamed. A run claims one as
its own only where that measured the run's winner.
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
from loop.metrics.comparison import Verdict, verdict_of
from loop.reports.answers import answer_sheets
from loop.runlog.reader import ComparisonLog, RunLog, SettlementLog, read_as
from loop.runlog.records import Ancestor
from loop.text import listing

LaterLog = SettlementLog | ComparisonLog
L = TypeVar("L", bound=LaterLog)


def settlements_in(folder: Path) -> list[SettlementLog]:
    """Returns a folder's settlements of any log, the oldest first, and copies included."""
    settlements = _readable(SettlementLog, folder.glob("*.jsonl"))
    return sorted(settlements, key=lambda log: log.metadata.timestamp)


def later_logs(log: RunLog | ComparisonLog, paths: Iterable[Path]) -> list[LaterLog]:
    """Returns those among `paths` that follow this log, the oldest first, and one of any copies."""
    paths = list(paths)
    found: list[LaterLog] = [*_readable(SettlementLog, paths), *_readable(ComparisonLog, paths)]
    own = [each for each in found if each.follows and each.follows.id == log.id]
    return without_copies(own, log.path)


def without_copies(logs: Iterable[L], source: Path) -> list[L]:
    """Keeps one of a log and its copies: `source` itself, or else the one named after it."""

    def claim(log: LaterLog) -> tuple[bool, bool, int, int]:
        is_own_name = re.fullmatch(rf"{re.escape(source.stem)}\.settle(-\d+)?", log.path.stem)
        return log.path == source, bool(is_own_name), len(log.records), -len(log.path.name)

    by_id = {log.metadata.run_id: log for log in sorted(logs, key=claim)}
    return sorted(by_id.values(), key=lambda log: log.metadata.timestamp)


def _readable(kind: type[L], paths: Iterable[Path]) -> list[L]:
    """Reads the logs of one kind. A damaged file beside a log is no fault of that log."""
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
    """This is `None` for a settlement whose sheet is still out."""
    headline: str
    digest: str
    """It measured the classifier that has this digest."""
    differs_in: list[str]
    """That classifier differs from the winner in these parts. With none, it is the winner."""


def follow_ups(log: RunLog | ComparisonLog, paths: Iterable[Path] | None = None) -> list[FollowUp]:
    """Returns those that verify, the oldest first. By default they are sought beside the log."""
    later = later_logs(log, log.path.parent.glob("*.jsonl") if paths is None else paths)
    return [*filter(None, (_follow_up(each, log) for each in later))]


def latest(found: Sequence[FollowUp], kind: str) -> FollowUp | None:
    """Returns the winner's latest check of a kind. One with a verdict comes before one without."""
    own = [each for each in found if each.kind == kind and not each.differs_in]
    return next(reversed([each for each in own if each.verdict] or own), None)


def other_checks(found: Sequence[FollowUp]) -> list[FollowUp]:
    """Returns the latest result on each classifier that is not the winner."""
    others = (each for each in found if each.differs_in and each.verdict)
    return list({(each.kind, each.digest): each for each in others}.values())


def other_check_title(check: FollowUp) -> str:
    return (
        f"A {check.kind} of another classifier, on {check.timestamp[:10]}, which differs from the "
        f"winner in its {listing(check.differs_in)}"
    )


def follow_up_notes(found: Sequence[FollowUp]) -> list[str]:
    notes = []
    if settlement := latest(found, "settlement"):
        opening = "Settled later" if settlement.verdict else "Being settled"
        notes.append(f"{opening}, in {settlement.log.name}: {settlement.headline}")
    if recheck := latest(found, "recheck"):
        date = recheck.timestamp[:10]
        notes.append(f"Rechecked on {date}, in {recheck.log.name}: {recheck.headline}")
    for check in other_checks(found):
        notes.append(f"{other_check_title(check)} ({check.log.name}): {check.headline}")
    return notes


def _follow_up(log: LaterLog, source: RunLog | ComparisonLog) -> FollowUp | None:
    kind: Literal["settlement", "recheck"]
    result: Decision
    if isinstance(log, SettlementLog):
        kind, result = "settlement", settle_result(log)
    else:
        kind, result = "recheck", versus_result(log)
    if not result.verification.ok or (kind == "recheck" and not result.verdict):
        return None
    measured, differs_in = log.metadata.classifier("b"), []
    if isinstance(source, RunLog) and source.iterations:
        winner = source.classifier(source.best)
        # A recheck of another iteration sets the winner against what that one promised.
        promised = log.metadata.classifier("a") if kind == "recheck" else winner
        differs_in = winner.differences(measured) or winner.differences(promised)
    found = result.objective, result.verdict, result.headline
    return FollowUp(kind, log.path, log.metadata.timestamp, *found, measured.digest, differs_in)


def as_ancestor(log: RunLog, iteration: int) -> Ancestor:
    """Describes a run for the log that goes on from one of its iterations."""
    ancestor = Ancestor(
        run_id=log.metadata.run_id,
        log=log.path.name,
        best_iteration=iteration,
        prompts_scored_on_c=sum("C" in step.scores for step in log.iterations),
    )
    on_c = answer_sheets(log).get("C")
    is_void = log.summary and log.summary.model_changed
    if is_void or on_c is None or not {0, iteration} <= on_c.answers.keys():
        return ancestor
    change = on_c.change(0, iteration)
    verdict = verdict_of(change, is_unseen=log.metadata.tuned_on.is_complete)
    found = {"verdict": verdict, "delta": change.delta}
    return ancestor.model_copy(
        update=found | {"score": on_c.objective.value(on_c.counts(iteration))}
    )
