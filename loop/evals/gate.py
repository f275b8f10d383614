"""Holds a stored eval run against a baseline, under a policy.

The last comparison is kept beside the run in loop_gate.json, so that its folder can be shown alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from loop.errors import LoopError
from loop.evals.baselines import Baseline, open_baseline
from loop.evals.evidence.admission import CaseRecord, check_records, read_retained
from loop.evals.evidence.results import CaseResult, Regression, case_results, misses
from loop.evals.evidence.stored import GATE_FILE, EvalRun, admit_run
from loop.evals.inputs.documents import read_document, to_jsonl
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Open, Policy
from loop.evals.regression import apply_rules, check_rules, find_flips, pair_up
from loop.outputs import ANYTHING, write_file
from loop.text import count

GATE_FORMAT_VERSION = 1

_OPENINGS = {
    "pass": "The eval passed",
    "fail": "The eval failed",
    "warning": "The eval ended in a warning",
    "not_evaluated": "The eval has no verdict",
}


class GateRecord(Open):
    """The baseline and the policy that the last gate compared a run with."""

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
    """Write the record over that of any earlier gate. It is no part of the run's evidence."""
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
    """Load a stored run, with its rules and flips if it has been gated against a baseline."""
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


@dataclass(frozen=True)
class Gate:
    """A policy, and the baseline that runs are held against."""

    policy: Policy
    baseline: Baseline
    shared_cases: bool = False
    """Whether the datasets may differ. The cases that both have, unchanged, are then compared."""

    @classmethod
    def open(
        cls, project: Project, suite_id: str, policy: str, baseline: str | None, shared_cases: bool
    ) -> "Gate":
        """Load a policy and a baseline. The default baseline is the one that the policy names."""
        rules = read_document(project.locate("policies", policy)).parse(Policy)
        return cls(
            rules, open_baseline(baseline or rules.baseline, suite_id, project), shared_cases
        )

    def check_comparable(self, request: RunRequest, adapter_digest: str) -> None:
        """Refuse a run that cannot be compared. This needs no answers, so nothing has been paid."""
        ours, theirs = request.conditions, self.baseline.run.evidence.request.conditions
        differing = [name for name in ours if ours[name] != theirs[name]]
        if differing == ["dataset"] and self.shared_cases:
            differing = []
        if differing:
            hint = ", or pass --shared-cases" if differing == ["dataset"] else ""
            raise LoopError(
                f"the run and the baseline differ in {', '.join(differing)}, so they cannot be "
                f"compared; set a new baseline from a run with these inputs{hint}"
            )
        if adapter_digest != self.baseline.run.adapter_digest:
            raise LoopError("the run and the baseline were produced by different adapters")
        if not self._shared_ids(request):
            raise LoopError("the run and the baseline share no case; set a new baseline")
        check_rules(self.policy, request)

    def hold(self, run: EvalRun) -> tuple[EvalRun, GateRecord]:
        """Return the run with its rules and flips, and the record from which they follow."""
        self.check_comparable(run.evidence.request, run.adapter_digest)
        before, shared = self.baseline.run, self._shared_ids(run.evidence.request)
        kept = [case for case in before.evidence.records if case.case_id in shared]
        record = GateRecord(
            candidate_ref=run.run_digest,
            baseline=self.baseline.name,
            baseline_ref=before.run_digest,
            policy=self.policy,
            baseline_cases=[case.model_dump() for case in kept],
            baseline_served_models=before.served_models,
            baseline_template=before.template,
            only_in_run=_others(run, shared),
            only_in_baseline=_others(before, shared),
        )
        return replace(run, regression=apply_record(record, run, kept)), record

    def _shared_ids(self, request: RunRequest) -> set[str]:
        before = {case.case_id: case.content for case in self.baseline.run.evidence.request.cases}
        return {case.case_id for case in request.cases if before.get(case.case_id) == case.content}


def _others(run: EvalRun, shared: set[str]) -> list[str]:
    return [case.case_id for case in run.evidence.request.cases if case.case_id not in shared]


def eval_headline(run: EvalRun) -> str:
    checks = [score.passed for score in run.scorecard if score.passed is not None]
    findings = [_tally(checks, "threshold") if checks else "has no threshold"]
    if "cost_budget" in run.failed_criteria:
        findings.append("went over its cost budget")
    if run.regression and run.regression.rules:
        rules = _tally([rule.passed for rule in run.regression.rules], "rule")
        findings.append(f"{rules} against the baseline")
    return f"{_OPENINGS[run.verdict]}: it {', and '.join(findings)}."


def is_weak(run: EvalRun, case: CaseResult) -> bool:
    """Return whether this case, taken alone, misses one of the suite's thresholds."""
    return any(misses(case, score) for score in run.scorecard)


def _tally(passed: list[bool], noun: str) -> str:
    if len(passed) == 1:
        return f"{'met' if passed[0] else 'missed'} its {noun}"
    total = count(len(passed), noun)
    return f"met all {total}" if all(passed) else f"missed {passed.count(False)} of {total}"
