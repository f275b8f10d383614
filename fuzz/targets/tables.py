"""Each table format, read whole and as a stream."""

import csv
import io
import json
from functools import partial
from pathlib import Path

import openpyxl

from fuzz.target import Target, saved
from loop.tables import read_table, stream_table

_ROWS = [
    ["id", "text", "label"],
    ["1", 'Café, said "Zoë"', "billing"],
    ["2", "two\nlines; 27", "login"],
    ["3", "plain_x000D_", "billing"],
]


def _delimited() -> list[bytes]:
    seeds = []
    for delimiter, encoding in ((",", "utf-8"), ("\t", "utf-8"), (";", "cp1252"), ("\t", "utf-16")):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(_ROWS)
        seeds.append(text.getvalue().encode(encoding))
    return [*seeds, b'Title\n\ntext\nwell, hello\n"a\nb"\n', b'text\tlabel\n"a\tx\nb\tx\n27"\tx\n']


def _json() -> list[bytes]:
    records = [dict(zip(_ROWS[0], row, strict=True)) | {"tags": [1.5, "a"]} for row in _ROWS[1:]]
    return ["\n".join(map(json.dumps, records)).encode(), json.dumps(records, indent=1).encode()]


def _workbook() -> list[bytes]:
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in _ROWS:
        book.worksheets[0].append(row)
    book.worksheets[0].append([4, True, 1.5])
    book.create_sheet("notes").sheet_state = "hidden"
    book.save(file)
    return [file.getvalue()]


def _read(name: str, content: bytes, folder: Path) -> None:
    path = saved(content, folder / name)
    table = read_table(path, ["text"])
    assert all(len(cells) == len(table.header) for _, cells in table.rows)
    "".join(cell for _, cells in table.rows for cell in cells).encode()
    with stream_table(path, ["text"]) as stream:
        assert all(len(cells) == len(stream.header) for _, cells in stream.rows)


TARGETS = {
    "csv": Target(_delimited, partial(_read, "rows.csv")),
    "json-table": Target(_json, partial(_read, "rows.json")),
    "xlsx": Target(_workbook, partial(_read, "rows.xlsx")),
}
