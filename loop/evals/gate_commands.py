"""Holds the commands that read stored eval runs: baselines, gates and comparisons.

Each run is admitted again before it is used.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal

from loop.errors import LoopError
from loop.evals.baselines import (
    Baseline,
    require_adapter,
    require_checkout,
    require_inputs,
    set_baseline,
)
from loop.evals.evidence.results import RuleResult, Status
from loop.evals.evidence.stored import EvalRun, admit_run
from loop.evals.gate import (
    ChangedTrial,
    ComparedModel,
    Gate,
    changed_trials,
    keep_record,
    load_run,
    side_by_side,
    strictest_policy,
)
from loop.evals.inputs.project import Project, load_adapter
from loop.evals.inputs.resolve import Overrides
from loop.evals.inputs.syntax import shown_path
from loop.evals.results import Adapter, EvalResult, Suite, reporting_to, starting_at
from loop.evals.runner import prepare_eval, refuse_hopeless, run_eval
from loop.evals.summary import comparison_table, table_as_text
from loop.events import Callbacks, OnEvent
from loop.options import AnyPath, Argument, JunitFile, MarkdownFile, Option
from loop.outputs import OutputError
from loop.results import Result

Approved = Annotated[
    AnyPath | None, Option("Accept only a run that this adapter (or `builtin`) produced.")
]
BaselineName = Annotated[
    AnyPath | None, Option("A baseline's name or a run folder. By default, the policy's.")
]
PolicyName = Annotated[AnyPath | None, Option("A policy's file or name.")]
SharedCases = Annotated[bool, Option("If the datasets differ, compare the cases that both have.")]


@dataclass(frozen=True)
class SavedBaseline(Result):
    name: str
    suite_id: str
    path: Path
    """The baseline's record. Its copy of the run lies beside that."""

    def __str__(self) -> str:
        return (
            f"Baseline {self.name} of {self.suite_id} is set. "
            f"Commit {shown_path(self.path.parent)}."
        )


def baseline(
    name: str,
    run: AnyPath,
    *,
    suite: str | None = None,
    adapter: Approved = None,
    project: AnyPath | None = None,
) -> SavedBaseline:
    """Keep a passing run as a baseline, under a name that cannot change.

    With `suite` or `adapter`, the run must be theirs.
    """
    here = starting_at(project)
    with reporting_to(here):
        owner = Project.for_run(here / run, here)
        admitted = _admit(here / run, adapter, owner)
        if suite is not None and suite != admitted.suite_id:
            raise LoopError(f"{run} is a run of {admitted.suite_id}, not of {suite}")
        return SavedBaseline(name, admitted.suite_id, set_baseline(admitted, name, owner))


def gate(
    run: Annotated[AnyPath, Argument("An eval run's folder.", "RUN")],
    *,
    baseline: BaselineName = None,
    policy: PolicyName = None,
    adapter: Approved = None,
    shared_cases: SharedCases = False,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    project: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """Recompute a stored eval run's verdict, and compare it with a baseline."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        _check_choices(baseline, policy, adapter, shared_cases)
        callbacks.check()
        owner = Project.for_run(here / run, here)
        admitted = _admit(here / run, adapter, owner)
        against = _open_gate(owner, admitted.suite_id, policy, baseline, shared_cases)
        gated = _apply_gate(admitted, against, callbacks)
        files.write_verdict(gated)
        return EvalResult.of(gated)


def ci_gate(
    suite: Suite,
    *,
    adapter: Adapter,
    revision: Annotated[str, Option("The full hash of the commit under test.", "SHA")],
    mode: Annotated[
        Literal["execute", "evidence"],
        Option("Run the suite into --run-dir, or check the run that is there."),
    ],
    run_dir: Annotated[AnyPath, Option("The run's folder.", "DIR")],
    baseline: BaselineName = None,
    policy: PolicyName = None,
    shared_cases: SharedCases = False,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    project: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """Run the gate in CI, and check that the eval run belongs to this commit.

    The run must also be of this suite and adapter, and of today's inputs.
    """
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        _check_choices(baseline, policy, adapter, shared_cases)
        if mode not in ("execute", "evidence"):
            raise LoopError(f"the mode is execute or evidence, not {mode!r}")
        prepared = prepare_eval(
            "suites", fspath(suite), here, Overrides(adapter=adapter), callbacks
        )
        require_checkout(revision, prepared.revision)
        expected = prepared.request
        against = _open_gate(prepared.project, expected.suite.id, policy, baseline, shared_cases)
        if mode == "execute":
            if against:
                against.check_comparable(expected, prepared.adapter.digest)
            refuse_hopeless(prepared, callbacks)
            run_eval(prepared, here / run_dir, callbacks)
        admitted = admit_run(here / run_dir)
        require_adapter(admitted, prepared.adapter)
        require_inputs(admitted, expected)
        gated = _apply_gate(admitted, against, callbacks)
        files.write_verdict(gated)
        return EvalResult.of(gated)


def _check_choices(
    baseline: AnyPath | None, policy: AnyPath | None, adapter: AnyPath | None, shared_cases: bool
) -> None:
    # An unset shell variable must not turn a check off.
    if "" in (baseline, policy, adapter):
        raise LoopError("--baseline, --policy and --adapter cannot be empty")
    if (baseline or shared_cases) and not policy:
        flag = "--baseline" if baseline else "--shared-cases"
        raise LoopError(f"{flag} needs --policy, which says how much change is allowed")


def _admit(folder: Path, adapter: AnyPath | None, project: Project) -> EvalRun:
    run = admit_run(folder)
    if adapter:
        require_adapter(run, load_adapter(fspath(adapter), project))
    return run


def _open_gate(
    project: Project,
    suite_id: str,
    policy: AnyPath | None,
    baseline: AnyPath | None,
    shared_cases: bool,
) -> Gate | None:
    if policy is None:
        return None
    named = None if baseline is None else fspath(baseline)
    return Gate.open(project, suite_id, fspath(policy), named, shared_cases)


def _apply_gate(run: EvalRun, against: Gate | None, callbacks: Callbacks) -> EvalRun:
    if against is None:
        return run
    callbacks.check()
    gated, record = against.hold(run)
    try:
        keep_record(record, run.folder)
    except (OSError, OutputError) as error:
        callbacks.notice(f"the comparison was not saved: {error}")
    return gated


@dataclass(frozen=True)
class SideBySide(Result):
    entries: list[ComparedModel]

    def __str__(self) -> str:
        return table_as_text(comparison_table(self.entries))


@dataclass(frozen=True)
class EvalDiff(Result):
    status: Status
    """It is `fail` if a metric got worse on any model, or the candidate misses its thresholds."""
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
    """The digests of the run's files of evidence."""


def compare(runs: AnyPath | Sequence[AnyPath], *, project: AnyPath | None = None) -> SideBySide:
    """Sets runs, or the models of one run, side by side. Each is held against the first."""
    here = starting_at(project)
    folders = [runs] if isinstance(runs, str | PathLike) else runs
    if not folders:
        raise LoopError("name at least one run")
    with reporting_to(here):
        return SideBySide(side_by_side([admit_run(here / folder) for folder in folders]))


def read_eval(run: AnyPath, *, project: AnyPath | None = None) -> EvalResult:
    """Reads a stored run, with the comparison that its last gate made, if any."""
    here = starting_at(project)
    with reporting_to(here):
        return EvalResult.of(load_run(here / run))


def read_trial(
    run: AnyPath, case_id: str, model: str, trial: int = 1, *, project: AnyPath | None = None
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
    candidate: AnyPath, baseline: AnyPath, *, project: AnyPath | None = None
) -> EvalDiff:
    """Compares two runs of the same cases, with no tolerance on any metric."""
    here = starting_at(project)
    with reporting_to(here):
        after, before = admit_run(here / candidate), admit_run(here / baseline)
        name = before.folder.name
        gate = Gate(strictest_policy(after.evidence.request, name), Baseline(name, before))
        gated, _ = gate.hold(after)
    assert gated.regression
    changed = changed_trials(before, after)
    return EvalDiff(gated.verdict, before.status, gated.regression.rules, changed)
