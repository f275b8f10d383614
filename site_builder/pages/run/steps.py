"""One step of the player: what the proposer read, what it changed, and what followed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from loop.analysis.answers import AnswerSheet, compared_with
from loop.analysis.edits import Edit, edit_of
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Iteration, Split
from site_builder.diffs.layout import Diff, prompt_diff

MATRIX_LABELS = 10
CLASS_ROWS = 100


@dataclass(frozen=True)
class Matrix:
    labels: list[str]
    counts: list[list[int]]
    """By true label, then by answer. The last column counts every answer that is not listed."""

    @property
    def has_other(self) -> bool:
        return any(row[-1] for row in self.counts)


@dataclass(frozen=True)
class Step:
    record: Iteration
    parent: Iteration | None
    edit: Edit | None
    diff: Diff | None
    tokens: int | None
    matrices: dict[Split, Matrix]
    per_class: dict[str, list[tuple[float | None, float | None]]]
    """Each split's F1 for the label, and its change from the parent."""

    @property
    def number(self) -> int:
        return self.record.iteration


def step_of(log: RunLog, record: Iteration, sheets: Mapping[Split, AnswerSheet]) -> Step:
    parent = log.iterations[compared_with(record)] if record.iteration else None
    before = log.iterations[record.iteration - 1].tokens_spent if parent else 0
    spent = record.tokens_spent
    return Step(
        record=record,
        parent=parent,
        edit=edit_of(record, sheets) if parent else None,
        diff=prompt_diff(parent.prompt, record.prompt, log.metadata) if parent else None,
        tokens=None if spent is None or before is None else spent - before,
        matrices={split: _matrix(sheet, record.iteration) for split, sheet in sheets.items()},
        per_class=_per_class(record, parent),
    )


def _matrix(sheet: AnswerSheet, iteration: int) -> Matrix:
    """Of many labels, those in the largest confusions."""
    pairs = Counter(zip(sheet.truth, sheet.answers[iteration], strict=True))
    confused = (label for pair, _ in pairs.most_common() if pair[0] != pair[1] for label in pair)
    ranked = dict.fromkeys(label for label in (*confused, *sheet.truth) if label is not None)
    labels = sorted(list(ranked)[:MATRIX_LABELS])
    support = Counter(sheet.truth)
    rows = {label: [pairs[label, answer] for answer in labels] for label in labels}
    return Matrix(labels, [[*row, support[label] - sum(row)] for label, row in rows.items()])


def _per_class(
    record: Iteration, parent: Iteration | None
) -> dict[str, list[tuple[float | None, float | None]]]:
    def cell(label: str, split: Split) -> tuple[float | None, float | None]:
        f1 = record.scores[split].per_class_f1.get(label)
        old = parent.scores[split].per_class_f1.get(label) if parent else None
        return f1, None if f1 is None or old is None else f1 - old

    labels = sorted({label for score in record.scores.values() for label in score.per_class_f1})
    table = {label: [cell(label, split) for split in SPLITS] for label in labels}
    moved = sorted(table, key=lambda label: -max(abs(change or 0) for _, change in table[label]))
    return {label: table[label] for label in sorted(moved[:CLASS_ROWS])}
