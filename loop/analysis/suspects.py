"""Rows of A and B whose label the classifier disputes under nearly every prompt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields

from loop.analysis.answers import AnswerSheet
from loop.axes.axis import shown
from loop.metrics.counts import Value
from loop.runlog.records import Iteration, Split
from loop.tables.spreadsheets import csv_bytes

NEARLY_ALL = 0.8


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


def suspect_labels(
    steps: Sequence[Iteration], sheets: Mapping[Split, AnswerSheet]
) -> list[Suspect]:
    """The most votes first, then the rows that the most edits tried and failed to fix."""
    if not sheets or len(steps) < 2:
        return []
    read = Counter(failure.id for step in steps for failure in step.failures_read)
    suspects = []
    splits: tuple[Split, ...] = ("A", "B")
    for split in splits:
        sheet = sheets[split]
        by_row = zip(*sheet.answers.values(), strict=True)
        for row, label, answers in zip(sheet.rows, sheet.truth, by_row, strict=True):
            ((commonest, votes),) = Counter(map(shown, answers)).most_common(1)
            answer = next(answer for answer in answers if shown(answer) == commonest)
            is_disputed = answer is not None and not sheet.axis.is_right(label, answer)
            if is_disputed and votes / len(steps) >= NEARLY_ALL:
                times_read = read[row.id] if split == "A" else 0
                suspects.append(
                    Suspect(split, row.id, label, answer, votes, len(steps), times_read, row.text)
                )
    return sorted(suspects, key=lambda suspect: (-suspect.votes, -suspect.times_read))


def suspects_csv(suspects: Sequence[Suspect]) -> bytes:
    header = [field.name for field in fields(Suspect)]
    return csv_bytes([header, *map(astuple, suspects)])
