"""The result and the sentences that a comparison and a settlement share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loop.analysis.verification import Verification
from loop.metrics.comparison import Verdict
from loop.present import wording
from loop.present.numbers import signed, span
from loop.results import Result
from loop.runlog.comparisons import Comparison, Conclusion
from loop.runlog.lines import LogFile


@dataclass(frozen=True, kw_only=True)
class Decision(Result):
    """Of b against a. The first three are `None` until there is a result."""

    verdict: Verdict | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    n: int = 0
    """The labelled rows that it rests on."""
    objective: str
    margin: float | None
    tokens: int
    """What this question paid for. Replies from the cache add nothing."""
    cost: float | None
    headline: str
    notes: list[str]
    log: Path
    verification: Verification
    text: str = field(default="", repr=False)
    """The whole report, as `loop report` prints it."""


def headline(question: Comparison, found: Conclusion, basis: str, confidence: float = 0.95) -> str:
    title = question.open_objective().title
    moved = f"{title} moved by {signed(found.delta)}"
    opening = {
        "improved": f"B is better than A: {title} rose by {found.delta:.3f}",
        "worse": f"B is worse than A: {title} fell by {-found.delta:.3f}",
        "not_worse": f"B is no worse than A, within a margin of {question.margin or 0:g}: {moved}",
        "no_detectable_change": f"No detectable change from A to B: {moved}",
    }[found.verdict]
    return f"{opening} {basis} ({percent(confidence)} interval {span((found.low, found.high))})."


def percent(share: float) -> str:
    return f"{100 * share:.5g}%"


def shared_notes(
    log: LogFile, margin: float | None, found: Conclusion | None, verification: Verification
) -> Iterator[str]:
    if verification.mismatch:
        yield wording.altered_sentence(log, verification.mismatch)
    if log.torn_line:
        yield f"Line {log.torn_line} of the log is torn and was left out."
    if not (found and margin):
        return
    if found.verdict == "not_worse" and found.high < 0:
        yield "B is detectably below A, but by less than the margin."
    elif found.verdict == "no_detectable_change":
        yield f"B is not shown to be no worse: a fall of more than {margin:g} is not ruled out."
    elif found.verdict == "worse" and found.high > -margin:
        yield f"The fall may still be within the margin of {margin:g}."


def source_lines(question: Comparison) -> Iterator[str]:
    for side, variant in question.sides.items():
        yield f"{side.upper()}: {variant.source} on {variant.model}."
    yield from dict.fromkeys(filter(None, (each.model_note for each in question.sides.values())))
    if question.credit:
        yield f"Data: {question.credit}"
