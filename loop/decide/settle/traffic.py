"""The rows of a pool that may settle a verdict: each distinct text once, with its count."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from loop.decide.exposure.seen_rows import Exposure
from loop.decide.pool import UnlabelledPool
from loop.decide.settle.sheets import TextKey, cells_key
from loop.errors import LoopError
from loop.metrics.stratified import draw_order
from loop.present.numbers import count
from loop.runlog.items import Item
from loop.tables.limits import MAX_ROWS
from loop.tables.same_row import cluster
from loop.words import text_key


@dataclass(frozen=True)
class PoolText:
    text: str
    fields: tuple[tuple[str, str], ...]
    group: str | None
    """`None` also for a text that several groups have."""
    repeats: int
    copies: int = 1
    """With the repeats of its near-duplicates."""

    @property
    def item(self) -> Item:
        return Item(self.text, self.fields)

    @property
    def key(self) -> TextKey:
        return cells_key([text for _, text in self.fields] or [self.text])


def usable_texts(
    pool: UnlabelledPool, group_column: str | None, exposure: Exposure, salt: str
) -> tuple[list[PoolText], list[str]]:
    """In an order that is random, favours common texts, and changes little as the pool grows."""
    read, blank, notices = _read(pool, group_column)
    unseen = exposure.unseen(read)
    tuned = sum(row.repeats for row in read) - sum(row.repeats for row in unseen)
    left_out = {"without text": blank, "that a prompt was tuned on": tuned}
    reasons = [f"left out {count(n, 'row')} {why}" for why, n in left_out.items() if n]
    if not unseen:
        raise LoopError(f"{pool.path} has no row to settle on: {'; '.join(reasons)}")
    texts = _with_copies(_across_groups(unseen))
    if repeats := sum(row.repeats - 1 for row in texts):
        reasons.append(
            f"{count(repeats, 'row repeats', 'rows repeat')} a text, which is labelled once and "
            "weighted by its count"
        )
    notices += [f"{pool.path.name}: {each}" for each in reasons]
    luck = np.array([int(digest(salt, text_key(row.text)), 16) / 16**32 for row in texts])
    order = draw_order(luck, np.array([row.repeats for row in texts]))
    return [texts[at] for at in order], list(dict.fromkeys(notices))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _read(pool: UnlabelledPool, group_column: str | None) -> tuple[list[PoolText], int, list[str]]:
    """A text once for each of its groups, the number of rows without text, and the notices."""
    items: dict[tuple[str, str], Item] = {}
    repeats, blank = Counter[tuple[str, str]](), 0
    with pool.open() as table:
        group_at = table.find(group_column) if group_column else None
        for _, cells in table.rows:
            if (item := pool.item(cells)) is None:
                blank += 1
                continue
            key = text_key(item.text), "" if group_at is None else text_key(cells[group_at])
            items.setdefault(key, item)
            repeats[key] += 1
            if len(items) > MAX_ROWS:
                raise LoopError(f"{pool.path} is over the limit of {MAX_ROWS:,} rows to settle on")
    notices = [*pool.notices, *table.notices]
    if group_column and group_at is None:
        notices.append(f"{pool.path.name} has no {group_column}, so its rows count as independent")
    rows = [PoolText(x.text, x.fields, key[1] or None, repeats[key]) for key, x in items.items()]
    return rows, blank, notices


def _across_groups(rows: list[PoolText]) -> list[PoolText]:
    merged: dict[TextKey, PoolText] = {}
    for row in rows:
        if first := merged.get(key := row.key):
            group = first.group if first.group == row.group else None
            merged[key] = replace(first, group=group, repeats=first.repeats + row.repeats)
        else:
            merged[key] = row
    return list(merged.values())


def _with_copies(rows: list[PoolText]) -> list[PoolText]:
    firsts = cluster(rows)
    sizes = np.bincount(firsts, [row.repeats for row in rows])
    return [replace(row, copies=int(sizes[at])) for row, at in zip(rows, firsts, strict=True)]
