"""loop_gate.json: the last comparison that the gate made, kept beside the run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from loop.guard.evals.evidence.admission import CaseRecord, check_records, read_retained
from loop.guard.evals.evidence.changes import Regression
from loop.guard.evals.evidence.results import case_results
from loop.guard.evals.evidence.stored import GATE_FILE, EvalRun, admit_run
from loop.guard.evals.gating.regression import apply_rules, check_rules, find_flips, pair_up
from loop.guard.evals.inputs.documents import to_jsonl
from loop.guard.evals.inputs.specs import Open, Policy
from loop.outputs import ANYTHING, write_file

GATE_FORMAT_VERSION = 1


class GateRecord(Open):
    """What the last gate compared a run with, so that the run's folder can show it alone."""

    format_version: int = GATE_FORMAT_VERSION
    candidate_ref: str
    baseline: str
    baseline_ref: str
    policy: Policy
    baseline_cases: list[dict[str, Any]]
    baseline_template: Any = None
    baseline_served_models: dict[str, list[str]] = Field(default={})
    only_in_run: list[str] = Field(default=[])
    only_in_baseline: list[str] = Field(default=[])


def keep_record(record: GateRecord, folder: Path) -> None:
    """Replaces the record of any earlier gate. It is no part of the evidence."""
    path = folder / GATE_FILE
    if path.is_symlink():  # A run from elsewhere must not choose where we write.
        path.unlink()
    # On one line: with a metric for each of many labels, indenting takes seconds.
    write_file(path, to_jsonl([record.model_dump()]), replaces=ANYTHING)


def apply_record(record: GateRecord, run: EvalRun, before: Sequence[CaseRecord]) -> Regression:
    check_rules(record.policy, run.evidence.request)
    pairs = pair_up(case_results(run.evidence, before), run.cases)
    return Regression(
        baseline=record.baseline,
        rules=apply_rules(record.policy, run, pairs),
        flips=find_flips(record.policy, run, pairs),
        only_in_run=record.only_in_run,
        only_in_baseline=record.only_in_baseline,
        baseline_served_models=record.baseline_served_models,
        baseline_template=record.baseline_template,
    )


def load_run(folder: Path) -> EvalRun:
    """The run, with its rules and flips if it has been gated against a baseline."""
    run = admit_run(folder)
    if not (folder / GATE_FILE).exists():
        return run
    document = read_retained(folder, GATE_FILE)
    version = document.value.get("format_version") if isinstance(document.value, dict) else None
    if isinstance(version, int) and version > GATE_FORMAT_VERSION:
        raise document.error("is newer than this release; upgrade loop-replay", "format_version")
    record, request = document.parse(GateRecord), run.evidence.request
    if record.candidate_ref != run.run_digest:
        raise document.error("names another run; run `loop gate` again", "candidate_ref")
    unshared = set(record.only_in_run)
    if not (shared := [case for case in request.cases if case.case_id not in unshared]):
        raise document.error("leaves no case to compare", "only_in_run")
    rows = [row for _, row in document.part("baseline_cases").children()]
    before = check_records(rows, request.model_copy(update={"cases": shared}), document.path)
    return replace(run, regression=apply_record(record, run, before))
