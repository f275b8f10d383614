"""Applies one prompt to a pile of any length, in the same memory."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loop.axes.axis import labels_in
from loop.decide.asking import Asker, CallLimits, Desk, open_desk
from loop.decide.contenders import Entrant
from loop.decide.pool import UnlabelledPool
from loop.events import Callbacks
from loop.metrics.counts import Value
from loop.models.local.model import LocalModel
from loop.present.numbers import count
from loop.results import Result
from loop.tables import column_key
from loop.tables.writing import require_new, write_table

# A local model keeps the texts that it has read, the cues among them.
_PARTS_REMEMBERED = 10


@dataclass(frozen=True)
class LabelledPile(Result):
    out: Path
    rows: int
    columns: dict[str, str]
    """The column that holds each axis."""
    counts: dict[str, int]
    """The rows that got each label of the primary axis, the most first."""
    blank: int
    """Rows without text, which were kept and not sent."""
    unanswered: dict[str, int]
    """Rows that got no label, by cause."""
    tokens: int
    cost: float | None


def label_pile(
    pile: UnlabelledPool, entrant: Entrant, out: Path, spending: CallLimits, callbacks: Callbacks
) -> LabelledPile:
    require_new(out)
    # A fault anywhere in the file shows before anything is paid for.
    with pile.open() as table:
        rows = sum(1 for _ in table.rows)
    require_new(out, rows)
    columns = _axis_columns(pile.header, list(entrant.call_format.axes), callbacks)
    with open_desk(spending, callbacks, f"label {pile.path.resolve()}") as desk:
        (asker,) = desk.open([entrant])
        expected = desk.announce(
            f"{count(rows, 'row')} of {pile.path.name}: {entrant.source} on {entrant.model.name}",
            [asker.forecast(pile.items())],
        )
        for notice in dict.fromkeys([*pile.notices, *table.notices]):
            callbacks.notice(notice)
        desk.require_room(expected)
        callbacks.working("Labelling", rows)
        labeller = _Labeller(pile, asker, desk)
        write_table(out, [*pile.header, *columns.values()], labeller.rows())
        paid = desk.paid()
    return LabelledPile(
        out,
        rows,
        columns,
        dict(labeller.counts.most_common()),
        labeller.blank,
        dict(labeller.unanswered.most_common()),
        paid.usage.tokens,
        paid.cost,
    )


def _axis_columns(
    header: Sequence[str], axes: Sequence[str], callbacks: Callbacks
) -> dict[str, str]:
    """None of the pile's own columns is written over."""
    taken, columns = set(map(column_key, header)), {}
    for axis in axes:
        name = axis
        while column_key(name) in taken:
            name += "_predicted"
        if name != axis:
            callbacks.notice(f"the pile has a column {axis!r}, so the answers are in {name!r}")
        taken.add(column_key(name))
        columns[axis] = name
    return columns


class _Labeller:
    def __init__(self, pile: UnlabelledPool, asker: Asker, desk: Desk) -> None:
        self.counts = Counter[str]()
        self.unanswered = Counter[str]()
        self.blank = 0
        self._pile = pile
        self._asker = asker
        self._desk = desk

    def rows(self) -> Iterator[list[Value | None]]:
        model, parts = self._asker.entrant.model, itertools.count(1)
        with self._pile.open() as table:
            while part := [
                cells for _, cells in itertools.islice(table.rows, self._desk.rows_at_once)
            ]:
                yield from self._labelled(part)
                if isinstance(model, LocalModel) and next(parts) % _PARTS_REMEMBERED == 0:
                    model.embedder().forget()

    def _labelled(self, part: list[list[str]]) -> Iterator[list[Value | None]]:
        call_format = self._asker.entrant.call_format
        items = [*map(self._pile.item, part)]
        answers = iter(self._asker.ask([item for item in items if item]))
        self.blank += items.count(None)
        self._desk.callbacks.advance(items.count(None))
        for cells, item in zip(part, items, strict=True):
            labels = {}
            if item:
                answer = next(answers)
                labels = answer.labels
                self.counts.update(labels_in(labels.get(call_format.primary)))
                self.unanswered.update(filter(None, [answer.cause]))
            yield [*cells, *map(labels.get, call_format.axes)]
