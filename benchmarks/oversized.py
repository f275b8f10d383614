"""Each oversized table is read or refused within 5 seconds, under a 1 GB cap on memory."""

import gzip
import io
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, repeat
from pathlib import Path

import openpyxl
import pyarrow
from pyarrow import parquet

TARGET_SECONDS = 5
MEMORY_CAP = 10**9

_READ = """
import sys, pathlib
from loop.errors import LoopError
from loop.tables import read_table
try:
    print(f"read {len(read_table(pathlib.Path(sys.argv[1]), ['text']).rows):,} rows")
except LoopError as error:
    print(error)
"""
_NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_CELL = '<c t="s"><v>{}</v></c>'
_ROW = f"<row>{_CELL.format(2)}{_CELL.format(1)}</row>"


def workbook(rows: Iterable[str], shared_text: str = "a") -> Iterable[bytes]:
    """A sheet with a header, in which shared string 2 is `shared_text`."""
    blank, file = io.BytesIO(), io.BytesIO()
    openpyxl.Workbook().save(blank)
    strings = "".join(f"<si><t>{text}</t></si>" for text in ("text", "label", shared_text))
    header = f"<row>{_CELL.format(0)}{_CELL.format(1)}</row>"
    sheet = f"<worksheet {_NAMESPACE}><sheetData>{header}{''.join(rows)}</sheetData></worksheet>"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    with zipfile.ZipFile(blank) as given:
        parts = {name: given.read(name).decode() for name in given.namelist()}
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listed)
    parts["xl/sharedStrings.xml"] = f"<sst {_NAMESPACE}>{strings}</sst>"
    parts["xl/worksheets/sheet1.xml"] = sheet
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    yield file.getvalue()


def repeated(opening: str, piece: str, megabytes: int) -> Iterable[bytes]:
    return chain([opening.encode()], repeat(piece.encode() * (10**6 // len(piece)), megabytes))


def gzipped(blocks: Iterable[bytes]) -> Iterable[bytes]:
    """A gzip file may have any number of members, so each distinct block is packed once."""
    return map(cache(gzip.compress), blocks)


def repeated_in_parquet(text: str, rows: int, *, in_one_list: bool = False) -> Iterable[bytes]:
    column = pyarrow.DictionaryArray.from_arrays([0] * rows, [text])
    if in_one_list:
        column = pyarrow.ListArray.from_arrays([0, rows], column)
    table, file = pyarrow.table({"text": column}), io.BytesIO()
    parquet.write_table(table, file, compression="zstd", store_schema=False, write_statistics=False)
    yield file.getvalue()


_WIDE_HEADER = "text," + ",".join(f"c{number}" for number in range(999)) + "\n"
INPUTS: dict[str, Callable[[], Iterable[bytes]]] = {
    "far-corners.xlsx": lambda: workbook(
        [_ROW.replace("</row>", '<c r="XFD2"/></row>'), '<row r="1048576"><c r="A1048576"/></row>']
    ),
    "far-column.xlsx": lambda: workbook(
        _ROW.replace("</row>", f'<c r="XFD{number}"/></row>') for number in range(2, 30_000)
    ),
    "shared-text.xlsx": lambda: workbook(repeat(_ROW, 20_000), "word " * 180_000),
    "one-long-text.xlsx": lambda: workbook([_ROW], "x" * 300_000_000),
    "many-rows.xlsx": lambda: workbook(repeat(_ROW, 600_000)),
    "many-cells.xlsx": lambda: workbook(["<row>", "<c/>" * 5_000_000, "</row>"]),
    "too-large.csv": lambda: repeated("text,label\n", "a text,x\n", 220),
    "many-rows.csv": lambda: repeated("text,label\n", "a text,x\n", 200),
    "many-cells.csv": lambda: repeated(_WIDE_HEADER, "ab," * 999 + "ab\n", 200),
    "empty-rows.csv": lambda: repeated("text,label\n", "\n", 200),
    "one-line.csv": lambda: repeated("text,label\n", ",", 200),
    "unclosed.tsv": lambda: repeated('text\tlabel\n"', "a text\tx\n", 200),
    "many-rows.jsonl": lambda: repeated("", '{"text": "a", "label": "x"}\n', 200),
    "many-keys.jsonl": lambda: (b'{"key %d": 1}\n' % number for number in range(400_000)),
    "many-rows.json": lambda: repeated("[", '{"text": "a", "label": "x"},', 200),
    "one-item.json": lambda: repeated('[{"text": [', "[],", 200),
    "nested.json": lambda: repeated("", "[", 200),
    "bomb.csv.gz": lambda: gzipped(repeated("text,label\n", "a text,x\n", 10_000)),
    "many-rows.jsonl.gz": lambda: gzipped(repeated("", '{"text": "a", "label": "x"}\n', 200)),
    "many-rows.txt": lambda: repeated("", "__label__x a text\n", 200),
    "many-rows.parquet": lambda: repeated_in_parquet("a", 600_000),
    "shared-text.parquet": lambda: repeated_in_parquet("word " * 180_000, 20_000),
    "one-list.parquet": lambda: repeated_in_parquet("word " * 180_000, 20_000, in_one_list=True),
    "one-text.parquet": lambda: repeated_in_parquet("x" * 300_000_000, 1),
}


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def is_handled(path: Path) -> bool:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-c", _READ, str(path)]
    ended = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap_memory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    outcome = (ended.stdout or ended.stderr).strip().splitlines()[-1].replace(str(path), "it")
    print(f"{path.name:20} {path.stat().st_size:>12,} bytes {seconds:4.1f} CPU s  {outcome[:80]}")
    return ended.returncode == 0 and seconds <= TARGET_SECONDS


def main() -> int:
    missed = 0
    for name, content in INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, name)).open("wb") as file:
                file.writelines(content())
            missed += not is_handled(path)
    return missed


if __name__ == "__main__":
    sys.exit(main())
