"""Whether the prompt got better, with all the evidence that the log holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loop.analysis import wording
from loop.analysis.answers import answer_sheets, chosen_iteration
from loop.analysis.comparison import (
    Comparison,
    Interval,
    NoiseFloor,
    Verdict,
    compare,
    noise_floor,
    verdict_of,
)
from loop.analysis.edits import Edit, edit_of
from loop.analysis.leaks import Audit, audit
from loop.analysis.price import Movement, Price, price_of, side_effects
from loop.analysis.suspects import Suspect, suspect_labels
from loop.runlog.derived import DECIMALS, score_changes
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Iteration, Split


@dataclass(frozen=True)
class Gaps:
    iteration: int
    a_minus_b: float
    """Memorizing."""
    b_minus_c: float
    """Domain shift."""


@dataclass(frozen=True)
class Report:
    """The baseline against the iteration chosen on B. `None` is what the log cannot support."""

    verdict: Verdict
    """Decided on C alone."""
    headline: str
    best_iteration: int | None
    mock: bool
    finished: bool
    done_signal: str | None
    notes: list[str]
    delta: Mapping[Split, float | None] = field(default_factory=lambda: dict.fromkeys(SPLITS))
    """The change in macro-F1."""
    interval: Mapping[Split, Interval | None] = field(default_factory=lambda: dict.fromkeys(SPLITS))
    splits: dict[Split, Comparison] = field(default_factory=dict)
    gaps: list[Gaps] = field(default_factory=list)
    noise_floor: NoiseFloor | None = None
    edits: list[Edit] = field(default_factory=list)
    price: Price | None = None
    guardrails: dict[str, Movement] = field(default_factory=dict)
    tracked: dict[str, Movement] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    audit: Audit | None = None


def report(log: RunLog) -> Report:
    steps, signal = log.iterations, log.summary.done_signal if log.summary else None
    if log.is_mock or not steps:
        return Report(
            verdict="not_measurable",
            headline=wording.headline(log, "not_measurable", 0, None),
            best_iteration=chosen_iteration(log) if steps else None,
            mock=log.is_mock,
            finished=log.summary is not None,
            done_signal=signal,
            notes=state_notes(log),
        )
    best, sheets = chosen_iteration(log), answer_sheets(log)
    splits = {s: compare(sheet, best, optimistic=s != "C") for s, sheet in sheets.items()}
    on_c = splits.get("C")
    verdict = verdict_of(on_c.change) if on_c else "not_measurable"
    logged = score_changes(steps[0].scores, steps[best].scores)
    delta = {s: splits[s].change.delta if splits else logged[s] for s in SPLITS}
    guardrails, tracked = side_effects(log, best)
    return Report(
        verdict=verdict,
        headline=wording.headline(log, verdict, best, on_c),
        best_iteration=best,
        mock=False,
        finished=log.summary is not None,
        done_signal=signal,
        notes=state_notes(log) + ([wording.SHARED_FLAW] if _c_lags(verdict, delta) else []),
        delta=delta,
        interval=dict.fromkeys(SPLITS)
        | {s: (c.change.low, c.change.high) for s, c in splits.items()},
        splits=splits,
        gaps=[gaps_of(step) for step in steps],
        noise_floor=noise_floor(sheets["C"], on_c.change) if on_c else None,
        edits=[edit_of(step, sheets) for step in steps[1:]],
        price=price_of(log, best),
        guardrails=guardrails,
        tracked=tracked,
        suspects=suspect_labels(steps, sheets),
        audit=audit(log, best),
    )


def gaps_of(step: Iteration) -> Gaps:
    a, b, c = (step.scores[split].macro_f1 for split in SPLITS)
    return Gaps(step.iteration, round(a - b, DECIMALS), round(b - c, DECIMALS))


def _c_lags(verdict: Verdict, delta: Mapping[Split, float]) -> bool:
    rise = min(delta["A"], delta["B"])
    return rise > 0 and verdict != "improved" and delta["C"] < rise / 2


def state_notes(log: RunLog) -> list[str]:
    notes = []
    if log.summary is None:
        notes.append("The run is unfinished, so this is its result so far.")
    if log.torn_line:
        notes.append(f"Line {log.torn_line} of the log is torn and was left out.")
    return notes
