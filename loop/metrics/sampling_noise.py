"""Whether a model disagrees with its logged answers more than it disagrees with itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loop.metrics.comparison import SEED
from loop.metrics.intervals import DRAWS


class AskedAgain(NamedTuple):
    """Rows that were drawn at random from one part of a log."""

    weight: float
    """That part's share of the log."""
    rows: int
    differed: int
    """From the log."""


def chance_of_sampling(parts: Sequence[AskedAgain], wavered: int) -> float:
    """A one-sided p-value. `wavered` rows, of all these, got two different answers just now.

    Each rate is taken at its exact (Clopper-Pearson) bound, against the finding. The parts are
    weighted because rows where two prompts differ are drawn more often, and hold more flukes.
    """
    random, rows = np.random.default_rng(SEED), sum(part.rows for part in parts)
    if wavered == rows:
        return 1.0
    with_log = np.zeros(DRAWS)
    for part in parts:
        if part.differed:
            with_log += part.weight * random.beta(
                part.differed, part.rows - part.differed + 1, DRAWS
            )
    with_itself = random.beta(wavered + 1, rows - wavered, DRAWS)
    total = sum(part.weight for part in parts)
    return float(np.mean(with_itself >= with_log / total))
