"""Starts a program, with no shell, and ends it with its children."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from loop.errors import LoopError
from loop.processes import keeper


@contextmanager
def supervised(command: list[str], role: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """The program ends with this block or, if this process is killed, by the keeper's hand."""
    with _keeper() as lifeline:
        try:
            process = subprocess.Popen(command, start_new_session=True, **options)
        except OSError as error:
            raise LoopError(f"cannot start {role} {command[0]}: {error.strerror}") from None
        try:
            lifeline.write(b"%d\n" % process.pid)
            yield process
        finally:
            keeper.end_family(process.pid, alive=process.poll() is None)
            process.wait()


@contextmanager
def _keeper() -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-P", keeper.__file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdin
        try:
            yield process.stdin
        finally:
            process.kill()
