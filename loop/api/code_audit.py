"""The audit of a code base for prompts that nothing versions or tests."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.guard.audit.findings import Finding
from loop.guard.audit.scan import scan
from loop.results import Result

_DEBT_PER_PROMPT = 10


@dataclass(frozen=True)
class AuditResult(Result):
    detected_prompts: int
    debt_score: int
    findings: list[Finding]
    files_read: int
    files_unread: list[str]
    """Those over 1 MiB, or closed to this user."""


def audit(
    folder: str | os.PathLike[str] = ".",
    *,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> AuditResult:
    """Finds the prompts under `folder` that are written outside promptops/. It runs no code."""
    root = Path(folder)
    if not root.is_dir():
        raise LoopError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
    callbacks = Callbacks(on_event, cancel)
    callbacks.working(f"Reading {root}")
    found = scan(root, callbacks)
    count = len(found.findings)
    return AuditResult(count, count * _DEBT_PER_PROMPT, found.findings, found.files, found.unread)
