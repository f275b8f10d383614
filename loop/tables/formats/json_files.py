"""JSON Lines, and a JSON array of objects."""

import json
import re
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count
from typing import Any, TextIO

from loop.tables.formats.records import Records, json_decoder, record_lines
from loop.tables.limits import MAX_ROW_CHARS
from loop.tables.source import TableSource
from loop.tables.table import Line

_BLOCK_CHARS = 2**16
_SPACE = re.compile(r"\s*")


def json_lines(source: TableSource) -> Generator[Line]:
    return record_lines(source, partial(_records, source))


def _records(source: TableSource) -> Records:
    for number, value in _values(source, json_decoder(source)):
        if not isinstance(value, dict):
            raise source.error(number, "each row must be one JSON object")
        yield number, value


def _values(source: TableSource, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    with source.open() as file:
        is_array = file.read(_BLOCK_CHARS).lstrip().startswith("[")
    if is_array:
        with source.open() as file:
            yield from _ArrayReader(source, file, decoder).items()
        return
    for number, line in source.numbered_lines():
        try:
            yield number, decoder.decode(line)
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
