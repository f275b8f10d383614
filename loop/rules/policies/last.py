"""Build on the latest prompt, even after a regression."""

from collections.abc import Sequence

from loop.rules.selection import ValidationScore


def choose_parent(history: Sequence[ValidationScore], seed: int) -> int:
    return history[-1].iteration
