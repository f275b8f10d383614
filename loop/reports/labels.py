"""Finds what an overall score hides: each label's rates, the floors, and labels that look wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

from loop.axes.axis import shown
from loop.metrics.counts import Value
from loop.metrics.objectives import Floor, Objective, Rate, round_score
from loop.reports.answers import AnswerSheet
from loop.runlog.decisions import best_iteration, validation_scores
from loop.runlog.probabilities import calibrated, confidence, fit_calibration
from loop.runlog.records import Iteration, Split
from loop.tables.writing import table_bytes

# With fewer rows, a label's recall has an interval more than half of its range wide.
TELLING_ROWS = 10
_COLLAPSE = 0.25
_RARELY_CAUGHT = 0.25

NEARLY_ALL = 0.8
# Calibrated, so that a weak classifier is seldom this sure of its own mistakes.
LEAST_CONFIDENCE = 0.8
_SPLITS: tuple[Split, ...] = ("A", "B")

# A row's split and place, the label that is suggested, and the confidence in that.
_Dispute = tuple[Split, int, Value, float | None]


@dataclass(frozen=True)
class LabelResult:
    """One label's figures. Each pair is the baseline's and then the winner's."""

    support: int
    precision: tuple[float, float]
    recall: tuple[float, float]
    answered: tuple[int, int]


@dataclass(frozen=True)
class FloorResult:
    """How the winner did against one floor."""

    label: str
    rate: Rate
    least: float
    on_b: float | None
    """The rate that it reached on B, or `None` if B was not scored."""
    on_c: float
    baseline_on_b: float | None

    @property
    def is_missed(self) -> bool:
        return self.on_c < self.least or (self.on_b is not None and self.on_b < self.least)


@dataclass(frozen=True)
class Majority:
    """The score on C of a classifier that always gives A's most common label."""

    label: str
    objective: float
    accuracy: float


@dataclass(frozen=True)
class LabelFault:
    kind: Literal["recall", "precision", "rarely_caught"]
    """The rate that fell, or that the winner nearly always misses the label."""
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


@dataclass(frozen=True)
class Suspect:
    """A row of A or B whose label the classifier disputes."""

    split: Split
    id: str
    label: Value
    suggested_label: Value
    votes: int
    """The number of iterations that gave the suggested label."""
    iterations: int
    times_read: int
    """How often the proposer was shown the row."""
    text: str
    confidence: float | None = None
    """The calibrated confidence in the suggested label, where there are probabilities."""


def suspect_labels(
    steps: Sequence[Iteration], sheets: Mapping[Split, AnswerSheet]
) -> list[Suspect]:
    """Return the disputed rows, ordered by confidence, then votes, then times read."""
    if not sheets:
        return []
    winner = steps[best_iteration(validation_scores(steps))]
    read = Counter(failure.id for step in steps for failure in step.failures_read)
    disputes = (
        _confident_disputes(winner, sheets) if winner.probabilities else _steady_disputes(sheets)
    )
    suspects = []
    for split, at, answer, sure in disputes:
        sheet, row = sheets[split], sheets[split].rows[at]
        votes = sum(answers[at] == answer for answers in sheet.answers.values())
        times_read = read[row.id] if split == "A" else 0
        figures = votes, len(steps), times_read
        suspects.append(Suspect(split, row.id, sheet.truth[at], answer, *figures, row.text, sure))
    return sorted(suspects, key=lambda x: (-(x.confidence or 0), -x.votes, -x.times_read))


def _confident_disputes(
    winner: Iteration, sheets: Mapping[Split, AnswerSheet]
) -> Iterator[_Dispute]:
    """Yield the winner's confident disputes. Its probabilities are calibrated on A first."""
    on_a, logged = sheets["A"], winner.probabilities
    axis = on_a.axis
    rule = fit_calibration(
        Objective(axis, "accuracy"), axis, on_a.rows, logged["A"], winner.examples
    )
    for split in _SPLITS:
        sheet = sheets[split]
        answers, chances = calibrated(rule, axis, logged[split], sheet.answers[winner.iteration])
        for at, (truth, answer, own) in enumerate(zip(sheet.truth, answers, chances, strict=True)):
            sure = confidence(own, answer) or 0
            if answer is not None and sure >= LEAST_CONFIDENCE and not axis.is_right(truth, answer):
                yield split, at, answer, round(sure, 3)


def _steady_disputes(sheets: Mapping[Split, AnswerSheet]) -> Iterator[_Dispute]:
    """Yield the rows to which nearly every prompt gives the same other label."""
    for split in _SPLITS:
        sheet = sheets[split]
        for at, answers in enumerate(zip(*sheet.answers.values(), strict=True)):
            ((commonest, votes),) = Counter(map(shown, answers)).most_common(1)
            answer = next(answer for answer in answers if shown(answer) == commonest)
            is_steady = len(answers) > 1 and votes / len(answers) >= NEARLY_ALL
            if (
                is_steady
                and answer is not None
                and not sheet.axis.is_right(sheet.truth[at], answer)
            ):
                yield split, at, answer, None


def suspects_csv(suspects: Sequence[Suspect]) -> bytes:
    header = [field.name for field in fields(Suspect)]
    return table_bytes(header, map(astuple, suspects))
