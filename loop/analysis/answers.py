"""The primary axis's true labels and answers, and the descent of prompts, as a log holds them."""

from dataclasses import dataclass

from loop.metrics.classification import Answers
from loop.optimize.standing import best_iteration, standings
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Iteration, Row, Split


@dataclass(frozen=True)
class AnswerSheet:
    """One split's rows, and every iteration's answers to them."""

    rows: list[Row]
    truth: list[str]
    answers: list[Answers]

    def right(self, iteration: int) -> int:
        return sum(map(_same, self.truth, self.answers[iteration]))

    def fixed(self, before: int, after: int) -> list[int]:
        """Indexes of the rows that were wrong and became right. Swap the two for broken rows."""
        triples = zip(self.truth, self.answers[before], self.answers[after], strict=True)
        return [index for index, (label, old, new) in enumerate(triples) if old != label == new]


def answer_sheets(log: RunLog) -> dict[Split, AnswerSheet]:
    """Empty for a log without predictions."""
    rows, axis = log.metadata.rows, log.metadata.primary_axis
    if not (rows and axis and log.has_predictions):
        return {}
    return {
        split: AnswerSheet(
            rows[split],
            [row.labels[axis] for row in rows[split]],
            [step.predictions[split][axis] for step in log.iterations if step.predictions],
        )
        for split in SPLITS
    }


def chosen_iteration(log: RunLog) -> int:
    return best_iteration(standings(log.iterations))


def compared_with(step: Iteration) -> int:
    """The parent, or the iteration before where the log names none."""
    return max(0, step.iteration - 1) if step.parent is None else step.parent


def lineage(log: RunLog, iteration: int) -> list[int]:
    """The iterations from the baseline to this one, each built on the one before."""
    line = [iteration]
    while line[-1]:
        line.append(compared_with(log.iterations[line[-1]]))
    return line[::-1]


def _same(label: str, answer: str | None) -> bool:
    return label == answer
