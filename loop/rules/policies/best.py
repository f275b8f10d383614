"""Build on the prompt that is best on B, so that a regression is dropped."""

from collections.abc import Sequence

from loop.rules.standing import Standing, best_iteration


def choose_parent(history: Sequence[Standing], seed: int) -> int:
    return best_iteration(history)
