"""The gate: a stored run, checked again and held against a baseline under a policy."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from loop.errors import LoopError
from loop.evals.evidence.stored import GATE_FILE, EvalRun, admit_run
from loop.evals.gating.baselines import open_baseline
from loop.evals.gating.record import GateRecord
from loop.evals.gating.regression import apply_policy, check_comparable
from loop.evals.inputs.documents import read_document, to_json, write_new
from loop.evals.inputs.problems import shown_path
from loop.evals.inputs.project import Project
from loop.evals.inputs.specs import Policy
from loop.evals.running.adapter import load_adapter


@dataclass(frozen=True)
class Gated:
    run: EvalRun
    record: GateRecord


def admit_from(folder: Path, adapter: str | None, project: Project) -> EvalRun:
    """With an adapter, only a run that this very adapter file produced is admitted."""
    run = admit_run(folder)
    if adapter:
        approved = load_adapter(adapter, project)
        ours = (approved.digest, approved.spec.id, approved.spec.version)
        if ours != (run.adapter_digest, run.adapter_id, run.adapter_version):
            raise LoopError(
                f"{shown_path(folder)} was not produced by the adapter {adapter} as it is now: "
                f"it names {run.adapter_id} {run.adapter_version}, {run.adapter_digest}"
            )
    return run


def gate_against(run: EvalRun, given: str | None, policy_name: str, project: Project) -> Gated:
    """Without a baseline, takes the one that the policy names."""
    policy = read_document(project.locate("policies", policy_name)).parse(Policy)
    baseline = open_baseline(given or policy.baseline, run.suite_id, project)
    check_comparable(run.evidence.request, baseline.run.evidence.request)
    if run.adapter_digest != baseline.run.adapter_digest:
        raise LoopError("the run and the baseline were produced by different adapters")
    pairs = list(zip(baseline.run.cases, run.cases, strict=True))
    regression = apply_policy(policy, run.evidence.request, baseline.name, pairs)
    record = GateRecord(
        candidate_ref=run.run_digest,
        baseline=baseline.name,
        baseline_ref=baseline.run.run_digest,
        policy=policy,
        baseline_cases=[case.model_dump() for case in baseline.run.evidence.records],
    )
    return Gated(replace(run, regression=regression), record)


def keep_record(gated: Gated) -> None:
    """Replaces the record of any earlier gate. It is no part of the evidence."""
    partial = gated.run.folder / f".{GATE_FILE}.{os.getpid()}"
    try:
        write_new(partial, to_json(gated.record.model_dump()))
        partial.replace(gated.run.folder / GATE_FILE)
    finally:
        partial.unlink(missing_ok=True)
