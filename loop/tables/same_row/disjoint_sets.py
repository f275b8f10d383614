"""Union-find, with a cap on a set's size so that weak links cannot chain everything together."""

from collections.abc import Iterable


class DisjointSets:
    def __init__(self, sizes: Iterable[int], cap: int) -> None:
        self._sizes = list(sizes)
        self._parents = list(range(len(self._sizes)))
        self._cap = cap

    def find(self, item: int) -> int:
        """The least item of its set."""
        while (parent := self._parents[item]) != item:
            self._parents[item] = self._parents[parent]
            item = parent
        return item

    def join(self, one: int, other: int) -> None:
        first, second = sorted((self.find(one), self.find(other)))
        if first != second and self._sizes[first] + self._sizes[second] <= self._cap:
            self._parents[second] = first
            self._sizes[first] += self._sizes[second]
