"""Tracks the runs that wait for an agent's proposal, and the files that it must not read yet.

A run's note is kept in its project, which is all that an agent's sandbox may write, and in the
cache, for an agent that works elsewhere. Hooks import this, so it stays light.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from loop.installation import cache_folder
from loop.outputs import ANYTHING, OutputError, write_file, write_files

NOTES_FOLDER = ".loop-waiting"
_INSTALL_MARKS = (".agents/loop-replay.json", ".codex/hooks.json")
_PROJECT_MARKS = (*_INSTALL_MARKS, "promptops", ".git")


class WaitingRun(NamedTuple):
    log: Path
    data_files: list[Path]


def begin_waiting(log: Path, data_files: Iterable[Path] = ()) -> None:
    """Notes that a run is waiting. A resumed run keeps the data files that were noted for it."""
    files = [str(path.resolve()) for path in data_files] or _note_of(log).get("data_files", [])
    _write(log, {"log": str(log.resolve()), "data_files": files, "is_waiting": True})


def end_waiting(log: Path) -> None:
    if note := _note_of(log):
        _write(log, note | {"is_waiting": False})


def waiting_runs(*near: Path) -> list[WaitingRun]:
    """Lists the waiting runs that are noted in the cache, or at or above these folders.

    A run whose log was deleted or moved does not count.
    """
    return [
        WaitingRun(Path(log), [*map(Path, note["data_files"])])
        for log, note in sorted(_latest_notes(near).items())
        if note.get("is_waiting") and Path(log).is_file()
    ]


def project_root(start: Path) -> Path:
    folders = (folder for folder in (start, *start.parents) if folder != Path.home())
    return next((folder for folder in folders if _has_any(folder, _PROJECT_MARKS)), start)


def _has_any(folder: Path, marks: Iterable[str]) -> bool:
    return any((folder / mark).exists() for mark in marks)


def _note_of(log: Path) -> dict[str, Any]:
    return _latest_notes([log.resolve().parent]).get(str(log.resolve()), {})


def _latest_notes(near: Iterable[Path]) -> dict[str, dict[str, Any]]:
    """Returns the newest note of each log, since a sandbox may have left another out of date."""
    places = {folder for start in (Path.cwd(), *near) for folder in (start, *start.parents)}
    dated = []
    for folder in (_in_cache(), *(place / NOTES_FOLDER for place in places)):
        with suppress(OSError):
            for file in folder.glob("*.json"):
                with suppress(OSError, ValueError, TypeError, KeyError):
                    note = json.loads(file.read_bytes())
                    dated.append((file.stat().st_mtime_ns, note["log"], note))
    return {log: note for _, log, note in sorted(dated, key=lambda entry: entry[0])}


def _in_cache() -> Path:
    return cache_folder() / "agent-runs"


def _in_project(log: Path) -> Path:
    """Chooses a note's folder: in the agent's project if that has the log or the hooks."""
    own = project_root(Path.cwd())
    is_own = log.is_relative_to(own) or _has_any(own, _INSTALL_MARKS)
    return (own if is_own else project_root(log.parent)) / NOTES_FOLDER


def _write(log: Path, note: dict[str, Any]) -> None:
    """Writes a note in the project and in the cache. It fails only if neither can be written."""
    name = hashlib.sha256(bytes(log.resolve())).hexdigest()[:32] + ".json"
    text = json.dumps(note)
    try:
        write_files(
            _in_project(log.resolve()), {".gitignore": "*\n", name: text}, replaces=ANYTHING
        )
    except OutputError:
        write_file(_in_cache() / name, text, replaces=ANYTHING)
    else:
        with suppress(OutputError):
            write_file(_in_cache() / name, text, replaces=ANYTHING)
