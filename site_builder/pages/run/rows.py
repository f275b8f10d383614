"""Every row with its answers, for the picture and for the lists that the page's script makes."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from loop.axes.axis import labels_in, shown
from loop.present.report import Report
from loop.runlog.records import Row, Split
from site_builder.charts.picture import EXAMPLE, RIGHT, UNSCORED, WRONG, Mark, Picture, picture_of
from site_builder.pages.run.scores import Scores

_NOT_SCORED = "not scored"
_SIGNS = {True: RIGHT, False: WRONG, None: EXAMPLE}


class ListedRow(NamedTuple):
    """templates/scripts/rows.js reads these by position."""

    split: str
    id: str
    text: str
    is_suspect: bool
    label: str
    turns: list[tuple[int, str]]
    """Each iteration at which the answer changed, with the new answer."""
    marks: str
    """A character for each iteration."""
    remarks: str
    """Its group, and a reviewer's notes."""
    band: str
    """Its label or, of several, the first."""


def rows_worst_first(scores: Scores, report: Report) -> list[ListedRow]:
    """Those that the winner broke, then those most often wrong."""
    suspects = {(suspect.split, suspect.id) for suspect in report.suspects}
    listed = [row for split in scores.sheets for row in _rows_of(scores, split, suspects)]
    best = report.best_iteration or 0

    def badness(row: ListedRow) -> tuple[bool, bool, float]:
        is_wrong = row.marks[best] == WRONG
        share_wrong = row.marks.count(WRONG) / max(1, len(row.marks) - row.marks.count(UNSCORED))
        return is_wrong and row.marks[0] == RIGHT, is_wrong, share_wrong

    return sorted(listed, key=badness, reverse=True)


def whole_picture(rows: Sequence[ListedRow], labels: Sequence[str], best: int) -> Picture:
    marks = [Mark(row.split, row.band, row.marks, at) for at, row in enumerate(rows)]
    return picture_of(marks, labels, best, height=560, most_marks=20_000)


def compact_picture(rows: Sequence[ListedRow], best: int) -> Picture:
    """One band for all labels."""
    marks = [Mark(row.split, "", row.marks, at) for at, row in enumerate(rows)]
    return picture_of(marks, [], best, height=190, most_marks=3_000)


def _rows_of(scores: Scores, split: Split, suspects: set[tuple[Split, str]]) -> list[ListedRow]:
    sheet, iterations = scores.sheets[split], range(len(scores.log.iterations))
    size = len(sheet.rows)
    answers = zip(
        *(scores.answers(at, split) or [_NOT_SCORED] * size for at in iterations), strict=True
    )
    marks = zip(*(_marks(scores.rights(at, split), size) for at in iterations), strict=True)
    return [
        ListedRow(
            split,
            row.id,
            row.text,
            is_suspect=(split, row.id) in suspects,
            label=shown(truth),
            turns=_turns(given),
            marks="".join(marked),
            remarks=_remarks(row),
            band=shown(list(labels_in(truth)[:1])),
        )
        for row, truth, given, marked in zip(sheet.rows, sheet.truth, answers, marks, strict=True)
    ]


def _turns(answers: Sequence[str]) -> list[tuple[int, str]]:
    turns, at = [], 0
    for answer, same in groupby(answers):
        turns.append((at, answer))
        at += len(list(same))
    return turns


def _remarks(row: Row) -> str:
    return " ".join(filter(None, [row.group and f"Group: {row.group}.", row.notes]))


def _marks(rights: list[bool | None] | None, size: int) -> str:
    return "".join(map(_SIGNS.__getitem__, rights)) if rights else UNSCORED * size
