"""Rows that repeat, or nearly repeat, a row of an earlier split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from loop.runlog.records import SPLITS, Row, Split
from loop.tables.same_row import cluster
from loop.words import text_key, words


@dataclass(frozen=True)
class Duplicate:
    split: Split
    id: str
    other_split: Split
    other_id: str
    exact: bool
    """Equal but for letter case, spacing and Unicode form."""
    similarity: float
    """Of the distinct words in either text, the share that is in both."""


def cross_split_duplicates(rows: Mapping[Split, Sequence[Row]]) -> list[Duplicate]:
    """A twin of each row in each earlier split. Exact ones come first."""
    firsts = iter(cluster([row for split in SPLITS for row in rows[split]]))
    clustered = {split: [(row, next(firsts)) for row in rows[split]] for split in SPLITS}
    found = []
    for earlier, later in combinations(SPLITS, 2):
        by_cluster = {first: row for row, first in reversed(clustered[earlier])}
        twinned = [(row, first) for row, first in clustered[later] if first in by_cluster]
        by_text = {text_key(row.text): row for row in reversed(rows[earlier])} if twinned else {}
        for row, first in twinned:
            if twin := by_text.get(text_key(row.text)):
                found.append(Duplicate(later, row.id, earlier, twin.id, True, 1.0))
            else:
                twin = by_cluster[first]
                found.append(Duplicate(later, row.id, earlier, twin.id, False, _shared(row, twin)))
    return sorted(found, key=lambda duplicate: (not duplicate.exact, -duplicate.similarity))


def _shared(row: Row, twin: Row) -> float:
    ours, theirs = set(words(row.text)), set(words(twin.text))
    return round(len(ours & theirs) / max(1, len(ours | theirs)), 3)
