"""Each table format, read whole and as a stream."""

import csv
import gzip
import io
import json
from functools import partial
from pathlib import Path

import openpyxl

from fuzz.target import Target, saved
from loop.installation import missing_extra
from loop.tables.reading import read_table, stream_table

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


def _exports() -> list[bytes]:
    result = {"from_name": "label", "type": "choices", "value": {"choices": ["billing", "login"]}}
    task = {"id": 1, "data": {"text": "a"}, "annotations": [{"result": [result]}, {"result": []}]}
    turns = [("system", "Sort."), ("user", [{"text": "a"}]), ("assistant", '{"label": "x"}')]
    chat = {"messages": [{"role": role, "content": content} for role, content in turns]}
    texts = (json.dumps([task]), json.dumps(chat), "__label__a __label__b one\n__label__b two\n")
    return [*map(str.encode, texts), gzip.compress(_delimited()[0], mtime=0)]


def _parquet() -> list[bytes]:
    import pyarrow
    from pyarrow import parquet

    records = [{"text": row[1], "tags": row[2:], "data": {"n": 1.5}} for row in _ROWS[1:]]
    parquet.write_table(pyarrow.Table.from_pylist(records), file := io.BytesIO())
    return [file.getvalue()]


def _read(name: str, content: bytes, folder: Path) -> None:
    path = saved(content, folder / name)
    table = read_table(path, ["text"])
    table.find("label.label", "data.n")
    assert all(len(cells) == len(table.header) for _, cells in table.rows)
    "".join(cell for _, cells in table.rows for cell in cells).encode()
    with stream_table(path, ["text"]) as stream:
        assert all(len(cells) == len(stream.header) for _, cells in stream.rows)


TARGETS = {
    "csv": Target(_delimited, partial(_read, "rows.csv")),
    "json-table": Target(_json, partial(_read, "rows.json")),
    "exports": Target(_exports, partial(_read, "rows.txt")),
    "xlsx": Target(_workbook, partial(_read, "rows.xlsx")),
}
if not missing_extra("parquet"):
    TARGETS["parquet"] = Target(_parquet, partial(_read, "rows.parquet"))
