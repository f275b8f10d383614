"""Private: the kinds of label. Each owns its schema, its parsing, what is right, and its counts."""

from typing import Literal

from loop.axes.axis import Axis
from loop.axes.multi import MultiAxis
from loop.axes.ordinal import OrdinalAxis
from loop.axes.single import SingleAxis

AxisKind = Literal["single", "multi", "ordinal"]

AXIS_KINDS: dict[AxisKind, type[Axis]] = {
    "single": SingleAxis,
    "multi": MultiAxis,
    "ordinal": OrdinalAxis,
}
