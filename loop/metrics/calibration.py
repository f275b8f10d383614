"""This module fits a decision rule to a model's scores, and the thresholds that B can promise.

A score is a log-probability or, on a multi-label axis, a label's log-odds. Arrays have a row for
each row and a column for each label.

A threshold that only just meets an accuracy or a floor on B misses it on new rows half of the time.
So B must clear it by a margin, which depends only on how many rows there are and on how many of
them the rule gets wrong.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, lgamma, sqrt

import numpy as np
from numpy.typing import NDArray

from loop.metrics.counts import Floats
from loop.metrics.objectives import Floor, Objective, RankKey

# The pull of the biases toward 0, and of the temperature toward 1, in rows' worth.
_RIDGE = 0.1
_MOST_STEPS = 50
_DECIMALS = 3
_SHIFTS = np.linspace(-6, 6, 49)
# Standard errors by which B must clear a promised accuracy. It covers trying many thresholds.
_PROMISE_Z = 1.75

Flags = NDArray[np.bool_]

# By rate: the chances that the true rate is under the floor, and that a new sample's is. Precision
# gets less, since it does not fall steadily with the threshold and so many thresholds are tried.
_RISKS = {"recall": (0.05, 0.08), "precision": (0.02, 0.04)}
_MOST_THRESHOLDS = 200
_MOST_ROWS = 100_000
_STEP = 0.001
_ROUNDS = 3


@dataclass(frozen=True)
class DecisionRule:
    """Temperature scaling with a bias for each label. `several` marks a multi-label axis."""

    temperature: float
    bias: Floats
    several: bool

    def probabilities(self, scores: Floats) -> Floats:
        return _link(scores / self.temperature + self.bias, self.several)


def fit_rule(
    scores: Floats,
    truth: Floats,
    weights: Floats,
    objective: Objective,
    rank: Callable[[DecisionRule], RankKey],
    *,
    several: bool,
) -> DecisionRule:
    """Fit a decision rule to the scores of weighted rows, where `truth` is 1 for each true label.

    The candidates are fitted by likelihood, which overfits far less than a search of the objective
    itself, and `rank` chooses among them. Only the bias of a label that the objective or a floor
    names is then searched.
    """
    sizes = np.maximum(weights @ truth, 1)
    if several:
        fitted = _most_likely(scores, truth, weights, several)
        rules = [replace(fitted, bias=fitted.bias + shift) for shift in (0, 0.5, 1, 1.5)]
    else:
        by_rarity = [weights * (truth @ sizes) ** -power for power in (0, 0.5, 1)]
        rules = [_most_likely(scores, truth, each / each.mean(), several) for each in by_rarity]
    rule = max(rules, key=rank)
    named = filter(None, [objective.label, *(each.label for each in objective.floors)])
    columns = [objective.axis.labels.index(label) for label in dict.fromkeys(named)]
    for column in columns * min(2, len(columns)):
        nearest_first = sorted(_SHIFTS, key=abs)
        step = np.eye(len(rule.bias))[column]
        rule = max((replace(rule, bias=rule.bias + by * step) for by in nearest_first), key=rank)
    return replace(rule, bias=rule.bias.round(_DECIMALS) + 0.0)


def abstention_threshold(
    confidence: Sequence[float],
    is_right: Sequence[bool],
    least: float,
    new_rows: int,
    rows_per_unit: float = 1,
) -> float | None:
    """Return the lowest confidence above which `new_rows` more rows should reach accuracy `least`.

    It returns `None` if no threshold clears the bar by enough to promise that.
    """
    order = np.argsort(-np.asarray(confidence), kind="stable")
    ranked, rows = np.asarray(confidence)[order], np.arange(1, len(order) + 1)
    accuracy = np.cumsum(np.asarray(is_right)[order]) / rows
    error = np.sqrt(least * (1 - least) * rows_per_unit / rows) * _promise_margin(
        len(order), new_rows
    )
    ends_a_tie = np.append(ranked[1:] < ranked[:-1], True)
    passing = np.flatnonzero((accuracy - error >= least) & ends_a_tie & (least < 1))
    if not len(passing):
        return None
    last = passing[-1]
    # Halfway to the next row, so that no row lies on the threshold itself.
    return 0.0 if last == len(order) - 1 else float(ranked[last] + ranked[last + 1]) / 2


def rows_to_promise(least: float, rows: int, new_rows: int) -> int:
    """Return the fewest answered rows that could promise this accuracy, if all were right."""
    return int(np.ceil(_promise_margin(rows, new_rows) ** 2 * least / (1 - least)))


def _promise_margin(rows: int, new_rows: int) -> float:
    """Return the margin in standard errors, which grows as the new rows get fewer."""
    return _PROMISE_Z * sqrt(1 + min(3, rows / new_rows))


def _link(logits: Floats, several: bool) -> Floats:
    if several:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _most_likely(scores: Floats, truth: Floats, weights: Floats, several: bool) -> DecisionRule:
    """Fit the inverse temperature and the biases by Newton's method. The loss is convex."""
    prior = np.append(1.0, np.zeros(scores.shape[1]))

    def loss(point: Floats) -> float:
        logits = point[0] * scores + point[1:]
        total = np.logaddexp(0, logits).sum(axis=1) if several else _log_sum(logits)
        fit = weights @ (total - (truth * logits).sum(axis=1))
        return float(fit + _RIDGE / 2 * ((point - prior) ** 2).sum())

    # A cool start keeps the first steps away from probabilities of 0 and 1.
    point = prior / max(1.0, float(scores.std()))
    current = loss(point)
    for _ in range(_MOST_STEPS):
        slope, curve = _derivatives(point, scores, truth, weights, several)
        step = np.linalg.solve(
            curve + _RIDGE * np.eye(len(point)), slope + _RIDGE * (point - prior)
        )
        while (lower := loss(point - step)) > current and np.abs(step).max() > 1e-9:
            step /= 2
        point, current = point - step, lower
        if np.abs(step).max() < 1e-5:
            break
    # Scores that say nothing get a very high temperature, and never a negative one.
    temperature = round(1 / max(point[0], 1e-3), _DECIMALS)
    return DecisionRule(max(temperature, 1e-3), point[1:].round(_DECIMALS), several)


def _log_sum(logits: Floats) -> Floats:
    top = logits.max(axis=1)
    return np.asarray(top + np.log(np.exp(logits - top[:, None]).sum(axis=1)))


def _derivatives(
    point: Floats, scores: Floats, truth: Floats, weights: Floats, several: bool
) -> tuple[Floats, Floats]:
    chances = _link(point[0] * scores + point[1:], several)
    weighted, error = weights[:, None] * chances, weights[:, None] * (chances - truth)
    if several:
        spread = weighted * (1 - chances)
        of_biases = np.diag(spread.sum(axis=0))
    else:
        spread, of_biases = weighted, np.diag(weighted.sum(axis=0)) - weighted.T @ chances
        scores = scores - (chances * scores).sum(axis=1, keepdims=True)
    mixed = (spread * scores).sum(axis=0)
    curve = np.block([[(spread * scores**2).sum(), mixed], [mixed[:, None], of_biases]])
    return np.append((error * scores).sum(), error.sum(axis=0)), curve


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
    logs = log_choose(trials, hits) + hits * np.log(chance) + (trials - hits) * np.log1p(-chance)
    return float(np.exp(logs).sum())


def _chance_of_a_miss(least: float, rows: int, wrong: int, new_rows: int) -> float:
    """Returns the chance that new rows fall under the floor, by their beta-binomial
    distribution.
    """
    misses = np.arange(floor(round((1 - least) * new_rows, 9)) + 1)
    logs = (
        log_choose(misses + wrong, misses)
        + log_choose(new_rows - misses + rows - wrong - 1, new_rows - misses)
        - log_choose(new_rows + rows, np.array(rows))
    )
    return float(1 - np.exp(logs).sum())


def log_choose(total: int | NDArray[np.int_], chosen: NDArray[np.int_]) -> Floats:
    """Returns the logarithm of each binomial coefficient."""
    log_factorial = np.vectorize(lambda number: lgamma(number + 1))
    return np.asarray(log_factorial(total) - log_factorial(chosen) - log_factorial(total - chosen))
