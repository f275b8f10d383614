"""Holds a table of any format as a header and numbered rows, and finds its columns by name.

A name may be a dotted path into a cell that holds JSON, such as `data.text` or `answers.0.label`.
"""

import ast
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from loop.axes.reply_parser import at_path
from loop.errors import LoopError
from loop.tables.text_files import unix_lines
from loop.text import text_key

_LONGEST_PYTHON_CELL = 10_000

# A line is a row's number, as a spreadsheet shows it, and its cells.
Line = tuple[int, list[str]]
Record = dict[str, Any]

_LONGEST_PATH = 200


def nested_value(cell: str) -> dict[Any, Any] | list[Any] | None:
    """Parses an object or a list, as JSON or pandas prints it. Numbers stay as they were typed."""
    cell, value = cell.strip(), None
    if not cell.startswith(("{", "[")):
        return None
    try:
        value = json.loads(cell, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        unreadable = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell) if len(cell) <= _LONGEST_PYTHON_CELL else None
    return value if isinstance(value, dict | list) else None


def cell_at(cell: str, path: str) -> str | None:
    """Returns the text at a dotted path in a cell, or `None` if the path leads nowhere."""
    value = at_path(nested_value(cell), path)
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # Half a surrogate pair is not text.


@dataclass
class ColumnHints:
    """What a format itself says about a table's columns."""

    texts: dict[str, None] = field(default_factory=dict)
    """The columns that may be the text, in order. `labels` has those that may be the label."""
    labels: dict[str, None] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    """The label of each code from 0, by column."""
    unlabelled: set[tuple[int, str | None]] = field(default_factory=set)
    """Rows whose blank means "not labelled", not "no label applies": in one column, or in all."""
    is_chat: bool = False


@dataclass(frozen=True)
class Columns(ABC):
    """The header of a table, in which a column is found however its name is spelled."""

    path: Path
    header: list[str]
    notices: list[str] = field(default_factory=list, kw_only=True)
    """What was guessed or left out. In a stream, the list grows while the rows are read."""
    hints: ColumnHints = field(default_factory=ColumnHints, kw_only=True)

    def find(self, *names: str) -> int | None:
        """Returns the place of the first of these columns that exists. A name may be a path."""
        for name in names:
            self.follow(name)
            places = self._places(name)
            if len(places) > 1:
                raise LoopError(f"{self.path} has {len(places)} columns named {name!r}; rename one")
            if places:
                return places[0]
        return None

    def follow(self, name: str) -> None:
        """Adds a column for a dotted path that leads somewhere, unless one has that very name."""
        column = name if len(name) <= _LONGEST_PATH else ""
        while "." in column and not self._places(name):
            column = column.rpartition(".")[0]
            for at in self._places(column)[:1]:
                self._add_if_found(name, at, name[len(column) + 1 :])

    def _places(self, name: str) -> list[int]:
        key = column_key(name)
        return [at for at, own in enumerate(self.header) if column_key(own) == key]

    @abstractmethod
    def _add_if_found(self, name: str, at: int, path: str) -> None: ...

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
    """A table whose rows are all in memory."""

    rows: list[Line]

    def _add_if_found(self, name: str, at: int, path: str) -> None:
        found = [cell_at(cells[at], path) for _, cells in self.rows]
        if any(cell is not None for cell in found):
            self.header.append(name)
            for (_, cells), cell in zip(self.rows, found, strict=True):
                cells.append(unix_lines(cell or "").strip())


@dataclass(frozen=True)
class TableStream(Columns):
    """A table whose rows are read as they are needed."""

    opening: list[Line]
    rest: Iterator[Line]
    _paths: list[tuple[int, str]] = field(default_factory=list)

    @cached_property
    def rows(self) -> Iterator[Line]:
        """Yields each row once, with the dotted columns that were found before it was read."""
        for number, cells in chain(self.opening, self.rest):
            for at, path in self._paths:
                cells.append(cell_at(cells[at], path) or "")
            yield number, cells

    def _add_if_found(self, name: str, at: int, path: str) -> None:
        is_own = at < len(self.header) - len(self._paths)
        if is_own and any(cell_at(cells[at], path) is not None for _, cells in self.opening):
            self.header.append(name)
            self._paths.append((at, path))


def in_brackets(notices: list[str]) -> str:
    """For the end of an error, which a wrong guess of the sheet or the header may explain."""
    return f" ({notices[0]})" if notices else ""


def column_key(name: str) -> str:
    return text_key(name.replace("_", " ").replace("-", " "))
