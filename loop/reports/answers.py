"""The primary axis's true labels and answers, as a log holds them.

The baseline against a later iteration, on the same rows.

What each edit did to the rows, against the prompt that it was made from.

Measures that only some tasks have. Each is on C, for the baseline and for the winner.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from loop.axes.axis import Axis, OrdinalAxis, labels_in
from loop.metrics.comparison import compare, rows_to_settle
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.intervals import DRAWS, PairedChange, mcnemar, wilson
from loop.metrics.objectives import Objective, round_score
from loop.runlog.decisions import compared_with
from loop.runlog.derived import truth_of
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Row, Split

Interval = tuple[float, float]


@dataclass(frozen=True)
class AnswerSheet:
    """One split's scored rows, and the answers of each iteration that was scored on it."""

    rows: list[Row]
    axis: Axis
    objective: Objective
    truth: list[Value]
    answers: dict[int, Answers]
    examples: Mapping[int, Collection[str]] = field(default_factory=dict)
    """By iteration, the ids of the rows that its prompt shows with their labels."""

    @property
    def groups(self) -> list[str | int]:
        """Of each row, what it is resampled with."""
        return [row.group or at for at, row in enumerate(self.rows)]

    def counts(self, iteration: int) -> Counts:
        return Counts.of(self.axis, self.truth, self.answers[iteration])

    def right(self, iteration: int) -> int:
        return sum(map(self.axis.is_right, self.truth, self.answers[iteration]))

    def fixed(self, before: int, after: int) -> list[int]:
        """Indexes of the rows that were wrong and became right. Swap the two for broken rows."""
        return self.axis.fixed(self.truth, self.answers[before], self.answers[after])

    def confusions(self, iteration: int) -> dict[str, int]:
        return self.axis.confusion_counts(self.truth, self.answers[iteration])

    def change(self, before: int, after: int, draws: int = DRAWS) -> PairedChange:
        """Of the objective, with its 95% interval. Fewer `draws` give a rougher one sooner."""
        if before == after:
            return PairedChange(0.0, 0.0, 0.0, 0.0)
        return compare(
            self.truth,
            self.answers[before],
            self.answers[after],
            self.objective,
            self.groups,
            draws,
        )

    def without_examples(self, *iterations: int) -> "AnswerSheet":
        """The rows on which these iterations can be compared."""
        shown = {name for at in iterations for name in self.examples.get(at, ())}
        if not shown:
            return self
        return self.only([at for at, row in enumerate(self.rows) if row.id not in shown])

    def only(self, indexes: list[int]) -> "AnswerSheet":
        answers: dict[int, Answers] = {
            iteration: [given[at] for at in indexes] for iteration, given in self.answers.items()
        }
        rows, truth = [self.rows[at] for at in indexes], [self.truth[at] for at in indexes]
        return AnswerSheet(rows, self.axis, self.objective, truth, answers)


def answer_sheets(log: RunLog) -> dict[Split, AnswerSheet]:
    """Empty for a log without predictions."""
    if not log.has_predictions:
        return {}
    axis, objective = log.metadata.open_primary_axis(), log.metadata.open_objective()
    return {
        split: AnswerSheet(
            rows,
            axis,
            objective,
            truth_of(rows, axis),
            {
                step.iteration: step.predictions[split][axis.name]
                for step in log.iterations
                if step.predictions and split in step.predictions
            },
            {step.iteration: step.examples for step in log.iterations} if split == "A" else {},
        )
        for split, rows in log.metadata.scored_rows.items()
    }


@dataclass(frozen=True)
class Accuracy:
    right: int
    value: float
    interval: Interval


@dataclass(frozen=True)
class SplitComparison:
    n: int
    change: PairedChange
    """Of the objective."""
    baseline_accuracy: Accuracy
    best_accuracy: Accuracy
    fixed: int
    broken: int
    mcnemar_p: float
    optimistic: bool
    """The edits were fitted to this split, or the winner was chosen on it."""


@dataclass(frozen=True)
class NoiseFloor:
    row_worth: float
    """What one row of C moves accuracy by."""
    rarest_label: str
    rarest_label_rows: int
    rarest_row_worth: float
    """About what one row of the rarest label moves a mean over the labels by."""
    rows_to_settle: int | None
    """`None` when nothing changed."""


def compare_split(sheet: AnswerSheet, best: int, *, optimistic: bool) -> SplitComparison:
    sheet = sheet.without_examples(0, best)
    fixed, broken = len(sheet.fixed(0, best)), len(sheet.fixed(best, 0))
    return SplitComparison(
        n=len(sheet.rows),
        change=sheet.change(0, best),
        baseline_accuracy=_accuracy(sheet, 0),
        best_accuracy=_accuracy(sheet, best),
        fixed=fixed,
        broken=broken,
        mcnemar_p=mcnemar(fixed, broken),
        optimistic=optimistic,
    )


def noise_floor(sheet: AnswerSheet, change: PairedChange) -> NoiseFloor:
    support = Counter(label for value in sheet.truth for label in labels_in(value))
    rarest = min(sorted(support), key=support.__getitem__, default="")
    return NoiseFloor(
        row_worth=1 / len(sheet.rows),
        rarest_label=rarest,
        rarest_label_rows=support[rarest],
        rarest_row_worth=1 / max(1, len(support) * support[rarest]),
        rows_to_settle=rows_to_settle(change, len(sheet.rows)),
    )


def _accuracy(sheet: AnswerSheet, iteration: int) -> Accuracy:
    right, n = sheet.right(iteration), len(sheet.rows)
    return Accuracy(right, right / n, wilson(right, n))


@dataclass(frozen=True)
class Effect:
    fixed: list[str]
    """Row ids."""
    broken: list[str]
    confusion_change: dict[str, int]
    """Keyed `truth->answer`, the largest change first. A fall is good."""


@dataclass(frozen=True)
class Edit:
    iteration: int
    parent: int
    summary: str | None
    splits: dict[Split, Effect]
    """Those on which both it and its parent have predictions."""
    failures_read: int
    failures_fixed: int | None


def edit_of(step: Iteration, sheets: Mapping[Split, AnswerSheet]) -> Edit:
    parent = compared_with(step)
    effects = {
        split: _effect(sheet, parent, step.iteration)
        for split, sheet in sheets.items()
        if {parent, step.iteration} <= sheet.answers.keys()
    }
    read = {failure.id for failure in step.failures_read}
    return Edit(
        iteration=step.iteration,
        parent=parent,
        summary=step.edit_summary,
        splits=effects,
        failures_read=len(step.failures_read),
        failures_fixed=len(read.intersection(effects["A"].fixed)) if "A" in effects else None,
    )


def _effect(sheet: AnswerSheet, before: int, after: int) -> Effect:
    sheet = sheet.without_examples(before, after)
    change = Counter(sheet.confusions(after))
    change.subtract(sheet.confusions(before))
    ranked = sorted(change.items(), key=lambda item: (-abs(item[1]), item[0]))
    return Effect(
        fixed=[sheet.rows[index].id for index in sheet.fixed(before, after)],
        broken=[sheet.rows[index].id for index in sheet.fixed(after, before)],
        confusion_change={pair: count for pair, count in ranked if count},
    )


def mean_error(on_c: AnswerSheet, best: int) -> tuple[float, float] | None:
    """On a scale: how far an answer is from the truth."""
    if not isinstance(axis := on_c.axis, OrdinalAxis):
        return None
    before, after = (axis.mean_error(on_c.truth, on_c.answers[at]) for at in (0, best))
    return round_score(before), round_score(after)


def flip_rate(log: RunLog, best: int) -> tuple[float, float] | None:
    """For a pairwise judge: the share of pairs whose answer changes with their order."""
    if log.metadata.swap is None:
        return None
    rows = len(log.metadata.scored_rows["C"])
    before, after = (sum(f.split == "C" for f in log.iterations[at].flips) for at in (0, best))
    return round_score(before / rows), round_score(after / rows)
