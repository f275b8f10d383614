"""The schedule of a race: half the field drops out in each heat, and the sample doubles."""

from collections.abc import Iterator
from typing import NamedTuple

SMALLEST_SAMPLE = 100
FIRST_SHARE = 1 / 8


class Rung(NamedTuple):
    rows: int
    entrants: int
    survivors: int


def first_sample(a_size: int) -> int:
    return min(a_size, max(SMALLEST_SAMPLE, round(a_size * FIRST_SHARE)))


def rungs(entrants: int, a_size: int) -> Iterator[Rung]:
    rows = first_sample(a_size)
    while entrants > 1:
        rung = Rung(rows, entrants, (entrants + 1) // 2)
        yield rung
        rows, entrants = min(a_size, rows * 2), rung.survivors
