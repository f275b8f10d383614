"""From the name of a suite or a quick eval to the request that its adapter will get."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import Any, Literal

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.inputs.adapters import Adapter, load_adapter
from loop.guard.evals.inputs.documents import Document
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.request import (
    REQUEST_FILE,
    RunRequest,
    Snapshot,
    build_request,
    check_request,
)
from loop.guard.evals.inputs.resolve import Overrides, resolve_quick_eval, resolve_suite

SourceKind = Literal["suites", "evals"]


class NoAdapter(LoopError):
    pass


@dataclass(frozen=True)
class PreparedEval:
    project: Project
    snapshot: Snapshot
    adapter: Adapter
    models: list[str]
    revision: str | None
    """The commit that is checked out."""

    @cached_property
    def request_fields(self) -> dict[str, Any]:
        return build_request(self.snapshot, self.models, self.adapter.spec.version, self.revision)

    @cached_property
    def request(self) -> RunRequest:
        return check_request(Document(Path(REQUEST_FILE), self.request_fields))


def prepare_eval(
    kind: SourceKind, source: str, here: Path, overrides: Overrides, callbacks: Callbacks
) -> PreparedEval:
    """The source is a path, a file's name or an id."""
    path = Project.find(here).locate(kind, source)
    project = Project.find(here).owner_of(path)
    resolve = resolve_suite if kind == "suites" else resolve_quick_eval
    snapshot = resolve(path, project, overrides, lambda doubt: callbacks.notice(str(doubt)))
    if not (named := overrides.adapter or project.config.defaults.adapter):
        raise NoAdapter("nothing can run without an adapter; pass --adapter builtin, or your own")
    adapter = load_adapter(fspath(named), project, overrides.builtin_flags)
    models = _models(overrides.models or snapshot.suite["model_matrix"], adapter, project)
    return PreparedEval(project, snapshot, adapter, models, _revision(project.root))


def _models(models: Sequence[str], adapter: Adapter, project: Project) -> list[str]:
    if adapter.is_builtin:
        # Other adapters give `default` their own meaning. Ours records which model it stood for.
        default = project.config.defaults.model or ""
        models = [default if model == "default" else model for model in models]
    if not models or not all(models):
        raise LoopError("name a model with --models, or as defaults.model in promptops.config.yaml")
    if len(set(models)) < len(models):
        raise LoopError(f"a model is named twice in {', '.join(models)}")
    return [*models]


def _revision(root: Path) -> str | None:
    try:
        commit = subprocess.check_output(
            ["git", "rev-parse", "--verify", "HEAD"],
            cwd=root,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return commit.decode().strip()
