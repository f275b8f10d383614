"""Finds what an overall score hides: each label's rates, the floors, and labels that look wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

from loop.axes.axis import labels_in, shown
from loop.metrics.counts import Value
from loop.metrics.objectives import Floor, Objective, Rate, round_score
from loop.reports.answers import AnswerSheet
from loop.reports.names import floor_name
from loop.runlog.decisions import best_iteration, validation_scores
from loop.runlog.probabilities import calibrated, confidence, fit_calibration
from loop.runlog.records import Iteration, Split
from loop.tables.writing import table_bytes
from loop.text import listing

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
    on_c: float | None
    """The rate that it reached on C, or `None` if no row there has the label."""
    baseline_on_b: float | None

    @property
    def is_missed(self) -> bool:
        return any(rate is not None and rate < self.least for rate in (self.on_b, self.on_c))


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

    on_b, on_c, baseline_on_b = reached("B", best), reached("C", best), reached("B", 0)
    return [
        FloorResult(*floor, on_b.get(floor), on_c.get(floor), baseline_on_b.get(floor))
        for floor in sheets["C"].objective.floors
        if best in sheets["C"].answers
    ]


def unmeasured_floors(sheet: AnswerSheet) -> list[Floor]:
    """Return the floors whose label no row has."""
    present = {label for value in sheet.truth for label in labels_in(value)}
    return [floor for floor in sheet.objective.floors if floor.label not in present]


def absent_label_notes(sheet: AnswerSheet, subject: str) -> Iterator[str]:
    """Say what is not measured for lack of a label's rows. `subject` is as in "C has"."""
    objective = sheet.objective
    for floor in unmeasured_floors(sheet):
        yield f"{subject} no example of {floor.label}, so {floor_name(*floor)} is not measured."
    present = {label for value in sheet.truth for label in labels_in(value)}
    absent = [x for x in sheet.axis.labels if x not in present and x not in objective.unused_labels]
    if objective.label in absent:
        yield f"{subject} no example of {objective.label}, so {objective.title} is not measured."
    elif absent and not (objective.label or objective.measure.weighs_rows_alike):
        named = listing(absent if len(absent) <= 5 else [*absent[:4], f"{len(absent) - 4} more"])
        yield (
            f"{subject} no example of {named}, which {objective.title} depends on. More rows of "
            "the rare labels would allow a firmer verdict."
        )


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
        if _fell_far(result.recall, result.support):
            yield LabelFault("recall", label)
        elif _fell_far(result.precision, min(result.answered)):
            yield LabelFault("precision", label)
        elif result.support >= TELLING_ROWS / 2 and result.recall[1] < _RARELY_CAUGHT:
            yield LabelFault("rarely_caught", label)


def falls(labels: Mapping[str, LabelResult]) -> Iterator[str]:
    """Describe each rate that fell far. Only one that fell to half, or less, has collapsed."""
    found = defaultdict(list)
    for fault in (fault for fault in label_faults(labels) if fault.kind != "rarely_caught"):
        before, after = getattr(labels[fault.label], fault.kind)
        verb = "collapsed" if after <= before / 2 else "fell"
        found[fault.kind, verb].append(f"{fault.label} (from {before:.0%} to {after:.0%})")
    for rate, verb in sorted(found, key=lambda key: (key[0] != "recall", key[1])):
        yield f"{rate} {verb} for {listing(found[rate, verb])}"


def _fell_far(rate: tuple[float, float], rows: int) -> bool:
    """Return whether a rate fell by a quarter or to a half, and by more than one row's worth."""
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
        figures = votes, len(sheet.answers), times_read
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
