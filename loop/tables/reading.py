"""Picks the reader for a table's format, finds the header, and checks the rows and the limits."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from loop.errors import LoopError
from loop.tables.formats.delimited import LABEL, delimited_lines, fasttext_lines
from loop.tables.formats.parquet import parquet_lines
from loop.tables.formats.records import json_lines
from loop.tables.formats.workbook import sheet_lines
from loop.tables.table import Line, Table, TableSource, TableStream, UnreadableTable
from loop.tables.text_files import (
    MAX_CELL_CHARS,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_TABLE_CHARS,
    refuse_if_too_large,
    size_of,
    unix_lines,
)
from loop.text import count

_UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle")
_UNREAD_OPENINGS = {
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "compressed twice",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"(?s).{257}ustar[ \x00]": "a tar archive",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"SQLite format 3": "an SQLite database",
    rb"%PDF-": "a PDF",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
}
_REMEDY = "save the table as CSV, TSV, JSON Lines, Parquet or xlsx, with or without gzip"

_OPENING_ROWS = 50
_LINES_SHOWN = 3
_TOTALS = re.compile(r"(?i)(?:grand )?totals?:?\t[\d\t.,%]+")


class TableFormat(NamedTuple):
    name: str
    lines: Callable[[TableSource], Generator[Line]]
    way_out: str
    """How to make a file that this reader takes, whatever is wrong with the one at hand."""
    may_have_title: bool = False
    """Whether rows of a title may stand above the header."""
    is_text: bool = True


_DELIMITED = TableFormat(
    "delimited text",
    delimited_lines,
    "Give a header and then rows of as many cells, with any cell that holds a separator, a line "
    'break or a "" (doubled) in double quotes; or save it as xlsx or JSON Lines',
    may_have_title=True,
)
_WORKBOOK = TableFormat(
    "a workbook",
    sheet_lines,
    "Give a sheet with a header and rows under it; or save that sheet as CSV",
    may_have_title=True,
    is_text=False,
)
_JSON = TableFormat(
    "JSON",
    json_lines,
    "Give one JSON object on each line, or one array of objects; or end a CSV's name in .csv",
)
_PARQUET = TableFormat("Parquet", parquet_lines, "Save it again, or as CSV", is_text=False)
_FASTTEXT = TableFormat("fastText's lines", fasttext_lines, "Give a text on each line")

_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _JSON),
    **dict.fromkeys((".xlsx", ".xlsm"), _WORKBOOK),
    ".parquet": _PARQUET,
}


def format_of(source: TableSource) -> TableFormat:
    suffix = source.suffix
    if suffix in _UNREAD_SUFFIXES:
        raise LoopError(f"{source.path} is a {suffix} file, which is not read; {_REMEDY}")
    with source.open_bytes() as file:
        opening = file.read(512)
    if opening.startswith(b"PAR1\x15"):
        return _PARQUET
    named = _BY_SUFFIX.get(suffix)
    for pattern, what in _UNREAD_OPENINGS.items():
        if re.match(pattern, opening) and not (named is _WORKBOOK and opening.startswith(b"PK")):
            raise LoopError(f"{source.path} is {what}, which is not read; {_REMEDY}")
    return named or _format_of_text(source)


def _format_of_text(source: TableSource) -> TableFormat:
    with source.open() as file:
        opening = file.read(2**16).lstrip()
    if source.suffix not in (".csv", ".tsv") and re.match(r'(\[\s*)?\{\s*"', opening):
        return _JSON
    return _FASTTEXT if LABEL.search(opening.partition("\n")[0]) else _DELIMITED


def read_table(
    path: Path, expected: Sequence[str], encoding: str | None = None, sheet: str | None = None
) -> Table:
    """Reads every row, and trims its cells. `expected` holds names that the header may have."""
    refuse_if_too_large(path, size_of(path))
    with _opened(TableSource(path, expected, encoding, sheet, streamed=False)) as table:
        rows = list(table.rows)
    if len(rows) > 1 and _TOTALS.fullmatch("\t".join(rows[-1][1])[:2000].strip()):
        table.notices.append(f"{path.name}: left out row {rows.pop()[0]}, which holds totals")
    return Table(
        path, table.header, rows, notices=table.notices, hints=table.hints, look=table.look
    )


def stream_table(
    path: Path, expected: Sequence[str], encoding: str | None = None, sheet: str | None = None
) -> AbstractContextManager[TableStream]:
    """Reads the rows one at a time, from a file of any length, with their cells as they are."""
    return _opened(TableSource(path, expected, encoding, sheet, streamed=True))


@contextmanager
def _opened(source: TableSource) -> Iterator[TableStream]:
    if size_of(source.path) is None:
        raise LoopError(f"{source.path} is not a file, and a table is read more than once")
    if source.path.is_dir():
        raise LoopError(f"cannot read {source.path}: it is a folder; save its rows in one file")
    table_format = format_of(source)
    look = source.look
    look.places, look.way_out = [table_format.name], table_format.way_out
    if table_format.is_text:
        with source.open() as file:
            look.lines = [*islice(filter(str.strip, file.read(2**16).splitlines()), _LINES_SHOWN)]
    with closing(table_format.lines(source)) as lines:
        filled = _filled_lines(source, lines)
        opening = list(islice(filled, _OPENING_ROWS))
        look.lines = look.lines or [" | ".join(cells) for _, cells in opening[:_LINES_SHOWN]]
        if len(opening) < 2:
            raise UnreadableTable(f"{source.path} has no rows of data", look)
        at = _header_position(source, opening) if table_format.may_have_title else 0
        number, header = opening[at]
        if table_format.may_have_title:
            look.places.append(f"with the header in row {number}")
        if at:
            source.notice(f"the header is row {number}; the rows above it are a title")
        below = chain(opening[at + 1 :], filled)
        rows = _rows_under(source, header, below, table_format)
        if not (first := list(islice(rows, _OPENING_ROWS))):
            raise UnreadableTable(f"{source.path} has no rows of data", look)
        names = header[: _width(header)]
        table = TableStream(
            source.path, names, first, rows, notices=source.notices, hints=source.hints, look=look
        )
        if source.streamed:  # It may be opened again, and must then have the same columns.
            for name in source.expected:
                table.follow(name)
        yield table


def _filled_lines(source: TableSource, lines: Iterable[Line]) -> Iterator[Line]:
    rows = all_cells = all_chars = 0
    for number, cells in lines:
        text = "".join(cells)
        if not text or text.isspace():
            source.check_row_count(0, number)
            continue
        source.check_row_count(rows, number)  # The header is not counted.
        if len(cells) > MAX_COLUMNS and "".join(cells[MAX_COLUMNS:]).strip():
            raise source.over_limit(number, f"over the limit of {MAX_COLUMNS:,} columns")
        if len(text) > MAX_CELL_CHARS and max(map(len, cells)) > MAX_CELL_CHARS:
            raise source.over_limit(number, f"a cell is over {MAX_CELL_CHARS:,} characters")
        rows, all_cells, all_chars = rows + 1, all_cells + len(cells), all_chars + len(text)
        if source.streamed:
            yield number, cells
        elif all_cells > MAX_CELLS:
            raise source.table_too_large(number, f"{MAX_CELLS:,} cells")
        elif all_chars > MAX_TABLE_CHARS:
            raise source.table_too_large(number, f"{MAX_TABLE_CHARS:,} characters")
        else:
            yield number, list(map(str.strip, map(unix_lines, cells) if "\r" in text else cells))


def _header_position(source: TableSource, lines: list[Line]) -> int:
    opening = [cells for _, cells in lines]
    sizes = [sum(bool(cell.strip()) for cell in cells) for cells in opening]
    usual = max(Counter(sizes).items(), key=lambda size: (size[0] > 1, size[1], size[0]))[0]
    full = next(at for at, size in enumerate(sizes) if size >= usual)
    named = [
        at
        for at, cells in enumerate(opening)
        if sizes[at] >= min(2, usual) and source.has_expected_name(cells)
    ]
    # Far below the first full row, an expected name is only a cell that happens to hold it.
    return named[0] if named and named[0] <= full + 5 else full


def _width(header: list[str]) -> int:
    return max(place for place, name in enumerate(header, 1) if name.strip())


def _rows_under(
    source: TableSource, header: list[str], lines: Iterable[Line], table_format: TableFormat
) -> Iterator[Line]:
    """Yields the rows, each as wide as the header. In a workbook, no cell is out of its column."""
    width = _width(header)
    for number, cells in lines:
        if not "".join(cells[width:]).strip():
            del cells[width:]
        elif table_format is _WORKBOOK or len(cells) == len(header):
            source.notice(f"row {number} has a cell under no heading, which is not read")
            del cells[width:]
        if len(cells) != width:
            cause = f"{count(len(cells), 'cell')}, but the header has {width}"
            raise source.error(number, cause, " | ".join(cells))
        if not "".join(cells).strip():
            continue
        # Files that were joined may each begin with a byte order mark.
        is_header = cells[0].lstrip("\ufeff") == header[0] and cells[1:] == header[1:width]
        if is_header and table_format.may_have_title:
            source.notice(f"left out row {number}, which repeats the header")
        else:
            yield number, cells
