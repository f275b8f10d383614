"""The folder of a run: it starts empty, has one writer, and can be used again after a kill."""

import hashlib
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.evidence.stored import EVALUATION_FILE, is_run_folder
from loop.guard.evals.inputs.problems import shown_path
from loop.guard.evals.inputs.project import Project
from loop.guard.evals.inputs.request import REQUEST_FILE
from loop.outputs import remove_stale_drafts

COMPARISON_FILE = "comparison.json"


def fresh_folder(project: Project, purpose: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", purpose)[:50].strip("-") or "eval"
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    return project.tree / "runs" / f"{name}-{stamp}-{secrets.token_hex(2)}"


def model_folder(comparison: Path, number: int) -> Path:
    return comparison / f"model-{number}"


@contextmanager
def claimed(folder: Path, project: Project, callbacks: Callbacks) -> Iterator[None]:
    """Within the block, the folder is empty or absent, and no other eval can take it."""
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
