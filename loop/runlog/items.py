"""A row as a classifier may see it."""

from dataclasses import dataclass

from loop.runlog.records import Row


@dataclass(frozen=True)
class Item:
    """It has no room for the labels or the notes."""

    text: str
    fields: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, row: Row) -> "Item":
        return cls(row.text, tuple(row.fields.items()))
