"""Reads a pool of unlabelled rows (`--pile`) a row at a time, in the way that the task was read.

It also recognizes the rows that `loop settle` drew from a pool when they come back in a table of
labelled rows. They were chosen by where two prompts differ, so they must never test a prompt.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from math import sqrt
from pathlib import Path

from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.installation import cache_folder
from loop.options import AnyPath
from loop.outputs import ANYTHING, write_file
from loop.runlog.fingerprints import exact_hash
from loop.runlog.records import Item
from loop.runlog.setup import ScoredSetup
from loop.tables.reading import stream_table
from loop.tables.table import Table, TableStream
from loop.tables.text_files import unix_lines
from loop.task.classifier_setup import row_text
from loop.task.columns import TEXT_NAMES, text_column

ID_COLUMN = "sheet_row"
_SHEET_ID = re.compile(r"r[0-9a-f]{12}")
_ROWS_TO_GUESS_FROM = 2000
_MOST_UNDRAWN = 2000
# A random sample of a pool has about as large a share of its drawn texts as of its others.
_SURPLUS_ERRORS = 3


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


class _Draw(BaseModel):
    """The cache folder's entry for one settlement, with a hash in place of each text."""

    drawn: set[str]
    undrawn: set[str]
    """A sample of the pool's other texts."""


def remember_draw(name: str, drawn: Sequence[str], undrawn: Sequence[str]) -> None:
    """Record the texts in a settlement's sheets, since a sheet may lose its column of ids."""
    others = sorted(map(exact_hash, undrawn))[:_MOST_UNDRAWN]
    text = _Draw(drawn=set(map(exact_hash, drawn)), undrawn=set(others)).model_dump_json()
    with suppress(LoopError):
        write_file(_draws_folder() / f"{name}.json", text, replaces=ANYTHING, private=True)


def rows_from_sheets(table: Table, texts: Mapping[int, str]) -> set[int]:
    """Return the numbers of the rows, among those with these texts, that a sheet brought here."""
    found = set()
    if ID_COLUMN in table.header:
        at = table.header.index(ID_COLUMN)
        found = {n for n, cells in table.rows if n in texts and _SHEET_ID.fullmatch(cells[at])}
    draws = []
    for path in _draws_folder().glob("*.json"):
        with suppress(OSError, ValidationError):
            draws.append(_Draw.model_validate_json(path.read_bytes()))
    hashes = {number: exact_hash(text) for number, text in texts.items()} if draws else {}
    present = set(hashes.values())
    for draw in draws:
        drawn, others = len(draw.drawn & present), len(draw.undrawn & present)
        sizes = len(draw.drawn), len(draw.undrawn)
        if not (drawn and all(sizes)):
            continue
        share = (drawn + others) / sum(sizes)
        error = sqrt(share * (1 - share) * (1 / sizes[0] + 1 / sizes[1]))
        if (
            drawn > _SURPLUS_ERRORS
            and drawn / sizes[0] - others / sizes[1] > _SURPLUS_ERRORS * error
        ):
            found |= {number for number, own in hashes.items() if own in draw.drawn}
    return found


def _draws_folder() -> Path:
    return cache_folder() / "drawn-rows"
