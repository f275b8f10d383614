"""From a table to labelled rows. Every row that is left out gets a notice."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from loop.errors import LoopError
from loop.runlog.prompt_text import text_key
from loop.task.spec import TaskSpec
from loop.task.tables import Table


@dataclass(frozen=True, slots=True)
class SourceRow:
    number: int
    id: str
    text: str
    labels: dict[str, str]
    key: str
    """Equal for duplicate texts."""


def row_numbers(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, numbers[:20]))
    more = f" and {len(numbers) - 20:,} more" if len(numbers) > 20 else ""
    return f"row{'s' * (len(numbers) > 1)} {shown}{more}"


def labelled_rows(table: Table, spec: TaskSpec, notices: list[str]) -> list[SourceRow]:
    text_at = table.require(spec.text_column)
    id_at = table.require(spec.id_column) if spec.id_column else table.find("id")
    columns = _LabelColumns(table, spec)
    rows, blank = [], {"text": list[int](), spec.primary_axis: list[int]()}
    for number, cells in table.rows:
        labels, text = columns.read(number, cells), cells[text_at]
        if not text or spec.primary_axis not in labels:
            blank[spec.primary_axis if text else "text"].append(number)
            continue
        key = hashlib.sha256(text_key(text).encode()).hexdigest()
        own_id = cells[id_at] if id_at is not None else ""
        rows.append(SourceRow(number, own_id or key[:10], text, labels, key))
    notices += [
        f"{table.path.name}: left out {row_numbers(numbers)}, where {what} is blank"
        for what, numbers in blank.items()
        if numbers
    ]
    if not rows:
        raise LoopError(f"{table.path} has no row with both a text and a {spec.primary_axis}")
    notices += _duplicate_notices(table, rows, spec.primary_axis)
    return rows


class _LabelColumns:
    def __init__(self, table: Table, spec: TaskSpec) -> None:
        self._path = table.path
        self._columns = {}
        for name, axis in spec.axes.items():
            names = axis.columns or [name]
            at = table.require(*names) if axis.role == "primary" else table.find(*names)
            if at is not None:
                self._columns[name] = at, {text_key(label): label for label in axis.labels}

    def read(self, number: int, cells: list[str]) -> dict[str, str]:
        labels = {}
        for axis, (at, known) in self._columns.items():
            if key := text_key(cells[at]):
                if key not in known:
                    raise LoopError(
                        f"{self._path}, row {number}: {cells[at][:80]!r} is not among "
                        f"axes.{axis}.labels in task.toml; correct the row, or add the label"
                    )
                labels[axis] = known[key]
        return labels


def _duplicate_notices(table: Table, rows: list[SourceRow], axis: str) -> list[str]:
    copies = Counter(row.key for row in rows)
    groups: dict[str, list[SourceRow]] = {}
    for row in rows:
        if copies[row.key] > 1:
            groups.setdefault(row.key, []).append(row)
    if not groups:
        return []
    repeats = [row.number for group in groups.values() for row in group[1:]]
    notices = [f"an earlier text is repeated in {row_numbers(repeats)}; copies stay in one split"]
    conflicts = [g for g in groups.values() if len({row.labels[axis] for row in g}) > 1]
    for group in conflicts[:20]:
        labels = ", ".join(sorted({row.labels[axis] for row in group}))
        numbers = row_numbers([row.number for row in group])
        notices.append(f"{numbers} have the same text but conflicting labels ({labels})")
    if len(conflicts) > 20:
        notices.append(f"{len(conflicts) - 20:,} more texts have conflicting labels")
    return [f"{table.path.name}: {notice}" for notice in notices]
