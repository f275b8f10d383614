"""Writes cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """With the byte order mark that makes a spreadsheet read UTF-8."""
    table = io.StringIO()
    csv.writer(table, quoting=csv.QUOTE_ALL).writerows(map(inert, row) for row in rows)
    return table.getvalue().encode("utf-8-sig")


def inert(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value)
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(text) else text
