"""Starts and stops the background logger. It holds a lock, so a stale pid is never signalled."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from loop.errors import LoopError
from loop.outputs import ANYTHING, write_file
from loop.request_log.settings import config_folder

_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.05


class StartFailed(LoopError):
    """The background logger exited, or did not listen in time."""


@contextmanager
def sole_logger() -> Iterator[None]:
    lock = _lock()
    try:
        # A status check holds the lock for an instant.
        lock.acquire(timeout=0.5)
    except Timeout:
        raise LoopError("the request logger is already running") from None
    pid_file = config_folder() / "request-log.pid"
    try:
        pid_file.unlink(missing_ok=True)
        yield
    finally:
        pid_file.unlink(missing_ok=True)
        lock.release()


def announce() -> None:
    """Writes the pid file, which tells `start` that the logger is listening."""
    write_file(
        config_folder() / "request-log.pid", b"%d\n" % os.getpid(), replaces=ANYTHING, private=True
    )


def running_pid() -> int | None:
    with suppress(FileNotFoundError, ValueError):
        pid = int((config_folder() / "request-log.pid").read_text())
        if _is_locked():
            return pid
    return None


def start() -> None:
    if running_pid():
        return
    error_file = config_folder() / "request-log.err"
    error_file.touch(0o600)
    with error_file.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "loop", "request-log", "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while running_pid() != process.pid:
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            last_line = error_file.read_text(errors="replace").strip().rpartition("\n")[2]
            cause = last_line.removeprefix("error: ") or "it did not answer in time"
            raise StartFailed(f"the request logger did not start: {cause}")
        time.sleep(_POLL_SECONDS)


def stop() -> None:
    pid = running_pid()
    if pid is None:
        return
    os.kill(pid, signal.SIGTERM)
    try:
        with _lock().acquire(timeout=_PATIENCE_SECONDS):
            pass
    except Timeout:
        raise LoopError(f"the request logger (process {pid}) did not stop") from None


def _lock() -> FileLock:
    return FileLock(config_folder() / "request-log.lock", mode=0o600)


def _is_locked() -> bool:
    try:
        with _lock().acquire(timeout=0):
            return False
    except Timeout:
        return True
