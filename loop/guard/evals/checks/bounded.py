"""Runs a user's regex or JSON Schema so that it can neither hang nor reach the network.

Nothing can interrupt `re` on another thread, so the work is done in a process of its own.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from loop.errors import LoopError

CPU_SECONDS: float = 2

Job = Literal[
    "check_regex",
    "check_schema",
    "search",
    "is_json",
    "holds_json",
    "holds_fitting_json",
    "mismatch",
]


class CheckFailed(LoopError):
    """The regex or schema is invalid, or ran away."""

    def __init__(self, cause: str, index: int) -> None:
        super().__init__(cause)
        self.index = index
        """Of the value on which it failed."""


def run_bounded(job: Job, rule: Any, value: Any = None) -> Any:
    return map_bounded(job, rule, [value])[0]


def map_bounded(job: Job, rule: Any, values: Sequence[Any]) -> list[Any]:
    """Each value has the time limit to itself. Stops at the first failure."""
    return _worker_of(os.getpid()).map(job, rule, values)


class _Worker:
    """Started when first needed, and again after a check has ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def map(self, job: Job, rule: Any, values: Sequence[Any]) -> list[Any]:
        question = json.dumps([job, rule, values, CPU_SECONDS]).encode() + b"\n"
        with self._lock:
            try:
                return self._ask(question, len(values))
            except CheckFailed:
                raise
            except BaseException:  # Answers that nobody read would go to the next question.
                self._stop()
                raise

    def _ask(self, question: bytes, count: int) -> list[Any]:
        process = self._running()
        assert process.stdin and process.stdout
        process.stdin.write(question)
        process.stdin.flush()
        results = []
        for index in range(count):
            if not (line := process.stdout.readline()):
                self._stop()
                raise CheckFailed(f"stopped after {CPU_SECONDS} s of processor time", index)
            answer = json.loads(line)
            if "error" in answer:
                raise CheckFailed(answer["error"], index)
            results.append(answer["result"])
        return results

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if not (self._process.stdout and self._process.stdout.readline()):
                raise LoopError(f"cannot start {sys.executable} to check regexes and schemas")
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


@cache
def _worker_of(pid: int) -> _Worker:
    """By process, since a fork must not share its parent's pipes."""
    return _Worker()
