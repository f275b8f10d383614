"""Lets a DataFrame, a data set or a list of dicts stand wherever a table's path does.

The rows are written to a private JSON Lines file for the length of the call, so they are read by
the same rules as any file. No library of frames is imported.
"""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, cast

from loop.errors import LoopError
from loop.options import Function
from loop.tables.formats.parquet import class_names
from loop.tables.table import Record

Converter = Callable[[Any, str], AbstractContextManager[Any]]


def accepts_frames(*names: str, **converters: Converter) -> Callable[[Function], Function]:
    """Lets these parameters take rows in memory. The function itself sees only paths.

    The rows become a file or, for a parameter among `converters`, what its converter makes.
    """
    by_name = dict.fromkeys(names, as_file) | converters

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            given = list(arguments)
            with ExitStack() as files:
                for at, name in enumerate(signature(function).parameters):
                    if name in by_name and name in keywords:
                        keywords[name] = files.enter_context(by_name[name](keywords[name], name))
                    elif name in by_name and at < len(given):
                        given[at] = files.enter_context(by_name[name](given[at], name))
                return function(*given, **keywords)

        return cast(Function, call)

    return decorate


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") or hasattr(value, "column_names")


@contextmanager
def as_file(rows: Any, name: str) -> Iterator[Any]:
    """Gives the path of a file that holds the rows. A path, or `None`, is given as it is."""
    if rows is None or isinstance(rows, str | os.PathLike):
        yield rows
        return
    if not (records := records_of(rows)):
        raise LoopError(f"`{name}` has no rows")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{name}.jsonl")
        with path.open("w") as file:
            file.writelines(json.dumps(_as_json(row)) + "\n" for row in records)
        try:
            yield path
        except LoopError as error:
            error.args = (str(error).replace(str(path), f"`{name}`"),)
            raise


def records_of(data: Any) -> list[Record]:
    """Returns the rows of a frame, a data set or any iterable. A bare text is a row of `text`."""
    if isinstance(data, Mapping):
        keys = ", ".join(map(repr, list(data)[:5]))
        raise LoopError(
            f"rows are a file, a DataFrame, a data set or a list of dicts, not a "
            f"{type(data).__name__} of {keys}; give one split, or make a DataFrame of the columns"
        )
    rows = _library_rows(data)
    if isinstance(rows, bytes) or not isinstance(rows, Iterable) or hasattr(rows, "read"):
        raise LoopError(
            "rows are a file, a DataFrame, a data set or a list of dicts, "
            f"not a {type(data).__name__}"
        )
    features = getattr(data, "features", None) if hasattr(data, "column_names") else None
    names = class_names(features.to_dict()) if features else {}
    records = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, str) or _is_missing(row):
            row = {"text": row}
        if not isinstance(row, Mapping):
            raise LoopError(f"row {number} is a {type(row).__name__}, not a dict")
        records.append({str(key): _named(cell, str(key), names) for key, cell in row.items()})
    return records


def _library_rows(data: Any) -> Any:
    if hasattr(data, "iloc"):  # A pandas frame answers to its columns' names, so it comes first.
        if data.ndim == 1:
            return data
        if not data.columns.is_unique:
            raise LoopError("two columns of the DataFrame have the same name; rename one")
        named = [name for name in data.index.names if name and name not in data.columns]
        return (data.reset_index(named) if named else data).to_dict("records")
    if hasattr(data, "collect_schema"):  # Polars, whose frame may be lazy.
        return data.lazy().collect().to_dicts()
    if hasattr(data, "with_format"):  # A Hugging Face data set, which may be set to give tensors.
        return data.with_format(None)
    return data.to_pylist() if hasattr(data, "to_pylist") else data


def _named(cell: Any, path: str, names: Mapping[str, list[str]]) -> Any:
    """Replaces a data set's codes with their names. Its -1 means that nobody labelled the row."""
    if not names:
        return cell
    if isinstance(cell, list):
        return [_named(item, path, names) for item in cell]
    if isinstance(cell, dict):
        return {key: _named(inner, f"{path}.{key}", names) for key, inner in cell.items()}
    if path in names and isinstance(cell, int) and cell < len(names[path]):
        return None if cell < 0 else names[path][cell]
    return cell


def is_blank(record: Record) -> bool:
    """Tells whether a row holds nothing, in which case every reader passes over it."""
    cells = _as_json(record).values()
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, float):
        return not math.isfinite(cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def _as_json(cell: Any) -> Any:
    if hasattr(cell, "tolist"):  # The cell is a NumPy scalar or array.
        cell = cell.tolist()
    if isinstance(cell, Mapping):
        return {str(name): _as_json(value) for name, value in cell.items()}
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if isinstance(cell, list | tuple):
        return [*map(_as_json, cell)]
    if _is_missing(cell):
        return None
    # One missing value turns a column of whole numbers into floats.
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return cell if isinstance(cell, str | int | float) else str(cell)
