"""Audits a code base: reads each file once, and gathers what its syntax and its wording show."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loop.code_audit import wording
from loop.code_audit.flow import Tracer, may_call_sdk
from loop.code_audit.modules import CodeBase
from loop.code_audit.wording import Finding, PromptSighting, describe, source_files
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.options import AnyPath, Argument
from loop.results import Result
from loop.tables.text_files import decode, unix_lines

MAX_FILE_BYTES = 2**20

_DEBT_PER_PROMPT = 10


@dataclass
class Scan:
    findings: list[Finding] = field(default_factory=list)
    files: int = 0
    unread: list[str] = field(default_factory=list)


def scan(root: Path, callbacks: Callbacks) -> Scan:
    result = Scan()
    sightings: list[PromptSighting] = []
    python: dict[Path, str] = {}
    others: set[Path] = set()
    for path in source_files(root):
        callbacks.check()
        text = _read(path)
        if text is None:
            result.unread.append(path.relative_to(root).as_posix())
        elif path.suffix == ".py":
            python[path] = text
        else:
            others.add(path)
            sightings += wording.in_text(path, text)
    tracer = Tracer(code := CodeBase(python))
    for path in python:
        callbacks.check()
        sightings += _in_python(path, code, tracer)
    sent_files = dict(_sent_files(tracer.files_read, others, root))
    sightings = [each for each in sightings if each.path not in sent_files]
    # Where both saw a line, the later and stronger evidence stands.
    by_line = {each[:2]: each for each in (*sightings, *tracer.sightings, *sent_files.values())}
    result.findings = [describe(by_line[place], root) for place in sorted(by_line)]
    result.files = len(python) + len(others)
    return result


def _read(path: Path) -> str | None:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            return None
        data = path.read_bytes()
    except OSError:
        return None
    return unix_lines(decode(data).text)


def _in_python(path: Path, code: CodeBase, tracer: Tracer) -> Iterator[PromptSighting]:
    source = code.sources[path]
    calls_sdk, has_wording = may_call_sdk(source), wording.may_hold_prompt(source)
    if not calls_sdk and not has_wording:
        return
    module = code.module(path)
    if module is None:
        yield from wording.in_text(path, source)
        return
    if calls_sdk:
        tracer.trace(module)
    if has_wording:
        yield from wording.in_python(module)


def _sent_files(
    reads: list[tuple[Path, str]], files: set[Path], root: Path
) -> Iterator[tuple[Path, PromptSighting]]:
    """Yields the files whose content is sent to a model.

    A path is often built in pieces, so any file of that name under the module's folder will do.
    """
    by_name: dict[str, list[Path]] = {}
    for file in files:
        by_name.setdefault(file.name, []).append(file)
    for module, name in reads:
        exact = {Path(os.path.normpath(folder / name)) for folder in (module.parent, root)} & files
        nearby = (file for file in by_name.get(name, []) if file.is_relative_to(module.parent))
        for file in exact or nearby:
            yield file, PromptSighting(file, 1, _read(file) or "", "sdk_call")


@dataclass(frozen=True)
class AuditResult(Result):
    detected_prompts: int
    debt_score: int
    findings: list[Finding]
    files_read: int
    files_unread: list[str]
    """The files that are over 1 MiB, or closed to this user."""


def audit(
    folder: Annotated[AnyPath, Argument("The code base.", "[DIR]")] = ".",
    *,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> AuditResult:
    """Find the prompts in a code base that nothing versions or tests. It runs none of the code."""
    root = Path(folder)
    if not root.is_dir():
        raise LoopError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
    callbacks = Callbacks(on_event, cancel)
    callbacks.working(f"Reading {root}")
    found = scan(root, callbacks)
    count = len(found.findings)
    return AuditResult(count, count * _DEBT_PER_PROMPT, found.findings, found.files, found.unread)
