"""Where each iteration stands in the drawing of a run that branched."""

from dataclasses import dataclass

from site_builder.charts.chart import Timeline

# Pixels.
_LANE, _MOST_HEIGHT = 27, 66


@dataclass(frozen=True)
class Tree:
    """Iterations run from left to right. The winner's line is on top, and branches hang below."""

    timeline: Timeline
    lanes: list[int]

    @property
    def height(self) -> int:
        return min(_MOST_HEIGHT, _LANE * max(self.lanes))

    def x(self, iteration: int) -> float:
        """In percent, as is `y`."""
        return round(100 * iteration / self.timeline.last, 2)

    def y(self, iteration: int) -> float:
        return round(100 * self.lanes[iteration] / max(self.lanes), 2)


def tree_of(timeline: Timeline) -> Tree | None:
    """`None` for a run in which each edit built on the one before."""
    if all(parent == at for at, parent in enumerate(timeline.parents[1:])):
        return None
    branches: list[list[int]] = []
    for at in timeline.discarded:
        continued = next((b for b in branches if b[-1] == timeline.parents[at]), None)
        if continued:
            continued.append(at)
        else:
            branches.append([at])
    lanes = [0] * len(timeline.parents)
    taken_until: dict[int, int] = {}
    for branch in branches:
        lane = lanes[timeline.parents[branch[0]]] + 1
        while taken_until.get(lane, 0) > branch[0]:
            lane += 1
        taken_until[lane] = branch[-1]
        for at in branch:
            lanes[at] = lane
    return Tree(timeline, lanes)
