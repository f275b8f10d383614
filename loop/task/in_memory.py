"""Rows that come as Python values and not as a file. No data-frame library is imported."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.runlog.items import Item
from loop.task.classifier_setup import row_text


def as_json_lines(data: Any) -> bytes:
    if hasattr(data, "to_dicts"):  # polars
        data = data.to_dicts()
    elif hasattr(data, "columns") and hasattr(data, "to_dict"):  # pandas
        data = data.to_dict("records")
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise LoopError(
            f"rows are a file, a DataFrame or a list of dicts, not a {type(data).__name__}"
        )
    lines = []
    for number, row in enumerate(data, 1):
        if not isinstance(row, Mapping):
            raise LoopError(f"row {number} is a {type(row).__name__}, not a dict")
        lines.append(json.dumps({str(name): _plain(cell) for name, cell in row.items()}) + "\n")
    return "".join(lines).encode()


def item_of(given: str | Mapping[str, str], columns: Sequence[str]) -> Item:
    """Several text columns come as a mapping, or as its JSON."""
    if isinstance(given, str) and len(columns) > 1:
        given = json_object(given) or {}
    if isinstance(given, str):
        given = {columns[0] if columns else "": given}
    elif set(given) != set(columns) and (columns or len(given) != 1):
        raise LoopError(f"give each text as a JSON object of {', '.join(columns) or 'one column'}")
    fields = {name: str(given[name]) for name in columns or given}
    if not any(text.strip() for text in fields.values()):
        raise LoopError("there is nothing to classify in an empty text")
    return Item(row_text(fields), tuple(fields.items()) if columns else ())


def _plain(cell: Any) -> Any:
    if hasattr(cell, "tolist"):  # A NumPy scalar or array.
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        return {str(name): _plain(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple | set):
        return [_plain(item) for item in (sorted(cell, key=str) if isinstance(cell, set) else cell)]
    if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT")):
        return None
    # One missing value turns a column of whole numbers into floats.
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)
