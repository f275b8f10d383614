"""Writes a table a row at a time, in the format that its name ends in, whole or not at all.

The escapes that keep a cell text in a spreadsheet are here too, each beside what undoes it.
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.outputs import OutputKind, check_output, draft_file
from loop.tables.formats.records import JsonCell

_FORMULA = r"(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
# A text that looks guarded already gets one more apostrophe, so that it too reads back as it was.
_NEEDS_GUARD = re.compile(rf"'*{_FORMULA}")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_NOT_IN_WORKBOOK = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

Cell = Value | int | float | None
Rows = Iterable[Sequence[Cell]]

_MOST_WORKBOOK_ROWS = 2**20 - 1
_MOST_WORKBOOK_CHARS = 32_767


def guard_formula(text: str) -> str:
    """Adds the apostrophe that keeps a spreadsheet from running a text as a formula."""
    is_formula = _NEEDS_GUARD.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell


def escape_controls(text: str) -> str:
    """Spells each control character as a workbook holds it, such as `_x0001_`."""
    return _NOT_IN_WORKBOOK.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unescape_controls(cell: str) -> str:
    if "_x" not in cell:
        return cell
    text = re.sub(r"_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), cell)
    # Excel may so write each half of an emoji.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def require_new(path: Path, rows: int = 0) -> None:
    """Refuses a path that could not take the table. Call it before anything is paid for."""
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
    """Writes a row as JSON. A value that the table held as a number or a list stays one."""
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
        cell.data_type = "s"  # Otherwise a text that starts with = would be a formula.
        return cell

    try:
        sheet.append([*map(as_text, header)])
        for row in rows:
            sheet.append([*map(as_text, row)])
    finally:
        book.save(file)  # Saving also removes the temporary file that holds the rows.


_WRITERS: dict[str, Callable[[BinaryIO, Sequence[str], Rows], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_array,
    ".xlsx": _workbook,
}
