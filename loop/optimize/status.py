"""This module says where a run stands while it goes on, and what came of a run or a trim.

An agent that is also the run's proposer hears only of A.
"""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from loop.events import Callbacks
from loop.inference.classifier import FLIPPED
from loop.metrics.comparison import Verdict
from loop.optimize.plan import RunPlan
from loop.optimize.spending import Forecast
from loop.reports import wording
from loop.reports.calibration import calibration_notes
from loop.reports.findings import verdict_on
from loop.reports.follow_ups import FollowUp, follow_ups
from loop.reports.headlines import headline
from loop.reports.summary import report
from loop.reports.trims import DONE_SIGNAL, PartResult, part_results, savings_of, trim_notes
from loop.reports.wording import cause_in_words, why_it_stopped
from loop.results import Result
from loop.runlog.derived import shown_scores
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration
from loop.text import count, listing


@dataclass(frozen=True)
class RunStatus(Result):
    """`run --json`, `ask` and `tell` give this. It has nothing of B or C until the run ends."""

    status: Literal["waiting", "finished", "unfinished"]
    """An `unfinished` run is being scored, or was cut short and needs `loop resume`."""
    log: Path
    request: str | None = None
    """While the run waits, this is for its proposer."""
    iteration: int | None = None
    """The request seeks this iteration."""
    rejected: str | None = None
    """This says why the last proposal was not scored."""
    trial: dict[str, Any] | None = None
    """This came of a prompt that was just tried on A."""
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
    """This command takes up a run that ended without a verdict."""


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


@dataclass(frozen=True)
class RunCallbacks:
    """These tell whoever is watching about the plan and about each score."""

    plan: RunPlan
    caller: Callbacks

    def planned(self, forecast: Forecast | None, *, is_new: bool) -> None:
        plan, metadata = self.plan, self.plan.metadata
        if plan.is_blind and not is_new:
            return  # The agent was told at the start, and takes the run up at every proposal.
        whole = {split: len(rows) for split, rows in (metadata.rows or {}).items()}
        sizes = ", ".join(
            f"{split} {len(rows):,}" + (f" of {whole[split]:,}" if len(rows) < whole[split] else "")
            for split, rows in plan.rows.items()
        )
        aim = f"{plan.objective.title} of {plan.axis.name}"
        self.caller.tell(
            "planned",
            f"{metadata.task} on {metadata.model}, {aim} ({sizes})",
            note=metadata.model_note,
            forecast=forecast,
        )
        for notice in metadata.notices:
            self.caller.notice(notice)
        if metadata.target and metadata.target > 1:
            self.caller.notice(
                f"{plan.objective.title} is at most 1, so the target will never be reached"
            )

    def scored(self, step: Iteration, baseline: Iteration) -> None:
        shown = shown_scores(self.plan.metadata, baseline, step)
        is_blind = self.plan.is_blind
        splits = ["A"] if is_blind else list(step.scores)
        guardrails = {} if is_blind else step.guardrails
        unanswered = [row for row in step.unanswered if row.split in splits]
        self.caller.tell(
            "scored",
            "baseline" if step.parent is None else step.edit_summary or "",
            iteration=step.iteration,
            parent=step.parent,
            scores={s: score for s, score in shown.items() if s in splits},
            guardrails={axis: score.macro_f1 for axis, score in guardrails.items()},
            unanswered=[row.model_dump() for row in unanswered],
            tokens=step.tokens_spent,
            replies_reused=step.replies_reused,
            dropped_after=len(step.dropped.predictions) if step.dropped and not is_blind else None,
        )
        if unanswered := [row for row in unanswered if row.cause != FLIPPED]:
            named = [f"{row.split} {row.id} ({cause_in_words(row.cause)})" for row in unanswered]
            self.caller.notice(f"no answer for {count(len(named), 'row')}: {listing(named)}")


@dataclass(frozen=True, kw_only=True)
class TrimResult(Result):
    verdict: Verdict
    """This is on C, against the untrimmed classifier."""
    delta: float
    interval: tuple[float, float]
    objective: str
    margin: float
    chars_before: int
    """This is the length of the instructions with their examples."""
    chars_after: int
    tokens_saved_per_1000: int
    dollars_saved_per_1000: float | None
    """This is `None` if the model's price is unknown."""
    tokens_are_estimated: bool
    """The model bills no tokens, so they are taken to be four characters each."""
    parts: list[PartResult]
    trials: int
    done_signal: str
    headline: str
    notes: list[str]
    log: Path
    text: str = field(repr=False)


def trim_result(log: RunLog) -> TrimResult:
    (verdict, on_c), saved, stop = verdict_on(log), savings_of(log), log.summary
    assert on_c and stop
    claim = headline(log, verdict, on_c)
    notes = [*trim_notes(log), *calibration_notes(log), *stop.notices]
    name = shlex.quote(str(log.path))
    if stop.model_changed:
        notes.append(f"The evidence of the change: {stop.model_changed}.")
    elif stop.done_signal != DONE_SIGNAL:
        flag = {"budget_tokens": "--token-budget N", "budget_cost": "--cost-budget USD"}
        larger = flag.get(stop.done_signal, "--max-iterations N")
        notes.append(f"{why_it_stopped(log)} To go on: loop resume {name} {larger}")
    if verdict == "worse":
        notes.append(
            f"B was too small to show that loss, so keep the untrimmed classifier: {name}:0 names "
            "it, as this log's iteration 0. --margin 0 cuts less, and more rows in B help most."
        )
    return TrimResult(
        verdict=verdict,
        delta=on_c.change.delta,
        interval=(on_c.change.low, on_c.change.high),
        objective=log.metadata.objective.name,
        margin=log.margin or 0,
        **{name: value for name, value in vars(saved).items() if name != "sentence"},
        parts=part_results(log),
        trials=stop.proposals_tried or 0,
        done_signal=stop.done_signal,
        headline=claim,
        notes=notes,
        log=log.path,
        text="\n".join([claim, f"Verdict: {verdict}", *notes]),
    )
