"""Reads stored runs. Each is admitted again first, and nothing is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from loop.api.evals.calling import StrPath, reporting_to, starting_at
from loop.api.evals.verdicts import EvalResult
from loop.errors import LoopError
from loop.guard.evals.evidence.changes import RuleResult
from loop.guard.evals.evidence.results import Status
from loop.guard.evals.evidence.stored import admit_run
from loop.guard.evals.gating.baselines import Baseline
from loop.guard.evals.gating.compare import (
    ChangedTrial,
    ComparedModel,
    changed_trials,
    side_by_side,
)
from loop.guard.evals.gating.gate import Gate
from loop.guard.evals.gating.record import load_run
from loop.guard.evals.gating.regression import strictest_policy
from loop.guard.evals.reports import layout, tables
from loop.results import Result


@dataclass(frozen=True)
class SideBySide(Result):
    entries: list[ComparedModel]

    def __str__(self) -> str:
        return layout.table_as_text(tables.comparison_table(self.entries))


@dataclass(frozen=True)
class EvalDiff(Result):
    status: Status
    """`fail` if any metric got worse on any model, or the candidate misses its own thresholds."""
    baseline_status: Status
    rules: list[RuleResult]
    changed_trials: list[ChangedTrial]


@dataclass(frozen=True)
class StoredTrial(Result):
    case_id: str
    model_id: str
    trial_id: int
    inputs: dict[str, Any]
    expected_outputs: dict[str, Any]
    output: str
    evaluator_outputs: dict[str, float]
    artifact_digests: dict[str, str]
    """Of the run's files of evidence."""


def compare(runs: StrPath | Sequence[StrPath], *, project: StrPath | None = None) -> SideBySide:
    """Sets runs, or the models of one run, side by side. Each is held against the first."""
    here = starting_at(project)
    folders = [runs] if isinstance(runs, str | PathLike) else runs
    if not folders:
        raise LoopError("name at least one run")
    with reporting_to(here):
        return SideBySide(side_by_side([admit_run(here / folder) for folder in folders]))


def read_eval(run: StrPath, *, project: StrPath | None = None) -> EvalResult:
    """With the comparison that its last gate made, if any."""
    here = starting_at(project)
    with reporting_to(here):
        return EvalResult.of(load_run(here / run))


def read_trial(
    run: StrPath, case_id: str, model: str, trial: int = 1, *, project: StrPath | None = None
) -> StoredTrial:
    here = starting_at(project)
    with reporting_to(here):
        admitted = admit_run(here / run)
    case = next((c for c in admitted.cases if (c.case_id, c.model) == (case_id, model)), None)
    if case is None or not 1 <= trial <= len(case.trials):
        raise LoopError(f"{run} has no trial {trial} of the case {case_id!r} on {model}")
    found = case.trials[trial - 1]
    return StoredTrial(
        case_id=case_id,
        model_id=model,
        trial_id=trial,
        inputs=case.inputs,
        expected_outputs=case.expected,
        output=found.output,
        evaluator_outputs=found.recorded,
        artifact_digests=admitted.evidence.file_digests,
    )


def diff_evals(
    candidate: StrPath, baseline: StrPath, *, project: StrPath | None = None
) -> EvalDiff:
    """Two runs of the same cases, with no tolerance on any metric."""
    here = starting_at(project)
    with reporting_to(here):
        after, before = admit_run(here / candidate), admit_run(here / baseline)
        name = before.folder.name
        gate = Gate(strictest_policy(after.evidence.request, name), Baseline(name, before))
        gated, _ = gate.hold(after)
    assert gated.regression
    changed = changed_trials(before, after)
    return EvalDiff(gated.verdict, before.status, gated.regression.rules, changed)
