"""One iteration's scores label by label, and which labels it confuses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from loop.runlog.records import Split
from site_builder.pages.run.scores import Scores

MATRIX_LABELS = 10
# Lines of F1 in all of a page's tables, and the least and the most in each.
_F1_LINES, _LEAST_LINES, _MOST_LINES = 600, 10, 100
Cell = tuple[float | None, float | None]
"""A label's F1, and its change from the parent."""


@dataclass(frozen=True)
class Matrix:
    labels: list[str]
    counts: list[list[int]]
    """By true label, then by answer. The last column counts every answer that is not listed."""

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
    """A long run lists fewer for each edit, or its page would be slow to open."""
    return max(_LEAST_LINES, min(_MOST_LINES, _F1_LINES // iterations))


def _matrix(truth: Sequence[str], answers: Sequence[str], order: list[str]) -> Matrix:
    """Of many labels, those in the largest confusions."""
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
