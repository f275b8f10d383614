"""All that a decision may know about an iteration. It has no room for C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loop.metrics.objective import Merit


@dataclass(frozen=True)
class Standing:
    iteration: int
    b_merit: Merit
    b_per_class_f1: Mapping[str, float]


def best_iteration(history: Sequence[Standing]) -> int:
    """Best on B, earliest on a tie."""
    return max(history, key=lambda standing: standing.b_merit).iteration
