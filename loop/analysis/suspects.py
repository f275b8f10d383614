"""Rows of A and B whose label the classifier disputes with confidence, or under every prompt."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields

from loop.analysis.answers import AnswerSheet
from loop.axes.axis import shown
from loop.metrics.counts import Value
from loop.metrics.objective import Objective
from loop.rules.selection import best_iteration
from loop.runlog.decisions import validation_scores
from loop.runlog.probabilities import calibrated, confidence, fit_calibration
from loop.runlog.records import Iteration, Split
from loop.tables.writing import table_bytes

NEARLY_ALL = 0.8
# Calibrated, so that a weak classifier is seldom this sure of its own mistakes.
LEAST_CONFIDENCE = 0.8
_SPLITS: tuple[Split, ...] = ("A", "B")


# A row's split and place, the label that is suggested, and the confidence in that.
_Dispute = tuple[Split, int, Value, float | None]


@dataclass(frozen=True)
class Suspect:
    split: Split
    id: str
    label: Value
    suggested_label: Value
    votes: int
    """The iterations that gave the suggested label."""
    iterations: int
    times_read: int
    """How often the proposer was shown the row."""
    text: str
    confidence: float | None = None
    """In the suggested label, after calibration, where there are probabilities."""


def suspect_labels(
    steps: Sequence[Iteration], sheets: Mapping[Split, AnswerSheet]
) -> list[Suspect]:
    """The surest first or, without probabilities, the most votes and then the most often read."""
    if not sheets:
        return []
    winner = steps[best_iteration(validation_scores(steps))]
    read = Counter(failure.id for step in steps for failure in step.failures_read)
    disputes = _confident(winner, sheets) if winner.probabilities else _steady(sheets)
    suspects = []
    for split, at, answer, sure in disputes:
        sheet, row = sheets[split], sheets[split].rows[at]
        votes = sum(answers[at] == answer for answers in sheet.answers.values())
        times_read = read[row.id] if split == "A" else 0
        figures = votes, len(steps), times_read
        suspects.append(Suspect(split, row.id, sheet.truth[at], answer, *figures, row.text, sure))
    return sorted(suspects, key=lambda x: (-(x.confidence or 0), -x.votes, -x.times_read))


def _confident(winner: Iteration, sheets: Mapping[Split, AnswerSheet]) -> Iterator[_Dispute]:
    """A model's own probabilities are mostly too sure, so they are calibrated on A first."""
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


def _steady(sheets: Mapping[Split, AnswerSheet]) -> Iterator[_Dispute]:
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
