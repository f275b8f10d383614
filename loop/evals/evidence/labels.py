"""Defines the eval metrics that score a classifier's labels, by the loop's own objectives.

The protocol knows only means of trials. Accuracy is one, and balanced accuracy is one of weighted
trials. For any other, every trial records the value over all the cases.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loop.axes.axis import AXIS_KINDS, Axis, AxisKind, labels_in
from loop.errors import LoopError
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import (
    Case,
    ScorerChoice,
    declared_classifier,
    faults_of,
    scorer_choice,
)
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import MEASURES, Objective
from loop.runlog.setup import AxisSettings, ObjectiveSettings


@dataclass(frozen=True)
class LabelMetric:
    axis: Axis
    objective: Objective
    truth: dict[str, Value]
    """The expected label, by case id."""

    @property
    def is_mean_of_marks(self) -> bool:
        return self.objective.name in ("accuracy", "recall")

    @property
    def is_weighted(self) -> bool:
        return self.objective.name == "balanced_accuracy"

    @property
    def is_recorded_by_trial(self) -> bool:
        return self.objective.name in ("accuracy", "balanced_accuracy")

    def scores_to_record(self, case_ids: Sequence[str], answers: Answers) -> list[float]:
        """Returns a score for each trial of a model, such that their mean is the metric."""
        truth = [self.truth[case_id] for case_id in case_ids]
        if not self.is_recorded_by_trial:
            return [self.objective.score(truth, answers)] * len(truth)
        right = map(self.axis.is_right, truth, answers)
        return [hit * weight for hit, weight in zip(right, self.weights(case_ids), strict=True)]

    def weights(self, case_ids: Sequence[str]) -> list[float]:
        """Returns each case's weight. For balanced accuracy, each label then has the same say."""
        if not self.is_weighted:
            return [1.0] * len(case_ids)
        labels = [str(self.truth[case_id]) for case_id in case_ids]
        counts = Counter(labels)
        return [len(labels) / len(counts) / counts[label] for label in labels]

    def mark(self, case_id: str, answer: Value | None, recorded: float) -> float | None:
        """Marks a trial 1 or 0, or returns `None` if its case has no bearing on the metric."""
        if self.is_recorded_by_trial:
            return float(recorded > 0)
        truth, label = self.truth[case_id], self.objective.label
        if label is None:
            return float(self.axis.is_right(truth, answer))
        is_true, is_given = label in labels_in(truth), label in labels_in(answer)
        if self.objective.name == "recall":
            return float(is_given) if is_true else None
        if self.objective.name == "precision":
            return float(is_true or not is_given)
        return float(is_true == is_given)


def label_metrics(request: RunRequest) -> dict[str, LabelMetric]:
    declared = declared_classifier(request.evaluators)
    known: dict[str, AxisSettings] = contract_axes(request.prompt.output_contract)
    known |= declared.axes if declared else {}
    opened: dict[str, tuple[Axis, dict[str, Value]]] = {}
    metrics = {}
    for evaluator in request.evaluators:
        for name in evaluator.metrics:
            with faults_of(evaluator, f"metric {name}"):
                choice = scorer_choice(evaluator, name)
                if choice.scorer not in MEASURES:
                    continue
                field = choice.field or _only_field(request.cases)
                if field not in opened:
                    opened[field] = _open_axis(field, known.get(field), request.cases)
                metrics[name] = _label_metric(choice, *opened[field])
    return metrics


def contract_axes(contract: Any) -> dict[str, AxisSettings]:
    """Makes an axis of each property of a schema that is an enum of texts, or an array of one."""
    properties = contract.get("properties", {}) if isinstance(contract, dict) else {}
    axes = {}
    for name, schema in properties.items():
        kind: AxisKind
        match schema:
            case {"enum": [*labels]}:
                kind = "single"
            case {"items": {"enum": [*labels]}}:
                kind = "multi"
            case _:
                continue
        if labels and all(isinstance(label, str) for label in labels):
            axes[name] = AxisSettings(role="primary", labels=labels, kind=kind)
    return axes


def _only_field(cases: Sequence[Case]) -> str:
    fields = {field for case in cases for field in case.expected_outputs}
    if len(fields) != 1:
        raise LoopError("name the expected output to score, as `field` in config.scorers")
    return fields.pop()


def _open_axis(
    field: str, settings: AxisSettings | None, cases: Sequence[Case]
) -> tuple[Axis, dict[str, Value]]:
    """Returns an axis and each case's label. With no settings, the cases supply the labels."""
    expected = {case.case_id: case.expected_outputs.get(field) for case in cases}
    if settings:
        axis = AXIS_KINDS[settings.kind](field, settings.labels, settings.values)
    else:
        lists = [value for value in expected.values() if isinstance(value, list)]
        named = [*expected.values(), *(label for labels in lists for label in labels)]
        labels = [*dict.fromkeys(label for label in named if isinstance(label, str))]
        axis = AXIS_KINDS["multi" if lists else "single"](field, labels)
    truth = {}
    for case_id, value in expected.items():
        if (label := axis.read(value)) is None:
            allowed = " that the labels allow" if settings and value is not None else ""
            raise LoopError(f"case {case_id} has no label in expected_outputs.{field}{allowed}")
        truth[case_id] = label
    return axis, truth


def _label_metric(choice: ScorerChoice, axis: Axis, truth: dict[str, Value]) -> LabelMetric:
    settings = ObjectiveSettings(name=choice.scorer, label=choice.label, beta=choice.beta)
    try:
        return LabelMetric(axis, settings.on(axis), truth)
    except ValueError as error:
        raise LoopError(str(error).removeprefix("objective.")) from None
