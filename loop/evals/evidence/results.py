"""Computes what admitted evidence says: each case's trials, each model's means, and the verdict.

It also defines the records of how a run differs from its baseline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from loop.evals.evidence.admission import TOLERANCE, CaseRecord, Evidence, TrialRecord
from loop.evals.evidence.labels import LabelMetric
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Direction
from loop.metrics.comparison import Verdict
from loop.metrics.counts import Value
from loop.metrics.intervals import wilson
from loop.placeholders import as_text
from loop.redaction import redact

Status = Literal["pass", "fail", "warning", "not_evaluated"]
# These are the builtin adapter's `finish` where the server refused the request, or sent no text.
WITHOUT_REPLY = ("filtered", "too_long", "rejected", "garbled")


@dataclass(frozen=True)
class TrialResult:
    number: int
    stored_output: str
    """The output as the adapter stored it, or its JSON if it was not text."""
    recorded: dict[str, float]
    """The adapter's scores, whose means are the metrics."""
    scores: dict[str, float]
    """What this trial did. A metric of labels gives 1 or 0, or is absent if it has no bearing."""
    labels: dict[str, Value | None]
    """The label that the builtin adapter read from the output, by axis."""
    finish: str | None

    @property
    def output(self) -> str:
        """Returns the output without secrets, since an adapter may have put an error there."""
        return redact(self.stored_output)


@dataclass(frozen=True)
class CaseResult:
    model: str
    case_id: str
    inputs: dict[str, Any]
    expected: dict[str, Any]
    trials: list[TrialResult]
    means: dict[str, float]
    """The mean of each of its trials' `scores`."""


@dataclass(frozen=True)
class MetricScore:
    model: str
    metric: str
    unit: str
    direction: Direction
    mean: float
    interval: tuple[float, float] | None
    """Wilson's 95% interval over cases, or `None` unless each case's mean is 0 or 1."""
    threshold: float | None
    passed: bool | None
    """Whether the mean meets the threshold, or `None` if there is none."""


@dataclass(frozen=True)
class FlakyCase:
    """A case whose trials scored differently."""

    model: str
    case_id: str
    scores: dict[str, list[float]]
    """Each trial's score, for the metrics that varied."""


def meets(value: float, limit: float, direction: Direction) -> bool:
    """Tells whether a value meets an inclusive limit, allowing for rounding as in 0.8 - 0.1."""
    on_limit = math.isclose(value, limit, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return on_limit or (value > limit) == (direction == "higher_is_better")


def case_results(evidence: Evidence, records: Sequence[CaseRecord]) -> list[CaseResult]:
    """Builds the results of the evidence's own records, or of a baseline's on the same cases."""
    cases = {case.case_id: case for case in evidence.request.cases}
    results = []
    for record in records:
        case = cases[record.case_id]
        in_order = sorted(record.per_trial_outputs, key=lambda trial: trial.trial_id)
        trials = [_trial(trial, case.case_id, evidence.label_metrics) for trial in in_order]
        means = {
            metric: fmean([trial.scores[metric] for trial in trials])
            for metric in evidence.request.required_metrics
            if metric in trials[0].scores
        }
        results.append(
            CaseResult(
                record.model_id, case.case_id, case.inputs, case.expected_outputs, trials, means
            )
        )
    return results


def _trial(record: TrialRecord, case_id: str, label_metrics: dict[str, LabelMetric]) -> TrialResult:
    scores = {**record.evaluator_outputs}
    given = record.extra("labels", dict) or {}
    axes = {metric.axis.name: metric.axis for metric in label_metrics.values()}
    labels = {name: axis.read(given.get(name)) for name, axis in axes.items()}
    for name, metric in label_metrics.items():
        mark = metric.mark(case_id, labels[metric.axis.name], scores.pop(name))
        if mark is not None:
            scores[name] = mark
    return TrialResult(
        number=record.trial_id,
        stored_output=as_text(record.output),
        recorded=record.evaluator_outputs,
        scores=scores,
        labels=labels,
        finish=record.extra("finish", str),
    )


def score_models(evidence: Evidence, cases: Sequence[CaseResult]) -> list[MetricScore]:
    """Scores each model apart, so that a strong model cannot hide a weak one."""
    request = evidence.request
    by_model = {model: [c for c in cases if c.model == model] for model in request.model_matrix}
    return [
        _metric_score(evidence, model, metric, own)
        for model, own in by_model.items()
        for metric in request.required_metrics
    ]


def _metric_score(
    evidence: Evidence, model: str, metric: str, cases: Sequence[CaseResult]
) -> MetricScore:
    definition = evidence.request.required_metrics[metric]
    threshold = evidence.request.suite.thresholds.get(metric)
    mean = fmean([trial.recorded[metric] for case in cases for trial in case.trials])
    marks = [case.means[metric] for case in cases if metric in case.means]
    of_labels = evidence.label_metrics.get(metric)
    is_share = definition.unit == "ratio" and (of_labels is None or of_labels.is_mean_of_marks)
    counts_cases = is_share and set(marks) <= {0, 1}
    return MetricScore(
        model=model,
        metric=metric,
        unit=definition.unit,
        direction=definition.direction,
        mean=mean,
        interval=wilson(marks.count(1), len(marks)) if counts_cases else None,
        threshold=threshold,
        passed=None if threshold is None else meets(mean, threshold, definition.direction),
    )


def misses(case: CaseResult, score: MetricScore) -> bool:
    """Tells whether this case, taken alone, falls short of the score's threshold."""
    if score.threshold is None or score.model != case.model or score.metric not in case.means:
        return False
    return not meets(case.means[score.metric], score.threshold, score.direction)


def graded_metrics(request: RunRequest, cases: Sequence[CaseResult]) -> list[str]:
    """Lists the metrics but for amounts such as latency and cost, which differ on every call."""
    return [
        metric
        for metric, definition in request.required_metrics.items()
        if definition.direction == "higher_is_better"
        or all(trial.scores.get(metric, 0) in (0, 1) for case in cases for trial in case.trials)
    ]


def flaky_cases(request: RunRequest, cases: Sequence[CaseResult]) -> list[FlakyCase]:
    metrics, flaky = graded_metrics(request, cases), []
    for case in cases:
        scores = {
            metric: [trial.scores[metric] for trial in case.trials]
            for metric in metrics
            if metric in case.means
        }
        if varied := {metric: values for metric, values in scores.items() if len(set(values)) > 1}:
            flaky.append(FlakyCase(case.model, case.case_id, varied))
    return flaky


@dataclass(frozen=True)
class Change:
    """The change in a metric between two runs of the same cases."""

    before: float
    after: float
    delta: float
    interval: tuple[float, float] | None
    """The 95% interval, paired by case, or `None` if the cases cannot bound the change."""
    verdict: Verdict
    """What the interval shows, by the rule of a run. It informs the reader and decides nothing."""


@dataclass(frozen=True)
class RuleResult:
    model: str
    metric: str
    direction: Direction
    severity: str
    floor: float | None
    allowed_delta: float | None
    change: Change
    passed: bool


@dataclass(frozen=True)
class FlippedCase:
    model: str
    case_id: str
    worse: bool
    """Whether it got worse on at least one metric. Otherwise the case got better."""
    scores: dict[str, tuple[float, float]]
    """The baseline's mean and the candidate's, for the metrics that changed."""
    before: str
    after: str
    """The outputs of the first trial that scored differently."""
    expected: dict[str, Any]


@dataclass(frozen=True)
class Regression:
    """How a run differs from its baseline, and which of the policy's rules it keeps."""

    baseline: str
    """The baseline's name."""
    rules: list[RuleResult]
    flips: list[FlippedCase]
    """The cases whose scores changed. Those that got worse come first."""
    only_in_run: list[str]
    only_in_baseline: list[str]
    """The ids of the cases that were not compared. A case that was edited is in both lists."""
    baseline_served_models: dict[str, list[str]]
    baseline_template: Any = field(repr=False)
    """The baseline's prompt, or `None` if the gate's record does not hold it."""

    @property
    def status(self) -> Status:
        broken = {rule.severity for rule in self.rules if not rule.passed}
        return "fail" if "blocker" in broken else "warning" if broken else "pass"
