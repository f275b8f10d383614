"""`export`: the winning prompt, alone or with what guards it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from loop.analysis.findings import verdict_on
from loop.analysis.verification import verify
from loop.decide.export.python_module import python_text
from loop.decide.export.request import request_text
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.outputs import write_file
from loop.present import wording
from loop.runlog.reader import RunLog, read_log

ExportFormat = Literal["text", "request", "python", "promptops"]

_TEXTS: dict[str, Callable[[RunLog], str]] = {
    "text": lambda log: log.iterations[log.best].prompt,
    "request": request_text,
    "python": python_text,
}


def export(
    log: str | os.PathLike[str],
    *,
    format: ExportFormat = "text",
    out: str | os.PathLike[str] | None = None,
    on_event: OnEvent | None = None,
) -> str:
    """The winning prompt: the best on B, which may be the start prompt.

    `request` is the JSON that the model was sent, and `python` a module that sends it.
    `promptops` writes an eval suite under `out`, and returns what it wrote. A winner that did
    worse on C draws a notice, which is a Python warning unless `on_event` takes it.
    """
    run_log = read_log(Path(log))
    if not run_log.iterations:
        raise LoopError(f"{log} has no scored prompt yet")
    warn_of(run_log, Callbacks(on_event))
    if format == "promptops":
        from loop.guard.evals.scaffold.export import export_promptops

        if out is None:
            raise LoopError("--format promptops writes a folder; name it with --out DIR")
        return export_promptops(run_log, Path(out))
    if format not in _TEXTS:
        raise LoopError(f"unknown format {format!r}")
    text = _TEXTS[format](run_log)
    if out:
        write_file(Path(out), text)
    return text


def warn_of(log: RunLog, callbacks: Callbacks) -> None:
    """Before a winner is put to use."""
    for text in _warnings(log):
        callbacks.warn(text)


def _warnings(log: RunLog) -> list[str]:
    if mismatch := verify(log).mismatch:
        return [wording.altered_sentence(log, mismatch)]
    verdict, on_c = verdict_on(log)
    if verdict != "worse" or not log.summary:
        return []
    return [
        f"{wording.headline(log, verdict, on_c)} Its verdict is `worse`: keep the start prompt."
    ]
