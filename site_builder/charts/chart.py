"""What the charts show, as plain numbers. The static SVG and Plotly both draw from these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil, floor, log10

from loop.analysis.answers import AnswerSheet, compared_with, lineage
from loop.analysis.comparison import change_from_baseline
from loop.analysis.reporting import gaps_of
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split

SPLIT_ROLES = {"A": "read by the proposer", "B": "picks the winner", "C": "held out"}
_MOST_GUARDRAILS = 3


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
        return range(0, self.last + 1, max(1, round(_round_step(self.last / 9))))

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
    band: dict[int, tuple[float, float]] = field(default_factory=dict)
    """C's baseline plus the interval of its change, along the winning edits, or all if none won."""
    reference: float | None = None
    """The level of no change."""
    target: float | None = None
    plateau: tuple[int, int] | None = None
    stop: str | None = None
    watermark: str | None = None

    @property
    def gap_labels(self) -> dict[float, str]:
        """By height: the gaps between neighbouring series at the best iteration, where one fits."""
        points = [(s.name, s.values[self.timeline.best] or 0) for s in self.series]
        room = (self.scale.high - self.scale.low) * 0.1
        return {
            round((one + other) / 2, 6): f"{first} − {second}: {one - other:+.2f}"
            for (first, one), (second, other) in pairwise(points)
            if abs(one - other) > room
            and not any(min(one, other) < value < max(one, other) for _, value in points)
        }

    @property
    def shows_target(self) -> bool:
        return self.target is not None and self.scale.low <= self.target <= self.scale.high


def timeline_of(log: RunLog, best: int) -> Timeline:
    return Timeline(
        parents=[compared_with(step) for step in log.iterations],
        kept=lineage(log, best),
        summaries=[step.edit_summary or "" for step in log.iterations],
    )


def score_chart(log: RunLog, timeline: Timeline, sheets: Mapping[Split, AnswerSheet]) -> Chart:
    steps, metadata = log.iterations, log.metadata
    scores = {split: [step.scores[split].macro_f1 for step in steps] for split in SPLITS}
    start = scores["C"][0]
    band = {}
    if sheets and timeline.last and not log.is_mock:
        along = timeline.kept if timeline.best else range(len(steps))
        changes = {at: change_from_baseline(sheets["C"], at) for at in along}
        band = {at: (max(0, start + c.low), min(1, start + c.high)) for at, c in changes.items()}
    values = [value for line in (*scores.values(), *band.values()) for value in line]
    # A distant target would flatten the curves, so it stays in the legend alone.
    reach = 2 * max(max(values) - min(values), 0.1)
    if metadata.target is not None and min(values) - reach < metadata.target < max(values) + reach:
        values.append(metadata.target)
    plateau = None
    if metadata.plateau and timeline.last > timeline.best:
        plateau = timeline.best, min(timeline.last, timeline.best + metadata.plateau)
    return Chart(
        id="scores",
        title="Macro-F1 by iteration",
        timeline=timeline,
        series=[Series(s, s.lower(), scores[s], SPLIT_ROLES[s]) for s in SPLITS],
        scale=_fit(values, 6, 0.04, limits=(0, 1)),
        band=band,
        reference=start if band else None,
        target=metadata.target,
        plateau=plateau,
        stop=f"stopped: {log.summary.done_signal[:24]}" if log.summary else "unfinished",
        watermark="MOCK: NOT MEASURED" if log.is_mock else None,
    )


def small_charts(log: RunLog, timeline: Timeline, lengths: Sequence[int]) -> list[Chart]:
    steps = log.iterations
    gaps = [gaps_of(step) for step in steps]
    memorizing, shift = [gap.a_minus_b for gap in gaps], [gap.b_minus_c for gap in gaps]
    both = [
        Series("A − B", "a", memorizing, "memorizing"),
        Series("B − C", "b", shift, "domain shift"),
    ]
    scale = _fit([0, *memorizing, *shift], 3, 0.04)
    charts = [Chart("gaps", "The two gaps", timeline, both, scale, "+.3f", reference=0)]
    axes = list(dict.fromkeys(axis for step in steps for axis in step.guardrails))
    guardrails = [
        Series(
            axis,
            style,
            [s.guardrails[axis].macro_f1 if axis in s.guardrails else None for s in steps],
        )
        for axis, style in zip(axes[:_MOST_GUARDRAILS], "cba", strict=False)
    ]
    if guardrails:
        values = [value for series in guardrails for value in series.values if value is not None]
        scale = _fit(values, 3, 0.1, limits=(0, 1))
        charts.append(Chart("guardrail", "Guardrail macro-F1 on C", timeline, guardrails, scale))
    title, scale = f"Length of the {log.dialect.subject}", _fit(lengths, 3, 20, (0, float("inf")))
    return [
        *charts,
        Chart("length", title, timeline, [Series("characters", "a", lengths)], scale, ","),
    ]


def _fit(
    values: Sequence[float], ticks: int, least_span: float, limits: tuple[float, float] = (-1, 1)
) -> Scale:
    span = max(max(values) - min(values), least_span)
    middle = (max(values) + min(values)) / 2
    low, high = middle - span * 0.61, middle + span * 0.57
    step = _round_step((high - low) / (ticks + 1))
    first, last = ceil(max(low, limits[0]) / step), floor(min(high, limits[1]) / step)
    marks = [round(at * step, 6) for at in range(first, last + 1)]
    labels = {mark: f"{mark:,.0f}" if step >= 1 else f"{mark:.2f}" for mark in marks}
    return Scale(round(low, 6), round(high, 6), labels)


def _round_step(least: float) -> float:
    """The smallest of 1, 2 and 5, times a power of ten, that is no less."""
    unit = 10.0 ** floor(log10(least or 1))
    return next(unit * size for size in (1, 2, 5, 10) if unit * size >= least)
