"""The primary axis's true labels and answers, as a log holds them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from loop.axes.axis import Axis
from loop.metrics.comparison import compare
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.intervals import DRAWS, PairedChange
from loop.metrics.objective import Objective
from loop.runlog.derived import truth_of
from loop.runlog.reader import RunLog
from loop.runlog.records import Row, Split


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
