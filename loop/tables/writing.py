"""Writes a table a row at a time, in the format that its name ends in: whole, or not at all."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.tables import JsonCell
from loop.tables.spreadsheets import inert

Rows = Iterable[Sequence[Value | None]]

_MOST_WORKBOOK_ROWS = 2**20 - 1
_MOST_WORKBOOK_CHARS = 32_767


def require_new(path: Path, rows: int = 0) -> None:
    """Before anything is paid for."""
    if path.exists():
        raise LoopError(f"{path} already exists; choose another name")
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise LoopError(f"{path}: end the name in one of {', '.join(_WRITERS)}")
    if writer is _workbook and rows > _MOST_WORKBOOK_ROWS:
        raise LoopError(f"{path}: a workbook holds {_MOST_WORKBOOK_ROWS:,} rows; write a .csv")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _draft_of(path).touch()
        _draft_of(path).unlink()
    except OSError as error:
        raise LoopError(f"cannot write {path}: {error.strerror}") from None


def write_table(path: Path, header: Sequence[str], rows: Rows) -> None:
    draft = _draft_of(path)
    try:
        _WRITERS[path.suffix.lower()](draft, header, rows)
        draft.replace(path)
    except OSError as error:
        raise LoopError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")


def _delimited(delimiter: str, path: Path, header: Sequence[str], rows: Rows) -> None:
    # The byte order mark makes a spreadsheet read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(map(inert, header))
        writer.writerows(["" if cell is None else inert(cell) for cell in row] for row in rows)


def _json_lines(path: Path, header: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{_json_object(header, row)}\n" for row in rows)


def _json_array(path: Path, header: Sequence[str], rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        for at, row in enumerate(rows):
            file.write(f"{',' * bool(at)}\n{_json_object(header, row)}")
        file.write("\n]\n")


def _json_object(header: Sequence[str], row: Sequence[Value | None]) -> str:
    """A value that the pile held as a number or a list stays one."""
    dumps = partial(json.dumps, ensure_ascii=False)
    values = (cell.source if isinstance(cell, JsonCell) else dumps(cell) for cell in row)
    return "{" + ", ".join(f"{dumps(k)}: {v}" for k, v in zip(header, values, strict=True)) + "}"


def _workbook(path: Path, header: Sequence[str], rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def as_text(value: Value | None) -> Cell | None:
        if value is None:
            return None
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _MOST_WORKBOOK_CHARS:
            raise LoopError(
                f"a workbook's cell holds {_MOST_WORKBOOK_CHARS:,} characters, and a text has "
                f"{len(text):,}; write a .csv"
            )
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
        cell.data_type = "s"  # Or else a text that starts with = would be a formula.
        return cell

    try:
        sheet.append([*map(as_text, header)])
        for row in rows:
            sheet.append([*map(as_text, row)])
    finally:
        book.save(path)  # Which also removes the temporary file that holds the rows.


_WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_array,
    ".xlsx": _workbook,
}
