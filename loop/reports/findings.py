"""Works out whether a run's prompt got better, with all the evidence that its log holds."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import fsum

from loop.metrics.comparison import Verdict, verdict_of
from loop.metrics.intervals import PairedChange
from loop.metrics.objectives import round_score
from loop.reports.answers import (
    AnswerSheet,
    Edit,
    Interval,
    NoiseFloor,
    SplitComparison,
    answer_sheets,
    compare_split,
    edit_of,
    flip_rate,
    flips_by_position,
    mean_error,
    noise_floor,
    preferred_position,
)
from loop.reports.labels import (
    FloorResult,
    LabelResult,
    Majority,
    Suspect,
    floor_results,
    label_results,
    majority,
    suspect_labels,
)
from loop.reports.leaks import LeakAudit, audit_leaks
from loop.reports.verification import Verification, verify
from loop.results import Result
from loop.runlog.derived import score_changes, shown_scores
from loop.runlog.prompts import prompt_length
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Iteration, Split, Trial

NOT_LOGGED = "not_logged"


@dataclass(frozen=True)
class Spending:
    """What the whole run spent. `None` means that it was not measured."""

    tokens: int | None
    cost: float | None
    seconds: float | None
    baseline_prompt_chars: int
    best_prompt_chars: int
    """Both lengths include the examples."""
    best_examples: int


@dataclass(frozen=True)
class Movement:
    """The change in an axis's macro-F1 on C."""

    baseline: float
    best: float
    delta: float


def spending_of(log: RunLog, best: int) -> Spending:
    steps, summary = log.iterations, log.summary
    tokens = summary.total_tokens_spent if summary else None
    cost = summary.total_cost if summary else None
    return Spending(
        tokens=steps[-1].tokens_spent if tokens is None else tokens,
        cost=total(step.cost for step in steps) if cost is None else cost,
        seconds=total(step.seconds for step in steps),
        baseline_prompt_chars=prompt_length(log.metadata, steps[0]),
        best_prompt_chars=prompt_length(log.metadata, steps[best]),
        best_examples=len(steps[best].examples),
    )


def side_effects(log: RunLog, best: int) -> tuple[dict[str, Movement], dict[str, Movement]]:
    """Return the movement of the guardrail axes and of the tracked axes."""
    first, last = log.iterations[0], log.iterations[best]
    on_c = [step.scores["C"].tracked if "C" in step.scores else {} for step in (first, last)]
    guardrails, tracked = (
        {
            axis: Movement(old.macro_f1, new.macro_f1, round(new.macro_f1 - old.macro_f1, 12))
            for axis, old in before.items()
            if (new := after.get(axis))
        }
        for before, after in ([first.guardrails, last.guardrails], on_c)
    )
    return guardrails, tracked


def total(parts: Iterable[float | None]) -> float | None:
    """Return the sum, or `None` unless every part was measured."""
    values = list(parts)
    return None if None in values else fsum(value or 0 for value in values)


@dataclass(frozen=True)
class UnansweredRows:
    """The rows that got no answer, and whether they could be what the verdict measured."""

    by_cause: dict[str, int]
    """Their number over every iteration and split, the most common cause first."""
    on_c: tuple[int, int]
    """Their number on C, under the baseline and under the winner."""
    could_explain_verdict: bool


def unanswered_rows(log: RunLog, on_c: AnswerSheet, best: int, verdict: Verdict) -> UnansweredRows:
    totals = sum(map(causes_of, log.iterations), Counter[str]())
    # A pair whose two orders disagree was answered, twice, and is a finding of its own.
    old, new = (_unanswered_on_c(log.iterations[at], on_c) for at in (0, best))
    counts = len(old), len(new)
    answered = sorted(set(range(len(on_c.rows))) - old - new)
    explains = False
    if best and len(answered) < len(on_c.rows):
        without = verdict_of(on_c.only(answered).change(0, best)) if answered else None
        net_fixed = abs(on_c.right(best) - on_c.right(0))
        is_most = verdict != "no_detectable_change" and 2 * abs(counts[0] - counts[1]) > net_fixed
        explains = without != verdict or is_most
    return UnansweredRows(dict(totals.most_common()), counts, explains)


def _unanswered_on_c(step: Iteration, on_c: AnswerSheet) -> set[int]:
    flipped = {flip.id for flip in step.flips if flip.split == "C"}
    given = zip(on_c.rows, on_c.answers[step.iteration], strict=True)
    return {
        at for at, (row, answer) in enumerate(given) if answer is None and row.id not in flipped
    }


def causes_of(step: Iteration) -> Counter[str]:
    """Count an iteration's unanswered rows by cause. Format 1 logged no causes."""
    counted = sum(score.unanswered or 0 for score in step.scores.values())
    causes = Counter(row.cause for row in step.unanswered)
    return causes + Counter({NOT_LOGGED: counted - causes.total()})


@dataclass(frozen=True)
class Gaps:
    """The differences between one iteration's scores. Each is `None` if a split was not scored."""

    iteration: int
    a_minus_b: float | None
    """A large gap is a sign of memorizing."""
    b_minus_c: float | None
    """A large gap is a sign of domain shift."""


@dataclass(frozen=True)
class HeldOutReads:
    """How often C has been read, by this run and its ancestors."""

    runs: int
    prompts: int
    corrected: int
    """The labels of C that were changed after it had been read."""
    unread_rows: int
    """The rows of C that no ancestor had."""


@dataclass(frozen=True, kw_only=True)
class Findings(Result):
    """The baseline against the iteration chosen on B. `None` is what the log cannot support."""

    verdict: Verdict = "not_measurable"
    """The verdict is decided on C alone."""
    objective: str
    best_iteration: int | None
    mock: bool
    finished: bool
    torn_line: int | None
    done_signal: str | None
    delta: Mapping[Split, float | None] = field(default_factory=lambda: dict.fromkeys(SPLITS))
    """The change in the objective."""
    interval: Mapping[Split, Interval | None] = field(default_factory=lambda: dict.fromkeys(SPLITS))
    splits: dict[Split, SplitComparison] = field(default_factory=dict)
    labels: dict[str, LabelResult] = field(default_factory=dict)
    floors: list[FloorResult] = field(default_factory=list)
    majority: Majority | None = None
    mean_error: tuple[float, float] | None = None
    flip_rate: tuple[float, float] | None = None
    flips_by_position: tuple[int, int] | None = None
    preferred_position: str | None = None
    unanswered: UnansweredRows | None = None
    gaps: list[Gaps] = field(default_factory=list)
    noise_floor: NoiseFloor | None = None
    edits: list[Edit] = field(default_factory=list)
    price: Spending | None = None
    guardrails: dict[str, Movement] = field(default_factory=dict)
    tracked: dict[str, Movement] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    audit: LeakAudit | None = None
    verification: Verification
    served_models: list[str] = field(default_factory=list)
    replies_reused: int | None = None
    model_changed: str | None = None
    """The evidence that the model changed during the run, which then has no verdict."""
    held_out_is_unseen: bool = True
    """This is false where another optimizer may have seen rows of C."""
    trials: int = 0
    """The number of prompts that an agent tried on A alone."""
    ancestors: list[str] = field(default_factory=list)
    """The logs of the runs that this one continues, the oldest first."""
    held_out_reads: HeldOutReads


def findings_of(log: RunLog, verification: Verification | None = None) -> Findings:
    steps = log.iterations
    findings = Findings(
        objective=log.metadata.objective.name,
        best_iteration=log.best if steps else None,
        mock=log.is_mock,
        finished=log.summary is not None,
        torn_line=log.torn_line,
        done_signal=log.summary.done_signal if log.summary else None,
        verification=verify(log) if verification is None else verification,
        served_models=log.served_models,
        replies_reused=log.replies_reused,
        model_changed=log.summary.model_changed if log.summary else None,
        held_out_is_unseen=log.metadata.tuned_on.is_complete,
        trials=len(log.every(Trial)),
        ancestors=[run.log for run in log.metadata.ancestors],
        held_out_reads=_held_out_reads(log),
    )
    if log.is_mock or not steps:
        return findings
    best, sheets = log.best, answer_sheets(log)
    splits = {
        split: compare_split(sheet, best, optimistic=split != "C")
        for split, sheet in sheets.items()
        if {0, best} <= sheet.answers.keys()
    }
    logged = score_changes(log.metadata, steps[0], steps[best])
    guardrails, tracked = side_effects(log, best)
    has_all_answers = all({"A", "B"} <= step.scores.keys() for step in steps if not step.dropped)
    findings = replace(
        findings,
        delta={s: splits[s].change.delta if s in splits else logged.get(s) for s in SPLITS},
        interval=dict.fromkeys(SPLITS)
        | {s: (c.change.low, c.change.high) for s, c in splits.items()},
        splits=splits,
        gaps=[gaps_of(log, step) for step in steps],
        edits=[edit_of(step, sheets) for step in steps[1:]],
        price=spending_of(log, best),
        guardrails=guardrails,
        tracked=tracked,
        suspects=suspect_labels(steps, sheets) if has_all_answers else [],
        audit=audit_leaks(log, best),
    )
    return _with_verdict(findings, log, sheets) if "C" in splits else findings


def verdict_on(log: RunLog) -> tuple[Verdict, SplitComparison | None]:
    """Return the verdict and its comparison, which is much quicker than all the findings."""
    on_c = answer_sheets(log).get("C")
    if log.is_mock or on_c is None or not {0, log.best} <= on_c.answers.keys():
        return "not_measurable", None
    comparison = compare_split(on_c, log.best, optimistic=False)
    return _verdict(log, comparison.change), comparison


def gaps_of(log: RunLog, step: Iteration) -> Gaps:
    a, b, c = map(shown_scores(log.metadata, log.iterations[0], step).get, SPLITS)
    memorizing = None if a is None or b is None else round_score(a - b)
    shift = None if b is None or c is None else round_score(b - c)
    return Gaps(step.iteration, memorizing, shift)


def _verdict(log: RunLog, change: PairedChange) -> Verdict:
    if log.summary and log.summary.model_changed:
        return "not_measurable"
    margin = log.margin if log.best else None
    return verdict_of(change, margin, is_unseen=log.metadata.tuned_on.is_complete)


def _held_out_reads(log: RunLog) -> HeldOutReads:
    earlier = log.metadata.ancestors
    own = sum("C" in step.scores for step in log.iterations)
    return HeldOutReads(
        runs=len(earlier) + 1,
        prompts=own + sum(run.prompts_scored_on_c for run in earlier),
        corrected=sum(run.corrected.get("C", 0) for run in earlier),
        unread_rows=earlier[-1].added.get("C", 0) if earlier else 0,
    )


def _with_verdict(findings: Findings, log: RunLog, sheets: Mapping[Split, AnswerSheet]) -> Findings:
    change = findings.splits["C"].change
    verdict = _verdict(log, change)
    return replace(
        findings,
        verdict=verdict,
        labels=label_results(sheets["C"], log.best),
        floors=floor_results(sheets, log.best),
        majority=majority(sheets),
        mean_error=mean_error(sheets["C"], log.best),
        flip_rate=flip_rate(log, log.best),
        flips_by_position=(flips := flips_by_position(log, log.best)),
        preferred_position=preferred_position(flips),
        unanswered=unanswered_rows(log, sheets["C"], log.best, verdict_of(change)),
        noise_floor=noise_floor(sheets["C"], change),
    )
