"""All that a proposer learns about a run. It is made from A alone, and has no room for B or C."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from loop.metrics.classification import Answers
from loop.optimize.guards import Constraints
from loop.runlog.records import Failure, Row

SNIPPET_CHARS = 1000


@dataclass(frozen=True)
class EarlierEdit:
    summary: str
    change_on_a: float


@dataclass(frozen=True)
class Feedback:
    prompt: str
    axis: str
    labels: dict[str, list[str]]
    """Of every axis."""
    failures: list[Failure]
    confusions: dict[str, int]
    constraints: Constraints
    earlier_edits: Sequence[EarlierEdit] = ()
    rejections: Sequence[str] = ()
    """Why this round's earlier proposals were turned down."""
    draw: int = 0
    """Differs between the proposals of a run, and between seeds."""


def sample_failures(
    a_rows: Sequence[Row], axis: str, answers: Answers, limit: int, draw: int
) -> list[Failure]:
    """Seats go to confusions in proportion to their size, the largest first."""
    wrong = [pair for pair in zip(a_rows, answers, strict=True) if pair[0].labels[axis] != pair[1]]
    random.Random(draw).shuffle(wrong)
    by_confusion: dict[tuple[str, str | None], list[Row]] = {}
    for row, answer in wrong:
        by_confusion.setdefault((row.labels[axis], answer), []).append(row)
    seats = [
        (len(rows) / (2 * taken + 1), row, answer)
        for (_, answer), rows in by_confusion.items()
        for taken, row in enumerate(rows)
    ]
    seats.sort(key=lambda seat: -seat[0])
    return [
        Failure(
            id=row.id,
            text_snippet=row.text[:SNIPPET_CHARS],
            true_label=row.labels[axis],
            predicted_label=answer,
        )
        for _, row, answer in seats[:limit]
    ]
