"""This module reads and writes a log of any kind, line by line.

A log has one writer, which syncs each record. A torn last line is tolerated, and any damage before
it is an error.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self

from filelock import FileLock, Timeout
from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.events import Callbacks
from loop.outputs import OutputKind, unused_path, write_file
from loop.runlog.setup import FORMAT_VERSION, Record

MAX_LOG_BYTES = 2**30
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")

# Takes a line's number and its fields. Raises `ValueError` if they cannot come there.
Collector = Callable[[int, dict[str, Any]], None]


@dataclass(frozen=True, kw_only=True)
class LogFile:
    path: Path
    torn_line: int | None
    whole_bytes: int
    """This is the length of the file without a torn last line."""
    file_bytes: int = 0


def read_lines(path: Path, collect: Collector) -> LogFile:
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_LOG_BYTES // 2**20:,} MiB for a log")
        with path.open("rb") as file:
            return _read(path, file, collect)
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None


def _read(path: Path, file: BinaryIO, collect: Collector) -> LogFile:
    torn_line, whole_bytes, has_begun = None, 0, False
    for number, line in enumerate(file, 1):
        try:
            if fields := _decode(line):
                _refuse_if_newer(fields)
                collect(number, fields)
                has_begun = True
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            # A line without its newline ends the file, even if a writer has added more since.
            if not has_begun or (line.endswith(b"\n") and file.read().strip()):
                raise LoopError(f"{path}, line {number}: not JSON in UTF-8") from None
            torn_line = number
            break
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise LoopError(f"{path}, line {number}: {cause}") from None
        whole_bytes += len(line)
    return LogFile(path=path, torn_line=torn_line, whole_bytes=whole_bytes, file_bytes=file.tell())


def _decode(line: bytes) -> dict[str, Any]:
    text = line.decode("utf-8-sig").strip()
    fields = json.loads(text) if text else {}
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object")
    if _ESCAPED_SURROGATE.search(text):
        # Half of a pair is not text, and could be neither shown nor written again.
        fields = dict(json.loads(_SURROGATE.sub("\ufffd", json.dumps(fields, ensure_ascii=False))))
    return fields


def _refuse_if_newer(fields: dict[str, Any]) -> None:
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"format_version {version} is newer than {FORMAT_VERSION}; upgrade loop-replay"
        )


class Journal:
    """A journal appends to a log, and holds the log's lock from `open` until `close`."""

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


def write_log(path: Path, records: Iterable[Record], *, replaces: OutputKind | None = None) -> None:
    """Writes a log in one step, for work that has nothing to show until it is done."""
    lines = "".join(f"{record.model_dump_json()}\n" for record in records)
    write_file(path, lines, replaces=replaces)


def unused_log_path(name: str) -> Path:
    stem = re.sub(r"\W+", "-", name).strip("-")[:60] or "run"
    return unused_path(Path("runs", f"{stem}-{datetime.now():%Y%m%d-%H%M%S}.jsonl"))
