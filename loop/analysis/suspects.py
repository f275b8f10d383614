"""Rows of A and B whose label the classifier disputes under nearly every prompt."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields

from loop.analysis.answers import AnswerSheet
from loop.runlog.records import Iteration, Split

NEARLY_ALL = 0.8
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass(frozen=True)
class Suspect:
    split: Split
    id: str
    label: str
    suggested_label: str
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
        by_row = zip(*sheet.answers, strict=True)
        for row, label, answers in zip(sheet.rows, sheet.truth, by_row, strict=True):
            ((answer, votes),) = Counter(answers).most_common(1)
            if answer is not None and answer != label and votes / len(steps) >= NEARLY_ALL:
                times_read = read[row.id] if split == "A" else 0
                suspects.append(
                    Suspect(split, row.id, label, answer, votes, len(steps), times_read, row.text)
                )
    return sorted(suspects, key=lambda suspect: (-suspect.votes, -suspect.times_read))


def suspects_csv(suspects: Sequence[Suspect]) -> bytes:
    """With the byte order mark that makes a spreadsheet read UTF-8."""
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_ALL)
    writer.writerow(field.name for field in fields(Suspect))
    writer.writerows(map(_inert, astuple(suspect)) for suspect in suspects)
    return table.getvalue().encode("utf-8-sig")


def _inert(value: object) -> str:
    text = str(value)
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula else text
