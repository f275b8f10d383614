"""Build on a prompt that leads on some label of B, drawn by the number of labels it leads."""

import hashlib
from collections.abc import Sequence

from loop.rules.selection import ValidationScore, best_iteration


def choose_parent(history: Sequence[ValidationScore], seed: int) -> int:
    leaders = [_leader(history, label) for label in sorted(history[0].b_per_class_f1)]
    if not leaders:
        return best_iteration(history)
    # A hash, since `verify` must repeat the draw under any version of Python.
    draw = int.from_bytes(hashlib.sha256(f"{seed}:{len(history)}".encode()).digest())
    return leaders[draw % len(leaders)]


def _leader(history: Sequence[ValidationScore], label: str) -> int:
    # The objective breaks ties, so a dominated prompt never leads.
    return max(history, key=lambda s: (s.b_per_class_f1[label], s.b_rank_key)).iteration
