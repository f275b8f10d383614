"""One eval: write the request, run the adapter, admit its evidence, seal the folder."""

import re
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.evidence.admission import MANIFEST_FILE, admit_evidence, retained_file
from loop.guard.evals.evidence.stored import (
    EVALUATION_FILE,
    GATE_FILE,
    INVOCATION_FILE,
    EvalRun,
    seal_run,
)
from loop.guard.evals.inputs.adapters import Adapter
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.evals.inputs.documents import digest_file, to_json, write_new
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.request import REQUEST_FILE, RunRequest
from loop.guard.evals.running.preparation import PreparedEval
from loop.guard.evals.running.process import run_adapter

MAX_TRIALS = 200_000


class EvidenceRejected(LoopError):
    pass


def refuse_hopeless(prepared: PreparedEval, callbacks: Callbacks) -> None:
    """Whatever can be known to fail before a call is paid for."""
    if (total := _trial_count(prepared.request)) > MAX_TRIALS:
        raise LoopError(f"{total:,} trials in all are over the limit of {MAX_TRIALS:,} for a run")
    if prepared.adapter.is_builtin:
        from loop.guard.evals.builtin.plan import make_plan

        if make_plan(prepared.request).ignores_assertions:
            callbacks.notice(
                "the cases' assertions are not checked, since no evaluator has pass_rate"
            )


def run_eval(prepared: PreparedEval, folder: Path | None, callbacks: Callbacks) -> EvalRun:
    request, project = prepared.request, prepared.project
    folder = folder or fresh_folder(project, request.suite.id)
    require_empty(folder)
    callbacks.working(
        f"{request.suite.id} on {', '.join(request.model_matrix)}", _trial_count(request)
    )
    write_new(folder / REQUEST_FILE, to_json(prepared.request_fields))
    run_adapter(prepared.adapter, folder, project.root, request.suite.seconds_allowed, callbacks)
    try:
        return _admit(folder, prepared.request_fields, prepared.adapter)
    except LoopError as error:
        raise EvidenceRejected(f"evidence rejected: {error}") from None


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise LoopError(f"{shown_path(folder)} must be an empty folder: evidence is never replaced")


def fresh_folder(project: Project, purpose: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", purpose)[:50].strip("-") or "eval"
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    return project.tree / "runs" / f"{name}-{stamp}-{secrets.token_hex(2)}"


def _trial_count(request: RunRequest) -> int:
    return len(request.cases) * len(request.model_matrix) * request.suite.trials


def _admit(folder: Path, request: dict[str, Any], adapter: Adapter) -> EvalRun:
    for name in (INVOCATION_FILE, EVALUATION_FILE, GATE_FILE):
        if (folder / name).exists():
            raise LoopError(f"the adapter wrote {name}, which is not its file to write")
    if digest_file(retained_file(folder, REQUEST_FILE)) != digest_value(request):
        raise LoopError(f"the adapter changed {REQUEST_FILE}")
    evidence = admit_evidence(folder)
    if (named := evidence.manifest.harness_identifier) != adapter.spec.id:
        raise LoopError(
            f"{shown_path(folder / MANIFEST_FILE)}: harness_identifier: is {named!r}, "
            f"but the adapter that ran is {adapter.spec.id!r}"
        )
    return seal_run(evidence, adapter.spec, adapter.digest)
