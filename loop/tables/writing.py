"""Writes a table a row at a time, in the format that its name ends in: whole, or not at all."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.outputs import OutputKind, check_output, draft_file
from loop.tables import JsonCell
from loop.tables.escapes import escape_controls, guard_formula

Cell = Value | int | float | None
Rows = Iterable[Sequence[Cell]]

_MOST_WORKBOOK_ROWS = 2**20 - 1
_MOST_WORKBOOK_CHARS = 32_767


def require_new(path: Path, rows: int = 0) -> None:
    """Before anything is paid for."""
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise LoopError(f"{path}: end the name in one of {', '.join(_WRITERS)}")
    if writer is _workbook and rows > _MOST_WORKBOOK_ROWS:
        raise LoopError(f"{path}: a workbook holds {_MOST_WORKBOOK_ROWS:,} rows; write a .csv")
    check_output(path)


def write_table(
    path: Path, header: Sequence[str], rows: Rows, *, replaces: OutputKind | None = None
) -> None:
    with draft_file(path, replaces=replaces) as draft, draft.open("wb") as file:
        _WRITERS[path.suffix.lower()](file, header, rows)


def table_bytes(header: Sequence[str], rows: Rows, suffix: str = ".csv") -> bytes:
    _WRITERS[suffix](file := io.BytesIO(), header, rows)
    return file.getvalue()


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _guarded(cell: Cell) -> str:
    return "" if cell is None else guard_formula(_text(cell))


def _delimited(delimiter: str, file: BinaryIO, header: Sequence[str], rows: Rows) -> None:
    text = codecs.getwriter("utf-8-sig")(file)  # The mark makes a spreadsheet read UTF-8.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_guarded, header))
    writer.writerows(map(_guarded, row) for row in rows)


def _json_lines(file: BinaryIO, header: Sequence[str], rows: Rows) -> None:
    file.writelines(f"{_json_object(header, row)}\n".encode() for row in rows)


def _json_array(file: BinaryIO, header: Sequence[str], rows: Rows) -> None:
    file.write(b"[")
    for at, row in enumerate(rows):
        file.write(f"{',' if at else ''}\n{_json_object(header, row)}".encode())
    file.write(b"\n]\n")


def _json_object(header: Sequence[str], row: Sequence[Cell]) -> str:
    """A value that the table held as a number or a list stays one."""
    dumps = partial(json.dumps, ensure_ascii=False)
    values = (cell.source if isinstance(cell, JsonCell) else dumps(cell) for cell in row)
    return "{" + ", ".join(f"{dumps(k)}: {v}" for k, v in zip(header, values, strict=True)) + "}"


def _workbook(file: BinaryIO, header: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def as_text(value: Cell) -> object:
        if value is None:
            return None
        text = escape_controls(_text(value))
        if len(text) > _MOST_WORKBOOK_CHARS:
            raise LoopError(
                f"a workbook's cell holds {_MOST_WORKBOOK_CHARS:,} characters, and a text has "
                f"{len(text):,}; write a .csv"
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # Or else a text that starts with = would be a formula.
        return cell

    try:
        sheet.append([*map(as_text, header)])
        for row in rows:
            sheet.append([*map(as_text, row)])
    finally:
        book.save(file)  # Which also removes the temporary file that holds the rows.


_WRITERS: dict[str, Callable[[BinaryIO, Sequence[str], Rows], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_array,
    ".xlsx": _workbook,
}
