"""Charts as Plotly figures. Colours are CSS variables, which the page resolves for its theme.

The copy of plotly.js that a page embeds.
"""

import html
import re
import textwrap
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.tables.text_files import decode
from site_builder.charts.chart import Chart, Series
from site_builder.pages.page import pack
from site_builder.theme import read_small

# The static SVG has the same margins, so nothing moves when Plotly takes its place.
MARGIN = {"l": 44, "r": 8, "t": 22, "b": 24}
_MARKS = {"a": ("circle", "2px,3px"), "b": ("square", "6px,4px"), "c": ("diamond", "solid")}
_Trace = dict[str, Any]
_LINE: dict[str, Any] = {"mode": "lines", "hoverinfo": "skip"}


# The bundle's last module, which adds every other kind of chart to the core.
_ENTRY = re.compile(
    r"=(?P<core>[\w$]+)\(\);[\w$]+\.register\(\[[\w$(),]+\]\);"
    r"[\w$]+\.exports=[\w$]+\}\);return [\w$]+\(\);"
)
_ENTRY_SEARCHED = 20_000
_MOST_BYTES = 32 * 2**20


def figure_json(chart: Chart) -> dict[str, Any]:
    """Plain data, which a test checks against Plotly's schema. Its classes are slow to load."""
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


def _scatter(**fields: Any) -> _Trace:
    return {"type": "scatter"} | fields


def _text(text: str) -> str:
    return html.escape(text, quote=False)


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
            name=f"{_text(series.name)}, {name}",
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
        name=_text(series.name),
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
    return "<br>".join(map(_text, lines))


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


@dataclass(frozen=True)
class PlotlyBundle:
    script: str
    blob: str


def plotly_bundle(path: Path | None) -> PlotlyBundle:
    """The user's bundle as it is, or else the core of the one that Plotly's package holds."""
    if path is None:
        return _installed_bundle()
    script = decode(read_small(path, _MOST_BYTES, "a Plotly bundle")).text
    if "Plotly" not in script:
        raise LoopError(f"{path} is not a plotly.js bundle")
    return PlotlyBundle(script, pack(script.encode()))


@cache
def _installed_bundle() -> PlotlyBundle:
    source = files("plotly").joinpath("package_data", "plotly.min.js")
    script = _core_of(source.read_text(encoding="utf-8"))
    return PlotlyBundle(script, pack(script.encode()))


def _core_of(script: str) -> str:
    """Line charts need only the core, a quarter of the bundle. The licences at its end stay.

    Each module stands after those that it needs, so everything after the core can go. A bundle
    that is laid out in another way is kept whole.
    """
    entry = _ENTRY.search(script, len(script) - _ENTRY_SEARCHED)
    if not entry:
        return script
    core = re.search(rf"var {re.escape(entry['core'])}=[\w$]+\([^{{}}]*\{{[^{{}}]*\}}\);", script)
    if not core:
        return script
    return f"{script[: core.end()]}return {entry['core']}();{script[entry.end() :]}"
