"""Compares the answers that a log holds for its primary axis, row by row.

It sets the baseline against the winner, and each edit against the prompt that it was made from.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import comb

from loop.axes.axis import Axis, OrdinalAxis, labels_in
from loop.metrics.comparison import compare, detectable_change, rows_to_detect
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.intervals import DRAWS, PairedChange, mcnemar, wilson
from loop.metrics.objectives import Objective, round_score
from loop.runlog.decisions import compared_with
from loop.runlog.derived import truth_of, weights_of
from loop.runlog.reader import RunLog
from loop.runlog.records import Iteration, Row, Split, units_of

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
        """Return each row's unit of resampling: its group, or else its own index."""
        return units_of(self.rows)

    def counts(self, iteration: int) -> Counts:
        return Counts.of(self.axis, self.truth, self.answers[iteration], weights_of(self.rows))

    def right(self, iteration: int) -> int:
        return sum(map(self.axis.is_right, self.truth, self.answers[iteration]))

    def fixed(self, before: int, after: int) -> list[int]:
        """Return the indexes of the rows that were wrong in `before` and right in `after`."""
        return self.axis.fixed(self.truth, self.answers[before], self.answers[after])

    def confusions(self, iteration: int) -> dict[str, int]:
        return self.axis.confusion_counts(self.truth, self.answers[iteration])

    def change(self, before: int, after: int, draws: int = DRAWS) -> PairedChange:
        """Return the change in the objective with its interval. Fewer `draws` are rougher."""
        if before == after:
            return PairedChange(0.0, 0.0, 0.0, 0.0)
        return compare(
            self.truth,
            self.answers[before],
            self.answers[after],
            self.objective,
            self.groups,
            draws,
            weights_of(self.rows),
        )

    def without_examples(self, *iterations: int) -> "AnswerSheet":
        """Return the sheet without the rows that any of these iterations shows as examples."""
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
    """Return a sheet for each split, or none if the log has no predictions."""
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
    """The baseline against the winner, on one split."""

    n: int
    change: PairedChange
    """The change in the objective."""
    baseline_accuracy: Accuracy
    best_accuracy: Accuracy
    fixed: int
    broken: int
    mcnemar_p: float
    optimistic: bool
    """The edits were fitted to this split, or the winner was chosen on it."""


@dataclass(frozen=True)
class NoiseFloor:
    """How much single rows of C matter, and how many a verdict would need."""

    row_worth: float
    """What one row of C moves accuracy by."""
    rarest_label: str
    rarest_label_rows: int
    rarest_row_worth: float
    """About what one row of the rarest label moves a mean over the labels by."""
    detectable_change: float
    """C would show a true change of this size with 80% power. `loop check` gives the same."""
    rows_to_settle: int | None
    """The rows that would detect the observed change. It is `None` when nothing changed."""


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
    detectable, rows = (
        detectable_change(sheet.truth, sheet.objective, sheet.groups),
        len(sheet.rows),
    )
    return NoiseFloor(
        row_worth=1 / len(sheet.rows),
        rarest_label=rarest,
        rarest_label_rows=support[rarest],
        rarest_row_worth=1 / max(1, len(support) * support[rarest]),
        detectable_change=detectable,
        rows_to_settle=rows_to_detect(change.delta, detectable, rows) if change.delta else None,
    )


def _accuracy(sheet: AnswerSheet, iteration: int) -> Accuracy:
    right, n = sheet.right(iteration), len(sheet.rows)
    return Accuracy(right, right / n, wilson(right, n))


@dataclass(frozen=True)
class Effect:
    """What an edit did to one split."""

    fixed: list[str]
    """The ids of the rows that became right."""
    broken: list[str]
    confusion_change: dict[str, int]
    """The change in each `truth->answer` count, the largest first. A fall is good."""


@dataclass(frozen=True)
class Edit:
    """What one edit did, against the prompt that it was made from."""

    iteration: int
    parent: int
    summary: str | None
    splits: dict[Split, Effect]
    """The effect on each split where both the edit and its parent have predictions."""
    failures_read: int
    failures_fixed: int | None
    failures_not_rescored: int = 0
    """So many of the failures that were read lie outside A's sample, and may have been fixed."""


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
        failures_not_rescored=len(read - {row.id for row in sheets["A"].rows}) if effects else 0,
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
    """Return the mean distance from the truth on an ordinal scale, before and after."""
    if not isinstance(axis := on_c.axis, OrdinalAxis):
        return None
    before, after = (axis.mean_error(on_c.truth, on_c.answers[at]) for at in (0, best))
    return round_score(before), round_score(after)


def flip_rate(log: RunLog, best: int) -> tuple[float, float] | None:
    """Return the share of C's pairs whose answer changes with their order, before and after."""
    if log.metadata.swap is None:
        return None
    rows = len(log.metadata.scored_rows["C"])
    before, after = (sum(f.split == "C" for f in log.iterations[at].flips) for at in (0, best))
    return round_score(before / rows), round_score(after / rows)


def flips_by_position(log: RunLog, best: int) -> tuple[int, int] | None:
    """Count the winner's flips, in all splits, that favoured the first position, and the second."""
    if (swap := log.metadata.swap) is None:
        return None
    side = {label: sign for pair in swap.pairs for label, sign in zip(pair, (1, -1), strict=True)}
    answers = (flip.answers for flip in log.iterations[best].flips)
    # Both answers are named as in the row's own order, and a tie favours neither text.
    leans = [side.get(str(own), 0) - side.get(str(other), 0) for own, other in answers]
    return sum(lean > 0 for lean in leans), sum(lean < 0 for lean in leans)


def preferred_position(flips: tuple[int, int] | None) -> str | None:
    """Name the position that the flips favour, if a two-sided sign test at 5% shows one."""
    if flips is None:
        return None
    as_uneven = sum(comb(sum(flips), fewer) for fewer in range(min(flips) + 1))
    if 2 * as_uneven / 2 ** sum(flips) > 0.05:
        return None
    return "first" if flips[0] > flips[1] else "second"
