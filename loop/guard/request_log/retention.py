"""Which finished requests to delete: those too old, then the oldest until the rest fit."""

import heapq
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from loop.guard.request_log.settings import LoggerSettings
from loop.guard.request_log.store import Entry, entries


class Kept(NamedTuple):
    timestamp: datetime
    folder: Path
    size: int


class Inventory:
    """Held in memory, so that pruning after a request does not read the whole folder."""

    def __init__(self, root: Path) -> None:
        self._oldest_first: list[Kept] = []
        self._bytes = 0
        for entry in entries(root):
            if entry.finished:
                self.add(entry)

    def add(self, entry: Entry) -> None:
        with suppress(FileNotFoundError):
            kept = Kept(entry.metadata.timestamp, entry.folder, entry.size())
            heapq.heappush(self._oldest_first, kept)
            self._bytes += kept.size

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


def delete(expired: Iterable[Kept]) -> None:
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    for kept in expired:
        with suppress(FileNotFoundError):
            shutil.rmtree(kept.folder)
        # Today's folder may be about to get a request.
        if kept.folder.parent.name != today:
            with suppress(OSError):
                kept.folder.parent.rmdir()
