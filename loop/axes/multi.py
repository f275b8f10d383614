"""Any number of labels a row, none included. A row is right when its whole set is."""

import re
from collections.abc import Iterable
from typing import Any

from loop.axes.axis import NO_ANSWER, Axis, labels_in, listed
from loop.metrics.counts import Value
from loop.words import text_key

MISSED, NOT_THERE = "(missed)", "(not there)"

_ANY_SEPARATOR = r"[,;|\n]"
_SAYS_NONE = ("", "none", "no labels", "n/a")


class MultiAxis(Axis):
    kind = "multi"
    takes_several = True
    how_to_answer = "every label that applies, which may be none,"

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "string", "enum": self.labels}}

    def longest_answer(self) -> Value:
        return self.labels

    def read(self, given: object) -> Value | None:
        if label := self.find_label(given):
            return [label]
        if isinstance(given, str):
            given = [] if text_key(given).strip(".") in _SAYS_NONE else split_cell(given.strip())
        if not isinstance(given, list | tuple | set | frozenset):
            return None
        found = [self.find_label(item) for item in given]
        return None if None in found else self._in_order(filter(None, found))

    def read_cell(self, cell: str, separator: str | None = None) -> Value | None:
        items = [cell] if text_key(cell) in self._by_key else split_cell(cell, separator)
        return self._in_order(map(self._true_label, items))

    def holds(self, value: object) -> bool:
        if not isinstance(value, list) or any(label not in self._places for label in value):
            return False
        return value == self._in_order(value)

    def confusions(self, truth: Value, answer: Value | None) -> list[tuple[str, str]]:
        true, given = labels_in(truth), labels_in(answer)
        if answer is None:
            return [(label, NO_ANSWER) for label in true or [NOT_THERE]]
        missed = [(label, MISSED) for label in true if label not in given]
        return missed + [(NOT_THERE, label) for label in given if label not in true]

    def _in_order(self, labels: Iterable[str]) -> list[str]:
        return sorted(set(labels), key=self._places.__getitem__)


def split_cell(cell: str, separator: str | None = None) -> list[str]:
    if (items := listed(cell)) is not None:
        return items
    parts = cell.split(separator) if separator else re.split(_ANY_SEPARATOR, cell)
    return [part.strip() for part in parts if part.strip()]
