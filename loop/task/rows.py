"""Turns a table into labelled rows. Every row that is left out gets a notice."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from loop.axes.axis import Axis, UnknownLabel, cell_key, list_items, shown, split_cell
from loop.axes.reply_parser import json_object
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.records import Item
from loop.runlog.setup import ClassifierSetup, SourceColumns
from loop.tables.labels import (
    MISSING_CODE,
    find_joining,
    is_placeholder,
    read_flag,
    status_columns,
    unlabelled_rows,
    unwrapped_cells,
)
from loop.tables.table import Table, column_key
from loop.task.classifier_setup import row_text
from loop.task.pool import rows_from_sheets
from loop.task.spec import TaskSpec
from loop.text import count, text_key

_LISTED = 20
_COUNTED_AT_A_GLANCE = 3


class _UnknownInRow(LoopError):
    def __init__(self, place: str, cause: UnknownLabel) -> None:
        super().__init__(f"{place}: {cause}")
        self.place, self.cause = place, cause


@contextmanager
def labels_of_a_log(setup: ClassifierSetup, adding: Callable[[str], str]) -> Iterator[None]:
    """Rewords the error for an unknown label, where the labels come from a log and not a task file.

    `adding` gives the command that adds a label to the primary axis.
    """
    try:
        yield
    except _UnknownInRow as error:
        axis, label = error.cause.axis, error.cause.label
        if label is None:
            raise
        advice = "Correct the row."
        if axis == setup.primary_axis and setup.open_primary_axis().kind != "ordinal":
            advice = f"If it is a typo, correct the row. If it is a new class: {adding(label)}"
        cause = f"{error.place}: {label[:80]!r} is not a label that the run has for {axis!r}"
        raise LoopError(f"{cause}. {advice}") from None


class LabelColumn:
    """Reads one axis's labels from a table, as names, as codes, or from a column for each."""

    def __init__(
        self,
        table: Table,
        axis: Axis,
        places: Sequence[int],
        source: SourceColumns,
        axes: Iterable[str] = (),
    ) -> None:
        """Prepares to read `places`. The columns of the task's `axes` are never statuses."""
        self.axis = axis
        self.places = places
        """The column's place or, on a one-hot axis, a place for each label."""
        self.left_out: dict[str, list[int]] = {}
        """The rows read so far that have no label, by reason."""
        self._table = table
        self._heading = table.header[places[0]]
        self._separator = source.separators.get(axis.name)
        self._names = _code_names(table, self._heading, axis, source)
        self._values: dict[str, Value | None] = {}
        self._unwrapped = unwrapped_cells(table, places[0])
        self._unlabelled = unlabelled_rows(table, places, _used_columns(source, axes))

    @classmethod
    def find(
        cls,
        table: Table,
        axis: Axis,
        source: SourceColumns,
        axes: Iterable[str] = (),
        *,
        required: bool = False,
    ) -> Self | None:
        """Finds an axis's columns. A file that we wrote has one, which is named after the axis."""
        names = source.labels.get(axis.name, [])
        if axis.name in source.one_hot:
            if set(map(column_key, names)) == set(map(column_key, axis.labels)):
                names = axis.labels  # The two lists may be in different orders.
            has_own = table.find(axis.name) is not None
            found = [table.find(name) is not None for name in names]
            if all(found) or (not has_own and (any(found) or required)):
                return cls(table, axis, [*map(table.require, names)], source, axes)
            names = []
        at = table.find(*names, axis.name)
        if at is None and required:
            at = table.require(*(names or [axis.name]))
        return None if at is None else cls(table, axis, [at], source, axes)

    def is_blank(self, cells: Sequence[str]) -> bool:
        return not any(cells[at] for at in self.places)

    def read(self, number: int, cells: Sequence[str]) -> Value | None:
        """Returns a row's label, or `None` if it has none on this axis."""
        cell, value = cells[self.places[0]], None
        try:
            if number not in self._unlabelled:
                value = self._one_hot(cells) if len(self.places) > 1 else self._value(cell)
        except UnknownLabel as error:
            raise _UnknownInRow(f"{self._table.path}, row {number}", error) from None
        if value is None:
            held = f"is {cell!r}, which is not among the labels" if cell else "is blank"
            reason = self._unlabelled.get(number, f"where {self._heading} {held}")
            self.left_out.setdefault(reason, []).append(number)
        return value

    def notices(self) -> list[str]:
        """Tells of the rows read so far that have no label."""
        return [left_out(numbers, reason) for reason, numbers in self.left_out.items()]

    def spellings(self) -> Mapping[str, list[str]]:
        """Returns the spellings of each label that the rows so far have written in several ways."""
        found: dict[str, list[str]] = {}
        for cell, value in self._values.items():
            if isinstance(value, str) and cell_key(value) == cell_key(cell):
                found.setdefault(value, []).append(cell)
        return {label: sorted(cells) for label, cells in sorted(found.items()) if len(cells) > 1}

    def _value(self, cell: str) -> Value | None:
        if cell not in self._values:
            self._values[cell] = self._parse(self._unwrapped.get(cell, cell))
        return self._values[cell]

    def _parse(self, cell: str) -> Value | None:
        try:
            return self.axis.read_cell(self._named(cell), self._separator)
        except UnknownLabel:
            is_coded = bool(self._names) or all(map(str.isdecimal, self.axis.labels))
            items = [*map(cell_key, list_items(cell) or [cell])]
            if is_placeholder(cell) or (is_coded and items == [MISSING_CODE]):
                return None
            # This file may join its tags otherwise than the task's own file did.
            joining = find_joining([cell, *self.axis.labels, *self._names])
            if not (self.axis.takes_several and joining and joining.example == cell):
                raise
            return self.axis.read_cell(self._named(json.dumps(split_cell(cell, joining.separator))))

    def _one_hot(self, cells: Sequence[str]) -> Value | None:
        marked = []
        for label, at in zip(self.axis.labels, self.places, strict=True):
            if (flag := read_flag(cells[at])) is None:
                column = self._table.header[at]
                raise UnknownLabel(f"{cells[at][:40]!r} in the column {column!r} is not 0 or 1")
            if flag:
                marked.append(label)
        return self.axis.read_cell(json.dumps(marked))

    def _named(self, cell: str) -> str:
        if not self._names or not cell:
            return cell
        if name := self._names.get(cell_key(cell)):
            return name
        items = split_cell(cell, self._separator) if self.axis.takes_several else list_items(cell)
        if items is None or cell in self.axis.labels:
            return cell
        return json.dumps([self._names.get(cell_key(item), item) for item in items])


def _code_names(table: Table, column: str, axis: Axis, source: SourceColumns) -> dict[str, str]:
    """Returns the label of each code. A file that names its own codes is decoded by those names.

    The task's names serve any other file, and one whose own names mean nothing to the task.
    """
    names = {cell_key(code): name for code, name in source.names.get(axis.name, {}).items()}
    renamed = {key: name for key, name in names.items() if not key.isdecimal()}
    known = {cell_key(label): label for label in axis.labels} | renamed
    own = table.hints.names.get(column, [])
    if known.keys().isdisjoint(map(cell_key, own)):
        return names
    return {str(code): known.get(cell_key(name), name) for code, name in enumerate(own)}


def _used_columns(source: SourceColumns, axes: Iterable[str]) -> list[str]:
    labels = [name for names in source.labels.values() for name in names]
    return [*axes, *labels, *source.texts, *filter(None, [source.group, source.split])]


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
    is_from_sheet: bool = False
    """`loop settle` chose it by where two prompts differ, so it may train but never test."""


def row_numbers(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_LISTED]))
    more = f" and {len(numbers) - _LISTED:,} more" if len(numbers) > _LISTED else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {listed}{more}"


def left_out(numbers: Sequence[int], reason: str) -> str:
    total = f" ({len(numbers):,} in all)" if len(numbers) > _COUNTED_AT_A_GLANCE else ""
    return f"left out {row_numbers(numbers)}{total}, {reason}"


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
    primary = next(column for column in columns if column.axis.name == spec.primary_axis)
    rows, without_text = [], []
    for number, cells in table.rows:
        fields = {name: cells[at] for name, at in texts.items()}
        if not any(fields.values()):
            without_text.append(number)
            continue
        values = {column.axis.name: column.read(number, cells) for column in columns}
        labels = {name: value for name, value in values.items() if value is not None}
        if spec.primary_axis not in labels:
            continue
        text = row_text(fields)
        key = duplicate_key(text)
        own_id, notes, group, time, split = (
            "" if at is None else cells[at] for at in (id_at, *extras)
        )
        kept = fields if setup.text_columns else {}
        own_id, group = own_id or key[:10], text_key(group)
        rows.append(SourceRow(number, own_id, text, kept, labels, key, notes, group, time, split))
    dropped = [left_out(without_text, "where text is blank")] if without_text else []
    dropped += primary.notices()
    if not rows:
        cause = f"{table.path} has no row with both a text and a {spec.primary_axis}"
        raise table.refusal("; ".join([cause, *dropped]), "Give a table that has labelled rows")
    if chosen := rows_from_sheets(table, {row.number: row.text for row in rows}):
        rows = [replace(row, is_from_sheet=row.number in chosen) for row in rows]
        dropped.append(
            f"`loop settle` chose {count(len(chosen), 'row')} by where two prompts differ, so they "
            "can train a prompt in A, but never test one"
        )
    found = [
        *dropped,
        *_status_notices(table, spec),
        *_spelling_notices(columns),
        *_duplicate_notices(rows, spec.primary_axis),
    ]
    notices += [f"{table.path.name}: {notice}" for notice in found]
    return rows


def _label_columns(table: Table, spec: TaskSpec, setup: ClassifierSetup) -> list[LabelColumn]:
    axes, source = setup.open_axes(), spec.source_columns
    found = (
        LabelColumn.find(table, axes[name], source, spec.axes, required=name == spec.primary_axis)
        for name in spec.axes
    )
    return [column for column in found if column]


def _status_notices(table: Table, spec: TaskSpec) -> list[str]:
    """Tells of the columns that may reject rows' labels, or may be about something else."""
    return [
        f"{column.name} is {min(column.rows.values())!r} in {row_numbers([*column.rows])}, which "
        "were kept. If that is said of their labels, rename the column to label_status"
        for column in status_columns(table, _used_columns(spec.source_columns, spec.axes))
        if not column.is_certain
    ]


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
