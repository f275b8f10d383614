"""Any number of labels a row, none included. A row is right when its whole set is."""

from collections.abc import Iterable
from typing import Any

from loop.axes.axis import NO_ANSWER, Axis, labels_in
from loop.axes.cells import split_cell
from loop.metrics.counts import Value
from loop.words import text_key

MISSED, NOT_THERE = "(missed)", "(not there)"


class MultiAxis(Axis):
    kind = "multi"
    takes_several = True
    how_to_answer = "every label that applies, which may be none,"

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": {"type": "string", "enum": self.labels}}

    def longest_answer(self) -> Value:
        return self.labels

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
