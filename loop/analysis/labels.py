"""What the headline hides: each label on C, the floors, and what no prompt at all would score."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from loop.analysis.answers import AnswerSheet
from loop.axes.axis import shown
from loop.metrics.objective import Floor, Objective, Rate, round_score
from loop.runlog.records import Split

# With fewer rows, a label's recall has an interval more than half of its range wide.
TELLING_ROWS = 10
_COLLAPSE = 0.25
_RARELY_CAUGHT = 0.25


@dataclass(frozen=True)
class LabelResult:
    """Each pair is the baseline's and the winner's. A rate of nothing is 0."""

    support: int
    precision: tuple[float, float]
    recall: tuple[float, float]
    answered: tuple[int, int]


@dataclass(frozen=True)
class FloorResult:
    """The winner against one floor."""

    label: str
    rate: Rate
    least: float
    on_b: float | None
    """`None` where B was not scored."""
    on_c: float
    baseline_on_b: float | None

    @property
    def is_missed(self) -> bool:
        return self.on_c < self.least or (self.on_b is not None and self.on_b < self.least)


@dataclass(frozen=True)
class Majority:
    """A classifier that always gives A's most common answer, scored on C."""

    label: str
    objective: float
    accuracy: float


@dataclass(frozen=True)
class LabelFault:
    kind: Literal["recall", "precision", "rarely_caught"]
    """A rate that collapsed, or a label that the winner nearly always misses."""
    label: str


def label_results(on_c: AnswerSheet, best: int) -> dict[str, LabelResult]:
    old, new = on_c.counts(0), on_c.counts(best)
    precision, recall = (old.precision[0], new.precision[0]), (old.recall[0], new.recall[0])
    return {
        label: LabelResult(
            support=int(old.support[0, at]),
            precision=(round_score(precision[0][at]), round_score(precision[1][at])),
            recall=(round_score(recall[0][at]), round_score(recall[1][at])),
            answered=(int(old.given[0, at]), int(new.given[0, at])),
        )
        for at, label in enumerate(on_c.axis.labels)
    }


def floor_results(sheets: Mapping[Split, AnswerSheet], best: int) -> list[FloorResult]:
    def reached(split: Split, iteration: int) -> dict[Floor, float]:
        sheet = sheets[split]
        is_scored = iteration in sheet.answers
        return sheet.objective.reached(sheet.counts(iteration)) if is_scored else {}

    on_b, baseline_on_b = reached("B", best), reached("B", 0)
    return [
        FloorResult(*floor, on_b.get(floor), on_c, baseline_on_b.get(floor))
        for floor, on_c in reached("C", best).items()
    ]


def majority(sheets: Mapping[Split, AnswerSheet]) -> Majority:
    on_a, on_c = sheets["A"], sheets["C"]
    sizes = Counter(map(shown, on_a.truth))
    commonest = max(sorted(on_a.truth, key=shown), key=lambda value: sizes[shown(value)])
    always = [commonest] * len(on_c.truth)
    return Majority(
        shown(commonest),
        on_c.objective.score(on_c.truth, always),
        Objective(on_c.axis, "accuracy").score(on_c.truth, always),
    )


def label_faults(labels: Mapping[str, LabelResult]) -> Iterator[LabelFault]:
    for label, result in labels.items():
        if _collapsed(result.recall, result.support):
            yield LabelFault("recall", label)
        elif _collapsed(result.precision, min(result.answered)):
            yield LabelFault("precision", label)
        elif result.support >= TELLING_ROWS / 2 and result.recall[1] < _RARELY_CAUGHT:
            yield LabelFault("rarely_caught", label)


def _collapsed(rate: tuple[float, float], rows: int) -> bool:
    """It fell by a quarter or to a half, and by more than one row's worth."""
    before, after = rate
    fall = before - after
    return (fall >= _COLLAPSE or after <= before / 2) and round(fall * rows) > 1
