"""What admitted evidence says: each case's trials, each model's means, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from loop.evals.evidence.admission import TOLERANCE, CaseRecord, TrialRecord
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Direction
from loop.evals.inputs.template import as_text
from loop.metrics.intervals import wilson
from loop.redaction import redact

Status = Literal["pass", "fail", "warning", "not_evaluated"]
# The builtin adapter's `finish` where the server would not take the request, or sent no text.
WITHOUT_REPLY = ("filtered", "too_long", "rejected", "garbled")


@dataclass(frozen=True)
class Trial:
    number: int
    stored_output: str
    """An output that is not text is given as JSON."""
    scores: dict[str, float]
    finish: str | None = None

    @property
    def output(self) -> str:
        """For showing. An adapter may have put an error, with its key, in place of an output."""
        return redact(self.stored_output)


@dataclass(frozen=True)
class CaseResult:
    model: str
    case_id: str
    inputs: dict[str, Any]
    expected: dict[str, Any]
    trials: list[Trial]
    means: dict[str, float]


@dataclass(frozen=True)
class MetricScore:
    model: str
    metric: str
    unit: str
    direction: Direction
    mean: float
    interval: tuple[float, float] | None
    """Wilson's 95% interval over cases. `None` unless each case's mean is 0 or 1."""
    threshold: float | None
    passed: bool | None
    """`None` without a threshold."""


@dataclass(frozen=True)
class FlakyCase:
    """A case whose trials scored differently."""

    model: str
    case_id: str
    scores: dict[str, list[float]]
    """By trial, for the metrics that varied."""


def meets(value: float, limit: float, direction: Direction) -> bool:
    """Inclusive, also where rounding puts 0.7 a hair below 0.8 - 0.1."""
    on_limit = math.isclose(value, limit, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return on_limit or (value > limit) == (direction == "higher_is_better")


def case_results(request: RunRequest, records: Sequence[CaseRecord]) -> list[CaseResult]:
    cases = {case.case_id: case for case in request.cases}
    results = []
    for record in records:
        trials = [
            Trial(trial.trial_id, as_text(trial.output), trial.evaluator_outputs, _finish(trial))
            for trial in sorted(record.per_trial_outputs, key=lambda trial: trial.trial_id)
        ]
        means = {
            metric: fmean(trial.scores[metric] for trial in trials)
            for metric in request.required_metrics
        }
        case = cases[record.case_id]
        results.append(
            CaseResult(
                record.model_id, case.case_id, case.inputs, case.expected_outputs, trials, means
            )
        )
    return results


def _finish(trial: TrialRecord) -> str | None:
    finish = (trial.model_extra or {}).get("finish")
    return finish if isinstance(finish, str) else None


def score_models(request: RunRequest, cases: Sequence[CaseResult]) -> list[MetricScore]:
    """Thresholds apply to each model apart, so that a strong model cannot hide a weak one."""
    scores = []
    for model in request.model_matrix:
        for metric, definition in request.required_metrics.items():
            means = [case.means[metric] for case in cases if case.model == model]
            mean, threshold = fmean(means), request.suite.thresholds.get(metric)
            counts_cases = definition.unit == "ratio" and set(means) <= {0, 1}
            scores.append(
                MetricScore(
                    model=model,
                    metric=metric,
                    unit=definition.unit,
                    direction=definition.direction,
                    mean=mean,
                    interval=wilson(means.count(1), len(means)) if counts_cases else None,
                    threshold=threshold,
                    passed=None
                    if threshold is None
                    else meets(mean, threshold, definition.direction),
                )
            )
    return scores


def graded_metrics(request: RunRequest, cases: Sequence[CaseResult]) -> list[str]:
    """Leaves out amounts such as latency and cost, which differ on every call."""
    return [
        metric
        for metric, definition in request.required_metrics.items()
        if definition.direction == "higher_is_better"
        or all(trial.scores[metric] in (0, 1) for case in cases for trial in case.trials)
    ]


def flaky_cases(request: RunRequest, cases: Sequence[CaseResult]) -> list[FlakyCase]:
    metrics, flaky = graded_metrics(request, cases), []
    for case in cases:
        scores = {metric: [trial.scores[metric] for trial in case.trials] for metric in metrics}
        if varied := {metric: values for metric, values in scores.items() if len(set(values)) > 1}:
            flaky.append(FlakyCase(case.model, case.case_id, varied))
    return flaky
