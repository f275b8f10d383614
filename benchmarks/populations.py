"""Made-up traffic with two classifiers' answers, on which the true change in a score is known.

A population is a table of the chance of each truth with each pair of answers. Its rows may be
independent, or come in groups, as repeats of a text or as near-duplicates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from loop.axes.axis import AXIS_KINDS, AxisKind
from loop.metrics.counts import Floats, Integers, Tally, Value
from loop.metrics.influence import Answered
from loop.metrics.intervals import DRAWS, PairedChange
from loop.metrics.objectives import MEASURES, Objective
from loop.metrics.stratified import STRATA, AnsweredPool, Drawn, alpha_of_look, draw_order

# `alike`: the two are interchangeable. `traded`: b catches more of the rarer labels, and is just
# so much worse at the others that the scores are equal. `gain`: b is better at every label.
Edit = Literal["alike", "traded", "gain"]

# On this share of rows, b's luck is its own. On the rest it is a's.
_OWN_LUCK = 0.4
# An edit harms one group in five, by four times as much as it helps each of the others.
_HARMED_GROUPS, _HARM = 0.2, 0.24
_LONG_TAIL = 1 / np.arange(1, 16) ** 1.3


@dataclass(frozen=True)
class Traffic:
    name: str
    shares: tuple[float, ...]
    """The labels' shares, the rarest last. An objective of one label is about that one."""
    groups: int = 0
    """The rows come from so many customers, of whom the nth has a share of 1/n."""
    copies: Literal["repeats", "near-duplicates"] | None = None


_EQUAL = (0.25,) * 4
TRAFFIC = [
    Traffic("balanced", _EQUAL),
    Traffic("a label at 5%", (0.95, 0.05)),
    Traffic("a label at 3%", (0.5, 0.3, 0.17, 0.03)),
    Traffic("a label at 1%", (0.99, 0.01)),
    Traffic("a long tail", tuple(_LONG_TAIL / _LONG_TAIL.sum())),
    Traffic("8 groups", _EQUAL, groups=8),
    Traffic("40 groups", (0.6, 0.3, 0.1), groups=40),
    Traffic("repeated texts", _EQUAL, copies="repeats"),
    Traffic("near-duplicates", (0.6, 0.35, 0.05), copies="near-duplicates"),
]


@dataclass(frozen=True)
class Texts:
    """A sample of distinct texts. Labels and answers are given by their index."""

    truth: Integers
    a: Integers
    b: Integers
    repeats: Integers
    units: Integers
    """The customer, or the family of near-duplicates."""


class Population:
    def __init__(self, traffic: Traffic, measure: str, edit: Edit, gain: float = 0.15) -> None:
        self.traffic, self._shares = traffic, np.array(traffic.shares)
        labels = [str(at) for at in range(len(self._shares))]
        kinds: dict[str, AxisKind] = {"weighted_kappa": "ordinal", "micro_f1": "multi"}
        axis = AXIS_KINDS[kinds.get(measure, "single")]("label", labels)
        self.objective = Objective(
            axis, measure, labels[-1] if MEASURES[measure].takes_label else None
        )
        self.values: list[Value] = [*labels]
        if axis.takes_several:
            self.values = [sorted({labels[at // 2], label}) for at, label in enumerate(labels)]
        self._tally = Tally(axis, ([(y, x, 1)] for y in self.values for x in self.values))
        self._is_rarer = np.arange(len(labels)) >= max(1, len(labels) * 2 // 3)
        # a catches half of a rare label. Of two labels, it gives the rare one as often as is due.
        usual = 1 - 0.6 * self._shares[-1] if len(labels) == 2 and self._shares[-1] < 0.2 else 0.75
        self._recall = np.where(self._is_rarer & (self._shares < 0.2), 0.5, usual)
        recall = self._recall
        if edit == "traded":
            recall = self._traded()
        elif edit == "gain":  # `gain` is that of a recall of 0.75. Others gain in proportion.
            recall = np.minimum(recall + gain * (1 - recall) / 0.25, 0.999)
        self._tables = self._tables_of(recall)
        self.change = round(self._change(self._tables), 9)

    def sample(self, rows: int, random: np.random.Generator) -> Texts:
        traffic = self.traffic
        sizes = np.ones(rows, np.int64)
        if traffic.copies:
            # Half of the texts come once, and a few come dozens of times.
            sizes = np.minimum(random.zipf(2.2, rows), max(3, rows // 25))
            sizes = sizes[: np.searchsorted(sizes.cumsum(), rows) + 1]
        units = np.arange(len(sizes))
        is_harmed = np.zeros(len(sizes), bool)
        if traffic.groups:
            shares = 1 / np.arange(1, traffic.groups + 1)
            units = random.choice(traffic.groups, rows, p=shares / shares.sum())
            is_harmed = (random.random(traffic.groups) < _HARMED_GROUPS)[units]
        luck = random.random(len(sizes))
        usual, harmed = (np.searchsorted(bounds, luck * bounds[-1]) for bounds in self._bounds)
        cells = np.where(is_harmed, harmed, usual)
        if traffic.copies == "near-duplicates":
            cells, units = np.repeat(cells, sizes), np.repeat(units, sizes)
            sizes = np.ones(len(cells), np.int64)
        truth, a, b = np.unravel_index(cells, self._tables[0].shape)
        return Texts(truth, a, b, sizes, units)

    def rows_of(self, texts: Texts) -> tuple[list[Value], list[Value], list[Value], list[int]]:
        """Return the truth, both answers and the group of each row, as a split holds them."""
        columns = (np.repeat(x, texts.repeats).tolist() for x in (texts.truth, texts.a, texts.b))
        truth, a, b = ([self.values[at] for at in column] for column in columns)
        return truth, a, b, np.repeat(texts.units, texts.repeats).tolist()

    @cached_property
    def _bounds(self) -> list[Floats]:
        return [table.cumsum() for table in self._tables]

    def _traded(self) -> Floats:
        """Find by bisection what b must lose on the commoner labels to score the same as a."""
        caught = self._recall + (0 if self.objective.name == "recall" else 0.6) * (1 - self._recall)
        low, high = 0.0, 1.0
        for _ in range(45):
            middle = (low + high) / 2
            recall = np.where(self._is_rarer, caught, self._recall * middle)
            low, high = (
                (low, middle) if self._change(self._tables_of(recall)) > 0 else (middle, high)
            )
        return recall

    def _tables_of(self, recall: Floats) -> list[Floats]:
        """Return the table of most groups, and that of the groups that the edit harms."""
        harm = _HARM * self._recall * bool(self.traffic.groups)
        helped = recall + np.minimum(harm * _HARMED_GROUPS / (1 - _HARMED_GROUPS), 1 - recall)
        harmed = (recall - (1 - _HARMED_GROUPS) * helped) / _HARMED_GROUPS
        return [self._table(own) for own in (helped, np.maximum(harmed, 0))]

    def _table(self, recall: Floats) -> Floats:
        same = np.eye(len(recall))
        # A wrong answer is another label, in proportion to the root of its share.
        wrong = np.sqrt(self._shares) * (1 - same)
        wrong /= wrong.sum(axis=1, keepdims=True)
        old, new = self._recall[:, None], recall[:, None]
        a, b = (own * same + (1 - own) * wrong for own in (old, new))
        shared = np.minimum(a, b)[:, :, None] * same
        only_a, only_b = a - np.minimum(a, b), b - np.minimum(a, b)
        moved = (
            only_a[:, :, None] * only_b[:, None, :] / (only_a.sum(axis=1) + 1e-30)[:, None, None]
        )
        table = _OWN_LUCK * a[:, :, None] * b[:, None, :] + (1 - _OWN_LUCK) * (shared + moved)
        return np.asarray(self._shares[:, None, None] * table)

    def _change(self, tables: list[Floats]) -> float:
        table = (1 - _HARMED_GROUPS) * tables[0] + _HARMED_GROUPS * tables[1]
        weights = np.stack([table.sum(axis=2).ravel(), table.sum(axis=1).ravel()])
        before, after = self.objective(self._tally.counts(self._tally.sums(weights)))
        return float(after - before)


def answered_pool(
    texts: Texts,
    values: list[Value],
    objective: Objective,
    usual: list[tuple[Value, int]],
    judge: Integers | None = None,
) -> tuple[AnsweredPool, Integers]:
    """Return the pool that these texts make, and the index of each one's pattern."""
    shape = (len(values),) * 3
    judged = np.zeros_like(texts.a) if judge is None else judge
    kinds, places = np.unique(np.ravel_multi_index((texts.a, texts.b, judged), shape), False, True)
    sizes = np.bincount(places, texts.repeats).astype(int)
    patterns = [
        Answered(values[a], values[b], None if judge is None else values[said], size)
        for a, b, said, size in zip(*np.unravel_index(kinds, shape), sizes.tolist(), strict=True)
    ]
    return AnsweredPool(objective, patterns, usual), places


def settle(
    texts: Texts,
    values: list[Value],
    objective: Objective,
    usual: list[tuple[Value, int]],
    sheets: list[int],
    random: np.random.Generator,
    *,
    has_groups: bool = False,
    judge: Integers | None = None,
    draws: int = DRAWS,
) -> list[PairedChange]:
    """Settle a pile as `loop settle` does, and return the interval after each sheet."""
    pool, places = answered_pool(texts, values, objective, usual, judge)
    order = draw_order(random.random(len(places)), texts.repeats)
    queues = [order[pool.strata[places[order]] == stratum] for stratum in STRATA]
    copies = texts.repeats if has_groups else np.bincount(texts.units, texts.repeats)[texts.units]
    taken, looks = np.zeros(len(STRATA), np.int64), []
    for number, size in enumerate(sheets, 1):
        taken += pool.allocation(size, taken.tolist(), [*map(len, queues)])
        at = np.concatenate([queue[:n] for queue, n in zip(queues, taken, strict=True)])
        columns = (
            x[at].tolist() for x in (places, texts.truth, texts.units, texts.repeats, copies)
        )
        drawn = [
            Drawn(place, values[truth], unit if has_groups else None, repeats, near)
            for place, truth, unit, repeats, near in zip(*columns, strict=True)
        ]
        looks.append(pool.estimate(drawn, alpha_of_look(number), draws).change)
    return looks
