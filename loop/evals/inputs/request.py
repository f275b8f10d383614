"""Builds and checks run_request.json: a snapshot of every input, and the keys derived from it."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from loop.evals.inputs.digest import canonical, digest_group, digest_rows, digest_value
from loop.evals.inputs.documents import Document
from loop.evals.inputs.specs import (
    Case,
    Evaluator,
    MetricDefinition,
    Name,
    Names,
    Open,
    Prompt,
    Suite,
)

REQUEST_FILE = "run_request.json"
DIGEST_KEYS = ("prompt_digest", "dataset_digest", "evaluator_digest", "suite_digest")


@dataclass(frozen=True)
class Snapshot:
    """The inputs as they were written. Digests are of these, so no default is filled in."""

    suite: dict[str, Any]
    prompt: dict[str, Any]
    datasets: list[list[dict[str, Any]]]
    evaluators: list[dict[str, Any]]


class RunRequest(Open):
    suite: Suite
    prompt: Prompt
    datasets: list[list[dict[str, Any]]]
    cases: Annotated[list[Case], Field(min_length=1)]
    evaluators: Annotated[list[Evaluator], Field(min_length=1)]
    required_metrics: dict[str, MetricDefinition]
    model_matrix: Names
    harness_version: Name
    source_revision: str | None = None
    prompt_digest: str
    dataset_digest: str
    evaluator_digest: str
    suite_digest: str

    @property
    def digests(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in DIGEST_KEYS}

    @property
    def trial_count(self) -> int:
        return len(self.cases) * len(self.model_matrix) * self.suite.trials

    @property
    def conditions(self) -> dict[str, object]:
        """Returns what two runs must share for their scores to be comparable."""
        return {
            "suite id": self.suite.id,
            "dataset": self.dataset_digest,
            "evaluators": self.evaluator_digest,
            "models": self.model_matrix,
            "sampling": self.suite.sampling_config,
            "trials": self.suite.trials,
        }


def build_request(
    snapshot: Snapshot, models: list[str], harness_version: str, revision: str | None
) -> dict[str, Any]:
    return {
        "revision_ref": "workspace",
        "requested_revision": "workspace",
        "source_revision": revision,
        "model_matrix": models,
        "harness_version": harness_version,
        **_derived(snapshot),
        **vars(snapshot),
    }


def check_request(document: Document) -> RunRequest:
    """Parses a request, and checks that its digests and settings follow from its snapshot."""
    request = document.parse(RunRequest)
    fields = document.value
    snapshot = Snapshot(*(fields[key] for key in ("suite", "prompt", "datasets", "evaluators")))
    if canonical(fields["cases"]) != canonical(
        [case for rows in request.datasets for case in rows]
    ):
        raise document.error("differs from the cases of the datasets", "cases")
    for key, expected in _derived(snapshot).items():
        if key not in fields or fields[key] != expected:
            raise document.error("does not follow from the request's own inputs", key)
    for case_id, count in Counter(fields["expected_case_ids"]).items():
        if count > 1:
            raise document.error(f"{case_id!r} appears more than once", "cases")
    for metric in request.suite.thresholds.keys() - request.required_metrics.keys():
        raise document.error("no evaluator defines this metric", "thresholds", metric)
    return request


def _derived(snapshot: Snapshot) -> dict[str, Any]:
    suite = snapshot.suite
    cases = [case for rows in snapshot.datasets for case in rows]
    return {
        "suite_id": suite["id"],
        "evaluator_refs": suite["evaluators"],
        "prompt_digest": digest_value(snapshot.prompt),
        "dataset_digest": digest_group("datasets", [*map(digest_rows, snapshot.datasets)]),
        "evaluator_digest": digest_group("evaluators", [*map(digest_value, snapshot.evaluators)]),
        "suite_digest": digest_value(suite),
        "trials": suite.get("trials", 1),
        **{
            key: suite.get(key, {})
            for key in ("thresholds", "budgets", "timeouts", "sampling_config")
        },
        "required_metrics": {
            metric: definition
            for evaluator in snapshot.evaluators
            for metric, definition in evaluator["metric_definitions"].items()
        },
        "expected_case_ids": [case["case_id"] for case in cases],
        "cases": cases,
    }
