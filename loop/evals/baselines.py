"""Keeps named baselines, and checks that a stored run is the one that was asked for.

Each baseline has its own copy of a passing run, and no name is ever reused.
"""

import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from loop.errors import LoopError
from loop.evals.evidence.stored import (
    EVALUATION_FILE,
    INVOCATION_FILE,
    EvalRun,
    admit_run,
    is_run_folder,
    secrets_in_evidence,
)
from loop.evals.inputs.documents import read_document, to_json
from loop.evals.inputs.project import Adapter, Project
from loop.evals.inputs.request import RunRequest
from loop.evals.inputs.specs import Open
from loop.evals.inputs.syntax import shown_path
from loop.outputs import draft_folder, write_file

BASELINES = Path("derived-index/baselines")


class BaselineRecord(Open):
    baseline_id: str
    suite_id: str
    run_digest: str
    run_path: str
    """The run's folder, relative to the project. apastra writes an absolute path."""
    created_at: str


@dataclass(frozen=True)
class Baseline:
    name: str
    run: EvalRun


def set_baseline(run: EvalRun, name: str, project: Project) -> Path:
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name):
        raise LoopError(f"{name!r} cannot name a baseline: use letters, digits, '.', '_' and '-'")
    _require_pass(run, "only a passing run can be a baseline")
    baseline_id = _baseline_id(run.suite_id, name)
    folder = project.root / BASELINES / baseline_id
    path = folder.with_name(f"{baseline_id}.json")
    # A copy of this run without a record is what a killed command leaves.
    if path.exists() or (folder.exists() and not _is_copy_of(run, folder)):
        raise LoopError(f"the baseline {baseline_id} exists and cannot change; choose a new name")
    if secrets := sorted({*run.secrets_written, *secrets_in_evidence(run.evidence)}):
        raise LoopError(
            f"the adapter wrote {', '.join(secrets)} into {shown_path(run.folder)}, and a baseline "
            "is meant to be committed; keep secrets out of the adapter's output, and run it again"
        )
    with draft_folder(folder) as copy:
        for file in (*run.evidence.files, INVOCATION_FILE, EVALUATION_FILE):
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(run.folder / file, copy / file)
    record = BaselineRecord(
        baseline_id=baseline_id,
        suite_id=run.suite_id,
        run_digest=run.run_digest,
        run_path=(BASELINES / baseline_id).as_posix(),
        created_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    write_file(path, to_json(record.model_dump()))
    return path


def _is_copy_of(run: EvalRun, folder: Path) -> bool:
    return is_run_folder(folder) and admit_run(folder).run_digest == run.run_digest


def open_baseline(given: str, suite_id: str, project: Project) -> Baseline:
    """Opens a baseline by its name, by the path of its record, or by the path of a run folder."""
    folder, path = project.root / BASELINES, project.here / given
    by_id = {record.stem: record for record in sorted(folder.glob("*.json"))}
    record = by_id.get(_baseline_id(suite_id, given)) or by_id.get(given) or path
    if record.is_file():
        baseline = _open_record(record, project)
    elif is_run_folder(path):
        baseline = Baseline(path.resolve().name, admit_run(path))
    else:
        known = ", ".join(by_id) or "none"
        raise LoopError(
            f"{given} is neither a run folder nor a baseline of {suite_id} "
            f"({shown_path(folder)} has {known}); set one with `loop baseline NAME RUN`"
        )
    _require_pass(baseline.run, "a baseline must be a passing run")
    return baseline


def _open_record(path: Path, project: Project) -> Baseline:
    document = read_document(path)
    record, copy = document.parse(BaselineRecord), path.with_suffix("")
    run = admit_run(copy if copy.is_dir() else project.root / record.run_path)
    if run.run_digest != record.run_digest:
        raise document.error("the baseline's run has been replaced by another", "run_digest")
    return Baseline(record.baseline_id, run)


def _baseline_id(suite_id: str, name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{suite_id}-{name}").lstrip(".-")


def _require_pass(run: EvalRun, rule: str) -> None:
    if run.status != "pass":
        raise LoopError(f"{rule}, and the status of {shown_path(run.folder)} is {run.status}")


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
    """Refuses a run that is not of this suite, this commit and the workspace's present inputs."""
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
