"""Starts a program with no shell, and makes sure that it ends together with its children.

Run as a script, this file is the keeper: it reads a process id from its standard input, and ends
that process when the input closes, which happens however the keeper's parent dies.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any


def end_family(pid: int, *, alive: bool = True) -> None:
    """Kills a process, its group and its descendants.

    Both are needed: a descendant may have left the group, and an orphan has left the tree.
    """
    import psutil

    family = []
    if alive:
        with suppress(psutil.Error):
            head = psutil.Process(pid)
            family = [head, *head.children(recursive=True)]
    if hasattr(os, "killpg") and hasattr(signal, "SIGKILL"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()


@contextmanager
def supervised(command: list[str], role: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program that ends with the block, or is ended by the keeper if we are killed."""
    # The keeper runs this file by its path, where the package may not be importable.
    from loop.errors import LoopError

    with _keeper() as lifeline:
        try:
            process = subprocess.Popen(command, start_new_session=True, **options)
        except OSError as error:
            raise LoopError(f"cannot start {role} {command[0]}: {error.strerror}") from None
        try:
            lifeline.write(b"%d\n" % process.pid)
            yield process
        finally:
            end_family(process.pid, alive=process.poll() is None)
            process.wait()


@contextmanager
def _keeper() -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        [sys.executable, "-P", __file__],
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


if __name__ == "__main__":
    if kept := sys.stdin.read().strip():
        end_family(int(kept))
