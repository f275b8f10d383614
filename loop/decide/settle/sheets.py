"""Tables that a person fills in. They come back sorted, part done, and saved by a spreadsheet."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.comparisons import DrawnRow, SettlementMetadata
from loop.tables import Table, column_key
from loop.tables.writing import write_table
from loop.task.label_columns import LabelColumn
from loop.words import text_key

ID_COLUMN = "sheet_row"
NO_LABEL, SKIPPED = "none", "?"
HOW_TO_TAG = f"labels with ; between them, {NO_LABEL} if none applies, or {SKIPPED} to skip it"

TextKey = tuple[str, ...]


def write_sheet(path: Path, metadata: SettlementMetadata, rows: Iterable[DrawnRow]) -> None:
    """It shows no answer, and its order tells nothing."""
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
    """Equal for texts before and after a spreadsheet, which may keep or drop their apostrophe."""
    return tuple(text_key(text).lstrip("' ") for text in texts)


def row_key(row: DrawnRow) -> TextKey:
    return cells_key(_texts(row))


def written_label(
    column: LabelColumn, table: Table, number: int, cells: Sequence[str]
) -> Value | None:
    """`None` for a cell that is empty or skipped, also on an axis where a row may have no label."""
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
