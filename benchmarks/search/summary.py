"""Means over seeds, with their intervals, as Markdown tables and a chart."""

from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.search.trial import Trace

# Student's t at 97.5%, by degrees of freedom. Between entries, the wider one is used.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 6: 2.447, 9: 2.262, 19: 2.093, 39: 2.023}

COLOURS = ("#1f5fa8", "#b8541a", "#7a4b9c")

# Method -> a trace per seed.
Traces = Mapping[str, Sequence[Trace]]


def mean_and_interval(values: Sequence[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:+.3f}"
    t = _T[max(df for df in _T if df < len(values))]
    mean, reach = fmean(values), t * stdev(values) / len(values) ** 0.5
    return f"{mean:+.3f} ({mean - reach:+.3f} to {mean + reach:+.3f})"


def table_row(name: str, traces: Sequence[Trace]) -> list[str]:
    chosen = [trace.chosen(inf) for trace in traces]
    return [
        name,
        mean_and_interval([trace.gain(inf) for trace in traces]),
        f"{fmean(point.b - point.c for point in chosen):+.3f}",
        f"{fmean(trace.evaluations for trace in traces):,.0f}",
        f"{fmean(point.length for point in chosen):,.0f}",
    ]


def print_table(title: str, header: list[str], rows: Sequence[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def plot(results: Mapping[str, Traces], out: Path) -> None:
    """Mean gain against budget, a panel per task, as a self-contained page."""
    from plotly.subplots import make_subplots

    figure = make_subplots(cols=len(results), subplot_titles=list(results))
    styles = [*zip(COLOURS, ("solid", "dash", "dashdot"), strict=True)]
    for column, by_method in enumerate(results.values(), 1):
        most = max(trace.evaluations for traces in by_method.values() for trace in traces)
        budgets = [most * step / 60 for step in range(61)]
        for (name, traces), (colour, dash) in zip(by_method.items(), styles, strict=True):
            shown = [b for b in budgets if b <= max(t.evaluations for t in traces) + most / 60]
            figure.add_scatter(
                x=shown,
                y=[fmean(trace.gain(budget) for trace in traces) for budget in shown],
                name=name,
                mode="lines",
                line={"color": colour, "dash": dash},
                showlegend=column == 1,
                row=1,
                col=column,
            )
    figure.update_xaxes(title="Row evaluations")
    figure.update_yaxes(title="Mean gain in macro-F1 on C", col=1)
    legend = {"orientation": "h", "y": -0.22}
    figure.update_layout(template="simple_white", width=1200, height=440, legend=legend)
    figure.update_layout(margin={"t": 40, "r": 20})
    figure.write_html(out, config={"displayModeBar": False})
