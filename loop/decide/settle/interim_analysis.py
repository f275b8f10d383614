"""Reads a person's labels back into the settlement that drew their rows."""

from collections.abc import Sequence
from pathlib import Path

from loop.analysis.settlement import Settlement
from loop.decide.settle.open_comparison import looks_so_far
from loop.decide.settle.sheets import ID_COLUMN, cells_key, label_column, written_label
from loop.errors import LoopError
from loop.events import Callbacks
from loop.metrics.counts import Value
from loop.runlog.assemble import now
from loop.runlog.comparison_logs import SettlementLog
from loop.runlog.journal import Journal
from loop.tables import Table
from loop.task.rows import row_numbers


def run_interim_analysis(
    settlements: Sequence[SettlementLog], table: Table, callbacks: Callbacks
) -> Path:
    """Returns the log that the sheet belongs to. The same labels again are no new look."""
    log = max(reversed(settlements), key=lambda each: _claim(each, table))
    earlier = log.looks[-1].labels if log.looks else {}
    given = _labels(log, table, callbacks)
    labels = {name: value for name, value in (earlier | given).items() if value is not None}
    if all(value is None for value in given.values()):
        raise LoopError(
            f"{table.path} has no label in its column {label_column(log.metadata)!r} yet"
            + ", and a judge's labels alone give no verdict" * bool(log.metadata.judge)
        )
    if labels != earlier:
        look = Settlement(log).look(labels, looks_so_far(settlements), now())
        with Journal(log.path) as journal:
            journal.repair(log, callbacks)
            journal.append(look)
    return log.path


def _claim(log: SettlementLog, table: Table) -> tuple[int, int]:
    id_at = table.find(ID_COLUMN)
    by_id = 0 if id_at is None else sum(cells[id_at] in log.drawn for _, cells in table.rows)
    return by_id, sum(map(bool, _ids(log, table)))


def _ids(log: SettlementLog, table: Table) -> list[str | None]:
    """The text decides, since that is what the person read. A spreadsheet may have changed it."""
    by_text: dict[tuple[str, ...], list[str]] = {}
    for row in log.drawn.values():
        by_text.setdefault(cells_key([*row.fields.values()] or [row.text]), []).append(row.id)
    id_at, places = table.find(ID_COLUMN), [*map(table.find, log.metadata.sheet_columns)]
    ids = []
    for _, cells in table.rows:
        own = cells[id_at] if id_at is not None and cells[id_at] in log.drawn else None
        alike = by_text.get(cells_key([cells[at] for at in places if at is not None]), [])
        ids.append(alike[0] if alike and own not in alike else own)
    return ids


def _labels(log: SettlementLog, table: Table, callbacks: Callbacks) -> dict[str, Value | None]:
    """By id. `None` for a row that is in the sheet, and empty."""
    metadata = log.metadata
    axis, ids = metadata.open_primary_axis(), _ids(log, table)
    if not any(ids):
        raise LoopError(f"no row of {table.path} was drawn for {metadata.settles}")
    label_at = table.require(label_column(metadata), *metadata.columns.labels.get(axis.name, ()))
    separator = metadata.columns.separators.get(axis.name)
    labels: dict[str, Value | None] = {}
    strangers = []
    for row_id, (number, cells) in zip(ids, table.rows, strict=True):
        if row_id is None:
            strangers.append(number)
            continue
        label = written_label(table, number, cells[label_at], axis, separator)
        if label is not None and labels.get(row_id) not in (None, label):
            raise LoopError(f"{table.path}, row {number}: an earlier copy of it has another label")
        labels[row_id] = labels.get(row_id) if label is None else label
    if strangers:
        callbacks.warn(f"{table.path.name}: left out {row_numbers(strangers)}, which no sheet had")
    return labels
