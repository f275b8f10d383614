"""This module rounds probabilities as a log keeps them, and applies and fits a decision rule.

A rule always reads them in that form, so that what ships decides just as what was measured.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from loop.axes.axis import Axis, labels_in
from loop.metrics.calibration import DecisionRule, Flags, Validation, fit_rule, meeting_floors
from loop.metrics.counts import Answers, Counts, Floats, Value
from loop.metrics.objectives import Objective, RankKey
from loop.runlog.records import Calibration, Probabilities, Row, units_of

LOGGED_LABELS = 10
_LEAST = 1e-12
# The rounding of each of the logged labels, summed.
TOLERANCE = 1e-3


def as_logged(chances: Mapping[str, float] | None, *, several: bool) -> dict[str, float] | None:
    """Keeps the likeliest labels, to four digits of the chance or, near 1, of its complement."""
    if not chances:
        return None
    ranked = sorted(chances.items(), key=lambda item: -item[1])
    kept = LOGGED_LABELS + several * sum(chance > 0.5 for _, chance in ranked)
    return {label: _rounded(chance) for label, chance in ranked[:kept]}


def confidence(chances: Mapping[str, float] | None, answer: Value | None) -> float | None:
    """Returns the chance that the answer is right, which for a list is that of the whole set."""
    if not chances or answer is None:
        return None
    if isinstance(answer, str):
        return chances.get(answer, 0.0)
    return float(np.prod([p if label in answer else 1 - p for label, p in chances.items()]))


def likeliest(chances: Mapping[str, float], *, several: bool) -> Value:
    if several:
        return [label for label, chance in chances.items() if chance > 0.5]
    return max(chances, key=chances.__getitem__)


def is_likeliest(chances: Mapping[str, float] | None, answer: Value | None) -> bool:
    """Says whether the answer is the likeliest but for rounding, or nothing contradicts it."""
    if not chances or answer is None:
        return True
    if isinstance(answer, str):
        return chances.get(answer, 0) >= max(chances.values()) - TOLERANCE
    return set(answer) <= chances.keys() and all(
        (label in answer) == (p > 0.5) or abs(p - 0.5) <= TOLERANCE for label, p in chances.items()
    )


def calibrated(
    rule: Calibration | None, axis: Axis, logged: Probabilities, answers: Answers
) -> tuple[list[Value | None], Probabilities]:
    """Returns the answers and probabilities under the rule. A row without any keeps its answer."""
    decided, chances = list(answers), list(logged)
    places = [at for at, row in enumerate(logged) if row]
    if rule is None or not rule.bias or not places:
        return decided, chances
    bias = np.array([rule.bias.get(label, 0.0) for label in axis.labels])
    after = DecisionRule(rule.temperature, bias, axis.takes_several).probabilities(
        _scores(axis, logged)
    )
    for at, answer, row in zip(places, _decided(axis, after), after.tolist(), strict=True):
        decided[at], chances[at] = answer, dict(zip(axis.labels, row, strict=True))
    return decided, chances


def fit_calibration(
    objective: Objective,
    axis: Axis,
    rows: Sequence[Row],
    logged: Probabilities,
    examples: Collection[str] = (),
) -> Calibration | None:
    """Fits a rule on rows of A other than the examples, or gives `None` without probabilities."""
    usable = [(row, p) for row, p in zip(rows, logged, strict=True) if p and row.id not in examples]
    if not usable:
        return None
    truth = [row.labels[axis.name] for row, _ in usable]
    scores, is_true = _scores(axis, [p for _, p in usable]), as_flags(axis, truth).astype(float)

    def rank(rule: DecisionRule) -> RankKey:
        answers = _decided(axis, rule.probabilities(scores))
        return objective.rank_key(Counts.of(axis, truth, answers, weights))

    weights = [row.weight or 1 for row, _ in usable]
    rule = fit_rule(scores, is_true, np.array(weights), objective, rank, several=axis.takes_several)
    bias = dict(zip(axis.labels, rule.bias.tolist(), strict=True))
    return Calibration(temperature=rule.temperature, bias=bias)


def validation_of(axis: Axis, rows: Sequence[Row], new_rows: int) -> Validation:
    """Returns the rows of B as those that must promise a floor to this many new rows."""
    truth = as_flags(axis, [row.labels[axis.name] for row in rows])
    units = len(set(units_of(rows)))
    return Validation(list(axis.labels), truth, new_rows / len(rows), len(rows) / units)


def with_floors_promised(
    rule: Calibration, objective: Objective, axis: Axis, on_b: Validation, logged: Probabilities
) -> Calibration:
    """Moves a fitted rule until B, whose probabilities are `logged`, promises what
    floors it can.
    """
    bias = np.array([rule.bias[label] for label in axis.labels])
    moved = meeting_floors(
        DecisionRule(rule.temperature, bias, axis.takes_several),
        _scores(axis, logged),
        np.array([bool(row) for row in logged]),
        list(objective.floors),
        on_b,
    )
    return rule.model_copy(
        update={"bias": dict(zip(axis.labels, moved.bias.tolist(), strict=True))}
    )


def as_flags(axis: Axis, values: Answers) -> Flags:
    """Returns a row for each value, which marks the labels that it has."""
    places, flags = _places(axis), np.zeros((len(values), len(axis.labels)), dtype=bool)
    for own, value in zip(flags, values, strict=True):
        own[[places[label] for label in labels_in(value)]] = True
    return flags


def _rounded(chance: float) -> float:
    if chance <= 0.5:
        return float(f"{chance:.4g}")
    return round(1 - float(f"{1 - chance:.4g}"), 15)


def _places(axis: Axis) -> dict[str, int]:
    return {label: at for at, label in enumerate(axis.labels)}


def _scores(axis: Axis, logged: Probabilities) -> Floats:
    """Returns log-probabilities, in which an unlisted label has half of the least known chance."""
    places, rows = _places(axis), [row for row in logged if row]
    chances = np.zeros((len(rows), len(places)))
    for own, row in zip(chances, rows, strict=True):
        known = {places[label]: p for label, p in row.items() if p > 0 and label in places}
        own[:] = min([2e-4, *known.values()]) / 2
        own[list(known)] = list(known.values())
    chances = chances.clip(_LEAST, 1 - _LEAST)
    return np.asarray(np.log(chances) - np.log1p(-chances) * axis.takes_several)


def _decided(axis: Axis, chances: Floats) -> list[Value]:
    # Rounding lets true ties go to the first label on every processor.
    if axis.takes_several:
        return [list(compress(axis.labels, row)) for row in (chances.round(9) > 0.5).tolist()]
    return [axis.labels[at] for at in chances.round(9).argmax(axis=1).tolist()]
