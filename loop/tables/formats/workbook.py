"""Reads a sheet of an xlsx workbook, within limits: a few kilobytes can stand for gigabytes."""

import re
import warnings
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import IO, Any

from loop.errors import LoopError
from loop.tables.table import Line, TableSource
from loop.tables.text_files import MAX_COLUMNS, MAX_ROW_CHARS, MAX_UNPACKED_BYTES
from loop.tables.writing import unescape_controls

_LAST_ROW = 2**20
# A formatted cell in a far column brings every empty cell before it.
_MOST_EMPTY_CELLS = 100_000_000
# Real workbooks unpack to 5 to 20 times their size, and hold about one XML tag a byte.
_MOST_BYTES_PER_BYTE, _ANY_WORKBOOK_BYTES = 100, 2**26
_MOST_TAGS_PER_BYTE, _ANY_WORKBOOK_TAGS = 10, 500_000
_TITLE_ROWS = 50
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})"')


def sheet_lines(source: TableSource) -> Generator[Line]:
    import openpyxl

    with source.open_bytes() as file:
        try:
            _refuse_if_oversized(source, file)
            # It warns of styles, which are not read.
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(
                    file, read_only=True, data_only=True, keep_links=False
                )
            with closing(book):
                yield from _lines(source, _choose_sheet(source, book.worksheets))
        except LoopError:
            raise
        # openpyxl has no error of its own: damage shows as whatever the code next to it raises.
        except Exception as error:
            cause = " ".join(str(error.__cause__ or error).split())[:200] or type(error).__name__
            raise source.unreadable("xlsx workbook", cause) from None


def _refuse_if_oversized(source: TableSource, file: IO[bytes]) -> None:
    """Counts rows and tags in the raw XML, which is a hundred times as fast as parsing it."""
    size = source.path.stat().st_size
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise LoopError(f"{source.path} unpacks to over {MAX_UNPACKED_BYTES // 2**20:,} MiB")
        too_dense = LoopError(f"{source.path} unpacks to far more than a workbook of its size")
        if unpacked > max(_ANY_WORKBOOK_BYTES, size * _MOST_BYTES_PER_BYTE):
            raise too_dense
        tags, rows_by_sheet = 0, dict[str, int]()
        for name, block in _xml_blocks(archive):
            tags += block.count(b"<")
            if name.startswith("xl/worksheets/sheet"):
                filled = block.count(b"</v></c></row>") + block.count(b"</is></c></row>")
                rows_by_sheet[name] = rows_by_sheet.get(name, 0) + filled
    source.check_row_count(min(rows_by_sheet.values(), default=0) - _TITLE_ROWS, 0)
    if tags > max(_ANY_WORKBOOK_TAGS, size * _MOST_TAGS_PER_BYTE):
        raise too_dense


def _xml_blocks(archive: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
    for name in archive.namelist():
        with archive.open(name) as part:
            while block := part.read(2**22):
                yield name, block


def _choose_sheet(source: TableSource, pages: Sequence[Any]) -> Any:
    by_name = {page.title: page for page in pages}
    if source.sheet is not None:
        if source.sheet not in by_name:
            raise LoopError(
                f"{source.path} has no sheet {source.sheet!r}; its sheets are {', '.join(by_name)}"
            )
        source.look.places.append(f"on the sheet {source.sheet!r}")
        return by_name[source.sheet]
    if not pages:
        raise LoopError(f"{source.path} has no sheet of cells")
    visible = [page for page in pages if page.sheet_state == "visible"] or pages
    page = visible[0]
    if len(visible) > 1 and _is_cover(source, page):
        page = next((other for other in visible[1:] if _has_header(source, other)), page)
    place = f"on the sheet {page.title!r}"
    if len(pages) > 1:
        others = ", ".join(repr(name) for name in list(by_name)[:10] if name != page.title)
        choice = f"`sheet` picks another, of {others}, and so does moving it to the front"
        source.notice(f"read the sheet {page.title!r}; {choice}")
        place += f" ({choice})"
    source.look.places.append(place)
    return page


def _is_cover(source: TableSource, page: Any) -> bool:
    """Tells whether a sheet holds only lines of text, as a page of instructions does."""
    has_columns = any(sum(map(bool, cells)) > 1 for cells in _opening(page))
    return not has_columns and not _has_header(source, page)


def _has_header(source: TableSource, page: Any) -> bool:
    return any(map(source.has_expected_name, _opening(page)))


def _opening(page: Any) -> list[list[str]]:
    rows = page.iter_rows(max_row=_TITLE_ROWS, max_col=MAX_COLUMNS, values_only=True)
    return [[*map(_cell, _without_empty_end(values))] for values in rows]


def _lines(source: TableSource, page: Any) -> Iterator[Line]:
    page.reset_dimensions()  # The size that a sheet claims is often wrong.
    width = far_cells = 0
    for number, values in _with_merged_cells(page):
        if number > _LAST_ROW:
            raise source.error(number, "past the last row of a sheet")
        if not values:
            continue
        far_cells += max(0, len(values) - MAX_COLUMNS)
        if far_cells > _MOST_EMPTY_CELLS:
            raise source.over_limit(
                number, f"formatted cells are over the limit of {MAX_COLUMNS:,} columns"
            )
        filled = _without_empty_end(values)
        if sum(len(value) for value in filled if isinstance(value, str)) > MAX_ROW_CHARS:
            raise source.row_too_long(number)
        if filled:
            width = max(width, min(len(filled), MAX_COLUMNS))
            yield number, [*map(_cell, filled), *[""] * (width - len(filled))]


def _with_merged_cells(page: Any) -> Iterator[tuple[int, tuple[object, ...]]]:
    """Yields the numbered rows. A cell that is merged down a column has its value in each row."""
    starting = _merged_ranges(page)
    carried: dict[int, tuple[int, object]] = {}
    for number, values in enumerate(page.iter_rows(values_only=True), 1):
        carried = {at: entry for at, entry in carried.items() if entry[0] >= number}
        if carried and values.count(None) < len(values):
            cells = [*values, *[None] * (max(carried) + 1 - len(values))]
            values = tuple(carried[at][1] if at in carried else x for at, x in enumerate(cells))
        for at, last_row in starting.get(number, ()):
            if at < min(len(values), MAX_COLUMNS):
                carried[at] = last_row, values[at]
        yield number, values


def _merged_ranges(page: Any) -> dict[int, list[tuple[int, int]]]:
    """Returns the column and the last row of each range in one column, by its first row.

    They are listed after the cells, where openpyxl's streaming reader does not look.
    """
    from openpyxl.utils import column_index_from_string

    starting: dict[int, list[tuple[int, int]]] = {}
    with page._get_source() as xml:
        block = b""
        while more := xml.read(2**20):
            block = block[-100:] + more  # A tag may lie across two blocks.
            for column, first, last in _MERGED_DOWN.findall(block):
                at = column_index_from_string(column.decode()) - 1
                starting.setdefault(int(first), []).append((at, int(last)))
    return starting


def _without_empty_end(values: tuple[object, ...]) -> tuple[object, ...]:
    """Finds the end from the left, so that thousands of empty cells cost one count."""
    left, end = len(values) - values.count(None), 0
    while left:
        left -= values[end] is not None
        end += 1
    return values[:end]


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    return unescape_controls(str(value))
