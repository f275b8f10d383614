"""The overfitting story, in one run's own numbers."""

from dataclasses import dataclass
from itertools import pairwise

from loop.analysis.comparison import Interval
from loop.present.numbers import count, score
from loop.present.report import Report
from loop.present.wording import SPLIT_ROLES
from loop.runlog.records import SPLITS
from site_builder.charts.chart import Scale, scale_around_zero
from site_builder.pages.run.scores import Scores

_VERDICTS = {
    "improved": "The whole interval for C lies above zero, so the gain carried over.",
    "worse": "The whole interval for C lies below zero: the winner was picked at the cost of C.",
    "no_detectable_change": "The interval for C includes zero, so this run does not show that "
    "the gain carried over, nor that it did not.",
    "not_measurable": "The log cannot say whether the change on C is more than noise.",
}
_MEANINGS = {
    ("A", "B"): "Such a gap comes from memorizing: an edit can raise A by describing A’s own rows.",
    ("B", "C"): "Such a gap comes from luck in picking the best on B, or from C’s rows being "
    "different.",
}
_OTHER_MEANING = (
    "Such a gap is what the search learned of its own rows, and any way in which C’s rows or its "
    "metric differ."
)


@dataclass(frozen=True)
class Gain:
    name: str
    """A split, or the optimizer whose own score this is."""
    style: str
    role: str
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
        return _MEANINGS.get((self.upper.name, self.lower.name), _OTHER_MEANING)

    @property
    def finding(self) -> str:
        upper, lower = self.upper.name, self.lower.name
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
    if not edits or report.mock or report.model_changed or not report.verification.ok:
        return None
    best = report.best_iteration or 0
    told = best or max(edits, key=lambda at: scores.at(at, "A") or scores.picking(at) or 0)
    if not (gains := _gains(scores, report, told)):
        return None
    return Goodhart(
        iteration=told,
        gains=gains,
        gaps=[Gap(*pair) for pair in pairwise(gains)],
        scale=scale_around_zero([end for x in gains for end in (x.delta, *(x.interval or ()))]),
        result=_result(scores, report, told),
        ceiling=_ceiling(report),
    )


def _gains(scores: Scores, report: Report, told: int) -> list[Gain]:
    """The report's where it has them, since those leave out the rows that are examples."""
    is_best = told == report.best_iteration
    gains = []
    for split in SPLITS:
        delta = report.delta[split] if is_best else scores.delta(0, told, split)
        if delta is not None:
            interval = report.interval[split] if is_best else None
            gains.append(Gain(split, split.lower(), SPLIT_ROLES[split], delta, interval))
    if not scores.is_picked_on_b and (own := scores.picking_delta(0, told)) is not None:
        name = scores.log.metadata.optimizer or "The optimizer"
        gains.insert(0, Gain(name, "b", "by its own score", own, None))
    return gains


def _result(scores: Scores, report: Report, told: int) -> str:
    if not report.best_iteration:
        nearest = "did best on A" if "A" in scores.splits else "came nearest"
        return f"No edit beat the baseline {scores.picked_by}. Edit {told} {nearest}."
    if report.delta["C"] is None:
        return "C has no score for this prompt."
    if not report.held_out_is_unseen:
        return "The optimizer may have seen rows of C, so C too may flatter it."
    return _VERDICTS[report.verdict]


def _ceiling(report: Report) -> str:
    read = [report.splits[split] for split in SPLITS[:2] if split in report.splits]
    if not read:
        return "This log has no answers on A and B, so it cannot say where the ceiling is."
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
