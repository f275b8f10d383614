"""What can be known about a run without calling a model."""

from collections import Counter
from dataclasses import dataclass

from loop.axes.axis import labels_in
from loop.metrics.comparison import rows_that_count
from loop.metrics.power import MEASURABLE_ROWS, detectable_change
from loop.optimize.forecast import Forecast, forecast
from loop.optimize.plan import RunPlan
from loop.results import Result
from loop.runlog.derived import truth_of
from loop.runlog.records import Split
from loop.task.units import COPIES


@dataclass(frozen=True)
class SplitPreview:
    rows: int
    labels: dict[str, int]
    hash: str


@dataclass(frozen=True)
class Preview(Result):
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
    objective: str
    text_columns: list[str]


def preview(plan: RunPlan, text_columns: list[str]) -> Preview:
    labels, splits = plan.axis.labels, {}
    for split, rows in plan.rows.items():
        counts = Counter(label for value in truth_of(rows, plan.axis) for label in labels_in(value))
        by_label = {label: counts[label] for label in labels}
        splits[split] = SplitPreview(len(rows), by_label, plan.metadata.split_hashes[split])
    per_split = {label: [part.labels[label] for part in splits.values()] for label in labels}
    return Preview(
        task=plan.metadata.task or "",
        axis=plan.axis.name,
        rows=sum(part.rows for part in splits.values()),
        labels={label: sum(counts) for label, counts in per_split.items()},
        splits=splits,
        small_classes=[label for label in labels if min(per_split[label]) < MEASURABLE_ROWS],
        detectable_change=round(detectable_change(_independent_rows(plan)), 3),
        notices=plan.metadata.notices,
        forecast=forecast(plan),
        objective=plan.metadata.objective.name,
        text_columns=text_columns,
    )


def _independent_rows(plan: RunPlan) -> int:
    """Those of C that the objective rests on, with the copies of a text counted once."""
    distinct = {
        row.group if row.group and row.group.startswith(COPIES) else at: row
        for at, row in enumerate(plan.rows["C"])
    }
    return rows_that_count(truth_of([*distinct.values()], plan.axis), plan.objective)
