"""Records as the rows of a table. The header is every key that any record has."""

import json
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self

from loop.tables.formats.label_studio import with_task_columns
from loop.tables.formats.messages import with_chat_columns
from loop.tables.limits import MAX_COLUMNS
from loop.tables.source import TableSource
from loop.tables.table import Line, Record, column_key

Records = Iterator[tuple[int, Record]]


class JsonCell(str):
    """In a stream, a cell that was not a JSON string. A writer of JSON can put `source` back."""

    source: str

    @classmethod
    def of(cls, source: str) -> Self:
        cell = cls("" if source == "null" else source)
        cell.source = source
        return cell


def json_decoder(source: TableSource) -> json.JSONDecoder:
    """Numbers stay as they were typed: 1.10 and 1.1 are different labels."""
    number = JsonCell.of if source.streamed else str
    return json.JSONDecoder(parse_int=number, parse_float=number, parse_constant=lambda _: None)


def record_lines(source: TableSource, read: Callable[[], Records]) -> Generator[Line]:
    """The header, then the rows. The file is read twice, so that no row need be kept."""
    places, header = _find_columns(source, _flattened(source, read()))
    yield 0, header
    for number, record in _flattened(source, read()):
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


def _find_columns(source: TableSource, records: Records) -> tuple[dict[str, int], list[str]]:
    places: dict[str, int] = {}
    by_key: dict[str, int] = {}
    header: list[str] = []
    for rows, (number, record) in enumerate(records, 1):
        source.check_row_count(rows, number)
        for name in (name for name in record if name not in places):
            places[name] = by_key.setdefault(column_key(name), len(header))
            if places[name] == len(header):
                header.append(name)
            if len(header) > MAX_COLUMNS:
                raise source.error(number, f"over the limit of {MAX_COLUMNS:,} columns")
    return places, header


def _flattened(source: TableSource, records: Records) -> Records:
    for number, record in records:
        if "messages" in record:
            record = with_chat_columns(source, record)
        elif "data" in record or "annotation_id" in record:
            record = with_task_columns(source, number, record)
        yield number, record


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
