"""Seals a run folder once it is admitted, and opens one with every number recomputed."""

import mmap
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from loop.errors import LoopError
from loop.evals.evidence import results
from loop.evals.evidence.admission import Evidence, admit_evidence, read_retained
from loop.evals.evidence.results import CaseResult, FlakyCase, MetricScore, Regression, Status
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import to_json
from loop.evals.inputs.project import Adapter
from loop.evals.inputs.request import REQUEST_FILE
from loop.evals.inputs.specs import Open
from loop.outputs import write_file
from loop.redaction import known_secrets

INVOCATION_FILE = "invocation.json"
EVALUATION_FILE = "evaluation.json"
GATE_FILE = "loop_gate.json"
# A prompt that was exported from a public task has its dataset's digest under this metadata key.
PUBLIC_DATASET_KEY = "public_dataset"


def secrets_in_evidence(evidence: Evidence, of_entrypoint: Iterable[str] = ()) -> list[str]:
    """Names the secrets that the adapter wrote. What the prompt and cases hold is no secret."""
    names = dict.fromkeys(of_entrypoint, "a secret of its entrypoint") | dict(known_secrets())
    sought = names.keys() - _held_in(evidence.folder / REQUEST_FILE, names)
    found = (_held_in(evidence.folder / file, sought) for file in evidence.files)
    return sorted({names[secret] for secrets in found for secret in secrets})


def _held_in(path: Path, secrets: Iterable[str]) -> set[str]:
    if path.stat().st_size == 0:
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {secret for secret in secrets if content.find(os.fsencode(secret)) >= 0}


class Invocation(Open):
    adapter_digest: str
    adapter_id: str
    adapter_version: str
    request_digest: str
    exit_code: Literal[0]
    secrets_written: list[str] = []
    """The names of the variables whose values the adapter wrote into its files."""


@dataclass(frozen=True)
class EvalRun:
    """A run of a suite, with its scores and its verdict."""

    folder: Path
    suite_id: str
    name: str
    status: Status
    """The status under the suite's own thresholds and budget. `verdict` adds the policy."""
    failed_criteria: list[str]
    """The metrics that missed a threshold on any model, and `cost_budget` if it was passed."""
    models: list[str]
    trials: int
    scorecard: list[MetricScore]
    cases: list[CaseResult]
    flaky: list[FlakyCase]
    template: Any
    """The prompt: text, a mapping or a list of messages."""
    adapter_id: str
    adapter_version: str
    started_at: str
    source_revision: str | None
    total_cost: float | None
    cost_budget: float | None
    digests: dict[str, str]
    served_models: dict[str, list[str]]
    replies_reused: int | None
    """How many replies came from the cache, or `None` if the adapter does not say."""
    evidence: Evidence = field(repr=False)
    adapter_digest: str = ""
    run_digest: str = ""
    """The digest of evaluation.json, which in turn pins every other file."""
    secrets_written: list[str] = field(default_factory=list)
    regression: Regression | None = None

    @property
    def verdict(self) -> Status:
        if self.regression is None:
            return self.status
        return self.regression.status if self.status == "pass" else "fail"

    @property
    def is_public(self) -> bool:
        """Tells whether the prompt came from a public task, and the cases are still its rows."""
        public_dataset = self.evidence.request.prompt.metadata.get(PUBLIC_DATASET_KEY)
        has_other_cases = bool(self.regression and self.regression.only_in_baseline)
        return public_dataset == self.digests["dataset_digest"] and not has_other_cases


def is_run_folder(path: Path) -> bool:
    return (path / REQUEST_FILE).is_file()


def admit_run(folder: Path) -> EvalRun:
    """Checks the evidence again, and that no file has changed since the run was sealed."""
    if not is_run_folder(folder):
        raise LoopError(f"{folder} is not an eval run folder: it has no {REQUEST_FILE}")
    run = _summarize(admit_evidence(folder))
    invoked = read_retained(folder, INVOCATION_FILE)
    invocation = invoked.parse(Invocation)
    for key, expected in (
        ("request_digest", run.evidence.request_digest),
        ("adapter_id", run.adapter_id),
        ("adapter_version", run.adapter_version),
    ):
        if getattr(invocation, key) != expected:
            raise invoked.error("does not match the run's other files", key)
    stored = read_retained(folder, EVALUATION_FILE)
    stored.parse(Open)
    recomputed = _evaluation(run, invoked.value)
    # apastra 2 applies thresholds to all models pooled. Its runs open, with our stricter verdict.
    pooled = _failed_when_pooled(run.evidence)
    if _unordered(stored.value.get("failed_criteria")) == _unordered(pooled):
        recomputed |= {"status": _status(run.evidence, pooled), "failed_criteria": pooled}
    for key, value in recomputed.items():
        if _unordered(stored.value.get(key)) != _unordered(value):
            raise stored.error("does not match the run's files, so one of them was changed", key)
    return replace(
        run,
        adapter_digest=invocation.adapter_digest,
        run_digest=digest_value(stored.value),
        secrets_written=invocation.secrets_written,
    )


def seal_run(evidence: Evidence, adapter: Adapter) -> EvalRun:
    """Records who produced admitted evidence, and the verdict on it."""
    secrets = secrets_in_evidence(evidence, adapter.secrets)
    run = replace(_summarize(evidence), adapter_digest=adapter.digest, secrets_written=secrets)
    invocation = Invocation(
        adapter_digest=adapter.digest,
        adapter_id=adapter.spec.id,
        adapter_version=adapter.spec.version,
        secrets_written=secrets,
        request_digest=evidence.request_digest,
        exit_code=0,
    ).model_dump(exclude_defaults=True)
    evaluation = _evaluation(run, invocation)
    write_file(run.folder / INVOCATION_FILE, to_json(invocation))
    write_file(run.folder / EVALUATION_FILE, to_json(evaluation))
    return replace(run, run_digest=digest_value(evaluation))


def _summarize(evidence: Evidence) -> EvalRun:
    request, manifest = evidence.request, evidence.manifest
    cases = results.case_results(evidence, evidence.records)
    scorecard = results.score_models(evidence, cases)
    failed = _failed(evidence, {score.metric for score in scorecard if score.passed is False})
    return EvalRun(
        folder=evidence.folder,
        suite_id=request.suite.id,
        name=request.suite.name,
        status=_status(evidence, failed),
        failed_criteria=failed,
        models=request.model_matrix,
        trials=request.suite.trials,
        scorecard=scorecard,
        cases=cases,
        flaky=results.flaky_cases(request, cases),
        template=request.prompt.template,
        adapter_id=manifest.harness_identifier,
        adapter_version=manifest.harness_version,
        started_at=manifest.timestamps.started_at,
        source_revision=request.source_revision,
        total_cost=manifest.total_cost,
        cost_budget=request.suite.budgets.cost_budget,
        digests=request.digests,
        served_models=evidence.provenance.served_models,
        replies_reused=evidence.provenance.replies_reused,
        evidence=evidence,
    )


def _failed(evidence: Evidence, missed: set[str]) -> list[str]:
    budget, cost = evidence.request.suite.budgets.cost_budget, evidence.manifest.total_cost
    overspent = budget is not None and not results.meets(cost or 0, budget, "lower_is_better")
    return sorted(missed) + (["cost_budget"] if overspent else [])


def _failed_when_pooled(evidence: Evidence) -> list[str]:
    request, means = evidence.request, evidence.pooled_means
    missed = {
        metric
        for metric, threshold in request.suite.thresholds.items()
        if not results.meets(means[metric], threshold, request.required_metrics[metric].direction)
    }
    return _failed(evidence, missed)


def _status(evidence: Evidence, failed: list[str]) -> Status:
    return "fail" if failed else "pass" if evidence.request.suite.thresholds else "not_evaluated"


def _evaluation(run: EvalRun, invocation: dict[str, Any]) -> dict[str, Any]:
    return {
        "artifact_digests": run.evidence.file_digests,
        "request_digest": run.evidence.request_digest,
        "invocation_digest": digest_value(invocation),
        "status": run.status,
        "execution_status": "completed",
        "suite_id": run.suite_id,
        "metrics": run.evidence.pooled_means,
        "failed_criteria": run.failed_criteria,
    }


def _unordered(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, list) else value
