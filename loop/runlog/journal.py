"""The append-only file under a log: one writer, and each record synced."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from loop.errors import LoopError
from loop.events import Callbacks
from loop.outputs import write_file
from loop.runlog.lines import LogFile
from loop.runlog.setup import Record


class Journal:
    """Holds the log's lock from `open` until `close`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        real = path.resolve()
        self._lock_file = real.with_name(f".{real.name}.lock")
        self._lock = FileLock(self._lock_file, blocking=False)

    def open(self) -> Self:
        try:
            self._lock.acquire()
        except Timeout:
            raise LoopError(f"another process is writing {self.path}") from None
        except OSError as error:
            raise LoopError(f"cannot write {self.path}: {error.strerror}") from None
        return self

    def require_new(self) -> None:
        if self.path.exists():
            raise LoopError(f"{self.path} already exists; choose another name for the log")

    def create(self, first: Record) -> None:
        """Starts the log. It appears with its first record whole, or not at all."""
        self.require_new()
        write_file(self.path, _line(first))

    def append(self, record: Record) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(_line(record))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise LoopError(f"cannot write {self.path}: {error.strerror}") from None

    def begin(self, first: Record, earlier: LogFile | None, callbacks: Callbacks) -> None:
        """Starts the log, or takes up the one that was read as `earlier`."""
        if earlier:
            self.repair(earlier, callbacks)
        else:
            self.create(first)

    def repair(self, log: LogFile, callbacks: Callbacks) -> None:
        """Cuts off a torn last line, and ends a whole one that lost only its newline."""
        if self.path.stat().st_size != log.file_bytes:
            raise LoopError(f"another process is writing {self.path}")
        if log.torn_line:
            callbacks.notice(f"cut off line {log.torn_line} of {log.path}, which was unfinished")
        with self.path.open("r+b") as file:
            file.truncate(log.whole_bytes)
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")

    def close(self) -> None:
        if self._lock.is_locked:
            # While it is held, so that no other writer has it. Windows removes it on release.
            with suppress(OSError):
                self._lock_file.unlink()
            self._lock.release()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()


def _line(record: Record) -> bytes:
    return record.model_dump_json().encode() + b"\n"
