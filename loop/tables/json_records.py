"""JSON Lines, and a JSON array of objects. The header is every key that any record has."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import count
from typing import Any, Self, TextIO

from loop.tables.limits import MAX_COLUMNS, MAX_ROW_CHARS
from loop.tables.source import TableSource
from loop.tables.table import Line, column_key

_BLOCK_CHARS = 2**16
_SPACE = re.compile(r"\s*")


class JsonCell(str):
    """In a stream, a cell that was not a JSON string. A writer of JSON can put `source` back."""

    source: str

    @classmethod
    def of(cls, source: str) -> Self:
        cell = cls("" if source == "null" else source)
        cell.source = source
        return cell


def json_lines(source: TableSource) -> Generator[Line]:
    """The header, then the rows. The file is read twice, so that no row need be kept."""
    places, header = _find_columns(source)
    yield 0, header
    for number, record in _records(source):
        cells = [""] * len(header)
        try:
            for name, value in record.items():
                cells[places[name]] = value if type(value) is str else _cell(value, source.streamed)
            "".join((*record, *cells)).encode()
        except UnicodeError:
            raise source.error(number, "half of a surrogate pair, which is not text") from None
        except RecursionError:
            raise source.error(number, "a value is nested too deeply") from None
        if len({places[name] for name in record}) < len(record):
            raise source.error(number, "two keys differ only in spelling")
        yield number, cells


def _find_columns(source: TableSource) -> tuple[dict[str, int], list[str]]:
    places: dict[str, int] = {}
    by_key: dict[str, int] = {}
    header: list[str] = []
    for rows, (number, record) in enumerate(_records(source), 1):
        source.check_row_count(rows, number)
        for name in (name for name in record if name not in places):
            places[name] = by_key.setdefault(column_key(name), len(header))
            if places[name] == len(header):
                header.append(name)
            if len(header) > MAX_COLUMNS:
                raise source.error(number, f"over the limit of {MAX_COLUMNS:,} columns")
    return places, header


def _records(source: TableSource) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay as they were typed: 1.10 and 1.1 are different labels.
    number_type = JsonCell.of if source.streamed else str
    decoder = json.JSONDecoder(
        parse_int=number_type, parse_float=number_type, parse_constant=lambda _: None
    )
    with source.open() as file:
        is_array = file.read(_BLOCK_CHARS).lstrip().startswith("[")
    with source.open() as file:
        values = (
            _ArrayReader(source, file, decoder).items()
            if is_array
            else _lines(source, file, decoder)
        )
        for number, value in values:
            if not isinstance(value, dict):
                raise source.error(number, "each row must be one JSON object")
            yield number, value


def _lines(
    source: TableSource, file: TextIO, decoder: json.JSONDecoder
) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise source.row_too_long(number)
        if line.isspace():
            source.check_row_count(0, number)
            continue
        try:
            yield number, decoder.decode(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = f"not a line of JSON ({_reason(error)}). Give one object a line, or an array"
            raise source.error(number, cause) from None


class _ArrayReader:
    """Decodes an array one item at a time, from a window that moves along the file."""

    def __init__(self, source: TableSource, file: TextIO, decoder: json.JSONDecoder) -> None:
        self._source = source
        self._file = file
        self._decoder = decoder
        self._window = ""
        self._at = 0

    def items(self) -> Iterator[tuple[int, Any]]:
        self._take("[")
        for number in count(1):
            if self._take("]"):
                break
            if number > 1 and not self._take(","):
                raise self._source.error(number, "the array lacks a comma here, or its closing ]")
            yield number, self._item(number)
        if self._next_character():
            raise self._source.error(number, "more follows the array's closing ]")

    def _item(self, number: int) -> Any:
        self._next_character()
        while True:
            try:
                item, self._at = self._decoder.raw_decode(self._window, self._at)
            except (ValueError, RecursionError) as error:
                # The item may only be cut off by the window's end.
                cause = f"not JSON ({_reason(error)})"
                if len(self._window) - self._at >= MAX_ROW_CHARS:
                    cause += f", or over the limit of {MAX_ROW_CHARS:,} characters for a row"
                elif self._read_more():
                    continue
                raise self._source.error(number, cause) from None
            else:
                return item

    def _take(self, character: str) -> bool:
        found = self._next_character() == character
        self._at += found
        return found

    def _next_character(self) -> str:
        """Moves past white space. `""` at the end of the file."""
        while True:
            space = _SPACE.match(self._window, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def _read_more(self) -> bool:
        rest = self._window[self._at :]
        # The window grows fast, since a long item is decoded anew each time.
        more = self._file.read(max(_BLOCK_CHARS, min(15 * len(rest), MAX_ROW_CHARS - len(rest))))
        self._window, self._at = rest + more, 0
        return bool(more)


def _reason(error: Exception) -> str:
    return error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"


def _cell(value: Any, streamed: bool) -> str:
    if streamed:
        return JsonCell.of(_as_typed(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_typed, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_typed(key)}: {_as_typed(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    return value.source if isinstance(value, JsonCell) else json.dumps(value, ensure_ascii=False)
