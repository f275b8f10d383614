"""Each format's reader, and which of them a file needs."""

import re
from collections.abc import Callable, Generator
from typing import NamedTuple

from loop.errors import LoopError
from loop.tables.formats import fasttext
from loop.tables.formats.delimited import delimited_lines
from loop.tables.formats.json_files import json_lines
from loop.tables.formats.parquet import parquet_lines
from loop.tables.formats.workbook import sheet_lines
from loop.tables.source import TableSource
from loop.tables.table import Line


class TableFormat(NamedTuple):
    lines: Callable[[TableSource], Generator[Line]]
    may_have_title: bool
    """Rows may stand above its header."""


_DELIMITED = TableFormat(delimited_lines, True)
_WORKBOOK = TableFormat(sheet_lines, True)
_JSON = TableFormat(json_lines, False)
_PARQUET = TableFormat(parquet_lines, False)
_FASTTEXT = TableFormat(fasttext.fasttext_lines, False)

_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _JSON),
    **dict.fromkeys((".xlsx", ".xlsm"), _WORKBOOK),
    ".parquet": _PARQUET,
}
_UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".pickle")
_UNREAD_OPENINGS = {
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "compressed twice",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"(?s).{257}ustar[ \x00]": "a tar archive",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"SQLite format 3": "an SQLite database",
    rb"%PDF-": "a PDF",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
}
_REMEDY = "save the table as CSV, TSV, JSON Lines, Parquet or xlsx, with or without gzip"


def format_of(source: TableSource) -> TableFormat:
    suffix = source.suffix
    if suffix in _UNREAD_SUFFIXES:
        raise LoopError(f"{source.path} is a {suffix} file, which is not read; {_REMEDY}")
    with source.open_bytes() as file:
        opening = file.read(512)
    if opening.startswith(b"PAR1\x15"):
        return _PARQUET
    named = _BY_SUFFIX.get(suffix)
    for pattern, what in _UNREAD_OPENINGS.items():
        if re.match(pattern, opening) and not (named is _WORKBOOK and opening.startswith(b"PK")):
            raise LoopError(f"{source.path} is {what}, which is not read; {_REMEDY}")
    return named or _format_of_text(source)


def _format_of_text(source: TableSource) -> TableFormat:
    with source.open() as file:
        opening = file.read(2**16).lstrip()
    if source.suffix not in (".csv", ".tsv") and re.match(r'(\[\s*)?\{\s*"', opening):
        return _JSON
    return _FASTTEXT if fasttext.LABEL.search(opening.partition("\n")[0]) else _DELIMITED
