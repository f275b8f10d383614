"""What every kind of axis does, and how any of them recognizes a label."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

from loop.axes.cells import cell_key
from loop.axes.reply_parser import AxisParser
from loop.metrics.counts import Answers, RowCount, Value, distinct_pairs
from loop.words import text_key

NO_ANSWER = "(no answer)"


class UnknownLabel(ValueError):
    """A cell holds something that is no label of the axis."""


class Axis(ABC):
    kind: ClassVar[str]
    takes_several: ClassVar[bool] = False
    how_to_answer: ClassVar[str]
    """Completes "Choose ...", for a start prompt or a proposer."""

    def __init__(
        self, name: str, labels: Sequence[str], values: Sequence[float] | None = None
    ) -> None:
        self.name = name
        self.labels = list(labels)
        self.values = list(values if values and len(values) == len(labels) else range(len(labels)))
        """Where each label stands, if they make a scale."""
        self._places = {label: at for at, label in enumerate(labels)}
        self._by_key = {text_key(label): label for label in labels}
        self._by_cell_key = {cell_key(label): label for label in labels}
        self._parser = AxisParser(name, labels, self.takes_several)

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of an answer."""

    @abstractmethod
    def longest_answer(self) -> Value: ...

    def read(self, given: object) -> Value | None:
        """The answer in a JSON value or a piece of a reply. `None` if it is outside the labels."""
        return self._parser.read(given)

    @abstractmethod
    def read_cell(self, cell: str, separator: str | None = None) -> Value | None:
        """The truth in a table's cell, or `None` if it has none. Raises `UnknownLabel`."""

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether this is a value of the axis, just as `read` would give it."""

    @abstractmethod
    def confusions(self, truth: Value, answer: Value | None) -> list[tuple[str, str]]:
        """What is wrong with an answer, as pairs of what was true and what was given."""

    def is_right(self, truth: Value, answer: Value | None) -> bool:
        return truth == answer

    def fixed(self, truth: Sequence[Value], before: Answers, after: Answers) -> list[int]:
        """Indexes of the rows that were wrong and became right. Swap the two for broken rows."""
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
        """Keyed `truth->answer`, the largest first."""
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
                "correct the row, or add the label"
            )
        return label


def labels_in(value: Value | None) -> Sequence[str]:
    return () if value is None else (value,) if isinstance(value, str) else value


def shown(value: Value | None) -> str:
    return NO_ANSWER if value is None else ", ".join(labels_in(value)) or "(none)"
