"""Dotted paths into a cell that holds JSON, such as `data.text` or `answers.0.label`."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from loop.axes.reply_parser import at_path

_LONGEST_PYTHON_CELL = 10_000


def nested_value(cell: str) -> dict[Any, Any] | list[Any] | None:
    """An object or a list, as JSON has it or as pandas prints it. Numbers stay as typed."""
    cell, value = cell.strip(), None
    if not cell.startswith(("{", "[")):
        return None
    try:
        value = json.loads(cell, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        unreadable = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell) if len(cell) <= _LONGEST_PYTHON_CELL else None
    return value if isinstance(value, dict | list) else None


def cell_at(cell: str, path: str) -> str | None:
    """`None` where the path leads nowhere."""
    value = at_path(nested_value(cell), path)
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # Half a surrogate pair is not text.
