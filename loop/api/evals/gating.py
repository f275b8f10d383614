"""Baselines and the gates."""

import threading
from dataclasses import dataclass
from os import fspath
from pathlib import Path
from typing import Literal

from loop.api.evals.calling import StrPath, reporting_to, starting_at
from loop.api.evals.verdicts import EvalResult
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.guard.evals.evidence.stored import EvalRun, admit_run
from loop.guard.evals.gating.baselines import set_baseline
from loop.guard.evals.gating.gate import Gate
from loop.guard.evals.gating.provenance import require_adapter, require_checkout, require_inputs
from loop.guard.evals.gating.record import keep_record
from loop.guard.evals.inputs.adapters import load_adapter
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.resolve import Overrides
from loop.guard.evals.running.preparation import prepare_eval
from loop.guard.evals.running.runner import refuse_hopeless, run_eval
from loop.outputs import OutputError
from loop.results import Result


@dataclass(frozen=True)
class SavedBaseline(Result):
    name: str
    suite_id: str
    path: Path
    """Of its record. Its copy of the run lies beside that."""

    def __str__(self) -> str:
        return (
            f"Baseline {self.name} of {self.suite_id} is set. "
            f"Commit {shown_path(self.path.parent)}."
        )


def baseline(
    name: str,
    run: StrPath,
    *,
    suite: str | None = None,
    adapter: StrPath | None = None,
    project: StrPath | None = None,
) -> SavedBaseline:
    """Keeps a passing run as a baseline. With `suite` or `adapter`, the run must be theirs."""
    here = starting_at(project)
    with reporting_to(here):
        owner = Project.for_run(here / run, here)
        admitted = _admit(here / run, adapter, owner)
        if suite is not None and suite != admitted.suite_id:
            raise LoopError(f"{run} is a run of {admitted.suite_id}, not of {suite}")
        return SavedBaseline(name, admitted.suite_id, set_baseline(admitted, name, owner))


def gate(
    run: StrPath,
    *,
    baseline: StrPath | None = None,
    policy: StrPath | None = None,
    adapter: StrPath | None = None,
    shared_cases: bool = False,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """Recomputes a stored run's verdict and, with a policy, holds it against a baseline."""
    here, callbacks = starting_at(project), Callbacks(on_event, cancel)
    with reporting_to(here, junit, markdown) as files:
        _check_choices(baseline, policy, adapter, shared_cases)
        callbacks.check()
        owner = Project.for_run(here / run, here)
        admitted = _admit(here / run, adapter, owner)
        against = _open_gate(owner, admitted.suite_id, policy, baseline, shared_cases)
        gated = _hold(admitted, against, callbacks)
        files.write_verdict(gated)
        return EvalResult.of(gated)


def ci_gate(
    suite: StrPath,
    *,
    adapter: StrPath,
    revision: str,
    mode: Literal["execute", "evidence"],
    run_dir: StrPath,
    baseline: StrPath | None = None,
    policy: StrPath | None = None,
    shared_cases: bool = False,
    junit: StrPath | None = None,
    markdown: StrPath | None = None,
    project: StrPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> EvalResult:
    """The gate, on a run that must be of this commit, suite and adapter, and of today's inputs.

    The mode `execute` first makes that run in `run_dir`, where `evidence` finds it.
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
        gated = _hold(admitted, against, callbacks)
        files.write_verdict(gated)
        return EvalResult.of(gated)


def _check_choices(
    baseline: StrPath | None, policy: StrPath | None, adapter: StrPath | None, shared_cases: bool
) -> None:
    # An unset shell variable must not turn a check off.
    if "" in (baseline, policy, adapter):
        raise LoopError("--baseline, --policy and --adapter cannot be empty")
    if (baseline or shared_cases) and not policy:
        flag = "--baseline" if baseline else "--shared-cases"
        raise LoopError(f"{flag} needs --policy, which says how much change is allowed")


def _admit(folder: Path, adapter: StrPath | None, project: Project) -> EvalRun:
    run = admit_run(folder)
    if adapter:
        require_adapter(run, load_adapter(fspath(adapter), project))
    return run


def _open_gate(
    project: Project,
    suite_id: str,
    policy: StrPath | None,
    baseline: StrPath | None,
    shared_cases: bool,
) -> Gate | None:
    if policy is None:
        return None
    named = None if baseline is None else fspath(baseline)
    return Gate.open(project, suite_id, fspath(policy), named, shared_cases)


def _hold(run: EvalRun, against: Gate | None, callbacks: Callbacks) -> EvalRun:
    if against is None:
        return run
    callbacks.check()
    gated, record = against.hold(run)
    try:
        keep_record(record, run.folder)
    except (OSError, OutputError) as error:
        callbacks.notice(f"the comparison was not saved: {error}")
    return gated
