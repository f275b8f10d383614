"""Reads a pool of unlabelled rows (`--pile`) a row at a time, in the way that the task was read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from loop.errors import LoopError
from loop.options import AnyPath
from loop.runlog.records import Item
from loop.runlog.setup import ScoredSetup
from loop.tables.reading import stream_table
from loop.tables.table import Table, TableStream
from loop.tables.text_files import unix_lines
from loop.task.classifier_setup import row_text
from loop.task.columns import TEXT_NAMES, text_column

_ROWS_TO_GUESS_FROM = 2000


@dataclass(frozen=True)
class PoolFile:
    path: Path
    text: Sequence[str] = ()
    """The pool's text columns, where they have other names than the task's."""
    encoding: str | None = None
    sheet: str | None = None


class UnlabelledPool:
    def __init__(self, file: PoolFile, setup: ScoredSetup) -> None:
        self.path = file.path
        self._file = file
        self._fields = setup.text_columns
        self._expected = [*(file.text or setup.text_columns or setup.columns.texts or TEXT_NAMES)]
        if file.text and len(file.text) != (needed := len(self._fields) or 1):
            raise LoopError(f"the classifier reads {needed} of a row's columns; give each --text")
        with self.open() as table:
            self.header = table.header
            self.text_places = self._find_texts(table, setup)
            self.notices = table.notices

    @contextmanager
    def open(self) -> Iterator[TableStream]:
        file = self._file
        with stream_table(file.path, self._expected, file.encoding, file.sheet) as table:
            yield table

    def item(self, cells: Sequence[str]) -> Item | None:
        """Return a row as a classifier sees it, or `None` if it has no text."""
        texts = [unix_lines(cells[at]).strip() for at in self.text_places]
        if not any(texts):
            return None
        if not self._fields:
            return Item(texts[0])
        fields = dict(zip(self._fields, texts, strict=True))
        return Item(row_text(fields), tuple(fields.items()))

    def items(self) -> Iterator[Item]:
        with self.open() as table:
            yield from filter(None, (self.item(cells) for _, cells in table.rows))

    def _find_texts(self, table: TableStream, setup: ScoredSetup) -> list[int]:
        if self._file.text or len(self._fields) > 1:
            return [table.require(name) for name in self._expected]
        if (named := table.find(*self._fields, *setup.columns.texts, "text")) is not None:
            return [named]
        opening = Table(table.path, table.header, list(islice(table.rows, _ROWS_TO_GUESS_FROM)))
        guessed = text_column(opening) if len(table.header) > 1 else 0
        table.notices.append(
            f"{table.path.name}: the text is taken from the column {table.header[guessed]!r}; "
            "--text COL names another"
        )
        return [guessed]


def _pool_file(
    pile: AnyPath, text: str | Sequence[str] | None, encoding: str | None, sheet: str | None
) -> PoolFile:
    return PoolFile(Path(pile), [text] if isinstance(text, str) else text or (), encoding, sheet)
