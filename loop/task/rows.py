"""Turns a table into labelled rows. Every row that is left out gets a notice."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from loop.axes.axis import Axis, UnknownLabel, cell_key, list_items, shown, split_cell
from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup, SourceColumns
from loop.tables.table import Table, column_key
from loop.task.classifier_setup import row_text
from loop.task.spec import TaskSpec
from loop.text import text_key

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f", ""), False),
}

_LISTED = 20


def read_flag(cell: str) -> bool | None:
    """Reads a cell of a one-hot column, or returns `None` if it cannot be one."""
    return _FLAGS.get(cell_key(cell))


class LabelColumn:
    """Reads one axis's labels from a table, as names, as codes, or from a column for each."""

    def __init__(
        self, table: Table, axis: Axis, places: Sequence[int], source: SourceColumns
    ) -> None:
        self.axis = axis
        self.places = places
        """The column's place or, on a one-hot axis, a place for each label."""
        self._table = table
        self._separator = source.separators.get(axis.name)
        self._names = {cell_key(c): name for c, name in source.names.get(axis.name, {}).items()}
        self._values: dict[str, Value | None] = {}
        name = table.header[places[0]]
        is_annotation = name in table.hints.labels or name.startswith("annotations.")
        self._unlabelled = {
            number
            for number, column in table.hints.unlabelled
            if is_annotation and column in (None, name)
        }

    @classmethod
    def find(
        cls, table: Table, axis: Axis, source: SourceColumns, *, required: bool = False
    ) -> Self | None:
        """Finds an axis's columns. A file that we wrote has one, which is named after the axis."""
        names = source.labels.get(axis.name, [])
        if axis.name in source.one_hot:
            if set(map(column_key, names)) == set(map(column_key, axis.labels)):
                names = axis.labels  # The two lists may be in different orders.
            has_own = table.find(axis.name) is not None
            found = [table.find(name) is not None for name in names]
            if all(found) or (not has_own and (any(found) or required)):
                return cls(table, axis, [*map(table.require, names)], source)
            names = []
        at = table.find(*names, axis.name)
        if at is None and required:
            at = table.require(*(names or [axis.name]))
        return None if at is None else cls(table, axis, [at], source)

    def is_blank(self, cells: Sequence[str]) -> bool:
        return not any(cells[at] for at in self.places)

    def read(self, number: int, cells: Sequence[str]) -> Value | None:
        """Returns a row's label, or `None` if it has none on this axis."""
        if number in self._unlabelled:
            return None
        try:
            if len(self.places) > 1:
                return self.axis.read_cell(json.dumps(self._marked(cells)))
            cell = cells[self.places[0]]
            if cell not in self._values:
                self._values[cell] = self.axis.read_cell(self._named(cell), self._separator)
            return self._values[cell]
        except UnknownLabel as error:
            raise LoopError(f"{self._table.path}, row {number}: {error}") from None

    def spellings(self) -> Mapping[str, list[str]]:
        """Returns the spellings of each label that the rows so far have written in several ways."""
        found: dict[str, list[str]] = {}
        for cell, value in self._values.items():
            if isinstance(value, str) and cell_key(value) == cell_key(cell):
                found.setdefault(value, []).append(cell)
        return {label: sorted(cells) for label, cells in sorted(found.items()) if len(cells) > 1}

    def _marked(self, cells: Sequence[str]) -> list[str]:
        marked = []
        for label, at in zip(self.axis.labels, self.places, strict=True):
            if (flag := read_flag(cells[at])) is None:
                column = self._table.header[at]
                raise UnknownLabel(f"{cells[at][:40]!r} in the column {column!r} is not 0 or 1")
            if flag:
                marked.append(label)
        return marked

    def _named(self, cell: str) -> str:
        if not self._names or not cell:
            return cell
        if name := self._names.get(cell_key(cell)):
            return name
        items = split_cell(cell, self._separator) if self.axis.takes_several else list_items(cell)
        if items is None or cell in self.axis.labels:
            return cell
        return json.dumps([self._names.get(cell_key(item), item) for item in items])


@dataclass(frozen=True, slots=True)
class SourceRow:
    """A labelled row as its file holds it, before it is given to a split."""

    number: int
    id: str
    text: str
    fields: dict[str, str]
    labels: dict[str, Value]
    key: str
    """A digest that is equal for duplicate texts."""
    notes: str
    group: str
    time: str
    split: str
    cluster: str = ""
    """The least key among the row's near-duplicates, which `with_clusters` sets."""


def row_numbers(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_LISTED]))
    more = f" and {len(numbers) - _LISTED:,} more" if len(numbers) > _LISTED else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {listed}{more}"


def duplicate_key(text: str) -> str:
    return hashlib.sha256(text_key(text).encode()).hexdigest()


def labelled_rows(
    table: Table,
    spec: TaskSpec,
    setup: ClassifierSetup,
    notices: list[str],
    *,
    is_test: bool = False,
) -> list[SourceRow]:
    """Returns the rows that have a text and a label, and tells `notices` of the others.

    A test file is all of C, so it need not have the columns that place a row in a split.
    """
    texts = {name: table.require(name) for name in spec.texts}
    id_at = table.require(spec.id_column) if spec.id_column else table.find("id")
    extras = [
        (table.find if is_test else table.require)(name) if name else None
        for name in (spec.notes_column, spec.group_column, spec.time_column, spec.split_column)
    ]
    columns = _label_columns(table, spec, setup)
    rows, blank = [], {"text": list[int](), spec.primary_axis: list[int]()}
    for number, cells in table.rows:
        values = {column.axis.name: column.read(number, cells) for column in columns}
        labels = {name: value for name, value in values.items() if value is not None}
        fields = {name: cells[at] for name, at in texts.items()}
        if not any(fields.values()) or spec.primary_axis not in labels:
            blank[spec.primary_axis if any(fields.values()) else "text"].append(number)
            continue
        text = row_text(fields)
        key = duplicate_key(text)
        own_id, notes, group, time, split = (
            "" if at is None else cells[at] for at in (id_at, *extras)
        )
        kept = fields if setup.text_columns else {}
        own_id, group = own_id or key[:10], text_key(group)
        rows.append(SourceRow(number, own_id, text, kept, labels, key, notes, group, time, split))
    if not rows:
        raise LoopError(f"{table.path} has no row with both a text and a {spec.primary_axis}")
    found = [
        *(f"left out {row_numbers(n)}, where {what} is blank" for what, n in blank.items() if n),
        *_spelling_notices(columns),
        *_duplicate_notices(rows, spec.primary_axis),
    ]
    notices += [f"{table.path.name}: {notice}" for notice in found]
    return rows


def _label_columns(table: Table, spec: TaskSpec, setup: ClassifierSetup) -> list[LabelColumn]:
    axes, source = setup.open_axes(), spec.source_columns
    found = (
        LabelColumn.find(table, axes[name], source, required=name == spec.primary_axis)
        for name in spec.axes
    )
    return [column for column in found if column]


def _spelling_notices(columns: Sequence[LabelColumn]) -> list[str]:
    return [
        f"{' and '.join(map(repr, spellings[:5]))} are read as one label, {label!r}"
        for column in columns
        for label, spellings in column.spellings().items()
    ][:_LISTED]


def _duplicate_notices(rows: list[SourceRow], axis: str) -> list[str]:
    copies = Counter(row.key for row in rows)
    groups: dict[str, list[SourceRow]] = {}
    for row in rows:
        if copies[row.key] > 1:
            groups.setdefault(row.key, []).append(row)
    if not groups:
        return []
    repeats = [row.number for group in groups.values() for row in group[1:]]
    notices = [f"an earlier text is repeated in {row_numbers(repeats)}; copies stay in one split"]
    labelled = [(group, {shown(row.labels[axis]) for row in group}) for group in groups.values()]
    conflicts = [(group, labels) for group, labels in labelled if len(labels) > 1]
    for group, labels in conflicts[:_LISTED]:
        numbers = row_numbers([row.number for row in group])
        notices.append(
            f"{numbers} have the same text but conflicting labels ({', '.join(sorted(labels))})"
        )
    if len(conflicts) > _LISTED:
        notices.append(f"{len(conflicts) - _LISTED:,} more texts have conflicting labels")
    return notices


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
    """Makes the item to classify from a text. Several columns come as a mapping, or as its JSON."""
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
    if hasattr(cell, "tolist"):  # The cell is a NumPy scalar or array.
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
