"""The schedule of successive halving: at each rung half drop out, and the sample doubles."""

from collections.abc import Iterator
from typing import NamedTuple

SMALLEST_SAMPLE = 100
FIRST_SHARE = 1 / 8


class Rung(NamedTuple):
    rows: int
    candidates: int
    survivors: int


def first_sample(a_size: int) -> int:
    return min(a_size, max(SMALLEST_SAMPLE, round(a_size * FIRST_SHARE)))


def rungs(candidates: int, a_size: int) -> Iterator[Rung]:
    rows = first_sample(a_size)
    while candidates > 1:
        rung = Rung(rows, candidates, (candidates + 1) // 2)
        yield rung
        rows, candidates = min(a_size, rows * 2), rung.survivors
