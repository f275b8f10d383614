"""How one list of examples differs from another."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from loop.axes.axis import shown
from loop.runlog.records import Row


@dataclass(frozen=True)
class ExampleChange:
    kind: Literal["added", "removed", "moved", "kept"]
    id: str
    label: str
    text: str
    """Empty on a page that hides rows."""


def example_changes(before: Sequence[Row], after: Sequence[Row], axis: str) -> list[ExampleChange]:
    """The later list in its order, with each example that left at the place where it stood."""
    old, new = [row.id for row in before], [row.id for row in after]

    def change(kind: Literal["added", "removed", "moved", "kept"], row: Row) -> ExampleChange:
        return ExampleChange(kind, row.id, shown(row.labels.get(axis)), row.text)

    changes = []
    for tag, old_start, old_end, start, end in SequenceMatcher(None, old, new, False).get_opcodes():
        changes += [change("removed", x) for x in before[old_start:old_end] if x.id not in new]
        for row in after[start:end]:
            changes.append(
                change("kept" if tag == "equal" else "moved" if row.id in old else "added", row)
            )
    return changes
