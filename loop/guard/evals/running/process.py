"""Runs an adapter: no shell, a time limit, a cap on what it prints, and nothing left running."""

import re
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO

from loop.errors import LoopError
from loop.events import Callbacks
from loop.guard.evals.inputs.adapters import NOTICE_MARK, PROGRESS_MARK, Adapter
from loop.guard.evals.inputs.request import REQUEST_FILE
from loop.processes.supervision import supervised

MAX_PRINTED_BYTES = 64 * 1024
_SHOWN_CHARS = 2000
_MOST_WAITING_NOTICES = 10
_POLL_SECONDS = 0.05
_PROGRESS = re.compile(PROGRESS_MARK.encode() + rb"(\d{1,9})\s*")
_NOTICE = NOTICE_MARK.encode()


class AdapterCrashed(LoopError):
    pass


class AdapterTimedOut(LoopError):
    pass


def run_adapter(
    adapter: Adapter, folder: Path, cwd: Path, seconds: float, callbacks: Callbacks
) -> None:
    folder = folder.resolve()
    command = [*adapter.command, str(folder / REQUEST_FILE), str(folder)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with supervised(command, "the adapter", cwd=cwd, **streams) as process:
        assert process.stdout
        printed = _Printed(process.stdout, adapter)
        code = _wait(process, printed, seconds, callbacks)
    printed.finish()
    printed.pass_on(callbacks)
    if code:
        tail = printed.tail()
        how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        raise AdapterCrashed(f"the adapter {how}" + (f":\n{tail}" if tail else ""))


class _Printed:
    """The end of an adapter's output. It is read on a thread, as a child may hold the pipe open."""

    def __init__(self, pipe: IO[bytes], adapter: Adapter) -> None:
        self._adapter = adapter
        self._tail = bytearray()
        self._notices: deque[bytes] = deque(maxlen=_MOST_WAITING_NOTICES)
        self._done = self._passed_on = 0
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def pass_on(self, callbacks: Callbacks) -> None:
        """On the caller's thread."""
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
    process: subprocess.Popen[bytes], printed: _Printed, seconds: float, callbacks: Callbacks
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
