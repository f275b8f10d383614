"""Runs one eval: writes the request, runs the adapter, admits its evidence and seals the folder.

A run's folder starts empty, has one writer, and can be used again after a kill. An adapter gets no
shell, a time limit and a cap on what it prints, and nothing of it is left running.
"""

import hashlib
import re
import secrets
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import IO, Any, Literal

from filelock import FileLock, Timeout

from loop.errors import LoopError
from loop.evals.evidence.admission import MANIFEST_FILE, Evidence, admit_evidence, read_retained
from loop.evals.evidence.stored import (
    EVALUATION_FILE,
    GATE_FILE,
    INVOCATION_FILE,
    EvalRun,
    is_run_folder,
    seal_run,
)
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.documents import MAX_EVIDENCE_BYTES, Document, to_json
from loop.evals.inputs.project import NOTICE_MARK, PROGRESS_MARK, Adapter, Project, load_adapter
from loop.evals.inputs.request import (
    REQUEST_FILE,
    RunRequest,
    Snapshot,
    build_request,
    check_request,
)
from loop.evals.inputs.resolve import Overrides, resolve_quick_eval, resolve_suite
from loop.evals.inputs.syntax import shown_path
from loop.events import Callbacks
from loop.outputs import remove_stale_drafts, write_files
from loop.processes import supervised
from loop.text import dollars

SourceKind = Literal["suites", "evals"]

COMPARISON_FILE = "comparison.json"

MAX_PRINTED_BYTES = 64 * 1024
_SHOWN_CHARS = 2000
_MOST_WAITING_NOTICES = 10
_POLL_SECONDS = 0.05
_PROGRESS = re.compile(PROGRESS_MARK.encode() + rb"(\d{1,9})\s*")
_NOTICE = NOTICE_MARK.encode()

MAX_TRIALS = 200_000


class NoAdapter(LoopError):
    """Neither the caller nor the config names an adapter."""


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
    """Resolves a suite or a quick eval, given by its path, its file's name or its id."""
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


def fresh_folder(project: Project, purpose: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", purpose)[:50].strip("-") or "eval"
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    return project.tree / "runs" / f"{name}-{stamp}-{secrets.token_hex(2)}"


def model_folder(comparison: Path, number: int) -> Path:
    return comparison / f"model-{number}"


@contextmanager
def claimed(folder: Path, project: Project, callbacks: Callbacks) -> Iterator[None]:
    """Holds a folder for the block, so that it is empty or absent and no other eval takes it."""
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]
    lock_file = Path(tempfile.gettempdir(), f"loop-eval-{name}.lock")
    try:
        lock = FileLock(lock_file).acquire(timeout=0)
    except Timeout:
        raise LoopError(f"another eval is writing {shown_path(folder)}") from None
    with lock:
        try:
            _make_room(folder, project, callbacks)
            yield
        finally:
            with suppress(OSError):
                lock_file.unlink()


def _make_room(folder: Path, project: Project, callbacks: Callbacks) -> None:
    remove_stale_drafts(folder)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    real = folder.resolve()
    is_in_use = any(each.is_relative_to(real) for each in (project.root, Path.cwd()))
    if is_in_use or not _is_unfinished(folder):
        raise LoopError(f"{shown_path(folder)} must be an empty folder: evidence is never replaced")
    if [path.name for path in folder.iterdir()] == [REQUEST_FILE]:
        (folder / REQUEST_FILE).unlink()
        return
    # What an adapter left may have been paid for.
    aside = real.rename(real.with_name(f"{real.name}.unfinished-{secrets.token_hex(2)}"))
    real.mkdir()
    callbacks.notice(f"an unfinished run was moved from {shown_path(folder)} to {aside.name}")


def _is_unfinished(folder: Path) -> bool:
    if is_run_folder(folder):
        return not (folder / EVALUATION_FILE).exists()
    return is_run_folder(model_folder(folder, 1)) and not (folder / COMPARISON_FILE).exists()


class AdapterCrashed(LoopError):
    """The adapter exited with an error."""


class AdapterTimedOut(LoopError):
    """The adapter ran past its time limit, and was stopped."""


def run_adapter(
    adapter: Adapter, folder: Path, cwd: Path, seconds: float, callbacks: Callbacks
) -> None:
    folder = folder.resolve()
    command = [*adapter.command, str(folder / REQUEST_FILE), str(folder)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with supervised(command, "the adapter", cwd=cwd, **streams) as process:
        assert process.stdout
        printed = _AdapterOutput(process.stdout, adapter)
        code = _wait(process, printed, seconds, callbacks)
    printed.finish()
    printed.pass_on(callbacks)
    if code:
        tail = printed.tail()
        how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        raise AdapterCrashed(f"the adapter {how}" + (f":\n{tail}" if tail else ""))


class _AdapterOutput:
    """Keeps the end of an adapter's output, on a thread, as a child may hold the pipe open."""

    def __init__(self, pipe: IO[bytes], adapter: Adapter) -> None:
        self._adapter = adapter
        self._tail = bytearray()
        self._notices: deque[bytes] = deque(maxlen=_MOST_WAITING_NOTICES)
        self._done = self._passed_on = 0
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def pass_on(self, callbacks: Callbacks) -> None:
        """Gives the waiting notices and progress to the callbacks, on the caller's thread."""
        for _ in range(len(self._notices)):
            callbacks.notice(self._shown(self._notices.popleft()))
        if steps := self._done - self._passed_on:
            self._passed_on += steps
            callbacks.advance(steps)

    def finish(self) -> None:
        self._reader.join(timeout=1)

    def tail(self) -> str:
        return self._shown(bytes(self._tail))

    def _shown(self, printed: bytes) -> str:
        # Secrets go before the cut, which could leave half of one.
        text = self._adapter.without_secrets(printed.decode(errors="replace"))
        return text.strip()[-_SHOWN_CHARS:]

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(MAX_PRINTED_BYTES):
                if progress := _PROGRESS.fullmatch(line):
                    self._done += int(progress[1])
                elif line.startswith(_NOTICE):
                    self._notices.append(line.removeprefix(_NOTICE))
                else:
                    self._tail += line
                    del self._tail[:-MAX_PRINTED_BYTES]


def _wait(
    process: subprocess.Popen[bytes], printed: _AdapterOutput, seconds: float, callbacks: Callbacks
) -> int:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_SECONDS)
        printed.pass_on(callbacks)
        callbacks.check()
    raise AdapterTimedOut(
        f"the adapter timed out after {seconds:g} s and was stopped; the limit is the "
        "lower of budgets.time and timeouts.run (or --timeout)"
    )


class EvidenceRejected(LoopError):
    """The adapter's files are incomplete, or do not agree with the request."""


def refuse_hopeless(prepared: PreparedEval, callbacks: Callbacks) -> None:
    """Refuses a run that can be known to fail before a call is paid for."""
    if (total := prepared.request.trial_count) > MAX_TRIALS:
        raise LoopError(f"{total:,} trials in all are over the limit of {MAX_TRIALS:,} for a run")
    if prepared.adapter.is_builtin:
        from loop.evals.builtin.plan import make_plan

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


def run_each_model(prepared: PreparedEval, folder: Path, callbacks: Callbacks) -> list[EvalRun]:
    """Runs a suite on each model in turn, into `model-N`, with what is left of its budgets."""
    budgets, started = prepared.request.suite.budgets, time.monotonic()
    left = budgets.model_dump(exclude_none=True)
    runs = []
    for number, model in enumerate(prepared.models, 1):
        run = run_eval(_alone(prepared, model, left), model_folder(folder, number), callbacks)
        runs.append(run)
        if "cost_budget" in run.failed_criteria:
            raise LoopError(
                f"with {model}, the comparison went over its cost budget of "
                f"{dollars(budgets.cost_budget)}"
            )
        if budgets.cost_budget is not None:
            left["cost_budget"] = max(0, left["cost_budget"] - (run.total_cost or 0))
        if budgets.time is not None:
            left["time"] = budgets.time - (time.monotonic() - started)
            if left["time"] <= 0:
                raise LoopError(
                    f"with {model}, the comparison went over its time budget of {budgets.time:g} s"
                )
    return runs


def _alone(prepared: PreparedEval, model: str, budgets: dict[str, float]) -> PreparedEval:
    suite = prepared.snapshot.suite | ({"budgets": {**budgets}} if budgets else {})
    return replace(prepared, models=[model], snapshot=replace(prepared.snapshot, suite=suite))
