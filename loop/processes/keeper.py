"""Ends a program with its children.

Run as a script, it does so when its standard input closes, which happens however its parent
dies. The first line of that input is the program's process id.
"""

import os
import signal
import sys
from contextlib import suppress


def end_family(pid: int, *, alive: bool = True) -> None:
    """The process tree has those who left the group, and the group those who lost their parent."""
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


if __name__ == "__main__":
    if kept := sys.stdin.read().strip():
        end_family(int(kept))
