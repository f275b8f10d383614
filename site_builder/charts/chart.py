"""What the charts show, as plain numbers. The static SVG and Plotly both draw from these.

Where each iteration stands in the drawing of a run that branched.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, floor, inf, log10


@dataclass(frozen=True)
class Series:
    name: str
    style: str
    """`a`, `b` or `c`: a colour, a marker and a dash."""
    values: Sequence[float | None]
    note: str = ""


@dataclass(frozen=True)
class Timeline:
    """The iterations, which every chart of a run shares."""

    parents: list[int]
    kept: list[int]
    """The lineage of the best iteration."""
    summaries: list[str]
    merged: dict[int, list[int]] = field(default_factory=dict)
    """By iteration, any parents after the first."""

    @cached_property
    def ancestry(self) -> set[int]:
        """The best iteration and all that it descends from, through merges too."""
        found = {self.best}
        for at in range(self.best, 0, -1):
            if at in found:
                found.update(self.parents_of(at))
        return found

    def heir_of(self, iteration: int) -> int:
        """The first of the best one's ancestry that built on this."""
        return min(at for at in self.ancestry if at and iteration in self.parents_of(at))

    def parents_of(self, iteration: int) -> list[int]:
        return [self.parents[iteration], *self.merged.get(iteration, [])]

    @property
    def edges(self) -> list[tuple[int, int, str]]:
        """A parent, its child, and `merge`, `kept` or `discarded`."""
        merges = [(other, at, "merge") for at, others in self.merged.items() for other in others]
        return merges + [
            (parent, at, "kept" if at in self.ancestry else "discarded")
            for at, parent in enumerate(self.parents[1:], start=1)
        ]

    @property
    def last(self) -> int:
        return len(self.parents) - 1

    @property
    def best(self) -> int:
        return self.kept[-1]

    @property
    def discarded(self) -> list[int]:
        return [at for at in range(len(self.parents)) if at not in self.kept]

    @property
    def extent(self) -> tuple[float, float]:
        margin = max(self.last, 1) * 0.035
        return (-margin, self.last + margin) if self.last else (-1, 1)

    @property
    def ticks(self) -> range:
        return range(0, self.last + 1, max(1, round(_round_step(self.last / 8))))

    def percent(self, iteration: float) -> float:
        low, high = self.extent
        return round(100 * (iteration - low) / (high - low), 2)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: dict[float, str]

    def percent(self, value: float) -> float:
        """Measured from the top."""
        return round(100 * (self.high - value) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    id: str
    title: str
    timeline: Timeline
    series: list[Series]
    scale: Scale
    number_format: str = ".3f"
    is_main: bool = False
    band: dict[float, tuple[float, float]] = field(default_factory=dict)
    """By iteration: C's baseline plus the interval of its change."""
    reference: float | None = None
    """The level of no change."""
    target: float | None = None
    plateau: tuple[int, int] | None = None
    watermark: str | None = None
    best_label: str = "best on B"

    @property
    def shows_target(self) -> bool:
        return self.target is not None and self.scale.low <= self.target <= self.scale.high


def fitted_scale(
    values: Sequence[float], ticks: int, least_span: float, limits: tuple[float, float] = (0, inf)
) -> Scale:
    """With about this many ticks, none of them outside the limits."""
    span = max(max(values) - min(values), least_span)
    middle = (max(values) + min(values)) / 2
    low, high = middle - span * 0.61, middle + span * 0.57
    step = _round_step((high - low) / (ticks + 1))
    first, last = ceil(max(low, limits[0]) / step), floor(min(high, limits[1]) / step)
    marks = [round(at * step, 6) for at in range(first, last + 1)]
    labels = {mark: f"{mark:,.0f}" if step >= 1 else f"{mark:.2f}" for mark in marks}
    return Scale(round(low, 6), round(high, 6), labels)


def scale_around_zero(ends: Sequence[float]) -> Scale:
    """One scale for several intervals, so that they can be compared by eye."""
    return Scale(min([-0.02, *ends]) * 1.08, max([0.02, *ends]) * 1.08, {})


def _round_step(least: float) -> float:
    """The smallest of 1, 2 and 5, times a power of ten, that is no less."""
    unit = 10.0 ** floor(log10(least or 1))
    return next(unit * size for size in (1, 2, 5, 10) if unit * size >= least)


@dataclass(frozen=True)
class Tree:
    """An edit stands right of its parent. The winner's line is the top row, and no lines cross."""

    timeline: Timeline
    depths: dict[int, int]
    rows: dict[int, int]

    @property
    def last_depth(self) -> int:
        return max(self.depths.values())

    @property
    def last_row(self) -> int:
        return max(self.rows.values())

    def x(self, iteration: int) -> float:
        """In percent, as is `y`."""
        return round(100 * self.depths[iteration] / self.last_depth, 2)

    def y(self, iteration: int) -> float:
        return round(100 * self.rows[iteration] / max(1, self.last_row), 2)

    def line(self, iteration: int) -> float:
        """From the top of a tree that stands upright, where `y` runs across."""
        return round(100 * iteration / self.timeline.last, 2)


def tree_of(timeline: Timeline) -> Tree | None:
    """`None` for a run in which each edit built on the one before."""
    children = defaultdict(list)
    for child, parent in enumerate(timeline.parents[1:], start=1):
        children[parent].append(child)
    if not timeline.merged and all(len(siblings) == 1 for siblings in children.values()):
        return None
    depths, rows = {}, {}
    waiting, row = [(0, 0)], 0
    while waiting:
        at, depth = waiting.pop()
        depths[at], rows[at] = depth, row
        row += not children[at]
        kept_first = sorted(children[at], key=lambda child: child not in timeline.kept)
        waiting += [(child, depth + 1) for child in reversed(kept_first)]
    return Tree(timeline, depths, rows)
