"""Reads a person's labels back into the settlement that drew their rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loop.analysis.settlement import Settlement
from loop.decide.settle.history import SettlementHistory
from loop.decide.settle.sheets import (
    ID_COLUMN,
    NO_LABEL,
    SKIPPED,
    TextKey,
    cells_key,
    label_column,
    row_key,
    written_label,
)
from loop.errors import LoopError
from loop.events import Callbacks
from loop.metrics.counts import Value
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.journal import Journal
from loop.tables import Table
from loop.task.label_columns import LabelColumn
from loop.task.rows import row_numbers

# Fewer empty cells at an end of a sheet may as well be rows that have no label.
_FEWEST_LEFT_UNDONE = 5


class _SheetLine(NamedTuple):
    number: int
    id: str
    label: Value | None
    is_blank: bool


def settlement_of(history: SettlementHistory, table: Table) -> SettlementLog:
    """The one that drew this sheet."""

    def claim(log: SettlementLog) -> tuple[int, int]:
        id_at = table.find(ID_COLUMN)
        by_id = 0 if id_at is None else sum(cells[id_at] in log.drawn for _, cells in table.rows)
        return by_id, sum(map(bool, _ids(log, table)))

    return max(reversed(history.logs), key=claim)


def read_labels(
    log: SettlementLog, history: SettlementHistory, table: Table, callbacks: Callbacks
) -> None:
    """An empty cell takes no label away, so several people may each fill in part of a copy."""
    known, entries = known_labels(log, history), _entries(log, table, callbacks)
    given: dict[str, Value] = {}
    for entry in entries:
        if entry.label is not None and given.setdefault(entry.id, entry.label) != entry.label:
            raise LoopError(
                f"{table.path}, row {entry.number}: an earlier copy of it has another label"
            )
    if not given:
        cause = f"{table.path} has no label in its column {label_column(log.metadata)!r} yet"
        if log.metadata.judge:
            cause += ", and a judge's labels alone give no verdict"
        raise LoopError(cause)
    if log.metadata.open_primary_axis().takes_several:
        _require_plain_blanks(table, entries, known | given)
    if changed := sum(known.get(name, label) != label for name, label in given.items()):
        callbacks.notice(f"{table.path.name} changes {count(changed, 'earlier label')}")
    analyse(log, known | given, history, callbacks)


def known_labels(log: SettlementLog, history: SettlementHistory) -> dict[str, Value]:
    """By id, also those that were given on another settlement's sheet."""
    by_text = history.labels()
    keys = {name: row_key(row) for name, row in log.drawn.items()}
    return log.labels | {name: by_text[key] for name, key in keys.items() if key in by_text}


def analyse(
    log: SettlementLog, labels: dict[str, Value], history: SettlementHistory, callbacks: Callbacks
) -> None:
    """The same labels again are no new look."""
    if labels != log.labels:
        look = Settlement(log).interim_analysis(labels, history.looks, now())
        with Journal(log.path) as journal:
            journal.repair(log, callbacks)
            journal.append(look)


def _ids(log: SettlementLog, table: Table) -> list[str | None]:
    """The text decides, since that is what the person read. A spreadsheet may have changed it."""
    by_text: dict[TextKey, list[str]] = {}
    for row in log.drawn.values():
        by_text.setdefault(row_key(row), []).append(row.id)
    id_at, places = table.find(ID_COLUMN), [*map(table.find, log.metadata.sheet_columns)]
    ids = []
    for _, cells in table.rows:
        own = cells[id_at] if id_at is not None and cells[id_at] in log.drawn else None
        alike = by_text.get(cells_key([cells[at] for at in places if at is not None]), [])
        ids.append(alike[0] if alike and own not in alike else own)
    return ids


def _entries(log: SettlementLog, table: Table, callbacks: Callbacks) -> list[_SheetLine]:
    metadata = log.metadata
    axis, ids = metadata.open_primary_axis(), _ids(log, table)
    if not any(ids):
        raise LoopError(f"no row of {table.path} was drawn for {metadata.settles}")
    place = table.require(label_column(metadata), *metadata.columns.labels.get(axis.name, ()))
    column = LabelColumn(table, axis, [place], metadata.columns)
    entries, strangers = [], []
    for name, (number, cells) in zip(ids, table.rows, strict=True):
        if name is None:
            strangers.append(number)
        else:
            label = written_label(column, table, number, cells)
            entries.append(_SheetLine(number, name, label, column.is_blank(cells)))
    if strangers:
        callbacks.warn(f"{table.path.name}: left out {row_numbers(strangers)}, which no sheet had")
    return entries


def _require_plain_blanks(
    table: Table, entries: Sequence[_SheetLine], labels: Mapping[str, Value]
) -> None:
    """Where a row may have no label, taking all such rows as skipped would bias the verdict."""
    blanks = [entry.number for entry in entries if entry.is_blank and entry.id not in labels]
    if not blanks or any(entry.label == [] for entry in entries) or _was_left_undone(entries):
        return
    raise LoopError(
        f"{table.path}: the label is empty in {row_numbers(blanks)}, which may mean that no label "
        f"applies or that the row was skipped. Write {NO_LABEL} for the one and {SKIPPED} for the "
        "other, and give the sheet again"
    )


def _was_left_undone(entries: Sequence[_SheetLine]) -> bool:
    """The sheet is in its own random order, and one stretch of it is filled in without a gap."""
    ids = [entry.id for entry in entries]
    filled = [at for at, entry in enumerate(entries) if not entry.is_blank]
    margins = filled[0], len(entries) - 1 - filled[-1]
    is_one_stretch = filled[-1] - filled[0] + 1 == len(filled)
    is_clear = all(margin == 0 or margin >= _FEWEST_LEFT_UNDONE for margin in margins)
    return ids == sorted(ids) and is_one_stretch and is_clear
