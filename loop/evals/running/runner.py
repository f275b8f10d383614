"""One eval: write the request, run the adapter, admit its evidence, seal the folder."""

import re
import secrets
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from loop.errors import LoopError
from loop.evals.evidence.admission import MANIFEST_FILE, admit_evidence, retained_file
from loop.evals.evidence.stored import (
    EVALUATION_FILE,
    GATE_FILE,
    INVOCATION_FILE,
    EvalRun,
    seal_run,
)
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import Document, digest_file, to_json, write_new
from loop.evals.inputs.problems import shown_path
from loop.evals.inputs.project import Project
from loop.evals.inputs.request import (
    REQUEST_FILE,
    RunRequest,
    Snapshot,
    build_request,
    check_request,
)
from loop.evals.inputs.resolve import Overrides, resolve_quick_eval, resolve_suite
from loop.evals.running.adapter import Adapter, load_adapter, run_adapter

MAX_TRIALS = 200_000


class NoAdapter(LoopError):
    pass


def run_source(
    kind: Literal["suites", "evals"],
    source: str,
    overrides: Overrides,
    adapter: str | None,
    builtin_flags: Sequence[str],
    folder: Path | None,
) -> EvalRun:
    """Runs a suite or a quick eval, given by its path, name or id."""
    project = Project.find(Path.cwd())
    path = project.locate(kind, source)
    if (owner := Project.owning(path)).tree.is_dir():
        project = replace(owner, config_file=project.config_file or owner.config_file)
    snapshot = (resolve_suite if kind == "suites" else resolve_quick_eval)(path, project, overrides)
    if not (adapter := adapter or project.config.defaults.adapter):
        raise NoAdapter("nothing can run without an adapter; pass --adapter builtin, or your own")
    loaded = load_adapter(adapter, project, builtin_flags)
    return run_eval(snapshot, loaded, project, overrides.models, folder)


def run_eval(
    snapshot: Snapshot,
    adapter: Adapter,
    project: Project,
    models: Sequence[str] = (),
    folder: Path | None = None,
) -> EvalRun:
    chosen = _models([*(models or snapshot.suite["model_matrix"])], adapter, project)
    fields = build_request(snapshot, chosen, adapter.spec.version, _revision(project.root))
    folder = folder or _fresh_folder(project, snapshot.suite["id"])
    request = check_request(Document(folder / REQUEST_FILE, fields))
    _refuse_hopeless(request, adapter)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise LoopError(f"{shown_path(folder)} must be an empty folder: evidence is never replaced")
    write_new(folder / REQUEST_FILE, to_json(fields))
    run_adapter(adapter, folder, project.root, request.suite.seconds_allowed)
    try:
        return _admit(folder, fields, adapter)
    except LoopError as error:
        raise LoopError(f"evidence rejected: {error}") from None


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


def _models(models: list[str], adapter: Adapter, project: Project) -> list[str]:
    if adapter.is_builtin:
        # Other adapters give `default` their own meaning. Ours records which model it stood for.
        models = [project.config.defaults.model or "" if m == "default" else m for m in models]
    if not models or not all(models):
        raise LoopError("name a model with --models, or as defaults.model in promptops.config.yaml")
    if len(set(models)) < len(models):
        raise LoopError(f"a model is named twice in {', '.join(models)}")
    return models


def _refuse_hopeless(request: RunRequest, adapter: Adapter) -> None:
    total = len(request.cases) * len(request.model_matrix) * request.suite.trials
    if total > MAX_TRIALS:
        raise LoopError(f"{total:,} trials in all are over the limit of {MAX_TRIALS:,} for a run")
    if adapter.is_builtin:
        from loop.evals.builtin.plan import make_plan

        make_plan(request)


def _fresh_folder(project: Project, suite_id: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", suite_id)[:50].strip("-") or "eval"
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    return project.tree / "runs" / f"{name}-{stamp}-{secrets.token_hex(2)}"


def _revision(root: Path) -> str | None:
    try:
        commit = subprocess.check_output(
            ["git", "rev-parse", "--verify", "HEAD"], cwd=root, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return commit.decode().strip()
