"""Fits a temperature and a bias per label to a model's scores, and a threshold to abstain below.

A score is a log-probability or, on a multi-label axis, a label's log-odds. Arrays have a row for
each row and a column for each label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from loop.metrics.counts import Floats
from loop.metrics.objectives import Objective, RankKey

# The pull of the biases toward 0, and of the temperature toward 1, in rows' worth.
_RIDGE = 0.1
_MOST_STEPS = 50
_DECIMALS = 3
_SHIFTS = np.linspace(-6, 6, 49)
# Standard errors by which B must clear a promised accuracy. It covers trying many thresholds.
_PROMISE_Z = 1.75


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
    named = filter(None, [objective.label, *(floor.label for floor in objective.floors)])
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
