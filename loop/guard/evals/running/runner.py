"""One eval: write the request, run the adapter, admit its evidence, seal the folder."""

from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.evidence.admission import (
    MANIFEST_FILE,
    Evidence,
    admit_evidence,
    read_retained,
)
from loop.guard.evals.evidence.stored import (
    EVALUATION_FILE,
    GATE_FILE,
    INVOCATION_FILE,
    EvalRun,
    seal_run,
)
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.evals.inputs.documents import MAX_EVIDENCE_BYTES, to_json
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.request import REQUEST_FILE
from loop.guard.evals.running.folders import claimed, fresh_folder
from loop.guard.evals.running.preparation import PreparedEval
from loop.guard.evals.running.process import run_adapter
from loop.outputs import write_files

MAX_TRIALS = 200_000


class EvidenceRejected(LoopError):
    pass


def refuse_hopeless(prepared: PreparedEval, callbacks: Callbacks) -> None:
    """Whatever can be known to fail before a call is paid for."""
    if (total := prepared.request.trial_count) > MAX_TRIALS:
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
    with claimed(folder, project, callbacks):
        purpose = f"{request.suite.id} on {', '.join(request.model_matrix)}"
        callbacks.working(purpose, request.trial_count)
        write_files(folder, {REQUEST_FILE: _request_bytes(prepared)})
        seconds = request.suite.seconds_allowed
        run_adapter(prepared.adapter, folder, project.root, seconds, callbacks)
        run = seal_run(_admit(folder, prepared), prepared.adapter)
    if run.secrets_written:
        callbacks.notice(
            f"the adapter wrote {', '.join(run.secrets_written)} into {shown_path(folder)}, so "
            "this run cannot be a baseline; do not share it"
        )
    return run


def _request_bytes(prepared: PreparedEval) -> bytes:
    content = to_json(prepared.request_fields).encode()
    if len(content) > MAX_EVIDENCE_BYTES:
        limit = MAX_EVIDENCE_BYTES // 2**20
        raise LoopError(f"these cases make a request over the limit of {limit:,} MiB; split them")
    return content


def _admit(folder: Path, prepared: PreparedEval) -> Evidence:
    try:
        for name in (INVOCATION_FILE, EVALUATION_FILE, GATE_FILE):
            if (folder / name).exists():
                raise LoopError(f"the adapter wrote {name}, which is not its file to write")
        stored_request = read_retained(folder, REQUEST_FILE).value
        if digest_value(stored_request) != digest_value(prepared.request_fields):
            raise LoopError(f"the adapter changed {REQUEST_FILE}")
        evidence = admit_evidence(folder)
        if (named := evidence.manifest.harness_identifier) != prepared.adapter.spec.id:
            raise LoopError(
                f"{shown_path(folder / MANIFEST_FILE)}: harness_identifier: is {named!r}, "
                f"but the adapter that ran is {prepared.adapter.spec.id!r}"
            )
    except LoopError as error:
        raise EvidenceRejected(f"evidence rejected: {error}") from None
    return evidence
