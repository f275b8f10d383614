"""All that a decision may know about an iteration. It has no room for C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loop.runlog.records import Iteration


@dataclass(frozen=True)
class Standing:
    iteration: int
    b_macro_f1: float
    b_per_class_f1: Mapping[str, float]


def standings(iterations: Sequence[Iteration]) -> list[Standing]:
    return [
        Standing(step.iteration, step.scores["B"].macro_f1, step.scores["B"].per_class_f1)
        for step in iterations
    ]


def best_iteration(history: Sequence[Standing]) -> int:
    """Highest on B, earliest on a tie."""
    return max(history, key=lambda standing: standing.b_macro_f1).iteration
