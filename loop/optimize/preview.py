"""What can be known about a run without calling a model."""

from collections import Counter
from dataclasses import dataclass

from loop.metrics.power import detectable_change
from loop.optimize.forecast import Forecast, forecast
from loop.optimize.plan import Plan
from loop.runlog.records import Split

# With fewer rows in a split, one of them moves the label's F1 there by 0.1 or more.
MEASURABLE_ROWS = 5


@dataclass(frozen=True)
class SplitPreview:
    rows: int
    labels: dict[str, int]
    hash: str


@dataclass(frozen=True)
class Preview:
    task: str
    axis: str
    rows: int
    labels: dict[str, int]
    """The primary axis's, over all splits."""
    splits: dict[Split, SplitPreview]
    small_classes: list[str]
    detectable_change: float
    """On C."""
    notices: list[str]
    forecast: Forecast | None


def preview(plan: Plan) -> Preview:
    labels, splits = plan.labels[plan.axis], {}
    for split, rows in plan.rows.items():
        counts = Counter(row.labels[plan.axis] for row in rows)
        by_label = {label: counts[label] for label in labels}
        splits[split] = SplitPreview(len(rows), by_label, plan.metadata.split_hashes[split])
    per_split = {label: [part.labels[label] for part in splits.values()] for label in labels}
    return Preview(
        task=plan.metadata.task or "",
        axis=plan.axis,
        rows=len(plan.texts),
        labels={label: sum(counts) for label, counts in per_split.items()},
        splits=splits,
        small_classes=[label for label in labels if min(per_split[label]) < MEASURABLE_ROWS],
        detectable_change=round(detectable_change(len(plan.rows["C"])), 3),
        notices=plan.metadata.notices,
        forecast=forecast(plan),
    )
