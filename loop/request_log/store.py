"""Keeps each request in a private folder, and deletes those past the limits of age and size."""

import hashlib
import heapq
import os
import re
import shutil
import subprocess
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import psutil
from pydantic import AwareDatetime, BaseModel, ValidationError

from loop.errors import LoopError
from loop.outputs import ANYTHING, write_file
from loop.request_log.settings import LoggerSettings

# The marker holds the logger's process id, by which pruning tells that a request was abandoned.
MARKER = ".apastra-request-log"
BODY_FILE = "request.body"
_DAY_FOLDERS = "????-??-??"
MAX_BODY_BYTES = 64 * 2**20
ErrorClass = Literal["upstream_error", "client_disconnect"]

# No provider keeps a request open for this long.
_LONGEST_REQUEST = timedelta(hours=6)


class Metadata(BaseModel):
    """All that is kept beside the body: no other header, no query and no response."""

    schema_version: int = 1
    request_id: str
    timestamp: AwareDatetime
    provider: str
    adapter: str
    method: str
    path: str
    content_type: str | None = None
    body_bytes: int
    body_sha256: str
    response_status: int | None = None
    duration_ms: float | None = None
    error_class: ErrorClass | None = None


@dataclass(frozen=True)
class Entry:
    folder: Path
    metadata: Metadata

    @property
    def body_file(self) -> Path:
        return self.folder / BODY_FILE

    @property
    def finished(self) -> bool:
        return self.metadata.duration_ms is not None

    def save_metadata(self) -> None:
        text = self.metadata.model_dump_json(indent=2) + "\n"
        _write_private(self.folder / "metadata.json", text.encode())


def _write_private(path: Path, data: bytes) -> None:
    """Writes in place. Replacing or emptying a file makes ext4 flush it, which is slow."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(data)
        file.truncate()


def record(
    root: Path,
    body: bytes,
    *,
    provider: str,
    client: str,
    method: str,
    path: str,
    content_type: str | None,
) -> Entry:
    metadata = Metadata(
        request_id=uuid.uuid4().hex,
        timestamp=datetime.now(UTC),
        provider=provider,
        adapter=client,
        method=method,
        path=path,
        content_type=content_type,
        body_bytes=len(body),
        body_sha256=hashlib.sha256(body).hexdigest(),
    )
    day = root / f"{metadata.timestamp:%Y-%m-%d}"
    entry = Entry(day / f"{metadata.timestamp:%Y%m%dT%H%M%S.%fZ}_{metadata.request_id}", metadata)
    for folder in (root, day, entry.folder):
        folder.mkdir(0o700, exist_ok=True)
    try:
        _write_private(entry.folder / MARKER, b"%d" % os.getpid())
        _write_private(entry.body_file, body)
        entry.save_metadata()
    except OSError:
        shutil.rmtree(entry.folder, ignore_errors=True)
        raise
    return entry


def entries(root: Path) -> list[Entry]:
    """Lists the kept requests, oldest first."""
    found = [
        Entry(folder, kept) for folder in marked_folders(root) if (kept := read_metadata(folder))
    ]
    return sorted(found, key=lambda entry: entry.metadata.timestamp)


def marked_folders(root: Path) -> Iterator[Path]:
    """Yields our folders. One without the marker, or behind a link, is someone else's."""
    folders = (marker.parent for marker in root.glob(f"*/*/{MARKER}"))
    return (each for each in folders if not each.is_symlink() and not each.parent.is_symlink())


def read_metadata(folder: Path) -> Metadata | None:
    """Returns a request's metadata, or `None` if the logger was killed before writing it."""
    try:
        return Metadata.model_validate_json((folder / "metadata.json").read_bytes())
    except (OSError, ValidationError):
        return None


def find_entry(root: Path, request_id: str) -> Entry:
    """Finds a request by its id, or by the start of it."""
    found = [entry for entry in entries(root) if entry.metadata.request_id.startswith(request_id)]
    if not found or not request_id:
        raise LoopError(f"no request has the id {request_id}; see `loop request-log list`")
    if len(found) > 1:
        raise LoopError(f"{len(found)} requests have an id that starts with {request_id}")
    return found[0]


def prepare_folder(folder: Path) -> None:
    """Makes the folder private, and keeps git from ever offering to commit it."""
    folder = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise LoopError(f"{folder} is a file; choose a folder for the requests")
    if (folder / ".git").exists() or folder in (Path.home(), *Path.home().parents):
        raise LoopError(f"{folder} is a repository's root or a home; choose a folder of its own")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # A folder that holds other things too, such as /tmp or src/, keeps its mode and stays in git.
    is_shared = any(not path.match(_DAY_FOLDERS) for path in folder.iterdir())
    if not is_shared:
        folder.chmod(0o700)
    exclude_from_git(folder, f"{_DAY_FOLDERS}/" if is_shared else "")


def exclude_from_git(folder: Path, within: str = "") -> None:
    if not shutil.which("git"):
        return
    command = ["git", "rev-parse", "--show-prefix", "--git-path", "info/exclude"]
    answer = subprocess.run(command, cwd=folder, capture_output=True)
    prefix, _, exclude_file = answer.stdout.rstrip(b"\n").partition(b"\n")
    if answer.returncode or not prefix:
        return
    pattern = b"/" + re.sub(rb"[\\*?\[]", rb"\\\g<0>", prefix) + within.encode()
    exclude = folder / exclude_file.decode(errors="surrogateescape")
    lines = exclude.read_bytes().splitlines() if exclude.exists() else []
    if pattern not in lines:
        write_file(exclude, b"\n".join([*lines, pattern, b""]), replaces=ANYTHING)


class Kept(NamedTuple):
    timestamp: datetime
    folder: Path
    size: int


class Inventory:
    """Holds all requests but those in flight in memory, so that pruning reads no folder."""

    def __init__(self, root: Path) -> None:
        self._oldest_first: list[Kept] = []
        self._bytes = 0
        for folder in marked_folders(root):
            with suppress(FileNotFoundError):
                metadata = read_metadata(folder)
                marked_at = datetime.fromtimestamp((folder / MARKER).stat().st_mtime, UTC)
                timestamp = metadata.timestamp if metadata else marked_at
                is_finished = metadata is not None and metadata.duration_ms is not None
                if is_finished or _is_abandoned(folder, timestamp):
                    self.add(folder, timestamp)

    def add(self, folder: Path, timestamp: datetime) -> None:
        with suppress(FileNotFoundError):
            size = sum(file.stat().st_size for file in os.scandir(folder))
            heapq.heappush(self._oldest_first, Kept(timestamp, folder, size))
            self._bytes += size

    def take_expired(self, settings: LoggerSettings) -> list[Kept]:
        expired = []
        while self._oldest_first and self._is_over(settings):
            expired.append(heapq.heappop(self._oldest_first))
            self._bytes -= expired[-1].size
        return expired

    def _is_over(self, settings: LoggerSettings) -> bool:
        age = datetime.now(UTC) - self._oldest_first[0].timestamp
        too_old = timedelta(0) < timedelta(days=settings.retention_days) < age
        return too_old or 0 < settings.max_bytes < self._bytes


def _is_abandoned(folder: Path, timestamp: datetime) -> bool:
    """Tells whether the logger that began a request has died. Not every marker names it."""
    if datetime.now(UTC) - timestamp > _LONGEST_REQUEST:
        return True
    try:
        logger = psutil.Process(int((folder / MARKER).read_bytes()))
        return logger.status() == psutil.STATUS_ZOMBIE
    except (ValueError, OverflowError, psutil.AccessDenied):
        return False
    except psutil.NoSuchProcess:
        return True


def delete(expired: Iterable[Kept]) -> None:
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    for kept in expired:
        with suppress(FileNotFoundError):
            # The body goes first: once the marker has gone, nothing would come back for it.
            (kept.folder / BODY_FILE).unlink(missing_ok=True)
            shutil.rmtree(kept.folder)
        # Today's folder may be about to get a request.
        if kept.folder.parent.name != today:
            with suppress(OSError):
                kept.folder.parent.rmdir()
