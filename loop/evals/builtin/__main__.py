"""Runs the builtin adapter: reads a run request, and writes the four files of evidence."""

import argparse
import platform
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from loop.errors import LoopError
from loop.evals.builtin.execute import Attempt, Execution
from loop.evals.builtin.plan import EvalPlan, make_plan
from loop.evals.evidence import admission
from loop.evals.inputs.digest import digest_bytes
from loop.evals.inputs.documents import MAX_EVIDENCE_BYTES, read_document, to_json, to_jsonl
from loop.evals.inputs.project import BUILTIN_SPEC, NOTICE_MARK, PROGRESS_MARK
from loop.evals.inputs.request import RunRequest, check_request
from loop.events import Callbacks, Event
from loop.inference.limits import CallLimits
from loop.inference.session import Session
from loop.models.client import DEFAULT_CONCURRENCY
from loop.outputs import draft_folder

BODIES_FILE = "requests.jsonl"


def case_records(plan: EvalPlan, model: str, attempts: list[Attempt]) -> list[dict[str, Any]]:
    """Scores a model's attempts, and gives them the form of cases.jsonl."""
    scored = zip(attempts, _scores(plan, attempts), strict=True)
    return [
        {
            "case_id": case_id,
            "model_id": model,
            "per_trial_outputs": [_trial(attempt, scores) for attempt, scores in trials],
        }
        for case_id, trials in groupby(scored, lambda pair: pair[0].case.case_id)
    ]


def _scores(plan: EvalPlan, attempts: list[Attempt]) -> list[dict[str, float]]:
    rows = [
        (plan.score if each.has_reply else plan.score_without_reply)(each.case, each.sample)
        for each in attempts
    ]
    case_ids = [attempt.case.case_id for attempt in attempts]
    for name, metric in plan.label_metrics.items():
        answers = [attempt.labels.get(metric.axis.name) for attempt in attempts]
        for row, score in zip(rows, metric.scores_to_record(case_ids, answers), strict=True):
            row[name] = score
    return [{name: row[name] for name in plan.request.required_metrics} for row in rows]


def _trial(attempt: Attempt, scores: dict[str, float]) -> dict[str, Any]:
    known = {
        "labels": attempt.labels or None,
        "latency_ms": attempt.sample.latency,
        "cost": attempt.sample.cost,
        "judgements": attempt.judgements or None,
    }
    return {
        "trial_id": attempt.trial,
        "output": attempt.sample.output,
        "evaluator_outputs": scores,
        "finish": attempt.finish,
        **{key: value for key, value in known.items() if value is not None},
    }


def run(request_path: Path, folder: Path, concurrency: int, keep_requests: bool) -> None:
    started, asked = _now(), read_document(request_path, MAX_EVIDENCE_BYTES)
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
    with draft_folder(folder) as draft:
        references = {}
        if keep_requests:
            _write_rows(draft / BODIES_FILE, execution.bodies)
            digest = digest_bytes(draft / BODIES_FILE)
            references["requests"] = {"uri": BODIES_FILE, "digest": digest}
        _write_rows(draft / admission.CASES_FILE, records)
        for name, document in (
            (admission.SCORECARD_FILE, scorecard),
            (admission.ARTIFACTS_FILE, {"references": references}),
            (admission.MANIFEST_FILE, _manifest(plan.request, started, execution)),
        ):
            (draft / name).write_bytes(to_json(document).encode())


def _write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("wb") as file:
        file.writelines(to_jsonl([row]).encode() for row in rows)


def _manifest(request: RunRequest, started: str, execution: Execution) -> dict[str, Any]:
    suite = request.suite
    provenance = admission.ReplyProvenance(
        served_models=execution.served_models, replies_reused=execution.replies_reused
    )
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
        total_cost=execution.total_cost,
        extensions={admission.PROVENANCE_KEY: provenance.model_dump()},
    ).model_dump(exclude_none=True)


def _tell_parent(event: Event) -> None:
    if event.kind == "progress":
        print(f"{PROGRESS_MARK}{event.data['steps']}", file=sys.stderr, flush=True)
    elif event.kind == "notice":
        print(NOTICE_MARK + " ".join(event.message.split()), file=sys.stderr, flush=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m loop.evals.builtin", description=__doc__)
    parser.add_argument("request", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--concurrency", type=int, default=DEFAULT_CONCURRENCY)
    parser.add_argument("--keep-requests", action="store_true")
    given = parser.parse_args(arguments)
    try:
        run(given.request, given.folder, max(1, given.concurrency), given.keep_requests)
    except (LoopError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
