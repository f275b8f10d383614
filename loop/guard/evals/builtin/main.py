"""Reads a run request, and writes the four files of evidence."""

import argparse
import platform
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks, Event
from loop.guard.evals.builtin.execute import Execution
from loop.guard.evals.builtin.plan import make_plan
from loop.guard.evals.builtin.records import case_records
from loop.guard.evals.evidence import admission
from loop.guard.evals.inputs.adapters import BUILTIN_SPEC, NOTICE_MARK, PROGRESS_MARK
from loop.guard.evals.inputs.digest import digest_bytes
from loop.guard.evals.inputs.documents import read_document, to_json, to_jsonl, write_new
from loop.guard.evals.inputs.request import RunRequest, check_request
from loop.inference.limits import CallLimits
from loop.inference.session import Session
from loop.models.client import DEFAULT_CONCURRENCY

BODIES_FILE = "requests.jsonl"


def run(request_path: Path, folder: Path, concurrency: int, keep_requests: bool) -> None:
    started, asked = _now(), read_document(request_path)
    plan = make_plan(check_request(asked))
    budget = plan.request.suite.budgets.cost_budget
    limits = CallLimits.model_construct(
        token_budget=None, cost_budget=budget, concurrency=concurrency
    )
    with Session(limits, Callbacks(_tell_parent)) as session:
        execution = Execution(plan, session)
        attempts = execution.run()
    records = [row for model in attempts for row in case_records(plan, model, attempts[model])]
    scores = [t["evaluator_outputs"] for record in records for t in record["per_trial_outputs"]]
    scorecard = {
        "normalized_metrics": {name: fmean(row[name] for row in scores) for name in scores[0]},
        "metric_definitions": asked.value["required_metrics"],
    }
    references = {}
    if keep_requests:
        write_new(folder / BODIES_FILE, to_jsonl(execution.bodies))
        references["requests"] = {"uri": BODIES_FILE, "digest": digest_bytes(folder / BODIES_FILE)}
    write_new(folder / admission.CASES_FILE, to_jsonl(records))
    write_new(folder / admission.SCORECARD_FILE, to_json(scorecard))
    write_new(folder / admission.ARTIFACTS_FILE, to_json({"references": references}))
    manifest = _manifest(plan.request, started, execution.total_cost)
    write_new(folder / admission.MANIFEST_FILE, to_json(manifest))


def _manifest(request: RunRequest, started: str, cost: float | None) -> dict[str, Any]:
    suite = request.suite
    return admission.Manifest(
        execution_mode="measured",
        status="completed",
        input_refs=suite.model_dump(include={"prompt", "datasets", "evaluators"}),
        resolved_digests=request.digests,
        timestamps=admission.Timestamps(started_at=started, completed_at=_now()),
        harness_identifier=BUILTIN_SPEC.id,
        harness_version=BUILTIN_SPEC.version,
        model_ids=request.model_matrix,
        sampling_config=suite.sampling_config,
        environment={"loop-replay": version("loop-replay"), "python": platform.python_version()},
        total_cost=cost,
    ).model_dump(exclude_none=True)


def _tell_parent(event: Event) -> None:
    if event.kind == "progress":
        print(f"{PROGRESS_MARK}{event.data['steps']}", file=sys.stderr, flush=True)
    elif event.kind == "notice":
        print(NOTICE_MARK + " ".join(event.message.split()), file=sys.stderr, flush=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loop.evals.builtin", description=__doc__)
    parser.add_argument("request", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--concurrency", type=int, default=DEFAULT_CONCURRENCY)
    parser.add_argument("--keep-requests", action="store_true")
    given = parser.parse_args()
    try:
        run(given.request, given.folder, max(1, given.concurrency), given.keep_requests)
    except (LoopError, OSError) as error:
        sys.exit(str(error))
