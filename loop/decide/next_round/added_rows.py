"""New rows for a log's splits. Every earlier row stays where it was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from loop.decide.exposure.seen_rows import Exposure
from loop.decide.logged_task import logged_spec
from loop.errors import LoopError
from loop.runlog.records import Row, RunMetadata, Split
from loop.tables import read_table
from loop.tables.escapes import unguard_formula
from loop.tables.same_row import group_names, same_as
from loop.task.rows import SourceRow, duplicate_key, labelled_rows, row_numbers
from loop.task.spec import TaskSpec
from loop.task.splits import divide, shuffled

Splits = dict[Split, list[Row]]


def with_added(
    rows: Splits, path: Path, metadata: RunMetadata, exposure: Exposure, notices: list[str]
) -> Splits:
    """A new row joins its twin or group, or goes where its column says, or is split as usual."""
    old = [_as_source(row, split) for split, part in rows.items() for row in part]
    spec, new = _read(path, metadata, old, notices)
    seen = zip(new, same_as(new, exposure.rows), strict=True)
    new = [row if twin is None else replace(row, split="A") for row, twin in seen]
    seed = metadata.seed or 0
    try:
        places = _places(_beside_twins(new, old), old, spec, seed, notices)
    except LoopError as error:
        raise LoopError(f"{path}, {error}") from None
    added = {split: [row for row in places if row.split == split] for split in rows}
    sizes = ", ".join(f"{split} {len(part):,}" for split, part in added.items())
    notices.append(f"added rows: {sizes}. Every earlier row keeps its split")
    # Mixed in, so that any leading part of A and B is still a random sample.
    return rows | {
        split: shuffled(
            [*(row for row in old if row.split == split), *part],
            "" if split == "C" else str(seed),
            notes=split == "A",
        )
        for split, part in added.items()
        if part
    }


def _read(
    path: Path, metadata: RunMetadata, old: list[SourceRow], notices: list[str]
) -> tuple[TaskSpec, list[SourceRow]]:
    spec = logged_spec(metadata)
    table = read_table(path, spec.texts)
    notices += table.notices
    optional = {"id_column": spec.id_column, "time_column": spec.time_column}
    absent = {key: None for key, name in optional.items() if name and table.find(name) is None}
    spec = spec.model_copy(update=absent)
    if spec.group_column:
        table.require(spec.group_column)
    known = {row.key for row in old}
    new, repeats = [], []
    for row in labelled_rows(table, spec, metadata, notices, is_test=True):
        if row.key in known or duplicate_key(unguard_formula(row.text)) in known:
            repeats.append(row.number)
        else:
            new.append(row)
    if repeats:
        notices.append(
            f"{path.name}: left out {row_numbers(repeats)}, which the log has already; "
            "--corrections changes a label"
        )
    return spec, _with_own_ids(new, old)


def _beside_twins(new: list[SourceRow], old: list[SourceRow]) -> list[SourceRow]:
    """A row that joins a split takes the rest of its group there, and they their twins."""
    placed: list[SourceRow] = []
    anchors = old
    while anchors and new:
        pairs = [*zip(new, same_as(new, anchors), strict=True)]
        new = [row for row, at in pairs if at is None]
        anchors = [_beside(row, anchors[at]) for row, at in pairs if at is not None]
        placed += anchors
    return placed + new


def _beside(row: SourceRow, twin: SourceRow) -> SourceRow:
    is_member = not row.group or row.group in group_names(twin.group)
    return replace(row, split=twin.split, group=twin.group if is_member else row.group)


def _places(
    new: list[SourceRow], old: list[SourceRow], spec: TaskSpec, seed: int, notices: list[str]
) -> list[SourceRow]:
    """The new rows, each with the letter of its split."""
    unplaced = [row for row in new if not row.split]
    carved = divide(unplaced, [], spec.model_copy(update={"split_column": None}), seed, notices)
    named = _with_splits(unplaced, carved) + [row for row in new if row.split]
    # Every row now names its split, so this only reads the names and drops twins across them.
    by_name = spec.model_copy(update={"split_column": spec.split_column or "its split"})
    return _with_splits(named, divide([*old, *named], [], by_name, seed, []))


def _with_splits(rows: list[SourceRow], splits: Splits) -> list[SourceRow]:
    homes = {row.id: split for split, part in splits.items() for row in part}
    return [replace(row, split=homes[row.id]) for row in rows if row.id in homes]


def _as_source(row: Row, split: Split) -> SourceRow:
    key, notes, group = duplicate_key(row.text), row.notes or "", row.group or ""
    return SourceRow(0, row.id, row.text, row.fields, row.labels, key, notes, group, "", split)


def _with_own_ids(new: Sequence[SourceRow], old: Sequence[SourceRow]) -> list[SourceRow]:
    taken, renamed = {row.id for row in old}, []
    for row in new:
        name = row.id
        while name in taken:
            name += f"#{row.number}"
        taken.add(name)
        renamed.append(replace(row, id=name))
    return renamed
