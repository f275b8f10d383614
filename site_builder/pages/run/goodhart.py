"""The overfitting story, in one run's own numbers."""

from dataclasses import dataclass
from itertools import pairwise

from loop.analysis.comparison import Interval
from loop.present.numbers import count, score
from loop.present.report import Report
from loop.runlog.records import SPLITS, Split
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.pages.run.scores import Scores

_VERDICTS = {
    "improved": "The whole interval for C lies above zero, so the gain carried over.",
    "worse": "The whole interval for C lies below zero: what B gained came at the cost of C.",
    "no_detectable_change": "The interval for C includes zero, so this run does not show that "
    "the gain carried over, nor that it did not.",
    "not_measurable": "The log cannot say whether the change on C is more than noise.",
}
_MEANINGS = {
    "A": "This is memorizing: an edit can raise A by describing A’s own rows.",
    "B": "This is the luck of picking the best on B, and any way in which C’s rows differ.",
}


@dataclass(frozen=True)
class Gain:
    split: Split
    delta: float
    interval: Interval | None


@dataclass(frozen=True)
class Gap:
    """Between the gain on one split and on the next."""

    upper: Gain
    lower: Gain

    @property
    def size(self) -> float:
        """Of the gains as they are shown, so that a reader's subtraction agrees."""
        return round(round(self.upper.delta, 3) - round(self.lower.delta, 3), 3)

    @property
    def is_clear(self) -> bool:
        """The next split's interval ends below this one's gain."""
        return self.lower.interval is not None and self.lower.interval[1] < self.upper.delta

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.upper.split]

    @property
    def finding(self) -> str:
        upper, lower = self.upper.split, self.lower.split
        if self.size <= 0:
            return f"Here {lower} did at least as well as {upper}."
        behind = f"Here {lower} fell {score(self.size)} short of {upper}"
        if self.lower.interval is None:
            return f"{behind}."
        return f"{behind}, which is {'beyond' if self.is_clear else 'within'} {lower}’s noise."


@dataclass(frozen=True)
class Goodhart:
    iteration: int
    """The winner or, where the baseline won, the edit that did best on A."""
    gains: list[Gain]
    gaps: list[Gap]
    scale: Scale
    result: str
    ceiling: str


def goodhart_of(scores: Scores, report: Report) -> Goodhart | None:
    """`None` where there is no measured edit to tell of."""
    edits = range(1, len(scores.log.iterations))
    if not edits or report.mock or not report.verification.ok:
        return None
    best = report.best_iteration or 0
    told = best or max(edits, key=lambda at: scores.at(at, "A") or 0)
    gains = [
        Gain(split, delta, report.interval[split] if best else None)
        for split in SPLITS
        if (delta := scores.delta(0, told, split)) is not None
    ]
    by_split = {gain.split: gain for gain in gains}
    neighbours = pairwise(SPLITS)
    return Goodhart(
        iteration=told,
        gains=gains,
        gaps=[Gap(by_split[a], by_split[b]) for a, b in neighbours if {a, b} <= by_split.keys()],
        scale=scale_around_zero([end for x in gains for end in (x.delta, *(x.interval or ()))]),
        result=_result(report, told, has_c="C" in by_split),
        ceiling=_ceiling(report),
    )


def _result(report: Report, told: int, has_c: bool) -> str:
    if not report.best_iteration:
        return f"No edit beat the baseline on B, so none was kept. Edit {told} did best on A."
    return _VERDICTS[report.verdict] if has_c else "C has no score for this prompt yet."


def _ceiling(report: Report) -> str:
    read = [report.splits[split] for split in SPLITS[:2] if split in report.splits]
    if not read:
        return "This log has no answers by row, so it cannot say where the ceiling is."
    rows, right = sum(x.n for x in read), sum(x.best_accuracy.right for x in read)
    if not report.suspects:
        return f"Here no label of the {count(rows, 'row')} that tuned it is suspect."
    ceiling, accuracy = 1 - len(report.suspects) / rows, right / rows
    standing = "has reached that" if accuracy >= ceiling else f"is at {accuracy:.0%}"
    return (
        f"Here {len(report.suspects):,} of {count(rows, 'label')} in A and B "
        f"{'are' if report.suspects[1:] else 'is'} suspect, which would cap accuracy there at "
        f"{ceiling:.0%}. The best {standing}."
    )
