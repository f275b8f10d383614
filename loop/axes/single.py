"""Exactly one label a row."""

from typing import Any

from loop.axes.axis import Axis, UnknownLabel, shown
from loop.axes.cells import list_items
from loop.metrics.counts import Value
from loop.words import text_key


class SingleAxis(Axis):
    kind = "single"
    how_to_answer = "exactly one label"

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": self.labels}

    def longest_answer(self) -> Value:
        return max(self.labels, key=lambda label: len(label.encode()))

    def read_cell(self, cell: str, separator: str | None = None) -> Value | None:
        # Annotation tools export one label as a list of one.
        items = None if text_key(cell) in self._by_key else list_items(cell)
        if items is None:
            return self._true_label(cell) if text_key(cell) else None
        if len(items) > 1:
            raise UnknownLabel(
                f'{cell[:80]} holds several labels; set kind = "multi" on axes.{self.name}'
            )
        return self._true_label(items[0]) if items else None

    def holds(self, value: object) -> bool:
        return isinstance(value, str) and value in self._places

    def confusions(self, truth: Value, answer: Value | None) -> list[tuple[str, str]]:
        return [] if self.is_right(truth, answer) else [(shown(truth), shown(answer))]
