"""Reads a run's scores and answers for its page, and makes each edit's tables by label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from loop.axes.axis import shown
from loop.metrics.intervals import DRAWS, PairedChange
from loop.metrics.objectives import DEFAULT_MEASURE, round_score
from loop.reports.answers import AnswerSheet, answer_sheets
from loop.reports.names import objective_title
from loop.runlog.derived import shown_scores
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split

# Past this many rows over all iterations, each edit's interval, which is a guide, is drawn roughly.
_MOST_ROWS_RESAMPLED_IN_FULL, _ROUGH_DRAWS = 5000, 399
MATRIX_LABELS = 10
# A page's F1 tables share this many lines, and each table stays between these two sizes.
_F1_LINES, _LEAST_LINES, _MOST_LINES = 600, 10, 100
Cell = tuple[float | None, float | None]
"""A cell holds a label's F1 and its change from the parent."""


@dataclass(frozen=True)
class Scores:
    """A run's scores in its objective. A method returns `None` if the split was not scored."""

    log: RunLog

    @cached_property
    def sheets(self) -> dict[Split, AnswerSheet]:
        """Return the answer sheet of each split that has answers by row."""
        return {split: sheet for split, sheet in answer_sheets(self.log).items() if sheet.answers}

    @cached_property
    def splits(self) -> list[Split]:
        """List the splits on which anything was scored."""
        return [split for split in SPLITS if any(split in x.scores for x in self.log.iterations)]

    @property
    def unscored_splits(self) -> list[Split]:
        return [split for split in SPLITS if split not in self.splits]

    @property
    def is_picked_on_b(self) -> bool:
        """Tell whether B picks the winner, and not another optimizer's own score."""
        return "B" in self.splits or (not self.log.iterations and not self.log.metadata.optimizer)

    @property
    def picked_by(self) -> str:
        optimizer = self.log.metadata.optimizer or "the optimizer"
        return "on B" if self.is_picked_on_b else f"by {optimizer}’s own score"

    def picking(self, iteration: int) -> float | None:
        """Return the score by which the winner is picked."""
        own = self.log.iterations[iteration].optimizer_score
        return self.at(iteration, "B") if self.is_picked_on_b else own

    def picking_delta(self, before: int, after: int) -> float | None:
        old, new = self.picking(before), self.picking(after)
        return None if old is None or new is None else round_score(new - old)

    @cached_property
    def name(self) -> str:
        return objective_title(self.log)

    def at(self, iteration: int, split: Split) -> float | None:
        return self._shown[iteration].get(split)

    @cached_property
    def _shown(self) -> list[dict[Split, float]]:
        steps = self.log.iterations
        return [shown_scores(self.log.metadata, steps[0], step) for step in steps]

    def series(self, split: Split) -> list[float | None]:
        return [self.at(step.iteration, split) for step in self.log.iterations]

    def delta(self, before: int, after: int, split: Split) -> float | None:
        old, new = self.at(before, split), self.at(after, split)
        return None if old is None or new is None else round_score(new - old)

    def change(self, before: int, after: int, split: Split) -> PairedChange | None:
        """Return a change with its interval. A mock, or a log without answers, has none."""
        if split not in self.sheets or self.log.is_mock or self.delta(before, after, split) is None:
            return None
        sheet = self.sheets[split].without_examples(before, after)
        is_large = len(sheet.rows) * len(self.log.iterations) > _MOST_ROWS_RESAMPLED_IN_FULL
        is_in_report = (before, after) == (0, self.log.best)
        return sheet.change(before, after, _ROUGH_DRAWS if is_large and not is_in_report else DRAWS)

    def misses_a_floor(self, iteration: int) -> bool:
        on_b = self.log.iterations[iteration].scores.get("B")
        return on_b is not None and on_b.floor_shortfall > 0

    def guardrails(self) -> dict[str, list[float | None]]:
        """Return each guardrail axis's scores on C, to which the objective does not apply."""
        by_step = [step.guardrails for step in self.log.iterations]
        return {
            axis: [getattr(on[axis], DEFAULT_MEASURE) if axis in on else None for on in by_step]
            for axis in dict.fromkeys(axis for scored in by_step for axis in scored)
        }

    def rights(self, iteration: int, split: Split) -> list[bool | None] | None:
        """Tell for each row whether its answer is right. An example's entry is `None`."""
        sheet = self.sheets.get(split)
        if sheet is None or (answers := sheet.answers.get(iteration)) is None:
            return None
        rights: list[bool | None] = list(map(sheet.axis.is_right, sheet.truth, answers))
        if examples := sheet.examples.get(iteration):
            return [
                None if x.id in examples else r for x, r in zip(sheet.rows, rights, strict=True)
            ]
        return rights

    def labels(self, split: Split) -> list[str]:
        """List each row's label in words."""
        return list(map(shown, self.sheets[split].truth))

    def answers(self, iteration: int, split: Split) -> list[str] | None:
        """List each row's answer in words."""
        answers = self.sheets[split].answers.get(iteration)
        return None if answers is None else [x if isinstance(x, str) else shown(x) for x in answers]


@dataclass(frozen=True)
class Matrix:
    labels: list[str]
    counts: list[list[int]]
    """Rows are true labels and columns are answers. The last column counts all other answers."""

    @property
    def has_other(self) -> bool:
        return any(row[-1] for row in self.counts)


@dataclass(frozen=True)
class LabelTables:
    f1: dict[str, dict[Split, Cell]]
    matrices: dict[Split, Matrix]


def label_tables(scores: Scores, iteration: int, parent: int | None) -> LabelTables:
    matrices = {
        split: _matrix(scores.labels(split), answers, sheet.axis.labels)
        for split, sheet in scores.sheets.items()
        if not sheet.axis.takes_several and (answers := scores.answers(iteration, split))
    }
    return LabelTables(_f1_table(scores, iteration, parent), matrices)


def labels_listed(iterations: int) -> int:
    """Return how many labels each edit's table lists, which is fewer in a long run."""
    return max(_LEAST_LINES, min(_MOST_LINES, _F1_LINES // iterations))


def _matrix(truth: Sequence[str], answers: Sequence[str], order: list[str]) -> Matrix:
    """Make a confusion matrix. Of many labels, it keeps those in the largest confusions."""
    pairs, support = Counter(zip(truth, answers, strict=True)), Counter(truth)
    confused = (label for pair, _ in pairs.most_common() if len(set(pair)) > 1 for label in pair)
    ranked = dict.fromkeys(label for label in (*confused, *support) if label in support)
    labels = sorted(list(ranked)[:MATRIX_LABELS], key=order.index)
    rows = {label: [pairs[label, answer] for answer in labels] for label in labels}
    return Matrix(labels, [[*row, support[label] - sum(row)] for label, row in rows.items()])


def _f1_table(scores: Scores, iteration: int, parent: int | None) -> dict[str, dict[Split, Cell]]:
    steps = scores.log.iterations
    now, before = steps[iteration].scores, {} if parent is None else steps[parent].scores

    def cell(label: str, split: Split) -> Cell:
        f1 = now[split].per_class_f1.get(label)
        old = before[split].per_class_f1.get(label) if split in before else None
        return f1, None if f1 is None or old is None else f1 - old

    def movement(label: str) -> float:
        return max(abs(change or 0) for _, change in table[label].values())

    labels = sorted({label for score in now.values() for label in score.per_class_f1})
    table = {label: {split: cell(label, split) for split in now} for label in labels}
    most = labels_listed(len(steps))
    return {label: table[label] for label in sorted(sorted(table, key=movement)[-most:])}
