"""What an exported suite measures, and how far each measure may fall."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loop.axes.axis import labels_in
from loop.guard.evals.inputs.resolve import RATIO
from loop.metrics.counts import Counts
from loop.metrics.intervals import wilson
from loop.metrics.measures import MEASURES
from loop.metrics.objective import Floor
from loop.present.numbers import score
from loop.runlog.records import Iteration, Row, RunMetadata

OBJECTIVE_DROP = 0.03
USUAL_DROPS = {"accuracy": 0.03, "balanced_accuracy": 0.05}
RECALL_DROP = 0.1


@dataclass
class _Guard:
    scorer: dict[str, Any]
    allowed_delta: float | None = None
    floor: float | None = None


class ExportedGuards:
    def __init__(self, metadata: RunMetadata, best: Iteration, rows: Sequence[Row]) -> None:
        self._metadata, self._objective = metadata, metadata.open_objective()
        self._axis = metadata.open_primary_axis()
        self._truth = [row.labels[self._axis.name] for row in rows]
        answers = (best.predictions or {}).get("B", {}).get(self._axis.name)
        self._counts = Counts.of(self._axis, self._truth, answers) if answers else None
        self._guards: dict[str, _Guard] = {}
        lowest, _ = wilson(round((best.scores["B"].accuracy or 0) * len(rows)), len(rows))
        self.thresholds = {"accuracy": math.floor(lowest * 100) / 100}
        self.cautions: list[str] = []
        self.scored_axes = [self._axis.name, *_fully_tracked(metadata, best, rows)]
        self._guard_overall_scores()
        self._guard_recalls()
        self._guard_floors()
        for axis in self.scored_axes[1:]:
            self._guards[f"accuracy_{axis}"] = _Guard({"scorer": "accuracy", "field": axis})

    def evaluator(self, name: str) -> dict[str, Any]:
        axes = {
            axis: settings.model_dump(exclude={"frozen_block"}, exclude_none=True)
            for axis, settings in self._metadata.axes.items()
        }
        return {
            "id": name,
            "type": "deterministic",
            "metrics": [*self._guards],
            "metric_definitions": dict.fromkeys(self._guards, RATIO),
            "config": {
                "scorers": {metric: guard.scorer for metric, guard in self._guards.items()},
                "classifier": {"reply_format": self._metadata.reply.format, "axes": axes},
            },
        }

    def policy(self) -> dict[str, Any]:
        common = {"direction": "higher_is_better", "severity": "blocker"}
        rules = [
            {"metric": metric, **common, **limits}
            for metric, guard in self._guards.items()
            if (limits := _given(allowed_delta=guard.allowed_delta, floor=guard.floor))
        ]
        return {"baseline": "first", "rules": rules}

    def _guard_overall_scores(self) -> None:
        for measure, drop in USUAL_DROPS.items():
            if self._axis.kind in MEASURES[measure].kinds:
                self._limit_drop(drop, measure)
        objective = self._objective
        self._limit_drop(OBJECTIVE_DROP, objective.name, objective.label, objective.beta)

    def _guard_recalls(self) -> None:
        """A label may lose a tenth of its cases, or one of them, but never all that were found."""
        support = Counter(label for value in self._truth for label in labels_in(value))
        for place, label in enumerate(self._axis.labels):
            if not support[label]:
                continue
            drop = max(RECALL_DROP, math.ceil(1000 / support[label]) / 1000)
            recall = 1 if self._counts is None else float(self._counts.recall[0, place])
            if recall:
                drop = min(drop, (math.ceil(round(1000 * recall, 6)) - 1) / 1000)
            self._limit_drop(drop, "recall", label)

    def _guard_floors(self) -> None:
        reached = self._objective.reached(self._counts) if self._counts else {}
        for floor in self._objective.floors:
            self._guard(floor.rate, floor.label).floor = floor.least
            if reached.get(floor, floor.least) >= floor.least:
                self.thresholds[_metric_name(floor.rate, floor.label)] = floor.least
            else:
                # As a threshold it would fail the first eval, and leave no baseline to set.
                self.cautions.append(_missed_floor(floor, reached[floor]))

    def _limit_drop(
        self, drop: float, measure: str, label: str | None = None, beta: float | None = None
    ) -> None:
        guard = self._guard(measure, label, beta)
        guard.allowed_delta = (
            drop if guard.allowed_delta is None else min(drop, guard.allowed_delta)
        )

    def _guard(self, measure: str, label: str | None, beta: float | None = None) -> _Guard:
        scorer = _given(scorer=measure, field=self._axis.name, label=label, beta=beta)
        return self._guards.setdefault(_metric_name(measure, label), _Guard(scorer))


def _fully_tracked(metadata: RunMetadata, best: Iteration, rows: Sequence[Row]) -> list[str]:
    """Every trial needs a score, so an axis that some rows or all replies lack is left out."""
    return [
        axis
        for axis, settings in metadata.axes.items()
        if settings.role == "tracked" and axis in best.scores["B"].tracked
        if all(axis in row.labels for row in rows)
    ]


def _metric_name(measure: str, label: str | None) -> str:
    return measure if label is None else f"{measure}_{label}"


def _missed_floor(floor: Floor, reached: float) -> str:
    return (
        f"This prompt misses a floor: its {floor.rate} on {floor.label} is {score(reached)}, under "
        f"{floor.least:g}. The floor is a rule of the policy, so the gate fails until a prompt "
        "meets it."
    )


def _given(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
