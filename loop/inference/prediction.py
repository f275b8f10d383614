"""What a classifier gives back for one row, whatever kind of model it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loop.metrics.counts import Value
from loop.runlog.probabilities import confidence
from loop.runlog.records import AxisAnswers


@dataclass(frozen=True)
class Prediction:
    """One row's result. Your own function may return one, with a `label`, `probabilities` or both.

    There, `probabilities` is `{label: p}` for the primary axis, or `{axis: {label: p}}`.
    """

    label: Value | None = None
    """On the primary axis. `None` is no answer, which is wrong."""
    probabilities: Mapping[str, Any] = field(default_factory=dict)
    """By axis and label, where the model gives them."""
    labels: dict[str, Value | None] = field(default_factory=dict)
    """By axis. An axis that is left out is not measured."""
    reply: str | None = None
    """The model's own text."""
    served_model: str | None = None
    cause: str | None = None
    """Why the primary axis has no answer: how the reply finished, or `outside_labels`."""
    flip: tuple[Value | None, Value | None] | None = None
    """Under `[swap]`, the two orders' answers where they differ."""
    withheld: Value | None = None
    """The answer, where it was too unsure to be given."""
    seconds: float | None = None
    cost: float | None = None
    """Of the original call, also where the reply came from the cache."""

    def confidence(self, axis: str) -> float | None:
        """That of the answer or, where the classifier abstained, of the one that it withheld."""
        chances, answer = self.probabilities.get(axis), self.labels.get(axis)
        return confidence(chances, self.withheld if answer is None else answer)


def by_axis(predictions: Sequence[Prediction], among: Sequence[Prediction] = ()) -> AxisAnswers:
    """For each axis that any of them, or of the others in their pass, speaks of."""
    axes = dict.fromkeys(axis for each in among or predictions for axis in each.labels)
    return {axis: [each.labels.get(axis) for each in predictions] for axis in axes}
