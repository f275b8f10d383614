"""The gate: a stored run, checked again and held against a baseline under a policy."""

from dataclasses import dataclass, replace

from loop.errors import LoopError
from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.gating.baselines import Baseline, open_baseline
from loop.guard.evals.gating.record import GateRecord, apply_record
from loop.guard.evals.gating.regression import check_rules
from loop.guard.evals.inputs.documents import read_document
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.request import RunRequest
from loop.guard.evals.inputs.specs import Policy


@dataclass(frozen=True)
class Gate:
    policy: Policy
    baseline: Baseline
    shared_cases: bool = False
    """Whether the datasets may differ. The cases that both have, unchanged, are then compared."""

    @classmethod
    def open(
        cls, project: Project, suite_id: str, policy: str, baseline: str | None, shared_cases: bool
    ) -> "Gate":
        """Without a baseline, takes the one that the policy names."""
        rules = read_document(project.locate("policies", policy)).parse(Policy)
        return cls(
            rules, open_baseline(baseline or rules.baseline, suite_id, project), shared_cases
        )

    def check_comparable(self, request: RunRequest, adapter_digest: str) -> None:
        """Needs no evidence, so it can come before a run is paid for."""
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
        """The run with its rules and flips, and the record from which they follow."""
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
