"""Tables that a person fills in. They come back sorted, part done, and saved by a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

from loop.axes.axis import Axis, UnknownLabel
from loop.errors import LoopError
from loop.metrics.counts import Value
from loop.runlog.comparisons import SettlementMetadata, Sheet
from loop.tables import Table, column_key
from loop.tables.writing import write_table
from loop.words import text_key

ID_COLUMN = "sheet_row"


def write_sheet(path: Path, metadata: SettlementMetadata, sheet: Sheet) -> None:
    """It shows no answer, and its order tells nothing."""
    header = [ID_COLUMN, *metadata.sheet_columns, label_column(metadata)]
    write_table(path, header, ([r.id, *(r.fields.values() or [r.text]), None] for r in sheet.rows))


def label_column(metadata: SettlementMetadata) -> str:
    name = metadata.open_primary_axis().name
    is_taken = column_key(name) in map(column_key, metadata.sheet_columns)
    return f"{name}_label" if is_taken else name


def cells_key(texts: Sequence[str]) -> tuple[str, ...]:
    """Equal for texts before and after a spreadsheet, which may keep or drop their apostrophe."""
    return tuple(text_key(text).lstrip("' ") for text in texts)


def written_label(
    table: Table, number: int, cell: str, axis: Axis, separator: str | None = None
) -> Value | None:
    """`None` for an empty cell, also on an axis where a row may have no label."""
    if not cell:
        return None
    for text in (cell, cell.removeprefix("'")):
        try:
            return axis.read_cell(text, separator)
        except UnknownLabel:
            # A spreadsheet drops the sign of +1.
            for spelling in (text, f"+{text}"):
                if (value := axis.read(spelling)) is not None:
                    return value
    raise LoopError(
        f"{table.path}, row {number}: {cell[:80]!r} is not a label of {axis.name}; "
        f"use {', '.join(axis.labels[:20])}{', ...' * bool(axis.labels[20:])}"
    )
