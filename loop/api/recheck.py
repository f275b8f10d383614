"""`recheck`: whether a run's winner is still as good as its log says."""

import os
import threading
from datetime import datetime
from pathlib import Path
from typing import Any

from loop.api.decide import checked_margin
from loop.api.runs import intact_log
from loop.api.tasks import AnyPath
from loop.decide.recheck.asking import run_recheck
from loop.decide.recheck.ci_reports import write_reports
from loop.decide.recheck.plan import RecheckRequest, plan_recheck
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.guard.evals.reports.files import CiFiles
from loop.inference.limits import CallLimits
from loop.models.resolution import ModelSpec
from loop.outputs import unused_path
from loop.present.versus import VersusResult, versus_result
from loop.redaction import redact
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.reader import read_as


def recheck(
    log: AnyPath,
    *,
    prompt: AnyPath | None = None,
    model: ModelSpec | None = None,
    test: AnyPath | None = None,
    margin: float | None = None,
    out: AnyPath | None = None,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> VersusResult:
    """Asks the model afresh about C, and compares its answers with the winner's in the log.

    `prompt` and `model` replace the run's, and `test` is a table of new labelled rows. The
    result's `held` is false after a drop or a missed floor. It takes a run's limits as keywords.
    """
    files = CiFiles(Path(junit) if junit else None, Path(markdown) if markdown else None)
    files.check()
    try:
        request = RecheckRequest(
            os.fspath(prompt) if prompt else None,
            model,
            Path(test) if test else None,
            checked_margin(margin),
        )
        plan = plan_recheck(intact_log(Path(log)), request)
        path = Path(out) if out else _unused_path(Path(log))
        run_recheck(path, plan, CallLimits.parse(**limits), Callbacks(on_event, cancel))
    except LoopError as error:
        files.write_error("error", redact(str(error)))
        raise
    result = versus_result(read_as(ComparisonLog, path))
    write_reports(files, plan.metadata, result)
    return result


def _unused_path(log: Path) -> Path:
    """Beside the log, where its report and its page will find it."""
    return unused_path(log.with_name(f"{log.stem}.recheck-{datetime.now():%Y%m%d-%H%M%S}.jsonl"))
