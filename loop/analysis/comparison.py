"""The baseline against a later iteration, on the same rows."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from loop.analysis.answers import AnswerSheet
from loop.metrics.f1_change import macro_f1_change, rows_to_settle
from loop.metrics.intervals import PairedChange, mcnemar, wilson

Verdict = Literal["improved", "worse", "no_detectable_change", "not_measurable"]
Interval = tuple[float, float]

# Fixed, so that a run's own seed cannot be chosen to flatter it.
SEED = 0


@dataclass(frozen=True)
class Accuracy:
    right: int
    value: float
    interval: Interval


@dataclass(frozen=True)
class Comparison:
    n: int
    change: PairedChange
    """Of macro-F1."""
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
    """About what one row of the rarest label moves macro-F1 by."""
    rows_to_settle: int | None
    """`None` when nothing changed."""


def change_from_baseline(sheet: AnswerSheet, iteration: int) -> PairedChange:
    if iteration == 0:
        return PairedChange(0.0, 0.0, 0.0, 0.0)
    return macro_f1_change(sheet.truth, sheet.answers[0], sheet.answers[iteration], SEED)


def verdict_of(change: PairedChange) -> Verdict:
    if change.low > 0:
        return "improved"
    return "worse" if change.high < 0 else "no_detectable_change"


def compare(sheet: AnswerSheet, best: int, *, optimistic: bool) -> Comparison:
    fixed, broken = len(sheet.fixed(0, best)), len(sheet.fixed(best, 0))
    return Comparison(
        n=len(sheet.rows),
        change=change_from_baseline(sheet, best),
        baseline_accuracy=_accuracy(sheet, 0),
        best_accuracy=_accuracy(sheet, best),
        fixed=fixed,
        broken=broken,
        mcnemar_p=mcnemar(fixed, broken),
        optimistic=optimistic,
    )


def noise_floor(sheet: AnswerSheet, change: PairedChange) -> NoiseFloor:
    support = Counter(sheet.truth)
    rarest = min(sorted(support), key=support.__getitem__)
    return NoiseFloor(
        row_worth=1 / len(sheet.rows),
        rarest_label=rarest,
        rarest_label_rows=support[rarest],
        rarest_row_worth=1 / (len(support) * support[rarest]),
        rows_to_settle=rows_to_settle(change, len(sheet.rows)),
    )


def _accuracy(sheet: AnswerSheet, iteration: int) -> Accuracy:
    right, n = sheet.right(iteration), len(sheet.rows)
    return Accuracy(right, right / n, wilson(right, n))
