"""All that a decision may know about an iteration. It has no room for C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loop.metrics.objective import RankKey


@dataclass(frozen=True)
class ValidationScore:
    iteration: int
    b_rank_key: RankKey
    b_per_class_f1: Mapping[str, float]


def best_iteration(history: Sequence[ValidationScore]) -> int:
    """Best on B, earliest on a tie."""
    return max(history, key=lambda score: score.b_rank_key).iteration
