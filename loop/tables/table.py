"""Defines a table, as a header and numbered rows, and the source that it is read from.

A column's name may be a dotted path into a cell that holds JSON, such as `data.text`.
"""

import ast
import gzip
import io
import json
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from loop.axes.axis import list_items
from loop.axes.reply_parser import at_path
from loop.errors import LoopError
from loop.tables.text_files import (
    MAX_FILE_BYTES,
    MAX_ROW_CHARS,
    MAX_ROW_NUMBER,
    MAX_ROWS,
    decode_file,
    open_bytes,
    size_of,
    unix_lines,
)
from loop.text import text_key

_LONGEST_PYTHON_CELL = 10_000

# A line is a row's number, as a spreadsheet shows it, and its cells.
Line = tuple[int, list[str]]
Record = dict[str, Any]

_LONGEST_PATH = 200
_EXCERPT_CHARS = 80

# Real tables unpack to 3 to 30 times their size, and a bomb to 1,000.
_MOST_BYTES_PER_BYTE = 100

_MOST_NOTICES = 20
_BLOCK_BYTES = 2**22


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
    unlabelled: dict[tuple[int, str | None], str] = field(default_factory=dict)
    """Why a row has no label, by its number and a column, or `None` for all its annotations."""
    is_chat: bool = False


@dataclass
class FirstLook:
    """What a reader saw of a file, with which a refusal ends."""

    places: list[str] = field(default_factory=list)
    """Where and how the reader looked, such as the sheet, the separator and the header's row."""
    lines: list[str] = field(default_factory=list)
    way_out: str = ""


class UnreadableTable(LoopError):
    """A table was refused. The message quotes the file, and `cause` is its part that does not."""

    def __init__(self, cause: str, look: FirstLook, row: str = "") -> None:
        self.cause = cause
        sentences = [
            cause,
            row and f"That row is {_excerpt(row)}",
            look.places and f"It was read as {', '.join(look.places)}",
            look.lines and f"It begins {' then '.join(map(_excerpt, look.lines))}",
            look.way_out,
        ]
        super().__init__(". ".join(str(each) for each in sentences if each))


def _excerpt(line: str) -> str:
    return repr(line[:_EXCERPT_CHARS] + "…" * (len(line) > _EXCERPT_CHARS))


@dataclass(frozen=True)
class Columns(ABC):
    """The header of a table, in which a column is found however its name is spelled."""

    path: Path
    header: list[str]
    notices: list[str] = field(default_factory=list, kw_only=True)
    """What was guessed or left out. In a stream, the list grows while the rows are read."""
    hints: ColumnHints = field(default_factory=ColumnHints, kw_only=True)
    look: FirstLook = field(default_factory=FirstLook, kw_only=True)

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
            raise self.refusal(
                f"{self.path} has no column {' or '.join(map(repr, names))}; "
                f"its columns are {', '.join(repr(name[:40]) for name in self.header[:30])}",
                "Give the column that name in the header, or name one that is there",
            )
        return place

    def refusal(self, cause: str, way_out: str = "") -> UnreadableTable:
        """Makes the error for a table that was read, but lacks what the caller needs."""
        return UnreadableTable(cause, replace(self.look, way_out=way_out))


@dataclass(frozen=True)
class Table(Columns):
    """A table whose rows are all in memory."""

    rows: list[Line]

    def _add_if_found(self, name: str, at: int, path: str) -> None:
        found = [cell_at(cells[at], path) for _, cells in self.rows]
        if all(cell is None for cell in found):
            return
        self.header.append(name)
        # Some tools wrap several labels in an object, and write a single one bare.
        known = {item for cell in set(found) if cell for item in list_items(cell) or [cell]}
        for (number, cells), cell in zip(self.rows, found, strict=True):
            if cell is None and cells[at] in known:
                cell = cells[at]
            elif cell is None and cells[at] and nested_value(cells[at]) is None:
                self.hints.unlabelled[number, name] = f"where {name} leads nowhere"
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


def column_key(name: str) -> str:
    return text_key(name.replace("_", " ").replace("-", " "))


def is_sound_gzip(path: Path, *, streamed: bool) -> bool:
    """Tells whether a file is gzip, and refuses one that is damaged or unpacks to too much."""
    most = MAX_FILE_BYTES
    if streamed:
        most = max(most, _MOST_BYTES_PER_BYTE * (size_of(path) or 0))
    with open_bytes(path) as file:
        if file.read(2) != b"\x1f\x8b":
            return False
        file.seek(0)
        try:
            with gzip.open(file) as content:
                if content.seek(most + 1) > most:
                    raise LoopError(f"{path} unpacks to over the limit of {most // 2**20:,} MiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LoopError(f"{path} is a damaged or unfinished gzip file ({error})") from None
    return True


@dataclass(frozen=True)
class TableSource:
    """A table's file, with the options for reading it and the notices that reading it gives."""

    path: Path
    expected: Sequence[str]
    """The names that the header may have, which tell it from a title above it."""
    encoding: str | None
    sheet: str | None
    streamed: bool
    """Whether the rows are passed on as they are, with no limit on their number."""
    notices: list[str] = field(default_factory=list)
    hints: ColumnHints = field(default_factory=ColumnHints)
    look: FirstLook = field(default_factory=FirstLook)

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        is_gzip = self._is_gzip
        with open_bytes(self.path) as file:
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Opens the text after any byte order mark. Only a stream keeps its own line ends."""
        encoding, newline = self.encoding or self._found_encoding, "" if self.streamed else None
        try:
            with (
                self.open_bytes() as file,
                io.TextIOWrapper(file, encoding, newline=newline) as text,
            ):
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
        except (LookupError, UnicodeError) as error:
            raise LoopError(f"cannot read {self.path} as {encoding}: {error}") from None

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yields the lines that are not blank, for a format that has a row on each line."""
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
                if len(line) > MAX_ROW_CHARS:
                    raise self.row_too_long(number)
                if line.isspace():
                    self.check_row_count(0, number)
                else:
                    yield number, line.removeprefix("\ufeff")

    def mark_unlabelled(self, row: int, reason: str, column: str | None = None) -> None:
        if not self.streamed:
            self.hints.unlabelled[row, column] = reason

    def has_expected_name(self, cells: Sequence[str]) -> bool:
        names = set(map(column_key, self.expected))
        return any(column_key(cell[:200]) in names for cell in cells)

    def notice(self, text: str) -> None:
        notice = f"{self.path.name}: {text}"
        if notice in self.notices:  # Some formats are read twice.
            return
        if len(self.notices) < _MOST_NOTICES:
            self.notices.append(notice)
        elif len(self.notices) == _MOST_NOTICES:
            self.notices.append(f"{self.path.name}: further notices are not shown")

    def error(self, row: int, cause: str, as_seen: str = "") -> LoopError:
        return UnreadableTable(f"{self.path}, row {row}: {cause}", self.look, as_seen)

    def unreadable(self, kind: str, cause: str) -> LoopError:
        """Makes the refusal of a file that its library cannot open, which quotes its bytes."""
        with self.open_bytes() as file:
            opening = file.read(_EXCERPT_CHARS).decode(errors="replace")
        way_out = "Save it again or, if it is in another format, give it that format's ending"
        look = FirstLook(lines=[opening], way_out=way_out)
        return UnreadableTable(f"{self.path} is not a readable {kind} ({cause})", look)

    def over_limit(self, row: int, cause: str) -> LoopError:
        return LoopError(f"{self.path}, row {row}: {cause}")

    def row_too_long(self, row: int) -> LoopError:
        return self.over_limit(row, f"over the limit of {MAX_ROW_CHARS:,} characters for a row")

    def table_too_large(self, row: int, limit: str) -> LoopError:
        return self.over_limit(row, f"the table is over the limit of {limit}")

    def check_row_count(self, filled: int, with_empty: int) -> None:
        if self.streamed:
            return
        if filled > MAX_ROWS:
            raise LoopError(f"{self.path} is over the limit of {MAX_ROWS:,} rows")
        if with_empty > MAX_ROW_NUMBER:
            raise LoopError(
                f"{self.path} is over the limit of {MAX_ROW_NUMBER:,} rows, empty ones included"
            )

    @cached_property
    def _is_gzip(self) -> bool:
        return is_sound_gzip(self.path, streamed=self.streamed)

    @cached_property
    def _found_encoding(self) -> str:
        """Finds the encoding a block at a time, so that any file needs the same memory."""
        remedy = "save it as UTF-8, or name its encoding with --encoding or `encoding` under [data]"
        encoding = "utf-8"
        with self.open_bytes() as file:
            while encoding == "utf-8" and (block := file.read(_BLOCK_BYTES)):
                # The block then ends between characters.
                block += file.readline(4 * MAX_ROW_CHARS)
                encoding = decode_file(self.path, block, self.notices, remedy).encoding
        return encoding
