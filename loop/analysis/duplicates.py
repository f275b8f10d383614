"""Rows that repeat, or nearly repeat, a row of an earlier split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import ceil

import numpy as np

from loop.runlog.records import SPLITS, Row, Split
from loop.words import text_key, words

# Of the distinct words in either of two texts, the share that must be in both.
NEAR = 0.8
_MOST_CANDIDATES = 50


@dataclass(frozen=True)
class Duplicate:
    split: Split
    id: str
    other_split: Split
    other_id: str
    exact: bool
    """Equal but for letter case, spacing and Unicode form."""
    similarity: float


def cross_split_duplicates(rows: Mapping[Split, Sequence[Row]]) -> list[Duplicate]:
    """Each row's closest twin in each earlier split. Exact ones come first."""
    indexes = {split: _Index(rows[split]) for split in SPLITS}
    found = [
        Duplicate(later, row.id, earlier, *twin)
        for earlier, later in combinations(SPLITS, 2)
        for row, vocabulary in zip(rows[later], indexes[later].vocabularies, strict=True)
        if (twin := indexes[earlier].closest(row.text, vocabulary))
    ]
    return sorted(found, key=lambda duplicate: (not duplicate.exact, -duplicate.similarity))


class _Index:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._by_key = {text_key(row.text): row for row in reversed(rows)}
        self.vocabularies = [frozenset(words(row.text)) for row in rows]
        holders = defaultdict(list)
        for index, vocabulary in enumerate(self.vocabularies):
            for word in vocabulary:
                holders[word].append(index)
        self._holders = {word: np.array(indexes) for word, indexes in holders.items()}

    def closest(self, text: str, vocabulary: frozenset[str]) -> tuple[str, bool, float] | None:
        if twin := self._by_key.get(text_key(text)):
            return twin.id, True, 1.0
        scored = [
            (len(vocabulary & other) / len(vocabulary | other), -index)
            for index in self._candidates(vocabulary)
            if (other := self.vocabularies[index])
        ]
        similarity, negated_index = max(scored, default=(0.0, 0))
        if similarity < NEAR:
            return None
        return self._rows[-negated_index].id, False, round(similarity, 3)

    def _candidates(self, vocabulary: frozenset[str]) -> list[int]:
        """A near twin lacks few of these words, so it holds most of the rarest of them."""
        may_lack = len(vocabulary) - ceil(NEAR * len(vocabulary) - 1e-9)
        rarest = sorted(vocabulary, key=lambda word: (len(self._holders.get(word, ())), word))
        rarest = rarest[: 2 * may_lack + 2]
        holders = [self._holders[word] for word in rarest if word in self._holders]
        if not holders:
            return []
        indexes, shared = np.unique(np.concatenate(holders), return_counts=True)
        enough = shared >= len(rarest) - may_lack
        ranked = indexes[enough][np.argsort(-shared[enough], kind="stable")]
        return [int(index) for index in ranked[:_MOST_CANDIDATES]]
