"""A table, whichever format it came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loop.errors import LoopError
from loop.words import text_key

# A row's number, as a spreadsheet shows it, and its cells.
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Columns:
    path: Path
    header: list[str]
    notices: list[str] = field(default_factory=list, kw_only=True)
    """What was guessed or left out. In a stream, it grows while the rows are read."""

    def find(self, *names: str) -> int | None:
        """The first of these columns that the table has."""
        for name in names:
            places = [
                at for at, own in enumerate(self.header) if column_key(own) == column_key(name)
            ]
            if len(places) > 1:
                raise LoopError(f"{self.path} has {len(places)} columns named {name!r}; rename one")
            if places:
                return places[0]
        return None

    def require(self, *names: str) -> int:
        if (place := self.find(*names)) is None:
            raise LoopError(
                f"{self.path} has no column {' or '.join(map(repr, names))}; "
                f"its columns are {', '.join(repr(name[:40]) for name in self.header[:30])}"
                + in_brackets(self.notices)
            )
        return place


@dataclass(frozen=True)
class Table(Columns):
    rows: list[Line]


@dataclass(frozen=True)
class TableStream(Columns):
    rows: Iterator[Line]


def in_brackets(notices: list[str]) -> str:
    """For the end of an error, which a wrong guess of the sheet or the header may explain."""
    return f" ({notices[0]})" if notices else ""


def column_key(name: str) -> str:
    return text_key(name.replace("_", " ").replace("-", " "))
