"""Where a run stands: what `loop run --json`, `loop ask` and `loop tell` give."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from loop.present import wording
from loop.present.follow_ups import FollowUp, follow_ups
from loop.present.loop_rules import why_it_stopped
from loop.present.report import report
from loop.results import Result
from loop.runlog.reader import RunLog


@dataclass(frozen=True)
class RunStatus(Result):
    """Until the run finishes, this holds nothing of B or C."""

    status: Literal["waiting", "finished", "unfinished"]
    """`unfinished`: it is being scored, or was cut short and needs `loop resume`."""
    log: Path
    request: str | None = None
    """For the proposer, while the run waits."""
    iteration: int | None = None
    """The one that the request is for."""
    rejected: str | None = None
    """Why the last proposal was not scored."""
    trial: dict[str, Any] | None = None
    """What came of a prompt that was just tried on A."""
    done_signal: str | None = None
    stopped: str | None = None
    stop_detail: str | None = None
    best_iteration: int | None = None
    proposals_tried: int | None = None
    verdict: str | None = None
    headline: str | None = None
    served_models: list[str] = field(default_factory=list)
    replies_reused: int | None = None
    notes: list[str] = field(default_factory=list)
    follow_ups: list[FollowUp] = field(default_factory=list)
    next_command: str | None = None
    """What to do about a run that ended without a verdict."""


def status_of(log: RunLog) -> RunStatus:
    if waiting := log.waiting_request:
        return RunStatus("waiting", log.path, waiting.request, waiting.iteration, waiting.rejected)
    if (summary := log.summary) is None:
        return RunStatus("unfinished", log.path)
    result = report(log, follow_ups=follow_ups(log))
    about_answers = (
        wording.unanswered_sentence(result.unanswered),
        wording.provenance_sentence(result.served_models, result.replies_reused),
    )
    return RunStatus(
        "finished",
        log.path,
        done_signal=summary.done_signal,
        stopped=why_it_stopped(log),
        stop_detail=summary.stop_detail,
        best_iteration=result.best_iteration,
        proposals_tried=summary.proposals_tried,
        verdict=result.verdict,
        headline=result.headline,
        served_models=result.served_models,
        replies_reused=result.replies_reused,
        notes=[*result.notes, *filter(None, about_answers)],
        follow_ups=result.follow_ups,
        next_command=result.next_command,
    )
