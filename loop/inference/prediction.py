"""What a classifier gives back for one row, whatever kind of model it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.metrics.counts import Value
from loop.runlog.records import AxisAnswers


@dataclass(frozen=True)
class Prediction:
    labels: dict[str, Value | None]
    """By axis. `None` is no answer, which is wrong. An axis that is left out is not measured."""
    cause: str | None = None
    """Why the primary axis has no answer: how the reply finished, or `outside_labels`."""


def by_axis(predictions: Sequence[Prediction], among: Sequence[Prediction] = ()) -> AxisAnswers:
    """For each axis that any of them, or of the others in their pass, speaks of."""
    axes = dict.fromkeys(axis for each in among or predictions for axis in each.labels)
    return {axis: [each.labels.get(axis) for each in predictions] for axis in axes}
