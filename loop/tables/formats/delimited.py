"""Reads tables of plain text: CSV, TSV and their kin, and fastText's lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

from loop.tables.table import Line, TableSource
from loop.tables.text_files import MAX_ROW_CHARS
from loop.tables.writing import unguard_formula

_DELIMITERS = ",;\t|"
# This delimiter splits nothing, so that the commas in a file of one column stay text.
_ONE_COLUMN = "\0"
_SAMPLE_CHARS = 2_000_000
_SAMPLE_ROWS = 50
_CHECKED_ROWS = 5000
_REMEMBERED_ROWS = 1000

LABEL = re.compile(r"(?<!\S)__label__(\S*[^\s,]),?\s*")


def delimited_lines(source: TableSource) -> Generator[Line]:
    csv.field_size_limit(2**31 - 1)
    with source.open() as file:
        dialect = _dialect(source, file.read(_SAMPLE_CHARS))
    with source.open() as file:
        yield from _Reader(source, file, dialect).lines()


def _dialect(source: TableSource, sample: str) -> dict[str, Any]:
    """Chooses the delimiter that shows an expected name, or else the most rows of one width."""

    def opening(delimiter: str) -> list[list[str]]:
        reader = csv.reader(io.StringIO(sample, newline=None), delimiter=delimiter)
        return list(islice(reader, _SAMPLE_ROWS))

    def fit(delimiter: str) -> tuple[bool, int, int]:
        rows = [cells for cells in opening(delimiter) if len(cells) > 1]
        width, usual = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        return any(source.has_expected_name(cells[:2000]) for cells in rows[:10]), usual, width

    delimiter = max(_DELIMITERS, key=fit)
    rows = opening(delimiter)
    header = next((cells for cells in rows if source.has_expected_name(cells[:2000])), [])
    if len(header) == 1 and not fit(delimiter)[0]:
        delimiter = _ONE_COLUMN
    # In a stream, a space after the delimiter is the cell's own unless the header has one too.
    padded = not source.streamed or any(cell.startswith(" ") for cell in header[1:])
    dialect = {"delimiter": delimiter, "skipinitialspace": padded, "strict": True}
    if delimiter == _ONE_COLUMN:
        source.look.places.append("in one column")
        return dialect
    source.look.places.append(f"with {delimiter!r} between cells")
    return dialect | _quoting(source, sample, dialect)


def _quoting(source: TableSource, sample: str, dialect: dict[str, Any]) -> dict[str, Any]:
    """Returns another way of quoting, if the file shows its marks and the usual way fails."""
    between = re.escape(dialect["delimiter"])
    has_quoted_header = bool(re.match(rf"'[^'\n]*'{between} *'", sample))
    if not has_quoted_header and _is_rectangle(source, sample, dialect):
        return {}
    has_quoted_cell = re.search(rf"(?m)(?:^|{between})'(?:[^\n']|'')*+'(?:{between}|\r?$)", sample)
    # A line with an odd mark may be a broken row. A TSV's stray marks are found as it is read.
    has_only_pairs = not any(line.count('"') % 2 for line in sample.splitlines())
    ways: list[tuple[object, dict[str, Any], str]] = [
        (has_quoted_cell, {"quotechar": "'"}, "cells are in single quotes"),
        ('\\"' in sample, {"escapechar": "\\"}, "a backslash escapes the next character"),
        (
            has_only_pairs and dialect["delimiter"] != "\t" and not sample.startswith('"'),
            {"quoting": csv.QUOTE_NONE},
            "quotation marks are text",
        ),
    ]
    for is_shown, way, description in ways:
        if is_shown and _is_rectangle(source, sample, dialect | way):
            source.notice(f"its rows line up only if {description}, so it was read that way")
            source.look.places.append(f"where {description}")
            return way
    return {}


def _is_rectangle(source: TableSource, sample: str, dialect: dict[str, Any]) -> bool:
    """Tells whether the opening rows parse, and from the header on all have the same width."""
    reader = csv.reader(io.StringIO(sample, newline=None), **dialect)
    try:
        rows = [cells for cells in islice(reader, _CHECKED_ROWS) if any(cells)]
    except csv.Error:
        return False
    named = (at for at, cells in enumerate(rows[:10]) if source.has_expected_name(cells[:2000]))
    end = -1 if len(sample) == _SAMPLE_CHARS else None  # The sample may end within a row.
    return len({*map(len, rows[next(named, 0) : end])}) == 1


class _Reader:
    """Reads delimited rows, and notices quotation marks that were meant only as text."""

    def __init__(self, source: TableSource, file: TextIO, dialect: dict[str, Any]) -> None:
        self._source = source
        self._file = file
        self._dialect = dialect
        self._delimiter: str = dialect["delimiter"]
        # Many programs write these two kinds of file without any quoting.
        self._may_be_unquoted = self._delimiter in ("\t", _ONE_COLUMN)
        self._number = 1
        self._row_lines: list[str] = []
        self._row_chars = 0
        self._seen_cells: set[tuple[int, str]] = set()

    def lines(self) -> Iterator[Line]:
        try:
            for cells in csv.reader(self._file_lines(), **self._dialect):
                if len(self._row_lines) > 1 and self._has_swallowed_rows(cells):
                    raise csv.Error(f"it takes in the next {len(self._row_lines) - 1} rows")
                if self._number < _REMEMBERED_ROWS:
                    self._seen_cells.update(_short_cells(cells))
                yield self._finish_row(cells)
        except csv.Error as error:
            if not self._may_be_unquoted:
                cause = f"a quotation mark opens a cell that does not end as one ({error})"
                as_seen = "".join(self._row_lines[:1]).rstrip()
                raise self._source.error(self._number, cause, as_seen) from None
            self._source.notice(
                f"row {self._number} has a stray quotation mark, so from there on each line is "
                "one row, and such marks are text"
            )
            for line in chain(self._row_lines, self._file_lines()):
                yield self._finish_row(self._cells_of_one_line(line))

    def _file_lines(self) -> Iterator[str]:
        while line := self._file.readline(MAX_ROW_CHARS + 1):
            self._row_lines.append(line)
            self._row_chars += len(line)
            if self._row_chars > MAX_ROW_CHARS:
                raise self._source.row_too_long(self._number)
            yield line

    def _finish_row(self, cells: list[str]) -> Line:
        has_guard = "'" in "".join(cells)
        self._row_lines, self._row_chars = [], 0
        self._number += 1
        return self._number - 1, [*map(unguard_formula, cells)] if has_guard else cells

    def _cells_of_one_line(self, line: str) -> list[str]:
        with suppress(csv.Error):
            return next(csv.reader([line], **self._dialect))
        return self._split(line)

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self._delimiter)

    def _has_swallowed_rows(self, cells: list[str]) -> bool:
        """Tells whether two stray marks have quoted a run of whole rows as one cell."""
        inner = [self._split(line) for line in self._row_lines if line.strip()]
        if len(cells) < 2 or any(len(row) != len(cells) for row in inner):
            return False
        if self._may_be_unquoted:
            return True
        # An honest text may have a comma on each line, but not a label after each comma.
        own = _short_cells(cells)
        familiar = sum(
            any(cell in own or cell in self._seen_cells for cell in _short_cells(row))
            for row in inner
        )
        if familiar == len(inner) == 2:
            self._source.notice(f"row {self._number} may be two rows, joined by stray quotes")
        return familiar > max(2, len(inner) / 2)


def _short_cells(cells: list[str]) -> set[tuple[int, str]]:
    return {(at, cell) for at, cell in enumerate(cells[:50]) if 0 < len(cell.strip()) < 60}


def fasttext_lines(source: TableSource) -> Generator[Line]:
    """Reads lines of text, among whose words each `__label__name` is a label."""
    source.hints.texts["text"] = source.hints.labels["label"] = None
    yield 0, ["text", "label"]
    for number, line in source.numbered_lines():
        parts = LABEL.split(line)
        labels = parts[1::2]
        # The data sets that come with fastText have a comma after the label.
        text = "".join(parts[::2]).strip().removeprefix(", ")
        cell = json.dumps(labels, ensure_ascii=False) if len(labels) > 1 else "".join(labels)
        if not labels:
            source.mark_unlabelled(number, "where there is no __label__")
        yield number, [text, cell]
