"""Describes line charts and the tree of edits as plain numbers, and makes Plotly figures.

The static SVG, the card and Plotly all draw from these numbers. Colours are CSS variables, which
the page resolves for its theme.
"""

import html
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import ceil, floor, inf, log10
from typing import Any

# The static SVG has the same margins, so nothing moves when Plotly takes its place.
MARGIN = {"l": 44, "r": 8, "t": 22, "b": 24}
_MARKS = {"a": ("circle", "2px,3px"), "b": ("square", "6px,4px"), "c": ("diamond", "solid")}
_Trace = dict[str, Any]
_scatter = partial(dict[str, Any], type="scatter")
_escape = partial(html.escape, quote=False)
_LINE: dict[str, Any] = {"mode": "lines", "hoverinfo": "skip"}


@dataclass(frozen=True)
class Series:
    name: str
    style: str
    """The style is `a`, `b` or `c`, each of which has a colour, a marker and a dash."""
    values: Sequence[float | None]
    note: str = ""


@dataclass(frozen=True)
class Timeline:
    """The iterations of a run and their parents, which all of its charts share."""

    parents: list[int]
    kept: list[int]
    """These iterations lead from the baseline to the best one."""
    summaries: list[str]
    merged: dict[int, list[int]] = field(default_factory=dict)
    """An iteration that merges several prompts maps to its parents after the first."""

    @cached_property
    def ancestry(self) -> set[int]:
        """Return the best iteration and all that it descends from, through merges too."""
        found = {self.best}
        for at in range(self.best, 0, -1):
            if at in found:
                found.update(self.parents_of(at))
        return found

    def heir_of(self, iteration: int) -> int:
        """Return the first ancestor of the best iteration that built on this one."""
        return min(at for at in self.ancestry if at and iteration in self.parents_of(at))

    def parents_of(self, iteration: int) -> list[int]:
        return [self.parents[iteration], *self.merged.get(iteration, [])]

    @property
    def edges(self) -> list[tuple[int, int, str]]:
        """List each parent with its child and the edge's kind: `merge`, `kept` or `discarded`."""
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
        """Return a value's position, as a percentage of the height from the top."""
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
    """Each iteration maps to C's baseline score plus the interval of its change."""
    reference: float | None = None
    """A line at this level marks no change."""
    target: float | None = None
    plateau: tuple[int, int] | None = None
    rows: dict[str, str] = field(default_factory=dict)
    """Each split maps to the number of rows that its curve rests on, in words."""
    note: str | None = None
    watermark: str | None = None
    best_label: str = "best on B"

    @property
    def shows_target(self) -> bool:
        return self.target is not None and self.scale.low <= self.target <= self.scale.high


def fitted_scale(
    values: Sequence[float], ticks: int, least_span: float, limits: tuple[float, float] = (0, inf)
) -> Scale:
    """Fit a scale to the values, with about this many ticks and none outside the limits."""
    span = max(max(values) - min(values), least_span)
    middle = (max(values) + min(values)) / 2
    low, high = middle - span * 0.61, middle + span * 0.57
    step = _round_step((high - low) / (ticks + 1))
    first, last = ceil(max(low, limits[0]) / step), floor(min(high, limits[1]) / step)
    marks = [round(at * step, 6) for at in range(first, last + 1)]
    labels = {mark: f"{mark:,.0f}" if step >= 1 else f"{mark:.2f}" for mark in marks}
    return Scale(round(low, 6), round(high, 6), labels)


def scale_around_zero(ends: Sequence[float]) -> Scale:
    """Make one scale for several intervals, so that they can be compared by eye."""
    return Scale(min([-0.02, *ends]) * 1.08, max([0.02, *ends]) * 1.08, {})


def _round_step(least: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    unit = 10.0 ** floor(log10(least or 1))
    return next(unit * size for size in (1, 2, 5, 10) if unit * size >= least)


@dataclass(frozen=True)
class Tree:
    """The edits laid out right of their parents, with the winner's line as the top row."""

    timeline: Timeline
    depths: dict[int, int]
    rows: dict[int, int]

    @property
    def last_depth(self) -> int:
        return max(self.depths.values())

    @property
    def last_row(self) -> int:
        return max(1, *self.rows.values())

    def x(self, iteration: int) -> float:
        """Return an iteration's position in percent, as `y` does."""
        return round(100 * self.depths[iteration] / self.last_depth, 2)

    def y(self, iteration: int) -> float:
        return round(100 * self.rows[iteration] / self.last_row, 2)

    def line(self, iteration: int) -> float:
        """Return the position from the top in an upright tree, in which `y` runs across."""
        return round(100 * iteration / self.timeline.last, 2)

    def path(self, parent: int, child: int, kind: str, is_upright: bool = False) -> str:
        """Return an edge's SVG path. A merge's runs between the nodes, and so crosses none."""
        steps = {parent: parent, child: child} if is_upright else self.depths
        start, end, row, own_row = steps[parent], steps[child], self.rows[parent], self.rows[child]
        corners: list[tuple[float, float]] = [(start, own_row)]
        if kind == "merge":
            leaving = row + (0.5 if own_row > row or not row else -0.5)
            arriving = leaving if own_row == row else own_row + (0.5 if own_row < row else -0.5)
            corners = [(start + 0.5, leaving), (start + 0.5, arriving), (end - 0.5, arriving)]
            # Merges that share a gap run side by side.
            aside = (0, 0.08, -0.08)[list(self.timeline.merged).index(child) % 3]
            corners = [(step + aside, lane + aside) for step, lane in corners]
        last = self.timeline.last if is_upright else self.last_depth
        points = (
            (round(100 * step / last, 2), round(100 * lane / self.last_row, 2))
            for step, lane in [(start, row), *corners, (end, own_row)]
        )
        return "M" + "L".join(f"{y} {x}" if is_upright else f"{x} {y}" for x, y in points)


def tree_of(timeline: Timeline) -> Tree | None:
    """Lay out the tree, or return `None` if each edit built on the one before."""
    children = defaultdict(list)
    for child, parent in enumerate(timeline.parents[1:], start=1):
        children[parent].append(child)
    if not timeline.merged and all(len(siblings) == 1 for siblings in children.values()):
        return None
    depths, rows = {0: 0}, {}
    for at in range(1, timeline.last + 1):
        depths[at] = 1 + max(depths[parent] for parent in timeline.parents_of(at))
    waiting, row = [0], 0
    while waiting:
        at = waiting.pop()
        rows[at] = row
        row += not children[at]
        waiting += sorted(children[at], key=lambda child: child not in timeline.kept)[::-1]
    return Tree(timeline, depths, rows)


def figure_json(chart: Chart) -> dict[str, Any]:
    """Return a Plotly figure as plain data, since Plotly's own classes are slow to load."""
    timeline, scale = chart.timeline, chart.scale
    axis = {"fixedrange": True, "zeroline": False, "automargin": False, "ticklabelstandoff": 6}
    return {
        "data": [
            *(_band(chart) if chart.band else []),
            *(line for series in chart.series for line in _lines(chart, series)),
            *(_points(chart, series) for series in chart.series),
        ],
        "layout": {
            "template": {},
            "margin": MARGIN,
            "showlegend": False,
            "dragmode": False,
            "hovermode": "closest",
            "hoverdistance": 40,
            "hoverlabel": {
                "bgcolor": "var(--card)",
                "bordercolor": "var(--rule)",
                "font": {"color": "var(--ink)"},
                "align": "left",
            },
            "font": {"color": "var(--soft)", "size": 12},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "xaxis": axis
            | {"range": timeline.extent, "tickvals": list(timeline.ticks), "showgrid": False},
            "yaxis": axis
            | {
                "range": [scale.low, scale.high],
                "tickvals": list(scale.ticks),
                "ticktext": list(scale.ticks.values()),
                "gridcolor": "var(--grid)",
            },
            "shapes": _shapes(chart),
            "annotations": _annotations(chart) if chart.is_main else [],
        },
    }


def _band(chart: Chart) -> list[_Trace]:
    lows, highs = zip(*chart.band.values(), strict=True)
    outline = {"x": [*chart.band, *reversed(chart.band)], "y": [*highs, *reversed(lows)]}
    fill = {"fill": "toself", "fillcolor": "var(--band)", "line": {"width": 0}}
    return [_scatter(name="95% interval of C", **outline, **fill, **_LINE)]


def _lines(chart: Chart, series: Series) -> list[_Trace]:
    timeline = chart.timeline
    branches = [at for end in timeline.discarded for at in (timeline.parents[end], end, None)]
    look = {"color": f"var(--{series.style})", "dash": _MARKS[series.style][1]}
    return [
        _scatter(
            name=f"{_escape(series.name)}, {name}",
            x=path,
            y=[None if at is None else series.values[at] for at in path],
            line=look | {"width": width},
            opacity=opacity,
            **_LINE,
        )
        for name, path, width, opacity in (
            ("discarded", branches, 1, 0.45),
            ("kept", timeline.kept, 2, 1),
        )
        if path
    ]


def _points(chart: Chart, series: Series) -> _Trace:
    timeline, colour = chart.timeline, f"var(--{series.style})"
    iterations = range(len(series.values))
    return _scatter(
        name=_escape(series.name),
        x=list(iterations),
        y=list(series.values),
        mode="markers",
        marker={
            "symbol": _MARKS[series.style][0],
            "size": 7 if chart.is_main else 5,
            "color": [colour if at in timeline.ancestry else "var(--paper)" for at in iterations],
            "line": {"color": colour, "width": 1.5},
        },
        text=[_hover(chart, series, at) for at in iterations],
        hovertemplate="%{text}<extra></extra>",
    )


def _hover(chart: Chart, series: Series, at: int) -> str:
    value = series.values[at]
    shown = "not measured" if value is None else format(value, chart.number_format)
    lines = [f"Iteration {at}, {series.name}: {shown}"]
    if chart.is_main:
        lines += textwrap.wrap(chart.timeline.summaries[at], 40, max_lines=3, placeholder=" …")
    return "<br>".join(map(_escape, lines))


def _shapes(chart: Chart) -> list[dict[str, Any]]:
    across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "layer": "above"}
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    thin = {"color": "var(--soft)", "width": 1}
    shapes: list[dict[str, Any]] = []
    if chart.plateau:
        window = {"type": "rect", "x0": chart.plateau[0], "x1": chart.plateau[1], "name": "plateau"}
        shapes.append(upright | window | {"fillcolor": "var(--window)", "line": {"width": 0}})
    if chart.shows_target:
        level = {"y0": chart.target, "y1": chart.target, "name": "target"}
        shapes.append(across | level | {"line": {"color": "var(--b)", "width": 1}})
    if chart.reference is not None:
        level = {"y0": chart.reference, "y1": chart.reference, "opacity": 0.6}
        shapes.append(across | level | {"line": thin})
    best = {"x0": chart.timeline.best, "x1": chart.timeline.best, "name": "best", "opacity": 0.6}
    return [*shapes, upright | best | {"line": thin}]


def _annotations(chart: Chart) -> list[dict[str, Any]]:
    timeline = chart.timeline
    side = "right" if timeline.percent(timeline.best) > 85 else "center"
    notes: list[dict[str, Any]] = [
        {"text": chart.best_label, "x": timeline.best, "y": 1, "xanchor": side}
    ]
    if chart.watermark:
        place = {"xref": "paper", "x": 0.5, "y": 0.15, "font": {"size": 18}}
        notes.append(place | {"text": chart.watermark})
    return [{"showarrow": False, "yref": "paper", "yanchor": "bottom"} | note for note in notes]
