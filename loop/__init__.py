"""Improve a classifier's prompt unattended, and learn whether it really got better.

The names in `__all__` are the public API. Every module under `loop` is private.
"""

from loop.analysis import LogWriter
from loop.api import check, classify, export, init, report, resume, run, verify
from loop.errors import LoopError

__all__ = [
    "LogWriter",
    "LoopError",
    "check",
    "classify",
    "export",
    "init",
    "report",
    "resume",
    "run",
    "verify",
]
