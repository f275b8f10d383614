"""Build on the prompt that is best on B, so that a regression is dropped."""

from collections.abc import Sequence

from loop.rules.selection import ValidationScore, best_iteration


def choose_parent(history: Sequence[ValidationScore], seed: int) -> int:
    return best_iteration(history)
