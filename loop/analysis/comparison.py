"""The baseline against a later iteration, on the same rows."""

from collections import Counter
from dataclasses import dataclass

from loop.analysis.answers import AnswerSheet
from loop.axes.axis import labels_in
from loop.metrics.intervals import PairedChange, mcnemar, wilson
from loop.metrics.power import rows_to_settle

Interval = tuple[float, float]


@dataclass(frozen=True)
class Accuracy:
    right: int
    value: float
    interval: Interval


@dataclass(frozen=True)
class SplitComparison:
    n: int
    change: PairedChange
    """Of the objective."""
    baseline_accuracy: Accuracy
    best_accuracy: Accuracy
    fixed: int
    broken: int
    mcnemar_p: float
    optimistic: bool
    """The edits were fitted to this split, or the winner was chosen on it."""


@dataclass(frozen=True)
class NoiseFloor:
    row_worth: float
    """What one row of C moves accuracy by."""
    rarest_label: str
    rarest_label_rows: int
    rarest_row_worth: float
    """About what one row of the rarest label moves a mean over the labels by."""
    rows_to_settle: int | None
    """`None` when nothing changed."""


def compare_split(sheet: AnswerSheet, best: int, *, optimistic: bool) -> SplitComparison:
    sheet = sheet.without_examples(0, best)
    fixed, broken = len(sheet.fixed(0, best)), len(sheet.fixed(best, 0))
    return SplitComparison(
        n=len(sheet.rows),
        change=sheet.change(0, best),
        baseline_accuracy=_accuracy(sheet, 0),
        best_accuracy=_accuracy(sheet, best),
        fixed=fixed,
        broken=broken,
        mcnemar_p=mcnemar(fixed, broken),
        optimistic=optimistic,
    )


def noise_floor(sheet: AnswerSheet, change: PairedChange) -> NoiseFloor:
    support = Counter(label for value in sheet.truth for label in labels_in(value))
    rarest = min(sorted(support), key=support.__getitem__, default="")
    return NoiseFloor(
        row_worth=1 / len(sheet.rows),
        rarest_label=rarest,
        rarest_label_rows=support[rarest],
        rarest_row_worth=1 / max(1, len(support) * support[rarest]),
        rows_to_settle=rows_to_settle(change, len(sheet.rows)),
    )


def _accuracy(sheet: AnswerSheet, iteration: int) -> Accuracy:
    right, n = sheet.right(iteration), len(sheet.rows)
    return Accuracy(right, right / n, wilson(right, n))
