"""From a table to labelled rows. Every row that is left out gets a notice."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from loop.axes.axis import shown
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.setup import ClassifierSetup
from loop.tables import Table
from loop.task.classifier_setup import row_text
from loop.task.label_columns import LabelColumn
from loop.task.spec import TaskSpec
from loop.words import text_key

_LISTED = 20


@dataclass(frozen=True, slots=True)
class SourceRow:
    number: int
    id: str
    text: str
    fields: dict[str, str]
    labels: dict[str, Value]
    key: str
    """Equal for duplicate texts."""
    notes: str
    group: str
    time: str
    split: str
    cluster: str = ""
    """Equal for near-duplicates: the least of their keys. `with_clusters` sets it."""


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
    """A test file is all of C, so it need not have the columns that place a row."""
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
