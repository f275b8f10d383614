"""Whether a stored run is the one that was asked for: its adapter, its commit and its inputs."""

import re

from loop.errors import LoopError
from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.inputs.adapters import Adapter
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.request import RunRequest


def require_adapter(run: EvalRun, approved: Adapter) -> None:
    spec = approved.spec
    if (run.adapter_digest, run.adapter_id, run.adapter_version) != (
        approved.digest,
        spec.id,
        spec.version,
    ):
        raise LoopError(
            f"{shown_path(run.folder)} was not produced by the adapter {spec.id} as it is now: "
            f"it names {run.adapter_id} {run.adapter_version}, {run.adapter_digest}"
        )


def require_checkout(revision: str, checked_out: str | None) -> None:
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", revision):
        raise LoopError(f"--revision must be a commit's full hash, not {revision!r}")
    if checked_out is None:
        raise LoopError("the project has no revision: it is in no git repository, or has no commit")
    if checked_out != revision:
        raise LoopError(f"the checkout is at {checked_out}, not at the revision {revision}")


def require_inputs(run: EvalRun, expected: RunRequest) -> None:
    """The run must be of this suite, at this commit, with the inputs that the workspace has now."""
    where, stored = shown_path(run.folder), run.evidence.request
    if run.suite_id != expected.suite.id:
        raise LoopError(f"{where} is a run of {run.suite_id}, not of {expected.suite.id}")
    if run.source_revision != expected.source_revision:
        raise LoopError(
            f"{where} was run at {run.source_revision or 'no commit'}, "
            f"not at the revision {expected.source_revision}"
        )
    then, now = _inputs(stored), _inputs(expected)
    if differing := [name for name in now if then[name] != now[name]]:
        raise LoopError(f"{where} is stale: it and the workspace differ in {', '.join(differing)}")


def _inputs(request: RunRequest) -> dict[str, object]:
    return {"prompt": request.prompt_digest, "suite": request.suite_digest, **request.conditions}
