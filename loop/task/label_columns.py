"""Where a table holds an axis's labels, and how: as names, as codes, or in a column each."""

import json
from collections.abc import Mapping, Sequence
from typing import Self

from loop.axes.axis import Axis, UnknownLabel
from loop.axes.cells import cell_key, list_items, split_cell
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.setup import SourceColumns
from loop.tables import Table, column_key

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f", ""), False),
}


def read_flag(cell: str) -> bool | None:
    """A cell of a one-hot column, or `None` if it cannot be one."""
    return _FLAGS.get(cell_key(cell))


class LabelColumn:
    def __init__(
        self, table: Table, axis: Axis, places: Sequence[int], source: SourceColumns
    ) -> None:
        self.axis = axis
        self.places = places
        """One, or on a one-hot axis one for each label."""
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
        """A file that we wrote has one column with the axis's name, whatever the task's had."""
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
        """`None` for a row that has no label on this axis."""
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
        """Of each label that the rows read so far have written in more than one way."""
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
