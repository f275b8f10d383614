"""Scores a model's attempts, and gives them the form of cases.jsonl."""

from itertools import groupby
from typing import Any

from loop.guard.evals.builtin.execute import Attempt
from loop.guard.evals.builtin.plan import EvalPlan


def case_records(plan: EvalPlan, model: str, attempts: list[Attempt]) -> list[dict[str, Any]]:
    scored = zip(attempts, _scores(plan, attempts), strict=True)
    return [
        {
            "case_id": case_id,
            "model_id": model,
            "per_trial_outputs": [_trial(attempt, scores) for attempt, scores in trials],
        }
        for case_id, trials in groupby(scored, lambda pair: pair[0].case.case_id)
    ]


def _scores(plan: EvalPlan, attempts: list[Attempt]) -> list[dict[str, float]]:
    rows = [
        (plan.score if each.has_reply else plan.score_without_reply)(each.case, each.sample)
        for each in attempts
    ]
    case_ids = [attempt.case.case_id for attempt in attempts]
    for name, metric in plan.label_metrics.items():
        answers = [attempt.labels.get(metric.axis.name) for attempt in attempts]
        for row, score in zip(rows, metric.scores_to_record(case_ids, answers), strict=True):
            row[name] = score
    return [{name: row[name] for name in plan.request.required_metrics} for row in rows]


def _trial(attempt: Attempt, scores: dict[str, float]) -> dict[str, Any]:
    known = {
        "labels": attempt.labels or None,
        "latency_ms": attempt.sample.latency,
        "cost": attempt.sample.cost,
        "judgements": attempt.judgements or None,
    }
    return {
        "trial_id": attempt.trial,
        "output": attempt.sample.output,
        "evaluator_outputs": scores,
        "finish": attempt.finish,
        **{key: value for key, value in known.items() if value is not None},
    }
