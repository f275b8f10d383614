"""Corrected labels for a log's rows, from the list of suspects or any table that names the rows."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from loop.decide.settle.sheets import cells_key, written_label
from loop.errors import LoopError
from loop.present.numbers import count
from loop.runlog.records import Row, RunMetadata, Split
from loop.tables import Table, read_table
from loop.task.classifier_setup import row_text
from loop.task.label_columns import LabelColumn

_Place = tuple[Split, int]


def corrected(metadata: RunMetadata, path: Path, notices: list[str]) -> dict[Split, list[Row]]:
    """An empty cell changes nothing, and neither does a suggested label."""
    table = read_table(path, ["id", "label", "text", *metadata.axes])
    notices += table.notices
    before = metadata.rows or {}
    rows, finder = {s: list(part) for s, part in before.items()}, _Finder(metadata, table)
    columns = _label_columns(metadata, table)
    for number, cells in table.rows:
        for name, column in columns.items():
            label = written_label(column, table, number, cells)
            for split, index in () if label is None else finder.places(number, cells):
                row = rows[split][index]
                if row.labels.get(name) not in (before[split][index].labels.get(name), label):
                    raise LoopError(f"{path}, row {number}: an earlier row gives it another label")
                rows[split][index] = row.model_copy(update={"labels": row.labels | {name: label}})
    changed = sum(x != y for s in rows for x, y in zip(before[s], rows[s], strict=True))
    notice = f"{path.name} corrected {count(changed, 'row')}"
    if not changed:
        heading = table.header[next(iter(columns.values())).places[0]]
        notice += f": write each right label in its column {heading!r}"
    notices.append(notice)
    return rows


def _label_columns(metadata: RunMetadata, table: Table) -> dict[str, LabelColumn]:
    """By axis. The list of suspects calls the primary one `label`."""
    source, primary = metadata.columns, metadata.open_primary_axis()
    if table.find("suggested_label") is not None:
        return {primary.name: LabelColumn(table, primary, [table.require("label")], source)}
    found = {n: LabelColumn.find(table, axis, source) for n, axis in metadata.open_axes().items()}
    columns = {name: column for name, column in found.items() if column}
    is_plain = table.find("label") is not None and "label" not in metadata.axes
    if primary.name not in columns and (is_plain or not columns):
        place = table.require(primary.name, "label")
        columns[primary.name] = LabelColumn(table, primary, [place], source)
    return columns


class _Finder:
    """A spreadsheet may have made a number of an id, or spoiled a text. Either finds the row."""

    def __init__(self, metadata: RunMetadata, table: Table) -> None:
        self._path = table.path
        self._id_at = table.find("id", *filter(None, [metadata.columns.id]))
        self._split_at = table.find("split")
        own = {name: table.find(name) for name in metadata.text_columns or metadata.columns.texts}
        if not own or None in own.values():
            own = {"text": table.find("text")}
        self._texts = {name: at for name, at in own.items() if at is not None}
        if self._id_at is None and not self._texts:
            table.require("id", "text")
        self._index: dict[Hashable, list[_Place]] = defaultdict(list)
        for split, part in (metadata.rows or {}).items():
            for at, row in enumerate(part):
                self._index[row.id].append((split, at))
                self._index[cells_key([row.text])].append((split, at))

    def places(self, number: int, cells: list[str]) -> list[_Place]:
        row_id = "" if self._id_at is None else cells[self._id_at]
        by_id = self._index.get(row_id) or self._index.get(row_id.removeprefix("'"), [])
        text = row_text({name: cells[at] for name, at in self._texts.items()})
        if by_text := self._index.get(cells_key([text])):
            return [place for place in by_text if place in by_id] or by_text
        split = "" if self._split_at is None else cells[self._split_at].upper()
        found = [place for place in by_id if place[0] == split] or by_id
        if len(found) != 1:
            cause = "several splits have that id; add a column `split`" if found else "no such row"
            raise LoopError(f"{self._path}, row {number}: in the log, {cause}")
        return found
