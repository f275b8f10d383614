"""Runs and models side by side, each held against the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from loop.evals.evidence.changes import Change
from loop.evals.evidence.stored import EvalRun
from loop.evals.gating.regression import paired_change
from loop.evals.inputs.problems import shown_path


@dataclass(frozen=True)
class Entry:
    """One model in one run."""

    run: str
    model: str
    status: str
    """Of this model alone."""
    means: dict[str, float]
    changes: dict[str, Change] | None
    """Against the first entry. `None` for that one, and where cases or evaluators differ."""


def compare(runs: Sequence[EvalRun]) -> list[Entry]:
    first = runs[0]
    reference = [case for case in first.cases if case.model == first.models[0]]
    entries: list[Entry] = []
    for run in runs:
        alike = all(
            run.digests[key] == first.digests[key] for key in ("dataset_digest", "evaluator_digest")
        )
        for model in run.models:
            scores = [score for score in run.scorecard if score.model == model]
            changes = None
            if entries and alike:
                cases = (case for case in run.cases if case.model == model)
                pairs = list(zip(reference, cases, strict=True))
                changes = {score.metric: paired_change(pairs, score.metric) for score in scores}
            judged = [score.passed for score in scores if score.passed is not None]
            status = ("pass" if all(judged) else "fail") if judged else "not_evaluated"
            means = {score.metric: score.mean for score in scores}
            entries.append(Entry(shown_path(run.folder), model, status, means, changes))
    return entries
