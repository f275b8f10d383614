"""Reads CSV, TSV, JSON Lines and xlsx into one shape: a header, and numbered rows of text."""

import csv
import io
import json
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from loop.errors import LoopError
from loop.runlog.prompt_text import text_key
from loop.task.limits import MAX_CELL_CHARS, MAX_COLUMNS, MAX_ROWS, MAX_UNPACKED_BYTES
from loop.task.text_files import read_bytes, read_text

# A row's number, as a spreadsheet shows it, and its cells.
Line = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_OPENING_ROWS = 50


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Line]
    notices: list[str] = field(default_factory=list)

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
            )
        return place


def column_key(name: str) -> str:
    return text_key(name.replace("_", " ").replace("-", " "))


def read_table(
    path: Path, expected: Sequence[str], encoding: str | None = None, sheet: str | None = None
) -> Table:
    """`expected` holds names that the header may have, to tell it from a title above it."""
    suffix, notices = path.suffix.lower(), list[str]()
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise LoopError(f"{path}: save it as CSV, TSV, JSON Lines or xlsx")
    if suffix in (".jsonl", ".ndjson", ".json"):
        header, rows = _json_lines(path, read_text(path, encoding))
    else:
        if suffix in (".xlsx", ".xlsm"):
            lines = _sheet_lines(path, sheet, notices)
        else:
            text = read_text(path, encoding)
            lines = _delimited_lines(path, text, _delimiter(text, expected))
        filled = _within_limits(path, ((number, cells) for number, cells in lines if any(cells)))
        header, rows = _split_header(path, filled, expected, notices)
    if not rows:
        raise LoopError(f"{path} has no rows of data")
    return Table(path, header, rows, notices)


def _within_limits(path: Path, lines: Iterable[Line]) -> Iterator[Line]:
    for count, (number, cells) in enumerate(lines):
        if count > MAX_ROWS:
            raise LoopError(f"{path} is over the limit of {MAX_ROWS:,} rows")
        if any(cells[MAX_COLUMNS:]):
            raise LoopError(f"{path}, row {number}: over the limit of {MAX_COLUMNS:,} columns")
        if max(map(len, cells), default=0) > MAX_CELL_CHARS:
            raise LoopError(f"{path}, row {number}: a cell is over {MAX_CELL_CHARS:,} characters")
        yield number, cells


def _split_header(
    path: Path, lines: Iterator[Line], expected: Sequence[str], notices: list[str]
) -> tuple[list[str], list[Line]]:
    opening = list(islice(lines, _OPENING_ROWS))
    if not opening:
        return [], []
    at = _header_position([cells for _, cells in opening], expected)
    number, header = opening[at]
    if at:
        notices.append(f"{path.name}: the header is row {number}; the rows above it are a title")
    width = max(place for place, name in enumerate(header, 1) if name)
    rows = []
    for number, cells in chain(opening[at + 1 :], lines):
        if len(cells) < width or any(cells[width:]):
            raise LoopError(
                f"{path}, row {number}: {len(cells)} cells, but the header has {width}. "
                "Look for a missing cell, or for a separator or line break outside quotes"
            )
        if cells == header:
            notices.append(f"{path.name}: left out row {number}, which repeats the header")
        else:
            rows.append((number, cells[:width]))
    return header[:width], rows


def _header_position(opening: list[list[str]], expected: Sequence[str]) -> int:
    sizes = [sum(map(bool, cells)) for cells in opening]
    usual = max(Counter(sizes).items(), key=lambda size: (size[0] > 1, size[1], size[0]))[0]
    full = next(at for at, size in enumerate(sizes) if size >= usual)
    named = [at for at, cells in enumerate(opening) if sizes[at] > 1 and _names(cells, expected)]
    # Far below the first full row, an expected name is only a cell that happens to hold it.
    return named[0] if named and named[0] <= full + 5 else full


def _names(cells: list[str], expected: Sequence[str]) -> bool:
    return not set(map(column_key, expected)).isdisjoint(column_key(c[:200]) for c in cells)


def _delimiter(text: str, expected: Sequence[str]) -> str:
    csv.field_size_limit(2**31 - 1)

    def fit(delimiter: str) -> tuple[bool, int, int]:
        reader = csv.reader(io.StringIO(text[:2_000_000]), delimiter=delimiter)
        rows = [cells for cells in islice(reader, _OPENING_ROWS) if len(cells) > 1]
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        return any(_names(cells, expected) for cells in rows[:10]), count, width

    return max(_DELIMITERS, key=fit)


def _delimited_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    number = 0
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise LoopError(
            f"{path}, row {number + 1}: a quotation mark is unclosed or stray ({error})"
        ) from None


def _json_lines(path: Path, text: str) -> tuple[list[str], list[Line]]:
    places: dict[str, int] = {}
    header: list[str] = []

    def lines() -> Iterator[Line]:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                fields = _json_fields(path, number, line)
                for name in fields:
                    if places.setdefault(column_key(name), len(header)) == len(header):
                        header.append(name.strip())
                by_place = {places[column_key(name)]: cell for name, cell in fields.items()}
                if len(by_place) < len(fields):
                    raise LoopError(f"{path}, row {number}: two keys differ only in spelling")
                yield number, [by_place.get(place, "") for place in range(len(header))]

    rows = list(_within_limits(path, lines()))
    return header, [
        (n, cells + [""] * (len(header) - len(cells))) for n, cells in rows if any(cells)
    ]


def _json_fields(path: Path, number: int, line: str) -> dict[str, str]:
    try:
        # Numbers stay as they were typed: 1.10 and 1.1 are different labels.
        fields = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        json.dumps(fields, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path}, row {number}: not a line of JSON ({error})") from None
    if not isinstance(fields, dict):
        raise LoopError(f"{path}, row {number}: each line must hold one JSON object")
    return {
        name: _cell(
            value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        )
        for name, value in fields.items()
    }


def _sheet_lines(path: Path, sheet: str | None, notices: list[str]) -> Iterator[Line]:
    import openpyxl

    raw = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(raw).infolist()) > MAX_UNPACKED_BYTES:
            raise LoopError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 2**20:,} MiB")
        with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
        names = [page.title for page in book.worksheets]
        if sheet is not None and sheet not in names:
            raise LoopError(f"{path} has no sheet {sheet!r}; its sheets are {', '.join(names)}")
        if sheet is None and len(names) > 1:
            notices.append(f"{path.name}: read the sheet {names[0]!r}; `sheet` picks another")
        page = book[sheet or names[0]]
        page.reset_dimensions()
        width = 0
        for number, values in enumerate(page.iter_rows(values_only=True), 1):
            cells = [_cell(str(v).upper() if isinstance(v, bool) else v) for v in values]
            width = max(width, len(cells))
            yield number, cells + [""] * (width - len(cells))
    except (zipfile.BadZipFile, IndexError, KeyError, OSError, SyntaxError, ValueError) as error:
        raise LoopError(f"{path} is not a readable xlsx workbook ({error})") from None


def _cell(value: object) -> str:
    return "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n").strip()
