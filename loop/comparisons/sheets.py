"""Writes the sheets that a person labels for a settlement, and reads their labels back.

A sheet may come back sorted, partly done and saved by a spreadsheet. The settlements beside a log
share their labels and their count of interim analyses.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from loop.comparisons.settle_result import Settlement
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.seen_rows import Exposure, exposure_of_comparison
from loop.inference.sources import LogSource
from loop.metrics.counts import Value, key_of
from loop.metrics.objectives import MEASURES
from loop.models.resolution import ModelSpec
from loop.outputs import unused_path
from loop.reports.follow_ups import settlements_in, without_copies
from loop.runlog.comparisons import DrawnRow, SettlementMetadata, Sheet, VariantId
from loop.runlog.derived import now
from loop.runlog.journal import Journal
from loop.runlog.reader import AnyLog, ComparisonLog, RunLog, SettlementLog, read_as
from loop.runlog.setup import ObjectiveSettings, ScoredSetup
from loop.tables.table import Table, column_key
from loop.tables.writing import write_table
from loop.task.pool import ID_COLUMN
from loop.task.rows import LabelColumn, row_numbers
from loop.text import count, text_key

NO_LABEL, SKIPPED = "none", "?"
HOW_TO_TAG = f"labels with ; between them, {NO_LABEL} if none applies, or {SKIPPED} to skip it"

TextKey = tuple[str, ...]


_MOST_USUAL_LABELS = 1000

# Fewer empty cells at an end of a sheet may as well be rows that have no label.
_FEWEST_LEFT_UNDONE = 5


def write_sheet(path: Path, metadata: SettlementMetadata, rows: Iterable[DrawnRow]) -> None:
    """Write rows for a person to label. The sheet shows no answer, and its order tells nothing."""
    # Whoever fills it in may never see the command's output, and an empty cell could mean either.
    hint = {"what_to_write": HOW_TO_TAG} if metadata.open_primary_axis().takes_several else {}
    header = [ID_COLUMN, *metadata.sheet_columns, *hint, label_column(metadata)]
    ordered = sorted(rows, key=lambda row: row.id)
    write_table(path, header, ([row.id, *_texts(row), *hint.values(), None] for row in ordered))


def label_column(metadata: SettlementMetadata) -> str:
    name = metadata.open_primary_axis().name
    is_taken = column_key(name) in map(column_key, metadata.sheet_columns)
    return f"{name}_label" if is_taken else name


def cells_key(texts: Sequence[str]) -> TextKey:
    """Return a key for some texts that survives a spreadsheet's handling of apostrophes."""
    return tuple(text_key(text).lstrip("' ") for text in texts)


def row_key(row: DrawnRow) -> TextKey:
    return cells_key(_texts(row))


def written_label(
    column: LabelColumn, table: Table, number: int, cells: Sequence[str]
) -> Value | None:
    """Return the label in a row of a sheet, or `None` if its cell is empty or skipped."""
    axis, cell = column.axis, cells[column.places[0]]
    if column.is_blank(cells) or (cell == SKIPPED and SKIPPED not in axis.labels):
        return None
    if len(column.places) > 1:
        return column.read(number, cells)
    bare = cell.removeprefix("'")
    # A spreadsheet drops the sign of +1.
    for spelling in (cell, bare, f"+{bare}"):
        with suppress(LoopError):
            return column.read(number, [spelling] * len(cells))
    if (value := axis.read(bare)) is not None:
        return value
    more = ", ..." if axis.labels[20:] else ""
    raise LoopError(
        f"{table.path}, row {number}: {cell[:80]!r} is not a label of {axis.name}; "
        f"use {', '.join(axis.labels[:20])}{more}"
    )


def _texts(row: DrawnRow) -> list[str]:
    return [*row.fields.values()] or [row.text]


@dataclass(frozen=True)
class OpenComparison:
    """A run or a comparison whose verdict is to be settled."""

    log: RunLog | ComparisonLog
    iteration: int | None = None
    """In a run's log, this iteration is set against the baseline. By default it is the winner."""

    def predictors(self, model: ModelSpec | None) -> dict[VariantId, Predictor]:
        log = self.log
        if log.summary is None:
            raise LoopError(f"{log.path} is unfinished; `loop resume` continues it")
        if log.follows:
            raise LoopError(
                f"{log.path} is a recheck, whose earlier answers cannot be given again. To "
                "compare two prompts or models as they are today, start with `loop versus`"
            )
        if isinstance(log, ComparisonLog):
            return logged.of_comparison(log, model)
        if self.iteration == 0:
            raise LoopError(f"iteration 0 of {log.path} is the baseline itself")
        if (iteration := LogSource.of(log, self.iteration).iteration) == 0:
            raise LoopError(
                f"no edit in {log.path} beat the start prompt: nothing is left to settle"
            )
        return logged.baseline_and(log, iteration, model)

    def exposure(self) -> Exposure:
        if isinstance(self.log, ComparisonLog):
            return exposure_of_comparison(self.log)
        return LogSource.of(self.log, self.iteration).exposure()

    def usual_labels(self) -> list[tuple[Value, int]]:
        """Count the true labels in the log, the most common first."""
        log, rows = self.log, self.log.metadata.rows or []
        if isinstance(rows, dict):
            rows = [*rows["A"], *rows["B"]]
        truth = [row.labels[log.metadata.primary_axis or ""] for row in rows]
        values, sizes = {key_of(value): value for value in truth}, Counter(map(key_of, truth))
        return [(values[key], size) for key, size in sizes.most_common(_MOST_USUAL_LABELS)]

    def next_path(self) -> Path:
        log = self.log.path
        return unused_path(log.with_name(f"{log.stem}.settle.jsonl"))


def objective_named(given: str | None, setup: ScoredSetup) -> ObjectiveSettings:
    """Parse `NAME` or `NAME:LABEL`. Whatever is left out is as in the log."""
    own = setup.objective
    if given is None:
        return own.model_copy(update={"floors": {}})
    name, _, label = given.partition(":")
    measure = MEASURES.get(name)
    takes_label = bool(measure and measure.takes_label)
    settings = ObjectiveSettings(
        name=name,
        label=label or (own.label if takes_label else None),
        beta=own.beta if measure and measure.takes_beta else None,
    )
    try:
        settings.on(setup.open_primary_axis())
    except ValueError as error:
        hint = f", as in {name}:LABEL" if takes_label and not label else ""
        raise LoopError(f"{error}{hint}") from None
    return settings


@dataclass(frozen=True)
class SettlementHistory:
    """What the settlements beside a log already hold."""

    logs: list[SettlementLog]
    """The settlements of this verdict, the oldest first, without copies."""
    related: list[SettlementLog]
    """All the settlements that label the same axis of the same task, whatever they settle."""
    looks: int
    """The interim analyses so far. Another pool, objective or judge does not reset the count."""

    @classmethod
    def beside(cls, source: AnyLog) -> Self:
        found = settlements_in(source.path.parent)
        settled = source.id
        if isinstance(source, SettlementLog):
            settled = source.follows.id
            found.append(source)
        # Its own log, if that cannot be read, is an error: to begin again would lose its labels.
        usual = source.path.with_name(f"{source.path.stem}.settle.jsonl")
        if usual.is_file() and usual not in {log.path for log in found}:
            read_as(SettlementLog, usual)
        own = [log for log in found if log.metadata.settles_id == settled]
        logs = without_copies(own, source.path)
        for log in logs:
            if mismatch := Settlement(log).verify().mismatch:
                raise LoopError(f"{log.path} was changed, so it cannot be continued: {mismatch}")
        task = source.metadata.task, _label_set(source.metadata)
        related = [log for log in found if (log.metadata.task, _label_set(log.metadata)) == task]
        looks = (look.earlier_looks + 1 for log in own for look in log.interim_analyses)
        return cls(logs, related, max(looks, default=0))

    def labels(self) -> dict[TextKey, Value]:
        """Return every label that was given, by text. A later one corrects an earlier one."""
        looks = [(look, log) for log in self.related for look in log.interim_analyses]
        labels: dict[TextKey, Value] = {}
        for look, log in sorted(looks, key=lambda pair: pair[0].timestamp):
            axis = log.metadata.open_primary_axis()
            labels |= {row_key(log.drawn[x]): y for x, y in look.labels.items() if axis.holds(y)}
        return labels

    def being_labelled(self, folders: Sequence[Path]) -> set[TextKey]:
        """Return the texts of the sheets that still exist. Older logs' are sought in `folders`."""
        by_file: dict[Path, tuple[SettlementLog, Sheet]] = {}
        sheets = [(log, sheet) for log in self.logs for sheet in log.sheets]
        for log, sheet in sorted(sheets, key=lambda pair: pair[1].timestamp):
            places = [folder / sheet.name for folder in (log.path.parent, *folders)]
            for place in [log.path.parent / sheet.path] if sheet.path else places:
                with suppress(OSError, ValueError):
                    if place.stat().st_size:
                        by_file[place.resolve()] = log, sheet
        return {row_key(log.drawn[name]) for log, sheet in by_file.values() for name in sheet.ids}


def path_from(log: Path, sheet: Path) -> str:
    """Return a sheet's path from its log's folder, so that the two can be moved together."""
    try:
        return Path(os.path.relpath(sheet.resolve(), log.parent.resolve())).as_posix()
    except ValueError:  # On another drive.
        return str(sheet.resolve())


def _label_set(setup: ScoredSetup) -> tuple[str | None, set[str]]:
    name = setup.primary_axis
    return name, set(setup.axes[name].labels) if name else set()


class _SheetLine(NamedTuple):
    number: int
    id: str
    label: Value | None
    is_blank: bool


def settlement_of(history: SettlementHistory, table: Table) -> SettlementLog:
    """Return the settlement that drew this sheet."""

    def claim(log: SettlementLog) -> tuple[int, int]:
        id_at = table.find(ID_COLUMN)
        by_id = 0 if id_at is None else sum(cells[id_at] in log.drawn for _, cells in table.rows)
        return by_id, sum(map(bool, _ids(log, table)))

    return max(reversed(history.logs), key=claim)


def read_labels(
    log: SettlementLog, history: SettlementHistory, table: Table, callbacks: Callbacks
) -> None:
    """Add a sheet's labels to its settlement, and analyse them.

    An empty cell takes no label away, so several people may each fill in part of a copy.
    """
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
        _refuse_ambiguous_blanks(table, entries, known | given)
    if changed := sum(known.get(name, label) != label for name, label in given.items()):
        callbacks.notice(f"{table.path.name} changes {count(changed, 'earlier label')}")
    analyse(log, known | given, history, callbacks)


def known_labels(log: SettlementLog, history: SettlementHistory) -> dict[str, Value]:
    """Return the labels of a settlement's rows by id, even those given on another's sheet."""
    by_text = history.labels()
    keys = {name: row_key(row) for name, row in log.drawn.items()}
    return log.labels | {name: by_text[key] for name, key in keys.items() if key in by_text}


def analyse(
    log: SettlementLog, labels: dict[str, Value], history: SettlementHistory, callbacks: Callbacks
) -> None:
    """Log an interim analysis, unless the last one had the same labels."""
    if labels != log.labels:
        look = Settlement(log).interim_analysis(labels, history.looks, now())
        with Journal(log.path) as journal:
            journal.repair(log, callbacks)
            journal.append(look)


def _ids(log: SettlementLog, table: Table) -> list[str | None]:
    """Return each sheet row's id. Its text decides, since that is what the person read."""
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


def _refuse_ambiguous_blanks(
    table: Table, entries: Sequence[_SheetLine], labels: Mapping[str, Value]
) -> None:
    """Refuse empty cells that may mean "no label". To skip all such rows would bias the verdict."""
    blanks = [entry.number for entry in entries if entry.is_blank and entry.id not in labels]
    if not blanks or any(entry.label == [] for entry in entries) or _was_left_undone(entries):
        return
    raise LoopError(
        f"{table.path}: the label is empty in {row_numbers(blanks)}, which may mean that no label "
        f"applies or that the row was skipped. Write {NO_LABEL} for the one and {SKIPPED} for the "
        "other, and give the sheet again"
    )


def _was_left_undone(entries: Sequence[_SheetLine]) -> bool:
    """Return whether the sheet kept its random order, and one unbroken stretch is filled in."""
    ids = [entry.id for entry in entries]
    filled = [at for at, entry in enumerate(entries) if not entry.is_blank]
    margins = filled[0], len(entries) - 1 - filled[-1]
    is_one_stretch = filled[-1] - filled[0] + 1 == len(filled)
    is_clear = all(margin == 0 or margin >= _FEWEST_LEFT_UNDONE for margin in margins)
    return ids == sorted(ids) and is_one_stretch and is_clear
