"""Which requests to delete: those too old, then the oldest until the rest fit."""

import heapq
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil

from loop.guard.request_log.settings import LoggerSettings
from loop.guard.request_log.store import BODY_FILE, MARKER, marked_folders, read_metadata

# No provider keeps a request open for this long.
_LONGEST_REQUEST = timedelta(hours=6)


class Kept(NamedTuple):
    timestamp: datetime
    folder: Path
    size: int


class Inventory:
    """All requests but those in flight, in memory, so that pruning after one reads no folder."""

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
    """Whether the logger that began this request has died. Not every marker names its process."""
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
