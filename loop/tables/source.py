"""Opens the file of a table for its format's reader, through gzip and in the right encoding."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from loop.errors import LoopError
from loop.tables.table import ColumnHints, column_key
from loop.tables.text_files import (
    MAX_FILE_BYTES,
    MAX_ROW_CHARS,
    MAX_ROW_NUMBER,
    MAX_ROWS,
    decode_file,
    open_bytes,
    size_of,
)

# Real tables unpack to 3 to 30 times their size, and a bomb to 1,000.
_MOST_BYTES_PER_BYTE = 100

_MOST_NOTICES = 20
_BLOCK_BYTES = 2**22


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

    def mark_unlabelled(self, row: int, column: str | None = None) -> None:
        if not self.streamed:
            self.hints.unlabelled.add((row, column))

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

    def error(self, row: int, cause: str) -> LoopError:
        return LoopError(f"{self.path}, row {row}: {cause}")

    def row_too_long(self, row: int) -> LoopError:
        return self.error(row, f"over the limit of {MAX_ROW_CHARS:,} characters for a row")

    def table_too_large(self, row: int, limit: str) -> LoopError:
        return self.error(row, f"the table is over the limit of {limit}")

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
        remedy = "set `encoding` under [data] in task.toml, or give --encoding"
        encoding = "utf-8"
        with self.open_bytes() as file:
            while encoding == "utf-8" and (block := file.read(_BLOCK_BYTES)):
                # The block then ends between characters.
                block += file.readline(4 * MAX_ROW_CHARS)
                encoding = decode_file(self.path, block, self.notices, remedy).encoding
        return encoding
