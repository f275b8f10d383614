"""loop_gate.json: the last comparison that the gate made, kept beside the run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from loop.evals.evidence import results
from loop.evals.evidence.admission import check_records, retained_file
from loop.evals.evidence.stored import GATE_FILE, EvalRun, admit_run
from loop.evals.gating.regression import apply_policy
from loop.evals.inputs.documents import read_document
from loop.evals.inputs.specs import Open, Policy

GATE_FORMAT_VERSION = 1


class GateRecord(Open):
    """What the last gate compared a run with, so that the run's folder can show it alone."""

    format_version: int = GATE_FORMAT_VERSION
    candidate_ref: str
    baseline: str
    baseline_ref: str
    policy: Policy
    baseline_cases: list[dict[str, Any]]


def load_run(folder: Path) -> EvalRun:
    """The run, with its rules and flips if it has been gated against a baseline."""
    run = admit_run(folder)
    if not (folder / GATE_FILE).exists():
        return run
    document = read_document(retained_file(folder, GATE_FILE))
    version = document.value.get("format_version") if isinstance(document.value, dict) else None
    if isinstance(version, int) and version > GATE_FORMAT_VERSION:
        raise document.error("is newer than this release; upgrade loop-replay", "format_version")
    gate, request = document.parse(GateRecord), run.evidence.request
    if gate.candidate_ref != run.run_digest:
        raise document.error("names another run; run `loop gate` again", "candidate_ref")
    rows = [document.part("baseline_cases", index) for index in range(len(gate.baseline_cases))]
    before = results.case_results(request, check_records(rows, request, document.path))
    pairs = list(zip(before, run.cases, strict=True))
    return replace(run, regression=apply_policy(gate.policy, request, gate.baseline, pairs))
