"""An axis is one label column: a single label, a set of labels, or a place on a scale.

Each kind of axis owns its JSON Schema, how it reads a table's cell, and what counts as right.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from math import gcd
from statistics import fmean
from typing import Any, ClassVar, Literal

from loop.axes.reply_parser import AxisParser, listed, split_list
from loop.metrics.counts import Answers, RowCount, Value, distinct_pairs
from loop.text import text_key

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")
_GUARDED = re.compile(r"^'(?=[=+\-@])")
_ARRAY = re.compile(r"(?:np\.)?array\((\[.*\])(?:,\s*dtype=[^)]*)?\)", re.DOTALL)
_ITEM = re.compile(
    r"""(?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|(-?\d+(?:\.\d*)?))\)?(?:\s*,\s*|\s+|$)"""
)
NO_ANSWER, MISSED, NOT_THERE = "(no answer)", "(missed)", "(not there)"
# Counts are whole numbers, so a scale is cut into at most this many equal steps.
_MOST_STEPS = 10**5
_FINEST_STEP = 1e-6

AxisKind = Literal["single", "multi", "ordinal"]


def cell_key(label: str) -> str:
    """Returns a key that is equal for 1 and 1.0, but not for 1.1 and 1.10, or for 7 and 007."""
    key = _GUARDED.sub("", text_key(label))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(key)) else key


def list_items(cell: str) -> list[str] | None:
    """Returns the items of a cell that JSON, Python or NumPy wrote as a list, or else `None`."""
    if (items := listed(cell)) is not None:
        return items
    if array := _ARRAY.fullmatch(cell):
        cell = array[1]
    if cell in ("set()", "()"):
        return []
    brackets, inner = cell[:1] + cell[-1:], cell[1:-1].strip()
    # "(1)" may be a label's name.
    if brackets not in ("[]", "{}", "()") or (brackets == "()" and "," not in inner):
        return None
    items, at = [], 0
    while found := _ITEM.match(inner, at):
        items.append("".join(found.groups("")).strip())
        at = found.end()
    if at == len(inner):
        return [item for item in items if item]
    is_bare_list = brackets == "[]" and re.fullmatch(r"[^\W\d][\w -]*(,[\w -]+)+", inner)
    return split_list(inner, ",") if is_bare_list else None


def split_cell(cell: str, separator: str | None = None) -> list[str]:
    items = list_items(cell)
    return split_list(cell, separator) if items is None else items


class UnknownLabel(ValueError):
    """A cell holds something that is no label of the axis."""

    def __init__(self, message: str, axis: str | None = None, label: str | None = None) -> None:
        super().__init__(message)
        self.axis, self.label = axis, label


class Axis(ABC):
    """The labels of one column, with what every kind of axis does with them."""

    kind: ClassVar[str]
    takes_several: ClassVar[bool] = False
    how_to_answer: ClassVar[str]
    """This completes "Choose ...", for a start prompt or a proposer."""

    def __init__(
        self, name: str, labels: Sequence[str], values: Sequence[float] | None = None
    ) -> None:
        self.name = name
        self.labels = list(labels)
        self.values = list(values if values and len(values) == len(labels) else range(len(labels)))
        """These are the labels' positions, if they make a scale."""
        self._places = {label: at for at, label in enumerate(labels)}
        self._by_key = {text_key(label): label for label in labels}
        self._by_cell_key = {cell_key(label): label for label in labels}
        self._parser = AxisParser(name, labels, self.takes_several)

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """Returns the JSON Schema of an answer."""

    @abstractmethod
    def longest_answer(self) -> Value: ...

    def read(self, given: object) -> Value | None:
        """Returns the answer in a JSON value or a piece of a reply, or `None` if it has none."""
        return self._parser.read(given)

    @abstractmethod
    def read_cell(self, cell: str, separator: str | None = None) -> Value | None:
        """Returns the truth in a table's cell, or `None` if it has none. Raises `UnknownLabel`."""

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Says whether this is a value of the axis, exactly as `read` would give it."""

    @abstractmethod
    def confusions(self, truth: Value, answer: Value | None) -> list[tuple[str, str]]:
        """Lists what is wrong with an answer, as pairs of what was true and what was given."""

    def is_right(self, truth: Value, answer: Value | None) -> bool:
        return truth == answer

    def fixed(self, truth: Sequence[Value], before: Answers, after: Answers) -> list[int]:
        """Returns the indexes of the rows that were wrong before and are right after."""
        rows = enumerate(zip(truth, before, after, strict=True))
        return [
            at for at, (x, old, new) in rows if self.is_right(x, new) and not self.is_right(x, old)
        ]

    def count(self, truth: Value, answer: Value | None) -> RowCount:
        true, given = (
            [self._places[label] for label in labels_in(value) if label in self._places]
            for value in (truth, answer)
        )
        return RowCount(true, given, self.is_right(truth, answer))

    def confusion_counts(self, truth: Sequence[Value], answers: Answers) -> dict[str, int]:
        """Counts each confusion under the key `truth->answer`, the most frequent first."""
        counts: Counter[tuple[str, str]] = Counter()
        for pair, times in distinct_pairs(zip(truth, answers, strict=True)):
            for confusion in self.confusions(*pair):
                counts[confusion] += times
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        return {f"{true}->{given}": count for (true, given), count in ranked}

    def find_label(self, given: object) -> str | None:
        return self._parser.find_label(given)

    def _true_label(self, text: str) -> str:
        label = self._by_key.get(text_key(text)) or self._by_cell_key.get(cell_key(text))
        if label is None:
            raise UnknownLabel(
                f"{text[:80]!r} is not among axes.{self.name}.labels in task.toml; "
                "correct the row, or add the label",
                self.name,
                text,
            )
        return label


def labels_in(value: Value | None) -> Sequence[str]:
    return () if value is None else (value,) if isinstance(value, str) else value


def shown(value: Value | None) -> str:
    return NO_ANSWER if value is None else ", ".join(labels_in(value)) or "(none)"


class SingleAxis(Axis):
    """Each row has exactly one label."""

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


class MultiAxis(Axis):
    """A row has any number of labels, perhaps none. It is right when its whole set is."""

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


class OrdinalAxis(SingleAxis):
    """Each row has one label from a scale. An objective may weigh a near miss less."""

    kind = "ordinal"
    how_to_answer = "exactly one label from the ordered scale"

    def count(self, truth: Value, answer: Value | None) -> RowCount:
        true, given = self._places_of(truth, answer)
        return replace(super().count(truth, answer), ranks=(self._steps[true], self._steps[given]))

    def mean_error(self, truth: Sequence[Value], answers: Answers) -> float:
        """Returns the mean absolute error in the labels' numbers, or else in places."""
        pairs = (self._places_of(*pair) for pair in zip(truth, answers, strict=True))
        return fmean([abs(self.values[true] - self.values[given]) for true, given in pairs] or [0])

    def _places_of(self, truth: Value, answer: Value | None) -> tuple[int, int]:
        """Returns both places. No answer is put at the far end, so a prompt gains nothing by it."""
        true = self._places.get(str(truth), 0)
        ends = (0, len(self.labels) - 1)
        farthest = max(ends, key=lambda end: abs(self.values[end] - self.values[true]))
        return true, self._places.get(answer, farthest) if isinstance(answer, str) else farthest

    @cached_property
    def _steps(self) -> list[int]:
        """Returns each label's distance from the lowest, in whole steps of any size."""
        lowest = min(self.values)
        fine = [round((value - lowest) / _FINEST_STEP) for value in self.values]
        step = max(gcd(*fine), max(fine) / _MOST_STEPS) or 1
        return [round(distance / step) for distance in fine]


AXIS_KINDS: dict[AxisKind, type[Axis]] = {
    "single": SingleAxis,
    "multi": MultiAxis,
    "ordinal": OrdinalAxis,
}
