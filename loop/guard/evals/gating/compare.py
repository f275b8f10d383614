"""Runs and models side by side, each held against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.guard.evals.evidence.changes import Change
from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.gating.regression import Pairs, metric_change, pair_up
from loop.guard.evals.inputs.problems import shown_path


@dataclass(frozen=True)
class ComparedModel:
    """One model in one run."""

    run: str
    model: str
    status: str
    """Of this model alone."""
    means: dict[str, float]
    changes: dict[str, Change] | None
    """Against the first entry. `None` for that one, and where cases or evaluators differ."""


@dataclass(frozen=True)
class ChangedTrial:
    case_id: str
    model_id: str
    trial_id: int
    candidate_scores: dict[str, float]
    baseline_scores: dict[str, float]


def changed_trials(baseline: EvalRun, candidate: EvalRun) -> list[ChangedTrial]:
    return [
        ChangedTrial(after.case_id, after.model, new.number, new.scores, old.scores)
        for before, after in pair_up(baseline.cases, candidate.cases)
        for old, new in zip(before.trials, after.trials, strict=True)
        if old.scores != new.scores
    ]


def side_by_side(runs: Sequence[EvalRun]) -> list[ComparedModel]:
    first = runs[0]
    reference = [case for case in first.cases if case.model == first.models[0]]
    entries: list[ComparedModel] = []
    for run in runs:
        alike = _scoring(run) == _scoring(first)
        for model in run.models:
            scores = [score for score in run.scorecard if score.model == model]
            changes = None
            if entries and alike:
                cases = (case for case in run.cases if case.model == model)
                pairs = list(zip(reference, cases, strict=True))
                changes = _changes(run, pairs)
            judged = [score.passed for score in scores if score.passed is not None]
            status = ("pass" if all(judged) else "fail") if judged else "not_evaluated"
            means = {score.metric: score.mean for score in scores}
            entries.append(ComparedModel(shown_path(run.folder), model, status, means, changes))
    return entries


def _scoring(run: EvalRun) -> tuple[object, ...]:
    """Only the builtin adapter records the labels from which some metrics are computed."""
    metrics = run.evidence.label_metrics
    from_labels = [name for name, metric in metrics.items() if not metric.is_recorded_by_trial]
    return run.digests["dataset_digest"], run.digests["evaluator_digest"], from_labels


def _changes(run: EvalRun, pairs: Pairs) -> dict[str, Change]:
    metrics = run.evidence.request.required_metrics
    return {metric: change for metric in metrics if (change := metric_change(run, metric, pairs))}
