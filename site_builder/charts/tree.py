"""Where each iteration stands in the drawing of a run that branched."""

from collections import defaultdict
from dataclasses import dataclass

from site_builder.charts.chart import Timeline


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
