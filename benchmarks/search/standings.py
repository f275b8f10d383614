"""Turns the outcomes of a contest into its figures, its tables and its chart.

The figures hold scores and counts, and no row's text, label or answer, so they can be published.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.search.contest import BUDGET, EARLY, Entry, Outcome
from benchmarks.search.summary import COLOURS, print_table
from loop.axes.axis import SingleAxis
from loop.metrics.comparison import compare
from loop.metrics.objectives import Objective, round_score
from loop.text import signed

POOLED = "pooled"
ENTRIES = {
    "start": "The start prompt",
    "ours.early": f"loop-replay at {EARLY:,}",
    "gepa.early": f"GEPA at {EARLY:,}",
    "ours.final": f"loop-replay at {BUDGET:,}",
    "gepa.final": f"GEPA at {BUDGET:,}",
    "gepa_with_examples": f"GEPA at {BUDGET:,}, with our examples",
}
# Each pair is an entry and the one that it is measured against.
LEADS = (
    ("ours.early", "gepa.early"),
    ("ours.early", "gepa.final"),
    ("ours.final", "gepa.final"),
    ("ours.final", "gepa_with_examples"),
    ("gepa_with_examples", "gepa.final"),
)
_METHODS = {"ours": "loop-replay", "gepa": "GEPA"}
_WIDTH, _HEIGHT = 1100, 400

Figures = dict[str, Any]


def figures_of(outcomes: Mapping[str, Outcome]) -> Figures:
    """Returns the figures of each task, and of all the tasks together."""
    tasks = {
        name: outcome.model_dump(include={"labels", "rows"}) | _measured([outcome])
        for name, outcome in outcomes.items()
    }
    return tasks | {POOLED: _measured([*outcomes.values()])}


def _measured(outcomes: Sequence[Outcome]) -> Figures:
    """No two tasks share a label, so macro-F1 on all their rows is the mean of their scores."""
    objective = Objective(SingleAxis("label", [x for each in outcomes for x in each.labels]))
    truth = [label for each in outcomes for label in each.truth]
    groups = [(at, unit) for at, each in enumerate(outcomes) for unit in each.units]

    def answers(name: str) -> list[str | None]:
        entries: list[Entry] = [*map(attrgetter(name), outcomes)]
        return [answer for entry in entries for answer in entry.answers]

    def change(new: str, old: str) -> dict[str, float]:
        return asdict(compare(truth, answers(old), answers(new), objective, groups))

    def mean(path: str) -> float:
        return round_score(fmean(map(attrgetter(path), outcomes)))

    def curve(method: str) -> list[tuple[int, float]]:
        curves = [getattr(each, method).curve for each in outcomes]
        moments = sorted({spent for own in curves for spent, _ in own})
        return [(at, round_score(fmean(_held_at(at, own) for own in curves))) for at in moments]

    spending = ("evaluations", "requests", "proposer_tokens")
    return {
        "entries": {
            name: {"on_c": objective.score(truth, answers(name))}
            | {field: mean(f"{name}.{field}") for field in ("on_b", "chars", "examples")}
            | ({} if name == "start" else {"gain": change(name, "start")})
            for name in ENTRIES
        },
        "leads": {f"{new} - {old}": change(new, old) for new, old in LEADS},
        "searches": {
            method: {field: mean(f"{method}.{field}") for field in spending}
            | {"on_b": curve(method)}
            for method in _METHODS
        },
    }


def _held_at(evaluations: int, curve: Sequence[tuple[int, float]]) -> float:
    """The start prompt costs nothing to keep."""
    return [curve[0][1], *(score for spent, score in curve if spent <= evaluations)][-1]


def print_figures(figures: Figures) -> None:
    def table(title: str, rows: Mapping[str, Callable[[Figures], str]]) -> None:
        cells = [[name, *map(cell, figures.values())] for name, cell in rows.items()]
        print_table(title, ["", *figures], cells)

    def cell(show: Callable[[Any], str], *path: str) -> Callable[[Figures], str]:
        def read(own: Any) -> str:
            for key in path:
                own = own[key]
            return show(own)

        return read

    start, *others = ENTRIES
    whole = "{:,.0f}".format
    table(
        "Macro-F1 on C, and its gain",
        {ENTRIES[start]: cell("{:.3f}".format, "entries", start, "on_c")}
        | {ENTRIES[name]: cell(with_interval, "entries", name, "gain") for name in others},
    )
    table(
        "Paired leads on C",
        {
            f"{ENTRIES[new]}, over {ENTRIES[old]}": cell(with_interval, "leads", f"{new} - {old}")
            for new, old in LEADS
        },
    )
    table(
        "Costs, which are means where they are pooled",
        {
            f"{title}, {field.replace('_', ' ')}": cell(whole, "searches", method, field)
            for field in ("evaluations", "requests", "proposer_tokens")
            for method, title in _METHODS.items()
        }
        | {f"{ENTRIES[x]}, characters": cell(whole, "entries", x, "chars") for x in ENTRIES},
    )


def with_interval(change: Mapping[str, float]) -> str:
    delta, low, high = (signed(change[key]) for key in ("delta", "low", "high"))
    return f"{delta} ({low} to {high})"


def draw_chart(figures: Figures, out: Path) -> None:
    """Draws a panel for each task, with the gain on B as a line and that on C as points."""
    from playwright.sync_api import sync_playwright
    from plotly.subplots import make_subplots

    from benchmarks.site import launch

    chart = make_subplots(cols=len(figures), subplot_titles=[*figures], shared_yaxes=True)
    for column, own in enumerate(figures.values(), 1):
        place = {"row": 1, "col": column, "showlegend": column == 1}
        for (method, title), colour, aside in zip(_METHODS.items(), COLOURS, (-1, 1), strict=False):
            search, start = own["searches"][method], own["entries"]["start"]["on_b"]
            steps = [(0, start), *search["on_b"]]
            steps.append((max(BUDGET, search["evaluations"], steps[-1][0]), steps[-1][1]))
            chart.add_scatter(
                x=[spent for spent, _ in steps],
                y=[score - start for _, score in steps],
                name=f"{title} on B",
                mode="lines",
                line={"color": colour, "shape": "hv", "width": 1.5},
                opacity=0.55,
                **place,
            )
            gains = [own["entries"][f"{method}.{when}"]["gain"] for when in ("early", "final")]
            chart.add_scatter(
                # The two methods stand a little apart, so that their intervals can be read.
                x=[at + 20 * aside for at in (EARLY, BUDGET)],
                y=[gain["delta"] for gain in gains],
                error_y={
                    "array": [gain["high"] - gain["delta"] for gain in gains],
                    "arrayminus": [gain["delta"] - gain["low"] for gain in gains],
                    "width": 0,
                },
                name=f"{title} on C, with its 95% interval",
                mode="markers",
                marker={"color": colour, "size": 9, "symbol": "circle" if aside < 0 else "square"},
                **place,
            )
    chart.update_xaxes(title="Row evaluations", tickvals=[0, EARLY, 600, 900, BUDGET], tickangle=0)
    chart.update_yaxes(showgrid=True, zeroline=True)
    chart.update_yaxes(title="Gain in macro-F1", col=1)
    chart.update_layout(
        template="simple_white",
        width=_WIDTH,
        height=_HEIGHT,
        legend={"orientation": "h", "y": -0.25},
        margin={"t": 40, "r": 20, "l": 60},
    )
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        chart.write_html(html := Path(folder, "chart.html"), config={"staticPlot": True})
        page = launch(playwright).new_page()
        page.goto(html.as_uri())
        page.locator(".plot-container").screenshot(path=out)
