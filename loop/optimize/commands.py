"""These are the public functions `run`, `resume`, `ask` and `tell`."""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import resume_comparison
from loop.comparisons.versus_result import VersusResult, versus_result
from loop.errors import LoopError
from loop.events import Callbacks, OnEvent
from loop.inference.logged import model_anew
from loop.inference.seen_rows import remember
from loop.inference.sources import read_log_source
from loop.models.resolution import AnyModel, AnyPrecision, OwnModel, with_precision
from loop.optimize.feedback import FIELDS, NoProposal, proposal_in, proposal_of
from loop.optimize.next_round import next_round, plan_next
from loop.optimize.preview import planned
from loop.optimize.proposers.sources import AnyProposer, ProposerSpec, record_of
from loop.optimize.rounds import page_of_a
from loop.optimize.runner import Resumption, Start, open_run, resume_run
from loop.optimize.settings import Changeable, Settings
from loop.optimize.status import RunStatus, TrimResult, status_of, trim_result
from loop.optimize.trimming import resume_trim
from loop.options import AnyPath, AnyTable, Argument, LogPath, Option, Rows, takes
from loop.reports.calibration import calibrate_command
from loop.reports.kinds import intact_log, require_intact
from loop.runlog.journal import unused_log_path
from loop.runlog.reader import ComparisonLog, SettlementLog, read_as, read_log
from loop.runlog.records import Trial
from loop.tables.frames import accepts_frames
from loop.tables.text_files import decode_file, read_text
from loop.task.init import as_task
from loop.task.spec import DEFAULT_TASK

SameClassifier = Annotated[bool, Option("Go on although your function's code changed.")]


@accepts_frames("corrections", "add", task=as_task)
@takes(Settings)
def run(
    task: Annotated[
        AnyPath | Rows, Argument("A folder with a task.toml, or a bundled task.", "TASK")
    ] = DEFAULT_TASK,
    *,
    model: AnyModel = None,
    precision: AnyPrecision = None,
    proposer: AnyProposer = None,
    out: Annotated[
        AnyPath | None, Option("The log to write. Default: runs/TASK-TIME.jsonl.", "LOG")
    ] = None,
    from_log: Annotated[
        AnyPath | None,
        Option("Start from a run's winner, or from LOG:N, and its rows.", "LOG", flag="--from"),
    ] = None,
    corrections: Annotated[
        AnyTable | None, Option("With --from: a table of corrected labels.", "FILE")
    ] = None,
    add: Annotated[AnyTable | None, Option("With --from: new labelled rows.", "FILE")] = None,
    new_label: Annotated[
        str | Sequence[str] | None,
        Option("With --from: a label that the new rows add. Repeatable.", "LABEL"),
    ] = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> Path:
    """Revise the task's prompt until it stops improving, and log every step.

    It returns the log's path. `model` and `proposer` may be your own functions.
    """
    settings = Settings.parse(**options)
    if from_log is None:
        if corrections or add or new_label:
            raise LoopError(
                "--corrections, --add and --new-label go on from a log; name it with --from"
            )
        loaded, plan = planned(task, with_precision(model, precision), proposer, settings)
    elif isinstance(task, str) and task == DEFAULT_TASK:
        corrected, added = (Path(path) if path else None for path in (corrections, add))
        earlier = read_log_source(from_log)
        require_intact(earlier.log)
        model = with_precision(model, precision) if model else model_anew(earlier.log, precision)
        names = [new_label] if isinstance(new_label, str) else new_label or ()
        following = next_round(earlier, corrected, added, names)
        loaded, plan = plan_next(earlier, following, model, proposer, settings)
    else:
        raise LoopError("--from takes the rows from its log, so give no task; --add gives new rows")
    path = Path(out) if out else unused_log_path(loaded.spec.name)
    open_run(path, plan, settings, Callbacks(on_event, cancel), Start(data_files=loaded.data_files))
    remember(read_log(path))
    return path


@takes(Changeable, *(name for name in Changeable.model_fields if name != "batch"), defaults=False)
def resume(
    log: LogPath,
    *,
    model: OwnModel = None,
    proposer: Annotated[
        ProposerSpec | None, Option("Your proposer program, if the run used one.", "M")
    ] = None,
    same_classifier: SameClassifier = False,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> Path:
    """Continue a run, a trim or a comparison, without paying again for any reply."""
    callbacks = Callbacks(on_event, cancel)
    if SettlementLog.is_in(Path(log)):
        raise LoopError(f"{log} is a settlement: `loop settle` continues it")
    if ComparisonLog.is_in(Path(log)):
        comparison = require_intact(read_as(ComparisonLog, Path(log)))
        resume_comparison(comparison, model, same_classifier, limits, callbacks)
    elif (earlier := intact_log(Path(log))).metadata.trims:
        resume_trim(earlier, model, same_classifier, limits, callbacks)
    else:
        resume_run(earlier, Resumption(model, proposer, same_classifier, limits), callbacks)
        remember(read_log(Path(log)))
    return Path(log)


def calibrate_hint(log: Path) -> str | None:
    return calibrate_command(read_log(log))


def outcome(log: Path) -> RunStatus | VersusResult | TrimResult:
    """Returns where a run, a trim or a comparison stands after it was resumed."""
    if ComparisonLog.is_in(log):
        return versus_result(read_as(ComparisonLog, log))
    opened = read_log(log)
    return trim_result(opened) if opened.metadata.trims else status_of(opened)


def ask(
    log: LogPath,
    *,
    page: Annotated[
        int | None, Option("Give more of A, with the current prompt's answers.", "N")
    ] = None,
) -> RunStatus:
    """Give the request that a run with `--proposer agent` is waiting on.

    For any other run, the result says where it stands. Pages are counted from 1.
    """
    opened = read_log(Path(log))
    status = status_of(opened)
    return status if page is None else replace(status, request=page_of_a(opened, page))


@takes(Changeable, "concurrency", "retries", defaults=False)
def tell(
    log: LogPath,
    proposal: Mapping[str, Any] | str | bytes | os.PathLike[str],
    *,
    trial: Annotated[bool, Option("Score it on A only, and use no iteration.")] = False,
    model: OwnModel = None,
    same_classifier: SameClassifier = False,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> RunStatus:
    """Score a proposal for a waiting run, then ask again or finish.

    `proposal` is the three fields, a text that holds them, or a file. One that is malformed is an
    error, and uses no attempt. The result of a trial is the status's `trial`.
    """
    earlier = intact_log(Path(log))
    if (waiting := earlier.waiting_request) is None:
        cause = "has finished" if earlier.summary else "is not waiting for one; try `loop resume`"
        raise LoopError(f"{log} takes no proposal: the run {cause}")
    if isinstance(proposal, bytes):
        proposal = decode_file("the proposal", proposal).text
    elif isinstance(proposal, os.PathLike) or (isinstance(proposal, str) and _is_name(proposal)):
        proposal = read_text(Path(proposal))
    answer = proposal_of(proposal) if isinstance(proposal, Mapping) else proposal_in(proposal)
    if isinstance(answer, NoProposal):
        raise LoopError(
            f"{answer.reason.replace('the reply', 'the proposal')}. It must be a JSON object of "
            f"{', '.join(FIELDS)}. No attempt was used"
        )
    told, tried = ([], answer) if trial else ([record_of(answer, waiting.iteration)], None)
    given = Resumption(model, None, same_classifier, limits, told, tried)
    resume_run(earlier, given, Callbacks(on_event, cancel))
    remember(after := read_log(Path(log)))
    if not trial:
        return status_of(after)
    record = after.every(Trial)[-1]
    result = {
        "score": record.score.objective,
        "tokens": record.usage.tokens,
        "text": record.feedback,
    }
    return replace(status_of(after), trial=result)


def _is_name(text: str) -> bool:
    """Says whether a text names a file, which may be missing, and is not the proposal itself."""
    return os.path.isfile(text) or not re.search(r"[\s{]|^$", text)  # noqa: PTH113
