"""This module moves a decision rule until the validation rows can promise its floors.

A threshold that only just meets a floor on those rows misses it on new rows half of the time. So
they must clear it by a margin, which is exact for any distribution of scores: it depends only on
how many rows there are, and on how many of them the rule gets wrong.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from math import ceil, floor, lgamma

import numpy as np
from numpy.typing import NDArray

from loop.metrics.calibration import DecisionRule
from loop.metrics.counts import Floats
from loop.metrics.objectives import Floor

Flags = NDArray[np.bool_]

# By rate: the chances that the true rate is under the floor, and that a new sample's is. Precision
# gets less, since it does not fall steadily with the threshold and so many thresholds are tried.
_RISKS = {"recall": (0.05, 0.08), "precision": (0.02, 0.04)}
_MOST_THRESHOLDS = 200
_MOST_ROWS = 100_000
_STEP = 0.001
_ROUNDS = 3


@dataclass(frozen=True)
class Validation:
    """These are the rows that must promise the floors. Arrays have a column for each label."""

    labels: list[str]
    truth: Flags
    new_share: float
    """The new rows are this many for each of these."""
    rows_per_unit: float = 1
    """The rows of a group count as one."""

    def clears(self, target: Floor, rows: int, wrong: int) -> bool:
        """Says whether this many mistakes among this many rows promise the floor."""
        rows = floor(rows / self.rows_per_unit)
        if wrong >= rows or target.least >= 1:
            return target.least <= 0
        if target.least <= 0:
            return True
        new_rows = ceil(rows * max(1, self.new_share))
        of_truth, of_sample = _RISKS[target.rate]
        return (
            _binomial_cdf(wrong, rows, 1 - target.least) <= of_truth
            and _chance_of_a_miss(target.least, rows, wrong, new_rows) <= of_sample
        )

    def promises(self, target: Floor, given: Flags) -> bool:
        """Says whether the answers `given` on these rows promise the floor."""
        column = self.labels.index(target.label)
        is_true, is_given = self.truth[:, column], given[:, column]
        counted = is_true if target.rate == "recall" else is_given
        return self.clears(target, int(counted.sum()), int((counted & (is_true != is_given)).sum()))

    def rows_needed(self, target: Floor) -> int | None:
        """Returns the fewest rows of the label that could promise the floor, with no mistake."""
        sizes = range(1, _MOST_ROWS)
        at = bisect_left(sizes, True, key=lambda rows: self.clears(target, rows, 0))
        return sizes[at] if at < len(sizes) else None


def meeting_floors(
    rule: DecisionRule, scores: Floats, has_scores: Flags, floors: list[Floor], rows: Validation
) -> DecisionRule:
    """Moves each floor's bias by no more than the rows need, where they can promise it at all.

    `scores` has a row only for those that `has_scores` marks. No bias changes the others.
    """
    # One label's bias takes rows from another's, so several floors need several rounds.
    for target in floors * min(_ROUNDS, len(floors)):
        column = rows.labels.index(target.label)
        margins = np.full(len(has_scores), -np.inf)
        margins[has_scores] = _margins(rule, scores, column)
        find = _threshold_for_recall if target.rate == "recall" else _threshold_for_precision
        if (threshold := find(target, margins, rows.truth[:, column], rows)) is not None:
            bias = rule.bias.copy()
            bias[column] = round(bias[column] - threshold, 3)
            rule = replace(rule, bias=bias + 0.0)
    return rule


def _margins(rule: DecisionRule, scores: Floats, column: int) -> Floats:
    """Returns by how much each row favours a label. It gets that label where this is above 0."""
    logits = scores / rule.temperature + rule.bias
    if rule.several:
        return np.asarray(logits[:, column])
    return np.asarray(logits[:, column] - np.delete(logits, column, axis=1).max(axis=1))


def _threshold_for_recall(
    target: Floor, margins: Floats, is_true: Flags, rows: Validation
) -> float | None:
    """Returns the highest threshold up to 0 that misses few enough, and so has the
    fewest alarms.
    """
    own = np.sort(margins[is_true])
    too_many = bisect_left(
        range(len(own)), True, key=lambda x: not rows.clears(target, len(own), x)
    )
    if not too_many or np.isinf(own[too_many - 1]):
        return None
    return min(0.0, float(own[too_many - 1]) - _STEP)


def _threshold_for_precision(
    target: Floor, margins: Floats, is_true: Flags, rows: Validation
) -> float | None:
    """Returns the lowest threshold from 0 up above which few enough rows are false alarms."""
    steps = np.unique(margins[margins > 2 * _STEP])
    for threshold in (0.0, *steps[:: max(1, len(steps) // _MOST_THRESHOLDS)] + _STEP):
        is_given = margins > threshold
        if rows.clears(target, int(is_given.sum()), int((is_given & ~is_true).sum())):
            return float(threshold)
    return None


def _binomial_cdf(most: int, trials: int, chance: float) -> float:
    hits = np.arange(most + 1)
    logs = _log_choose(trials, hits) + hits * np.log(chance) + (trials - hits) * np.log1p(-chance)
    return float(np.exp(logs).sum())


def _chance_of_a_miss(least: float, rows: int, wrong: int, new_rows: int) -> float:
    """Returns the chance that new rows fall under the floor, by their beta-binomial
    distribution.
    """
    misses = np.arange(floor(round((1 - least) * new_rows, 9)) + 1)
    logs = (
        _log_choose(misses + wrong, misses)
        + _log_choose(new_rows - misses + rows - wrong - 1, new_rows - misses)
        - _log_choose(new_rows + rows, np.array(rows))
    )
    return float(1 - np.exp(logs).sum())


def _log_choose(total: int | NDArray[np.int_], chosen: NDArray[np.int_]) -> Floats:
    log_factorial = np.vectorize(lambda number: lgamma(number + 1))
    return np.asarray(log_factorial(total) - log_factorial(chosen) - log_factorial(total - chosen))
