"""Admits the four files that an adapter writes, or rejects them. A gap is never a pass."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path, PurePosixPath
from statistics import fmean
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field

from loop.errors import LoopError
from loop.evals.evidence.labels import LabelMetric, label_metrics
from loop.evals.inputs.digest import digest_bytes, digest_rows, digest_value
from loop.evals.inputs.documents import (
    MAX_EVIDENCE_BYTES,
    Document,
    parse_all,
    read_document,
    read_rows,
)
from loop.evals.inputs.project import BUILTIN_SPEC
from loop.evals.inputs.request import REQUEST_FILE, RunRequest, check_request
from loop.evals.inputs.specs import Closed, MetricDefinition, Number, Open
from loop.evals.inputs.syntax import shown_path

MANIFEST_FILE = "run_manifest.json"
CASES_FILE = "cases.jsonl"
SCORECARD_FILE = "scorecard.json"
ARTIFACTS_FILE = "artifact_refs.json"
PROVENANCE_KEY = "loop_provenance"
# This is how far a stored mean may be from its recomputation, or a value from an inclusive limit.
TOLERANCE = 1e-12

Kind = TypeVar("Kind")


def _is_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


class Timestamps(Closed):
    started_at: Annotated[str, AfterValidator(_is_time)]
    completed_at: Annotated[str, AfterValidator(_is_time)]


class Manifest(Closed):
    execution_mode: Literal["measured"]
    status: Literal["completed"]
    input_refs: dict[str, Any]
    resolved_digests: dict[str, str]
    timestamps: Timestamps
    harness_identifier: str
    harness_version: str
    model_ids: list[str]
    sampling_config: dict[str, Any]
    environment: dict[str, Any]
    total_cost: Annotated[float, Field(ge=0)] | None = None
    provenance: dict[str, Any] | None = None
    extensions: dict[str, Any] | None = None


class ReplyProvenance(Open):
    """Where the replies came from, as a manifest's `extensions` say under `PROVENANCE_KEY`."""

    served_models: dict[str, list[str]] = {}
    """The names that the server gave for each model and judge."""
    replies_reused: Annotated[int, Field(ge=0)] | None = None


class TrialRecord(Open):
    trial_id: int
    output: Any
    evaluator_outputs: dict[str, Number]

    def extra(self, key: str, kind: type[Kind]) -> Kind | None:
        """Returns an extra key's value if it has this type. Adapters may use a key differently."""
        value = (self.model_extra or {}).get(key)
        return value if isinstance(value, kind) else None


class CaseRecord(Open):
    case_id: str
    model_id: str
    per_trial_outputs: list[TrialRecord]


class Scorecard(Open):
    normalized_metrics: dict[str, Number]
    metric_definitions: dict[str, MetricDefinition]


class Artifact(Open):
    uri: str
    digest: str


class Artifacts(Open):
    references: dict[str, Artifact]


@dataclass(frozen=True)
class Evidence:
    """The request and the files of a run, once they have been checked against one another."""

    folder: Path
    request: RunRequest
    manifest: Manifest
    provenance: ReplyProvenance
    records: list[CaseRecord]
    """The cases' records, in the request's order of models and cases."""
    pooled_means: dict[str, float]
    artifacts: list[str]
    request_digest: str
    file_digests: dict[str, str]

    @cached_property
    def label_metrics(self) -> dict[str, LabelMetric]:
        """Returns the metrics of labels, which are known only for the builtin adapter's runs."""
        is_ours = self.manifest.harness_identifier == BUILTIN_SPEC.id
        return label_metrics(self.request) if is_ours else {}

    @property
    def files(self) -> list[str]:
        return sorted({REQUEST_FILE, *self.file_digests, *self.artifacts})


def admit_evidence(folder: Path) -> Evidence:
    asked = read_retained(folder, REQUEST_FILE)
    request = check_request(asked)
    documents = {
        name: read_retained(folder, name)
        for name in (MANIFEST_FILE, SCORECARD_FILE, ARTIFACTS_FILE)
    }
    manifest = _check_manifest(documents[MANIFEST_FILE], request)
    rows = read_rows(retained_file(folder, CASES_FILE), MAX_EVIDENCE_BYTES)
    records = check_records(rows, request, folder / CASES_FILE)
    return Evidence(
        folder=folder,
        request=request,
        manifest=manifest,
        provenance=_provenance(documents[MANIFEST_FILE], manifest),
        records=records,
        pooled_means=_check_scorecard(documents[SCORECARD_FILE], request, records),
        artifacts=_check_artifacts(documents[ARTIFACTS_FILE], folder),
        request_digest=digest_value(asked.value),
        file_digests={name: digest_value(document.value) for name, document in documents.items()}
        | {CASES_FILE: digest_rows(row.value for row in rows)},
    )


def read_retained(folder: Path, name: str) -> Document:
    return read_document(retained_file(folder, name), MAX_EVIDENCE_BYTES)


def retained_file(folder: Path, name: str) -> Path:
    path = folder / name
    if path.is_symlink():
        raise LoopError(
            f"{shown_path(path)} is a symbolic link; evidence must be in the run folder"
        )
    if not path.is_file():
        raise LoopError(f"{shown_path(path)} is missing, so the run is incomplete")
    return path


def check_records(rows: list[Document], request: RunRequest, path: Path) -> list[CaseRecord]:
    """Checks that every model, case and trial appears once, with a score for every metric."""
    case_ids = dict.fromkeys(case.case_id for case in request.cases)
    found: dict[tuple[str, str], CaseRecord] = {}
    for row, record in zip(rows, parse_all(rows, CaseRecord), strict=True):
        if record.model_id not in request.model_matrix:
            raise row.error(f"{record.model_id!r} was not requested", "model_id")
        if record.case_id not in case_ids:
            raise row.error(f"{record.case_id!r} was not requested", "case_id")
        if (record.model_id, record.case_id) in found:
            raise row.error(f"duplicate case {record.case_id!r} for {record.model_id}", "case_id")
        _check_trials(row, record, request)
        found[record.model_id, record.case_id] = record
    try:
        return [found[model, case_id] for model in request.model_matrix for case_id in case_ids]
    except KeyError as error:
        model, case_id = error.args[0]
        raise LoopError(f"{shown_path(path)}: missing case {case_id!r} for {model}") from None


def _check_trials(row: Document, record: CaseRecord, request: RunRequest) -> None:
    numbers = sorted(trial.trial_id for trial in record.per_trial_outputs)
    if len(numbers) != request.suite.trials or numbers != [*range(1, len(numbers) + 1)]:
        raise row.error(
            f"missing or duplicate trial: expected 1 to {request.suite.trials}, found {numbers}",
            "per_trial_outputs",
        )
    for index, trial in enumerate(record.per_trial_outputs):
        keys = ("per_trial_outputs", index, "evaluator_outputs")
        _check_metric_names(row, trial.evaluator_outputs, request, *keys)


def _check_metric_names(
    document: Document, given: dict[str, Any], request: RunRequest, *keys: str | int
) -> None:
    for metric in sorted(given.keys() ^ request.required_metrics.keys()):
        cause = "this metric was not requested" if metric in given else "missing"
        raise document.error(cause, *keys, metric)


def _check_manifest(document: Document, request: RunRequest) -> Manifest:
    manifest = document.parse(Manifest)
    for key in sorted(request.digests.keys() | manifest.resolved_digests.keys()):
        if manifest.resolved_digests.get(key) != request.digests.get(key):
            raise document.error("is not the request's digest", "resolved_digests", key)
    for key, asked in (
        ("model_ids", request.model_matrix),
        ("harness_version", request.harness_version),
        ("sampling_config", request.suite.sampling_config),
    ):
        if getattr(manifest, key) != asked:
            raise document.error(f"is {getattr(manifest, key)!r}, but {asked!r} was requested", key)
    if request.suite.budgets.cost_budget is not None and manifest.total_cost is None:
        raise document.error("missing, and the suite has a cost budget", "total_cost")
    return manifest


def _provenance(document: Document, manifest: Manifest) -> ReplyProvenance:
    if PROVENANCE_KEY not in (manifest.extensions or {}):
        return ReplyProvenance()
    return document.part("extensions", PROVENANCE_KEY).parse(ReplyProvenance)


def _check_scorecard(
    document: Document, request: RunRequest, records: list[CaseRecord]
) -> dict[str, float]:
    scorecard = document.parse(Scorecard)
    _check_metric_names(document, scorecard.normalized_metrics, request, "normalized_metrics")
    _check_metric_names(document, scorecard.metric_definitions, request, "metric_definitions")
    trials = [trial for record in records for trial in record.per_trial_outputs]
    for metric, asked in request.required_metrics.items():
        for key in MetricDefinition.model_fields:
            if getattr(scorecard.metric_definitions[metric], key) != getattr(asked, key):
                raise document.error("differs from the request", "metric_definitions", metric, key)
        stated = scorecard.normalized_metrics[metric]
        mean = fmean([trial.evaluator_outputs[metric] for trial in trials])
        if not math.isclose(stated, mean, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            cause = f"is {stated!r}, but the mean of the trials is {mean!r}"
            raise document.error(cause, "normalized_metrics", metric)
    return scorecard.normalized_metrics


def _check_artifacts(document: Document, folder: Path) -> list[str]:
    artifacts = document.parse(Artifacts).references
    for name, artifact in artifacts.items():
        uri, keys = PurePosixPath(artifact.uri), ("references", name)
        if uri.is_absolute() or ".." in uri.parts or set(artifact.uri) & set(":\\\0"):
            raise document.error("points outside the run folder", *keys, "uri")
        path = folder / uri
        if path.resolve() != folder.resolve() / uri:
            raise document.error("goes through a symbolic link", *keys, "uri")
        if not path.is_file():
            raise document.error("is not a file in the run folder", *keys, "uri")
        if digest_bytes(path) != artifact.digest:
            raise document.error("is not the digest of the file's bytes", *keys, "digest")
    return [artifact.uri for artifact in artifacts.values()]
