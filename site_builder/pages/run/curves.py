"""Prepares a run's charts: its scores and gaps, what calibration added, and its coverage."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from itertools import accumulate
from math import ceil, floor
from typing import NamedTuple

from loop.metrics.intervals import PairedChange
from loop.metrics.objectives import round_score
from loop.reports.answers import SplitComparison
from loop.reports.calibration import (
    GainShares,
    abstention,
    abstention_sentence,
    confidences,
    gain_shares,
)
from loop.reports.names import SIDE_MEASURE, capitalized
from loop.reports.wording import SPLIT_ROLES, uncredited_sentence
from loop.runlog.decisions import compared_with, highest, lineage, validation_scores
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS, Split
from loop.text import count
from site_builder.charts.chart import (
    Chart,
    Scale,
    Series,
    Timeline,
    fitted_scale,
    scale_around_zero,
)
from site_builder.pages.run.scores import Scores

_SCORE_LIMITS = (-1, 1)
_MOST_ROWS_RESAMPLED = 5000
_MOST_POINTS = 200


def timeline_of(log: RunLog, best: int) -> Timeline:
    return Timeline(
        parents=[compared_with(step) for step in log.iterations],
        kept=lineage(log.iterations, best),
        summaries=[step.edit_summary or "" for step in log.iterations],
        merged={x.iteration: x.other_parents for x in log.iterations if x.other_parents},
    )


def score_chart(scores: Scores, timeline: Timeline, on_c: SplitComparison | None) -> Chart | None:
    """Return the main chart, or `None` until something has a score."""
    log, target = scores.log, scores.log.metadata.target
    series = _main_series(scores)
    if not series:
        return None
    band = _band(scores, timeline, on_c)
    values = [*_measured(series), *(end for ends in band.values() for end in ends)]
    # A distant target would flatten the curves.
    reach = max(max(values) - min(values), 0.1) / 4
    if target is not None and min(values) - reach < target < max(values) + reach:
        values.append(target)
    is_plateau = log.summary is not None and log.summary.done_signal == "plateau"
    return Chart(
        id="scores",
        title=f"{capitalized(scores.name) if scores.is_picked_on_b else 'Scores'} after each edit",
        timeline=timeline,
        series=series,
        scale=fitted_scale(
            values, 5, 0.04, limits=(min(0, floor(min(values))), max(1, ceil(max(values))))
        ),
        is_main=True,
        band=band,
        reference=scores.at(0, "C") if band else None,
        target=target,
        plateau=(_last_gain(log), timeline.last) if is_plateau else None,
        rows={split: _rows_behind(log, split) for split in scores.sheets},
        note=uncredited_sentence(log, log.best),
        watermark="MOCK: NOT MEASURED" if log.is_mock else None,
        best_label=("trimmed" if log.best else "untrimmed")
        if log.metadata.trims
        else "best on B"
        if scores.is_picked_on_b
        else "best",
    )


def _last_gain(log: RunLog) -> int:
    on_b = validation_scores(log.iterations)
    return highest(on_b).iteration if on_b else log.best


def _main_series(scores: Scores) -> list[Series]:
    series = [Series(x, x.lower(), scores.series(x), SPLIT_ROLES[x]) for x in scores.splits]
    if scores.is_picked_on_b:
        return series
    own = [step.optimizer_score for step in scores.log.iterations]
    picking = Series(scores.log.metadata.optimizer or "Own", "b", own, "by its own score")
    return [picking, *series] if _measured([picking]) else series


def _rows_behind(log: RunLog, split: Split) -> str:
    scored, whole = len(log.metadata.scored_rows[split]), len((log.metadata.rows or {})[split])
    return f"{scored:,} of {count(whole, 'row')}" if scored < whole else count(whole, "row")


def _band(
    scores: Scores, timeline: Timeline, on_c: SplitComparison | None
) -> dict[float, tuple[float, float]]:
    """Return C's interval along the winner's line, or only at the winner if that would be slow."""
    start, best = scores.at(0, "C"), timeline.best
    if start is None or not best or not on_c:
        return {}

    def ends(change: PairedChange) -> tuple[float, float]:
        return start + change.low, min(1, start + change.high)

    has_gaps = any(scores.at(at, "C") is None for at in timeline.kept)
    if has_gaps or on_c.n * len(timeline.kept) > _MOST_ROWS_RESAMPLED:
        half_width = timeline.last / 50
        return dict.fromkeys([best - half_width, best + half_width], ends(on_c.change))
    band: dict[float, tuple[float, float]] = {0: (start, start)}
    for at in timeline.kept[1:]:
        if change := on_c.change if at == best else scores.change(0, at, "C"):
            band[at] = ends(change)
    return band


def small_charts(scores: Scores, timeline: Timeline, lengths: Sequence[int]) -> list[Chart]:
    charts = []
    if gaps := gap_series(scores):
        scale = fitted_scale([0, *_measured(gaps)], 3, 0.04, _SCORE_LIMITS)
        charts.append(Chart("gaps", "The gaps", timeline, gaps, scale, "+.3f", reference=0))
    guardrails = [
        Series(axis, style, values)
        for (axis, values), style in zip(scores.guardrails().items(), "cba", strict=False)
    ]
    if guardrails:
        scale = fitted_scale(_measured(guardrails), 3, 0.1, (0, 1))
        charts.append(
            Chart("guardrail", f"Guardrail {SIDE_MEASURE} on C", timeline, guardrails, scale)
        )
    has_examples = any(step.examples for step in scores.log.iterations)
    title = f"Length of the {scores.log.dialect.subject}{', with its examples' * has_examples}"
    length = Series("characters", "a", lengths)
    return [*charts, Chart("length", title, timeline, [length], fitted_scale(lengths, 3, 20), ",")]


def gap_series(scores: Scores) -> list[Series]:
    a, b, c = (scores.series(split) for split in SPLITS)
    gaps = [
        Series("A − B", "a", _gaps(a, b), "memorizing"),
        Series("B − C", "b", _gaps(b, c), "domain shift"),
    ]
    return [gap for gap in gaps if _measured([gap])]


def _gaps(upper: Sequence[float | None], lower: Sequence[float | None]) -> list[float | None]:
    return [
        None if one is None or other is None else round_score(one - other)
        for one, other in zip(upper, lower, strict=True)
    ]


def _measured(series: Sequence[Series]) -> list[float]:
    return [value for line in series for value in line.values if value is not None]


class Threshold(NamedTuple):
    """One point of the coverage curve. templates/scripts/coverage.js reads it by position."""

    confidence: float
    answered: int
    right: int
    label: str = ""
    """The label is the confidence, in enough digits to give the same answers."""

    @property
    def accuracy(self) -> float:
        return self.right / self.answered


@dataclass(frozen=True)
class Coverage:
    """The winner's accuracy on C when it answers only the rows that it is surest of."""

    thresholds: list[Threshold]
    """They run from the fewest rows answered to all of them."""
    rows: int
    scale: Scale
    chosen: int
    """This is the index of the threshold that B chose, or else of the lowest."""
    min_accuracy: float | None
    promise: str | None


@dataclass(frozen=True)
class Confidence:
    shares: GainShares | None
    coverage: Coverage | None

    @property
    def share_scale(self) -> Scale:
        edits, rule = (
            (self.shares.from_edits, self.shares.from_calibration) if self.shares else (0, 0)
        )
        return scale_around_zero([edits, edits + rule])


def confidence_of(log: RunLog) -> Confidence | None:
    """Return what probabilities add to the page, or `None` if the winner has none on C."""
    winner = log.iterations[log.best]
    if not any(winner.probabilities.get("C", ())):
        return None
    is_discarded = log.metadata.calibrates and not log.best
    return Confidence(None if is_discarded else gain_shares(log), _coverage(log))


def _coverage(log: RunLog) -> Coverage | None:
    rows = confidences(log.metadata, log.iterations[log.best], "C")
    every = _thresholds(rows)
    if len(every) < 2:
        return None
    promised = abstention(log)
    least = (promised and promised.min_confidence) or 0
    chosen = next((x for x in reversed(every) if x.confidence >= least), every[0])
    kept = {*every[:: ceil(len(every) / _MOST_POINTS)], chosen, every[-1]}
    below = [*(threshold.confidence for threshold in every[1:]), -1]
    thresholds = [
        threshold._replace(label=_rounded_down(threshold.confidence, above=next_lower))
        for threshold, next_lower in zip(every, below, strict=True)
        if threshold in kept
    ]
    min_accuracy = promised.min_accuracy if promised else None
    heights = [*(threshold.accuracy for threshold in thresholds), *filter(None, [min_accuracy])]
    return Coverage(
        thresholds,
        rows=len(rows),
        scale=fitted_scale(heights, 4, 0.05, (0, 1)),
        chosen=sum(threshold.answered < chosen.answered for threshold in thresholds),
        min_accuracy=min_accuracy,
        promise=abstention_sentence(log, promised) if promised else None,
    )


def _rounded_down(value: float, above: float) -> str:
    """Write a number with the fewest decimals, three at least, that keep it above another."""
    for places in range(3, 17):
        shown = Decimal(str(value)).quantize(Decimal(10) ** -places, ROUND_FLOOR)
        if float(shown) > above:
            break
    return f"{shown:f}"


def _thresholds(rows: Sequence[tuple[float, bool]]) -> list[Threshold]:
    """Make a threshold for each confidence that occurs, as rows that tie are answered together."""
    surest_first = sorted(rows, reverse=True)
    rights = accumulate(int(is_right) for _, is_right in surest_first)
    counted = enumerate(zip(surest_first, rights, strict=True), start=1)
    return list({sure: Threshold(sure, n, right) for n, ((sure, _), right) in counted}.values())
