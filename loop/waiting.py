"""The runs whose proposer is an agent, and the files that it must not read until they finish.

Hooks import this, so it uses the standard library alone.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from loop.folders import cache_folder
from loop.outputs import ANYTHING, write_file


class WaitingRun(NamedTuple):
    log: Path
    data_files: list[Path]


def begin_waiting(log: Path, data_files: Iterable[Path] = ()) -> None:
    """A run that is taken up again keeps the data files that were noted for it."""
    files = [str(path.resolve()) for path in data_files] or _read(_note(log)).get("data_files", [])
    _write(log, {"log": str(log.resolve()), "data_files": files, "is_waiting": True})


def end_waiting(log: Path) -> None:
    if note := _read(_note(log)):
        _write(log, note | {"is_waiting": False})


def waiting_runs() -> list[WaitingRun]:
    """A run whose log was deleted or moved no longer counts."""
    notes = map(_read, sorted((cache_folder() / "agent-runs").glob("*.json")))
    return [
        WaitingRun(Path(note["log"]), [*map(Path, note["data_files"])])
        for note in notes
        if note.get("is_waiting") and Path(note["log"]).is_file()
    ]


def _note(log: Path) -> Path:
    name = hashlib.sha256(bytes(log.resolve())).hexdigest()[:32]
    return cache_folder() / "agent-runs" / f"{name}.json"


def _read(note: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(note.read_bytes()))
    return {}


def _write(log: Path, note: dict[str, Any]) -> None:
    write_file(_note(log), json.dumps(note), replaces=ANYTHING)
