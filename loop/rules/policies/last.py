"""Build on the latest prompt, even after a regression."""

from collections.abc import Sequence

from loop.rules.standing import Standing


def choose_parent(history: Sequence[Standing], seed: int) -> int:
    return history[-1].iteration
