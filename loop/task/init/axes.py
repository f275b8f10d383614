"""The axis that a label column holds: its kind, its labels, and the names of its codes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from loop.axes.cells import cell_key, list_items, split_cell
from loop.errors import LoopError
from loop.metrics.measures import MEASURES
from loop.tables import Table, column_key
from loop.tables.limits import MAX_LABEL_CHARS, MAX_LABELS
from loop.tables.paths import nested_value
from loop.task.advice import joined_labels
from loop.task.init.options import InitOptions
from loop.words import text_key

_PLURAL_NAMES = ("labels", "tags", "intents", "topics", "categories", "classes")
_PATHS_SHOWN = 4


def inner_column(table: Table, at: int) -> int:
    """Of a column of JSON objects that have one key, that key's column. An object is no label."""
    name, values = table.header[at], [*map(nested_value, {c[at] for _, c in table.rows} - {""})]
    nested = [value for value in values if _holds_object(value)]
    if not nested:
        return at
    paths = sorted({path for value in nested[:1000] for path in _leaf_paths(value, name)})
    if len(paths) == 1 and len(nested) == len(values) and isinstance(nested[0], dict):
        return table.require(paths[0])
    raise LoopError(
        f"{table.path}: the column {name!r} holds JSON objects, not labels. Give the path to the "
        f"label, such as {' or '.join(f'--label {path}' for path in paths[:_PATHS_SHOWN])}"
    )


def axis_keys(tables: Sequence[Table], at: int, options: InitOptions) -> dict[str, Any]:
    train, name = tables[0], tables[0].header[at]
    is_multi = _is_multi(train, at, options)
    labels = _collect_labels(tables, name, several=is_multi)
    given_names = _values_for(train, at, options.names)
    names = _code_names(name, labels, given_names, train.hints.names.get(name, []))
    if names:
        labels = list(dict.fromkeys(names.values()))
    order, measure = _values_for(train, at, options.ordinal), MEASURES.get(options.objective or "")
    needs_scale = not options.ordinal and measure is not None and measure.kinds == ("ordinal",)
    keys: dict[str, Any] = {"kind": "multi"} if is_multi else {}
    if not is_multi and (order is not None or needs_scale):
        keys["kind"] = "ordinal"
        labels = labels if names and not order else _in_order(name, labels, order or [])
    return keys | {"labels": labels} | ({"names": names} if names else {})


def _holds_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and item for item in items)


def _leaf_paths(value: Any, path: str, depth: int = 8) -> Iterator[str]:
    if not depth or not _holds_object(value):
        yield path
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
        yield from _leaf_paths(inner, f"{path}.{key}", depth - 1)


def _values_for(table: Table, at: int, flags: Iterable[str]) -> list[str] | None:
    """What follows `COL=` in the flag for this column, or `None` if it has no flag."""
    for column, _, values in (flag.partition("=") for flag in flags):
        if table.find(column) == at:
            return [value.strip() for value in values.split(",")] if values else []
    return None


def _is_multi(table: Table, at: int, options: InitOptions) -> bool:
    name, cells = table.header[at], sorted({cells[at] for _, cells in table.rows} - {""})
    if at in map(table.find, options.multi) or any(len(list_items(c) or ()) > 1 for c in cells):
        return True
    joined = joined_labels(cells)
    if not joined or _values_for(table, at, options.ordinal) is not None:
        return False
    if column_key(name) in _PLURAL_NAMES:
        return True
    if at in map(table.find, options.labels):
        return False
    raise LoopError(
        f"{table.path}: in the column {name!r}, {joined[0][:80]!r} may be one label or several. "
        f"Give --multi {name} if it is several, or --label {name} if it is one"
    )


def _collect_labels(tables: Iterable[Table], column: str, *, several: bool) -> list[str]:
    """Each label in its most common spelling."""
    spellings: dict[str, Counter[str]] = {}
    for table in tables:
        if (at := table.find(column)) is None:
            continue
        for cell, times in Counter(cells[at] for _, cells in table.rows).items():
            items = split_cell(cell) if several else list_items(cell)
            for label in [cell] if items is None else items:
                if len(label) > MAX_LABEL_CHARS:
                    number = next(number for number, cells in table.rows if cells[at] == cell)
                    raise LoopError(
                        f"{table.path}, row {number}: a label is over {MAX_LABEL_CHARS} characters"
                    )
                if key := cell_key(label):
                    spellings.setdefault(key, Counter())[" ".join(label.split())] += times
    if not 2 <= len(spellings) <= MAX_LABELS:
        raise LoopError(
            f"the column {column!r} holds {len(spellings):,} different labels; "
            f"an axis needs from 2 to {MAX_LABELS:,}"
        )
    return [_usual_spelling(key, counts) for key, counts in sorted(spellings.items())]


def _usual_spelling(key: str, counts: Counter[str]) -> str:
    """1 is what was meant, however often it is written 1.0."""
    is_whole_number = key.removeprefix("-").isdecimal() and key in counts
    return key if is_whole_number else max(sorted(counts), key=counts.__getitem__)


def _code_names(
    column: str, labels: list[str], given: list[str] | None, stored: list[str]
) -> dict[str, str]:
    """By code. `stored` holds the file's own names for the codes from 0."""
    if given is None:
        names = {str(code): name for code, name in enumerate(stored)}
        return names if set(map(cell_key, labels)) <= set(names) else {}
    if len(given) < 2 or not all(given):
        raise LoopError(f"--names needs a name for each code: --names {column}=first,second,...")
    known = set(map(text_key, given))
    codes = [cell_key(label) for label in labels if text_key(label) not in known]
    pairs = [entry.partition(":") for entry in given]
    if all(colon for _, colon, _ in pairs):
        names = {cell_key(code): name.strip() for code, _, name in pairs}
        if not set(names).isdisjoint(codes):
            if missing := [code for code in codes if code not in names]:
                raise LoopError(f"--names has no name for {missing[0]!r}, which is in {column!r}")
            return names
    return dict(zip(_all_codes(column, codes, given), given, strict=True))


def _all_codes(column: str, found: list[str], names: list[str]) -> list[str]:
    """In order, with those that no row has."""
    if all(code.removeprefix("-").isdecimal() and len(code) < 20 for code in found):
        if len(found) == len(names):
            return sorted(found, key=int)
        ranges = [[*map(str, range(start, start + len(names)))] for start in (0, 1)]
        if len(fitting := [codes for codes in ranges if set(found) <= set(codes)]) == 1:
            return fitting[0]
    example = ",".join(f"{code}:{name}" for code, name in zip(found[:2], names, strict=False))
    raise LoopError(
        f"--names gives {len(names)} names, and {column!r} holds {json.dumps(found[:12])}, so it "
        f"is not plain which is which. Give each with its code: --names {column}={example},..."
    )


def _in_order(column: str, labels: list[str], order: list[str]) -> list[str]:
    if order:
        if missing := [x for x in labels if cell_key(x) not in map(cell_key, order)]:
            raise LoopError(f"--ordinal leaves out {missing[0]!r}, which is in {column!r}")
        return order
    try:
        return sorted(labels, key=float)
    except ValueError:
        raise LoopError(
            f"the labels of {column!r} are not all numbers, so give their order: "
            f"--ordinal '{column}={','.join(labels[:8])}', lowest first"
        ) from None
