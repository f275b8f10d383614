"""Every row with its answers, in the form that the page's script lists."""

from typing import NamedTuple

from loop.present.report import Report
from loop.runlog.records import Row
from site_builder.pages.run.scores import Scores

RIGHT, WRONG, UNSCORED = "1", "0", "-"


class ListedRow(NamedTuple):
    """templates/scripts/rows.js reads these by position. Labels are places in a shared list."""

    split: str
    id: str
    text: str
    is_suspect: bool
    label: int
    answers: tuple[int, ...]
    marks: str
    """A character for each iteration."""
    remarks: str
    """Its group, and a reviewer's notes."""


def rows_worst_first(scores: Scores, report: Report) -> tuple[list[str], list[ListedRow]]:
    """The labels, and the rows: those that the winner broke, then those most often wrong."""
    codes: dict[str, int] = {}

    def coded(labels: list[str]) -> list[int]:
        return [codes.setdefault(label, len(codes)) for label in labels]

    suspects = {(suspect.split, suspect.id) for suspect in report.suspects}
    iterations = range(len(scores.log.iterations))
    listed = []
    for split, sheet in scores.sheets.items():
        size = len(sheet.rows)
        answers = [coded(scores.answers(at, split) or ["not scored"] * size) for at in iterations]
        marks = [_marks(scores.rights(at, split), size) for at in iterations]
        columns = coded(scores.labels(split)), zip(*answers, strict=True), zip(*marks, strict=True)
        for row, label, given, marked in zip(sheet.rows, *columns, strict=True):
            is_suspect, signs = (split, row.id) in suspects, "".join(marked)
            listed.append(
                ListedRow(split, row.id, row.text, is_suspect, label, given, signs, _remarks(row))
            )
    best = report.best_iteration or 0

    def badness(row: ListedRow) -> tuple[bool, bool, float]:
        is_wrong = row.marks[best] == WRONG
        share_wrong = row.marks.count(WRONG) / max(1, len(row.marks) - row.marks.count(UNSCORED))
        return is_wrong and row.marks[0] == RIGHT, is_wrong, share_wrong

    return list(codes), sorted(listed, key=badness, reverse=True)


def _remarks(row: Row) -> str:
    return " ".join(filter(None, [row.group and f"Group: {row.group}.", row.notes]))


def _marks(rights: list[bool] | None, size: int) -> str:
    return "".join(RIGHT if right else WRONG for right in rights) if rights else UNSCORED * size
